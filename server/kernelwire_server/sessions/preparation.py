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
        self._held: dict[int, Any] = {slot: session.find(names[at]) for at, slot in effects.reads}
        """The `Named` or `Result` on each slot."""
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
        claims = [(input_bytes, ""), *map(self._claim, self._effects.writes)]
        cold = {slot: held.spec.name for slot, held in self._held.items() if held.storage is None}
        if not cold:
            return self._launch.make_room(cancel, claims)
        session = self._session
        with holding(session.loading, cancel):
            self._launch.make_room(cancel, [*claims, (session.bytes_to_load(cold.values()), "")])
            if load:
                self._held.update({slot: session.load(name, cancel) for slot, name in cold.items()})

    def apply(self, undo: UndoLog, cancel: Cancel) -> None:
        storages = self._launch.storages
        for slot, held in self._held.items():
            storages[slot] = held.storage
        for write in self._effects.writes:
            try:
                if write.result is None:
                    storages[write.slot] = self._make_writable(write, undo, cancel)
                else:
                    self._create(write)
            except Error as error:
                raise labelled(write.label, error) from None

    def versions(self) -> dict[str, Named | None]:
        """The new version of each name that was written, once the run is over."""
        launch, names = self._launch, self._names
        versions: dict[str, Named | None] = {names[at]: None for at in self._effects.drops}
        for write in self._effects.writes:
            name, storage = names[write.name], launch.storages[write.slot]
            if write.result is None:
                (_, dtype, shape, device, _, max_rows), _, readers, charge, _ = self._held[
                    write.slot
                ]
                shape, texture = (launch.sizes[write.length], *shape[1:]), False
            else:
                dtype, shape = launch.results[write.result][1:3]
                device, texture = write.device.name, launch.executable.results[write.result].texture
                max_rows, readers, charge = write.max_rows, Readers(), self._charges[write.slot]
            spec = TensorSpec(name, dtype, shape, device, texture, max_rows)
            self._held[write.slot] = named = Named(spec, storage, readers, charge)
            if write.lasts:
                versions[name] = named
        return versions

    def changes(self) -> Iterator[tuple[str, TensorChange]]:
        """What the store must write."""
        sizes = self._launch.sizes
        for at in self._effects.drops:
            yield self._names[at], TensorChange(replaced=True)
        for write in self._effects.writes:
            itemsize, ranges = write.dtype.itemsize, [(0, sizes[write.nbytes])]
            if write.given:
                starts_and_ends = ((sizes[at], sizes[at] + sizes[n]) for at, n in write.ranges)
                ranges = [(start * itemsize, end * itemsize) for start, end in starts_and_ends]
            if write.lasts:
                yield self._names[write.name], TensorChange(write.result is not None, ranges)

    def pin(self, slot: int) -> Pin | None:
        """What an output on this slot must hold to keep its values. Call `versions` first."""
        held: Named | Result | None = self._held.get(slot)
        return held.pin if isinstance(held, Result) else held and held.readers.pin()

    def _claim(self, write: Write) -> tuple[int, str]:
        """The CPU memory that `apply` takes for it."""
        nbytes = self._launch.sizes[write.nbytes] if write.given else 0
        entry = 0 if write.result is None or self._charge_of(write) else ENTRY_BYTES
        if write.result is None:
            named = self._held[write.slot]
            saved = sum([count for _, count in self._replaced(write)]) * write.dtype.itemsize
            nbytes += saved if saved and named.readers else saved - named.spec.nbytes
        return entry + (nbytes if write.device.name == "cpu" else 0), write.label

    def _charge_of(self, write: Write) -> Reservation | None:
        earlier = self._session.tensors.get(self._names[write.name])
        return earlier.charge if earlier else None

    def _create(self, write: Write) -> None:
        launch, device = self._launch, write.device
        self._charges[write.slot] = self._charge_of(write) or self._session.devices.cpu.reserve(
            ENTRY_BYTES
        )
        if write.given:
            empty = device.allocate(write.dtype, (0,))
            launch.storages[write.slot] = device.resize(empty, launch.sizes[write.nbytes])

    def _replaced(self, write: Write) -> list[tuple[int, int]]:
        """The writes to elements that the tensor has already."""
        if not write.overwrites:
            return []
        sizes, spec = self._launch.sizes, self._held[write.slot].spec
        size = spec.nbytes // write.dtype.itemsize
        return [
            (sizes[first], sizes[count]) for first, count in write.ranges if sizes[first] < size
        ]

    def _make_writable(self, write: Write, undo: UndoLog, cancel: Cancel) -> Any:
        named, device = self._held[write.slot], write.device
        storage, replaced = named.storage, self._replaced(write)
        if replaced and named.readers:
            storage = _clone(device, contiguous(storage, *named.spec[1:3]), cancel).storage
            self._held[write.slot] = named._replace(readers=Readers())
        else:
            for first, count in replaced:
                rows = contiguous(storage, write.dtype, (count,), first)
                undo.append((device.copy, (_clone(device, rows, cancel), rows, Cancel())))
        old_bytes, new_bytes = named.spec.nbytes, self._launch.sizes[write.nbytes]
        if new_bytes == old_bytes:
            return storage
        grown = device.resize(storage, new_bytes)
        if grown is storage:
            undo.append((device.resize, (storage, old_bytes)))
        return grown


def _clone(device: Device, view: View[Any], cancel: Cancel) -> View[Any]:
    clone = contiguous(device.allocate(view.dtype, view.shape), view.dtype, view.shape)
    device.copy(view, clone, cancel)
    return clone
