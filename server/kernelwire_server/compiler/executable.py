"""What the compiler gives, and the state of one run of it."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelwire.dtypes import INT64, Array, DType
from kernelwire.errors import Error, InvalidArgument, ResourceExhausted
from kernelwire_server._native import Cancel, Code, Job, OutOfRange
from kernelwire_server.compiler.graph import Inline
from kernelwire_server.devices.cpu import Cpu, array_of
from kernelwire_server.devices.device import Device, Legend, Storages, labelled
from kernelwire_server.devices.view import HostView, View, contiguous

Destination: TypeAlias = Callable[[Sequence[View[int]]], Sequence[Array | None]]
"""Shown the outputs' dtypes and shapes before the program runs. It gives for each the CPU storage
to write it to, or None for any. It may refuse the call."""

Export: TypeAlias = int
"""Where a size stands in `Launch.sizes`."""


class Result(NamedTuple):
    """Where an output, or a tensor that the program creates, ends up."""

    device: Device
    texture: bool
    fresh: bool
    """It is all of a block that the run allocates, and nothing else keeps."""


class Update(NamedTuple):
    """The slots and sizes of a `Journal`. The session provides its memory."""

    places: int
    rows: int
    filled: int
    length: Export
    row_size: Export
    shift: Export


class Write(NamedTuple):
    """A named tensor that the program creates, or whose rows it changes."""

    name: int
    """Its place among the call's names."""
    slot: int
    device: Device
    dtype: DType
    result: int | None
    """If the program creates it, its place among the results."""
    max_rows: int | None
    keep_last: int | None
    length: Export
    ring: tuple[Export, Export] | None
    """Its new first index and skipped rows."""
    cut: Export | None
    old_bytes: Export
    new_bytes: Export
    given: bool
    """The session provides its memory, at the new size, before the run."""
    ranges: Sequence[tuple[Export, ...]]
    """As `Draft.writes`."""
    updates: Sequence[Update]
    overwrites: bool
    only_cuts: bool
    """It is truncated, and the run touches none of its rows. So they may stay on the disk."""
    lasts: bool
    """No later step replaces or drops it."""
    label: str


class Effects(NamedTuple):
    """What a session does before and after a run."""

    reads: Sequence[tuple[int, int]] = ()
    """The place of each name whose memory the run needs, and its slot."""
    writes: Sequence[Write] = ()
    drops: Sequence[int] = ()
    added_names: int = 0
    most_added_names: int = 0


class Sized(NamedTuple):
    """Code with its sizes worked out."""

    job: Job
    sizes: Sequence[int]
    results: Sequence[View[int]]
    """With a slot's number as each one's storage."""
    most_bytes: int
    """What a run allocates at once, if it is given no memory for its outputs."""

    @classmethod
    def of(cls, code: Code, arguments: Sequence[int]) -> "Sized | None":
        """None unless the guards hold."""
        if (job := code.job(arguments)) is None:
            return None
        results = [tuple.__new__(View, fields) for fields in job.results()]
        return tuple.__new__(cls, (job, job.exports(), results, job.peak({})[0]))


class Executable(NamedTuple):
    """A program compiled for its operands' layouts. It holds no state, so threads share it."""

    code: Code
    fixed: Sized | None
    """Its sizes, if none of them is left to run time."""
    legend: Legend
    device: Device
    """The one that runs the code: an accelerator, if any step needs it."""
    inputs: Sequence[tuple[int, int]]
    """The place of each inline operand, and its slot."""
    size_inputs: Sequence[int]
    """The operands whose values follow the lengths and positions as the code's arguments."""
    size_slots: Sequence[tuple[int, Export]]
    checks: Sequence[tuple[int, Callable[[Array], None], str]]
    """A slot whose values must be checked, how, and for which step."""
    seeds: Sequence[int]
    """The slots that each run fills at random."""
    refusals: Sequence[tuple[str, str]]
    """The step and the message for each tag of `require`."""
    outputs: int
    results: Sequence[Result]
    """The outputs come first."""
    effects: Effects
    nbytes: int
    """About what it takes, without the constants that are charged already."""

    @property
    def needs_only_arrays(self) -> bool:
        """Whether `Job.call` can run it, with no `Launch`."""
        return not (self.size_inputs or self.size_slots or self.checks or self.seeds)


