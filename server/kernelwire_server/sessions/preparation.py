"""A session's part in one run: it binds, loads and grows tensors, and notes how to take that back.

The run then writes straight into them. Nothing is loaded or charged until there is room for all.
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from kernelwire.dtypes import BOOL, INT64, Array
from kernelwire.errors import Error
from kernelwire_server._native import Cancel, Reservation
from kernelwire_server.compiler.executable import Launch, Update, Write
from kernelwire_server.devices.device import Device, labelled
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.limits import check_name
from kernelwire_server.sessions.compaction import clone
from kernelwire_server.sessions.locks import holding
from kernelwire_server.sessions.records import (
    ENTRY_BYTES,
    History,
    Named,
    Pin,
    Readers,
    Result,
    TensorChange,
    TensorSpec,
)
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.sessions.store_rows import PAGE_BYTES

_ROWS_AT_ONCE = 1 << 20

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

    def growth(self) -> int:
        """What the run adds to the size of the session's named tensors. It may be negative."""
        launch, after = self._launch, dict.fromkeys(self._effects.drops, 0)
        for write in filter(lambda write: write.lasts, self._effects.writes):
            if write.result is None:
                nbytes = launch.sizes[write.length] * self._held[write.slot].spec.row_bytes
            else:
                nbytes = launch.results[write.result].nbytes
            after[write.name] = ENTRY_BYTES + nbytes
        before = filter(None, (self._session.tensors.get(self._names[at]) for at in after))
        return sum(after.values()) - sum(ENTRY_BYTES + named.spec.nbytes for named in before)

    def make_room(self, cancel: Cancel, input_bytes: int = 0, load: bool = True) -> None:
        """For the whole call at once. Then load what it reads from the disk."""
        sizes, cpu, claims, cold = self._launch.sizes, self._session.devices.cpu, [], {}
        for write in self._effects.writes:
            if write.given and write.device is cpu:
                claims.append((sizes[write.new_bytes] - sizes[write.old_bytes], write.label))
            if write.overwrites or write.updates or write.result is not None:
                claims.append((self._extra_bytes(write), write.label))
        claims.append((input_bytes, ""))
        for slot, held in self._held.items():
            if held.storage is None:
                cold[slot] = held.spec.name
        for write in self._effects.writes if cold else ():
            if write.only_cuts:
                cold.pop(write.slot, None)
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
            if held.storage is not None:
                storages[slot] = held.storage
        try:
            for write in self._effects.writes:
                if write.result is not None:
                    self._create(write)
                elif not write.only_cuts:
                    self._open(write, undo, cancel)
                for update in write.updates:
                    self._provide_journal(write, update, undo)
        except Error as error:
            raise labelled(write.label, error) from None

    def versions(self) -> dict[str, Named | None]:
        """The new version of each name that was written, once the run is over."""
        launch, names, held, sizes = self._launch, self._names, self._held, self._launch.sizes
        versions: dict[str, Named | None] = {}
        for at in self._effects.drops:
            versions[names[at]] = None
        for write in self._effects.writes:
            slot, ring = write.slot, write.ring
            first, skipped = (sizes[ring[0]], sizes[ring[1]]) if ring else (0, 0)
            if write.result is None:
                old = held[slot]
                named = old.resized(launch.storages.get(slot), sizes[write.length], first, skipped)
                if write.cut is not None and sizes[write.cut] < old.spec.end:
                    named = named._replace(history=old.history.truncated(sizes[write.cut]))
            else:
                dtype, shape = launch.results[write.result][1:3]
                device, texture, _ = launch.executable.results[write.result]
                rows = write.max_rows, write.keep_last, first
                spec = TensorSpec(names[write.name], dtype, shape, device.name, texture, *rows)
                storage, history = launch.storages[slot], History(secrets.randbits(63))
                named = Named(spec, storage, Readers(), self._charges[slot], history, skipped)
            held[slot] = named
            if write.lasts:
                versions[names[write.name]] = named
        return versions

    def changes(self) -> Iterator[tuple[str, TensorChange]]:
        """What the store must write."""
        sizes = self._launch.sizes
        for at in self._effects.drops:
            yield self._names[at], TensorChange(replaced=True)
        for write in filter(lambda write: write.lasts, self._effects.writes):
            itemsize, spec = write.dtype.itemsize, self._held[write.slot].spec
            first = spec.first_index * spec.row_bytes
            ranges = [(first, first + spec.nbytes)]
            if write.given:
                ranges = [(at * itemsize, (at + n) * itemsize) for at, n in self._written(write)]
            cuts = [] if write.cut is None else [sizes[write.cut]]
            yield self._names[write.name], TensorChange(write.result is not None, ranges, cuts)

    def shrunk(self) -> Iterator[tuple[str, Named, bool]]:
        """The new versions that may have lost rows, each with whether it was truncated."""
        for write in self._effects.writes:
            if write.lasts and (write.ring or write.cut is not None):
                yield self._names[write.name], self._held[write.slot], write.cut is not None

    def pin(self, slot: int) -> Pin | None:
        """What an output on this slot must hold to keep its values. Call `versions` first."""
        held: Named | Result | None = self._held.get(slot)
        return held.pin if isinstance(held, Result) else held and held.readers.pin()

    def _written(self, write: Write) -> Iterator[tuple[int, int]]:
        """The first element of each range, counted by index, and their number."""
        sizes = self._launch.sizes
        yield from ((sizes[first], sizes[count]) for _, count, first in write.ranges)
        for update in write.updates:
            places: Array = self._launch.storages[update.places].array().view(INT64)
            size, shift = sizes[update.row_size], sizes[update.shift]
            for first, count in _runs(places, size * write.dtype.itemsize):
                yield (first + shift) * size, count * size

    def _extra_bytes(self, write: Write) -> int:
        """The CPU memory that `apply` takes for it, growth aside."""
        sizes, on_cpu = self._launch.sizes, write.device.name == "cpu"
        itemsize, nbytes = write.dtype.itemsize * on_cpu, 0
        for update in write.updates:
            nbytes += sizes[update.length] * (INT64.itemsize + sizes[update.row_size] * itemsize)
        if write.result is not None:
            return nbytes + (0 if self._charge_of(write) else ENTRY_BYTES)
        if self._must_copy(write):
            return nbytes + sizes[write.old_bytes] * on_cpu
        return nbytes + sum([count for _, count in self._replaced(write)]) * itemsize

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
        ranges = ((sizes[at], min(sizes[n], size - sizes[at])) for at, n, _ in write.ranges)
        return [(at, count) for at, count in ranges if count > 0]

    def _must_copy(self, write: Write) -> bool:
        """Whether it would change rows that something else still reads, truncated ones included."""
        named, sizes = self._held[write.slot], self._launch.sizes
        if not named.readers:
            return False
        reach = min(sizes[write.new_bytes], named.storage.nbytes)
        return bool(reach > sizes[write.old_bytes] or write.updates or self._replaced(write))

    def _open(self, write: Write, undo: UndoLog, cancel: Cancel) -> None:
        """Keep the rows that it replaces for an undo, or else write to a copy. Then grow it."""
        named, device, sizes = self._held[write.slot], write.device, self._launch.sizes
        old_bytes, new_bytes = sizes[write.old_bytes], sizes[write.new_bytes]
        storage = named.storage
        if self._must_copy(write):
            whole = contiguous(storage, write.dtype, (old_bytes // write.dtype.itemsize,))
            storage = clone(device, whole, cancel).storage
            self._held[write.slot] = named._replace(readers=Readers())
        elif write.overwrites:
            for first, count in self._replaced(write):
                rows = contiguous(storage, write.dtype, (count,), first)
                undo.append((device.copy, (clone(device, rows, cancel), rows, Cancel())))
        if new_bytes > old_bytes:
            if storage.nbytes > old_bytes:  # Truncated rows, which were being read at the time.
                device.resize(storage, old_bytes)
            old, storage = storage, device.resize(storage, new_bytes)
            if storage is old:
                undo.append((device.resize, (old, old_bytes)))
        self._launch.storages[write.slot] = storage

    def _provide_journal(self, write: Write, update: Update, undo: UndoLog) -> None:
        storages, sizes, cpu = self._launch.storages, self._launch.sizes, self._session.devices.cpu
        shape = sizes[update.length], sizes[update.row_size]
        storages[update.places] = places = cpu.allocate(INT64, shape[:1])
        storages[update.rows] = rows = write.device.allocate(write.dtype, shape)
        storages[update.filled] = filled = np.zeros((), BOOL)
        views = contiguous(places, INT64, (shape[0], 1)), contiguous(rows, write.dtype, shape)
        undo.append((_restore, (write.device, storages[write.slot], *views, filled)))


def _runs(rows: Array, row_bytes: int) -> Iterator[tuple[int, int]]:
    """Runs that cover these rows and touch no other page of the store: each one's start, length."""
    most_step = max(PAGE_BYTES // (row_bytes or 1), 1)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = np.sort(rows[start : start + _ROWS_AT_ONCE])
        ends = np.flatnonzero(np.diff(part) > most_step)
        firsts, lasts = part[np.append(0, ends + 1)], part[np.append(ends, -1)]
        yield from zip(firsts.tolist(), (lasts - firsts + 1).tolist(), strict=True)


def _restore(
    device: Device, storage: Any, places: View[Any], rows: View[Any], filled: Array
) -> None:
    if not (filled and rows.size):
        return
    if device.name != "cpu":
        host, places = places, places.on(device.allocate(INT64, places.shape))
        device.upload(host, places, Cancel())
    row_size = rows.shape[1]
    shape = storage.nbytes // (row_size * rows.dtype.itemsize), row_size
    memory = contiguous(storage, rows.dtype, shape)
    device.scatter(places.broadcast(rows.shape), rows, memory, -2, False, Cancel())
