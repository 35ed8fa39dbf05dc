"""A session's part in one run: it binds, loads and grows tensors, and notes how to take that back.

The run then writes straight into them. Nothing is loaded or charged until there is room for all.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from kernelwire.errors import Error
from kernelwire_server._native import Cancel, Reservation
from kernelwire_server.compiler.executable import Launch, Write
from kernelwire_server.devices.device import Device, labelled
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.limits import check_name
from kernelwire_server.sessions.locks import holding
from kernelwire_server.sessions.records import (
    ENTRY_BYTES,
    Named,
    Pin,
    Readers,
    Result,
    TensorChange,
    TensorSpec,
)
from kernelwire_server.sessions.session import LiveSession

UndoLog: TypeAlias = list[tuple[Callable[..., object], tuple[Any, ...]]]
"""Functions with their arguments, to call last first."""


class Preparation:
    def __init__(self, session: LiveSession, launch: Launch, names: Sequence[str]) -> None:
        """Hold the session's lock, and borrow the names that the run reads."""
        self._session = session
        self._launch = launch
        self._names = names
        self._effects = effects = launch.executable.effects
        self._held: dict[int, Any] = {}
        """The `Named` or `Result` on each slot."""
        for at, slot in effects.reads:
            self._held[slot] = session.tensors.get(names[at]) or session.results.get(names[at])
        self._charges: dict[int, Reservation | None] = {}
        for write in effects.writes:
            if write.result is not None:
                try:
                    check_name("name", names[write.name])
                    session.check_room(effects.most_added_names)
                except Error as error:
                    raise labelled(write.label, error) from None

    def make_room(self, cancel: Cancel, input_bytes: int = 0, load: bool = True) -> None:
        """For the whole call at once. Then load what it reads from the disk."""
        sizes, cpu, claims, cold = self._launch.sizes, self._session.devices.cpu, [], {}
        for write in self._effects.writes:
            if write.given and write.device is cpu:
                claims.append((sizes[write.new_bytes] - sizes[write.old_bytes], write.label))
            if write.overwrites or write.result is not None:
                claims.append(self._extra_claim(write))
        claims.append((input_bytes, ""))
        for slot, held in self._held.items():
            if held.storage is None:
                cold[slot] = held.spec.name
        if not cold:
            return self._launch.make_room(cancel, claims)
        session = self._session
        with holding(session.loading, cancel):
            self._launch.make_room(cancel, [*claims, (session.bytes_to_load(cold.values()), "")])
            if load:
                self._held.update({slot: session.load(name, cancel) for slot, name in cold.items()})

    def apply(self, undo: UndoLog, cancel: Cancel) -> None:
        storages, sizes = self._launch.storages, self._launch.sizes
        for slot, held in self._held.items():
            storages[slot] = held.storage
        try:
            for write in self._effects.writes:
                if write.result is not None:
                    self._create(write)
                    continue
                if write.overwrites:
                    self._save_replaced(write, undo, cancel)
                old_bytes, new_bytes = sizes[write.old_bytes], sizes[write.new_bytes]
                if new_bytes > old_bytes:
                    resize, old = write.device.resize, storages[write.slot]
                    storages[write.slot] = grown = resize(old, new_bytes)
                    if grown is old:
                        undo.append((resize, (old, old_bytes)))
        except Error as error:
            raise labelled(write.label, error) from None

    def versions(self) -> dict[str, Named | None]:
        """The new version of each name that was written, once the run is over."""
        launch, names, held = self._launch, self._names, self._held
        versions: dict[str, Named | None] = {}
        for at in self._effects.drops:
            versions[names[at]] = None
        for write in self._effects.writes:
            slot = write.slot
            if write.result is None:
                named = held[slot].grown(launch.sizes[write.length], launch.storages[slot])
            else:
                dtype, shape = launch.results[write.result][1:3]
                device, texture, _ = launch.executable.results[write.result]
                name, charge = names[write.name], self._charges[slot]
                spec = TensorSpec(name, dtype, shape, device.name, texture, write.max_rows)
                named = Named(spec, launch.storages[slot], Readers(), charge)
            held[slot] = named
            if write.lasts:
                versions[names[write.name]] = named
        return versions

    def changes(self) -> Iterator[tuple[str, TensorChange]]:
        """What the store must write."""
        sizes = self._launch.sizes
        for at in self._effects.drops:
            yield self._names[at], TensorChange(replaced=True)
        for write in self._effects.writes:
            itemsize, ranges = write.dtype.itemsize, [(0, sizes[write.new_bytes])]
            if write.given:
                starts_and_ends = ((sizes[at], sizes[at] + sizes[n]) for at, n in write.ranges)
                ranges = [(start * itemsize, end * itemsize) for start, end in starts_and_ends]
            if write.lasts:
                yield self._names[write.name], TensorChange(write.result is not None, ranges)

    def pin(self, slot: int) -> Pin | None:
        """What an output on this slot must hold to keep its values. Call `versions` first."""
        held: Named | Result | None = self._held.get(slot)
        return held.pin if isinstance(held, Result) else held and held.readers.pin()

    def _extra_claim(self, write: Write) -> tuple[int, str]:
        """The CPU memory that `apply` takes for it, growth aside."""
        if write.result is not None:
            return 0 if self._charge_of(write) else ENTRY_BYTES, write.label
        nbytes = sum([count for _, count in self._replaced(write)]) * write.dtype.itemsize
        if nbytes and self._held[write.slot].readers:
            nbytes = self._launch.sizes[write.old_bytes]
        return nbytes if write.device.name == "cpu" else 0, write.label

    def _charge_of(self, write: Write) -> Reservation | None:
        earlier = self._session.tensors.get(self._names[write.name])
        return earlier.charge if earlier else None

    def _create(self, write: Write) -> None:
        launch, device, cpu = self._launch, write.device, self._session.devices.cpu
        self._charges[write.slot] = self._charge_of(write) or cpu.reserve(ENTRY_BYTES)
        if write.given:
            empty = device.allocate(write.dtype, (0,))
            launch.storages[write.slot] = device.resize(empty, launch.sizes[write.new_bytes])

    def _replaced(self, write: Write) -> list[tuple[int, int]]:
        """The writes to elements that the tensor has already."""
        sizes = self._launch.sizes
        size = sizes[write.old_bytes] // write.dtype.itemsize
        return [(sizes[at], sizes[count]) for at, count in write.ranges if sizes[at] < size]

    def _save_replaced(self, write: Write, undo: UndoLog, cancel: Cancel) -> None:
        """Keep the rows for an undo or, if something else still reads them, write to a copy."""
        named, device, replaced = self._held[write.slot], write.device, self._replaced(write)
        if replaced and named.readers:
            whole = contiguous(named.storage, write.dtype, named.spec.shape)
            self._launch.storages[write.slot] = _clone(device, whole, cancel).storage
            self._held[write.slot] = named._replace(readers=Readers())
            return
        for first, count in replaced:
            rows = contiguous(named.storage, write.dtype, (count,), first)
            undo.append((device.copy, (_clone(device, rows, cancel), rows, Cancel())))


def _clone(device: Device, view: View[Any], cancel: Cancel) -> View[Any]:
    clone = contiguous(device.allocate(view.dtype, view.shape), view.dtype, view.shape)
    device.copy(view, clone, cancel)
    return clone