def anywhere(outputs: Sequence[View[int]]) -> list[None]:
    return [None] * len(outputs)


class Launch:
    """One run. Nothing has happened until `execute`."""

    def __init__(
        self, cpu: Cpu, executable: Executable, sized: Sized, operands: Sequence[Any]
    ) -> None:
        self.executable = executable
        self.job, self.sizes, self.results, self._most_bytes = sized
        self.storages: Storages = {}
        for at, slot in executable.inputs:
            self.storages[slot] = operands[at].view.storage
        for slot, size in executable.size_slots:
            self.storages[slot] = np.array(self.sizes[size], INT64)
        for slot in executable.seeds:
            self.storages[slot] = np.frombuffer(os.urandom(INT64.itemsize), INT64)
        self._cpu = cpu
        self._operands = operands
        self._moves: list[tuple[int, Array]] = []
        """The outputs that lie in memory which was there before, and where each must go."""

    def check_values(self) -> None:
        executable = self.executable
        if executable.checks:
            inputs: dict[int, Inline] = {s: self._operands[at] for at, s in executable.inputs}
            for slot, check, label in executable.checks:
                try:
                    check(values_of(inputs[slot]) if slot in inputs else self.storages[slot])
                except Error as error:
                    raise labelled(label, error) from None

    def aim(self, destination: Destination) -> None:
        outputs = self.results[: self.executable.outputs]
        for position, target in enumerate(destination(outputs)):
            if target is None:
                continue
            if self.executable.results[position].fresh:
                self.storages[outputs[position].storage] = target
            else:
                self._moves.append((position, target))

    def make_room(self, cancel: Cancel, claims: Sequence[tuple[int, str]] = ()) -> None:
        """If memory is short, unload for the run's peak and these claims at once, or refuse it."""
        claimed = 0
        for nbytes, _ in claims:
            claimed += nbytes
        if self._most_bytes + claimed <= self._cpu.room:
            return
        peak, position = self.job.peak(self.storages)
        try:
            self._cpu.make_room(peak + claimed, cancel)
        except ResourceExhausted as error:
            own = [(peak, self.executable.legend.labels[position])] if peak else []
            raise labelled(max([*own, *claims], default=(0, ""))[1], error) from None

    def execute(self, cancel: Cancel, profile: dict[str, float] | None = None) -> list[View[Any]]:
        """The outputs, on real storage."""
        executable, storages = self.executable, self.storages
        legend, timed = executable.legend, profile is not None
        try:
            seconds = executable.device.execute(self.job, legend, storages, cancel, timed)
        except OutOfRange as error:
            tag, value, low, high = error.args
            label, message = executable.refusals[tag]
            refusal = InvalidArgument(message.format(value=value, low=low, high=high))
            raise labelled(label, refusal) from None
        if profile is not None:
            for label, spent in zip(legend.labels, seconds, strict=True):
                step = label or "inputs"
                profile[step] = profile.get(step, 0) + spent
        outputs = []
        for planned in self.results[: executable.outputs]:
            outputs.append(planned.on(storages[planned.storage]))
        for position, target in self._moves:
            view = outputs[position]
            outputs[position] = moved = contiguous(target, view.dtype, view.shape)
            self._cpu.copy(view, moved, Cancel())
        return outputs


def values_of(operand: Inline) -> Array:
    view: HostView = operand.view
    if isinstance(view.storage, np.ndarray) and view.storage.dtype == view.dtype:
        return view.storage  # In `local` it may have any layout.
    return array_of(view)
