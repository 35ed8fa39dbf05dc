"""The CPU device: the native runtime and the server's memory budget."""

import math
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from kernelwire.dtypes import UINT8, Array, DType, Shape
from kernelwire.errors import ResourceExhausted, show_bytes
from kernelwire_server import _native
from kernelwire_server._native import Buffer, Cancel, Job, Reservation, Stopped
from kernelwire_server.devices.device import Legend, Storages, labelled, raise_if_stopped
from kernelwire_server.devices.lru import Lru, by_age
from kernelwire_server.devices.view import HostView, View, contiguous

T = TypeVar("T")


class Spare(Protocol):
    """Charged memory that costs next to nothing to lose."""

    @property
    def spare_bytes(self) -> int: ...

    def give_up(self) -> bool:
        """Free it, and say whether there was anything to free."""


class Cpu:
    name = "cpu"
    most_sources = 12

    def __init__(self, threads: int, memory_limit: int) -> None:
        self.memory_limit = memory_limit
        self.pool = _native.BufferPool(memory_limit)
        self.engine = _native.Engine(threads, self.pool)
        self.copy = self.upload = self.download = self.engine.copy
        self.scatter = self.engine.scatter
        self.spares: list[Spare] = []
        """They give way first when memory is short."""
        self.caches: list[Lru] = []
        """Then their entries do, the least recently used of them all first."""

    def execute(
        self, job: Job, legend: Legend, storages: Storages, cancel: Cancel, timed: bool
    ) -> list[float]:
        def reclaim(nbytes: int, position: int) -> None:
            if not self.reclaim_for(nbytes, cancel):
                raise labelled(legend.labels[position], self.over_budget(nbytes))

        try:
            return job.execute(self.engine, storages, cancel, reclaim, timed)
        except Stopped:
            raise_if_stopped(cancel)
            raise

    def allocate(self, dtype: DType, shape: Shape, texture: bool = False) -> Buffer:
        return self._within_budget(self.pool.allocate, math.prod(shape) * dtype.itemsize)

    def reserve(self, nbytes: int) -> Reservation:
        return self._within_budget(self.pool.reserve, nbytes)

    def reserve_if_free(self, nbytes: int) -> Reservation | None:
        """For memory that a call can do without, or that it needs before it has been checked."""
        while True:
            try:
                return self.pool.reserve(nbytes)
            except _native.OverBudget:
                if not any(spare.give_up() for spare in self.spares):
                    return None

    @property
    def room(self) -> int:
        return self.memory_limit - self.pool.in_use

    def memory_use(self) -> tuple[int, int]:
        """The bytes in use, and those that are pooled."""
        spare = sum(each.spare_bytes for each in self.spares)
        spare += sum(each.pooled_bytes for each in self.caches)
        return max(self.pool.in_use - spare, 0), self.pool.pooled + spare

    def make_room(self, nbytes: int, cancel: Cancel) -> None:
        while nbytes > self.room:
            if not self.reclaim_for(nbytes, cancel):
                raise self.over_budget(nbytes)

    def reclaim_for(self, nbytes: int, cancel: Cancel, held: int = 0) -> bool:
        """Free memory for a block that was refused. Says whether it is worth trying again."""
        if nbytes > self.memory_limit:
            return False
        if any(spare.give_up() for spare in self.spares):
            return True
        # A block is rounded up, so it may be refused with nothing missing.
        missing = max(nbytes - held - (room := self.room), 1)
        offers = [cache.victims(missing) for cache in self.caches]
        if sum(freed for _, freed in offers) < missing:  # Nothing gives way in vain.
            return False
        victims = by_age([each for victims, _ in offers for each in victims])
        for victim in victims:
            raise_if_stopped(cancel)
            victim.cache.evict(victim.key)
            if self.room >= room + missing:
                break
        return bool(victims)

    def fits_texture(self, dtype: DType, shape: Shape) -> bool:
        return False

    def resize(self, storage: Buffer, nbytes: int) -> Buffer:
        if self._within_budget(storage.resize, nbytes, storage):
            return storage
        # A download is reading the block, so it can't move.
        moved = self.allocate(UINT8, (storage.nbytes,))
        shape = (storage.nbytes,)
        self.copy(contiguous(storage, UINT8, shape), contiguous(moved, UINT8, shape), Cancel())
        return self.resize(moved, nbytes)

    def over_budget(self, nbytes: int) -> ResourceExhausted:
        return ResourceExhausted(
            f"this needs {show_bytes(nbytes)}, and {show_bytes(self.pool.in_use)} of the server's "
            f"{show_bytes(self.pool.limit)} memory limit is in use; "
            "use smaller tensors, delete some, or raise --memory-limit"
        )

    def _within_budget(
        self, claim: Callable[[int], T], nbytes: int, growing: Buffer | None = None
    ) -> T:
        while True:
            try:
                return claim(nbytes)
            except _native.OverBudget:
                if not self.reclaim_for(nbytes, Cancel(), growing.nbytes if growing else 0):
                    raise self.over_budget(nbytes) from None


def view_of(array: Array) -> HostView:
    """A CPU view on an array's own memory. Its strides must be whole elements."""
    itemsize = array.itemsize
    return View(array, array.dtype, array.shape, tuple([s // itemsize for s in array.strides]))


def array_of(view: HostView) -> Array:
    """An array on the memory of a CPU view whose storage is a Buffer or a contiguous array."""
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    storage = view.storage
    memory = storage.array() if isinstance(storage, Buffer) else storage.reshape(-1).view(UINT8)
    itemsize = view.dtype.itemsize
    strides = [stride * itemsize for stride in view.strides]
    return np.ndarray(view.shape, view.dtype, memory, view.offset * itemsize, strides)


def bytes_of(view: HostView) -> bytes:
    """Of a contiguous view."""
    storage = view.storage
    if isinstance(storage, Buffer) and storage.nbytes == view.nbytes:
        return storage.tobytes()
    return array_of(view).tobytes()
