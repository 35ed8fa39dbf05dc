"""The CPU device: the native runtime and the server's memory budget."""

import math
import weakref
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from kernelwire.dtypes import UINT8, Array, DType, Shape
from kernelwire.errors import Reason, ResourceExhausted, show_bytes
from kernelwire_server import _native
from kernelwire_server._native import Buffer, Cancel, Reservation
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.lru import Lru, by_age
from kernelwire_server.devices.view import HostView, View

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
        self.native = _native.CpuDevice(self.engine, weakref.proxy(self))
        self.spares: list[Spare] = []
        """They give way first when memory is short."""
        self.caches: list[Lru] = []
        """Then their entries do, the least recently used of them all first."""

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
                if not self.give_up_spares():
                    return None

    def give_up_spares(self) -> bool:
        return any(spare.give_up() for spare in self.spares)

    @property
    def room(self) -> int:
        return self.pool.room

    def memory_use(self) -> tuple[int, int]:
        """The bytes in use, and those that are pooled."""
        spare = sum(each.spare_bytes for each in self.spares)
        spare += sum(each.pooled_bytes for each in self.caches)
        return max(self.pool.in_use - spare, 0), self.pool.pooled + spare

    def make_room(self, nbytes: int, cancel: Cancel) -> None:
        while nbytes > self.room:
            self.reclaim(nbytes, cancel)

    def reclaim(self, nbytes: int, cancel: Cancel, held: int = 0) -> None:
        """Free memory for a block that was refused, of which `held` bytes are charged, or raise."""
        if nbytes > self.memory_limit:
            raise self.over_budget(nbytes)
        if self.give_up_spares():
            return
        # A block is rounded up, so it may be refused with nothing missing.
        missing = max(nbytes - held - (room := self.room), 1)
        offers = [cache.victims(missing) for cache in self.caches]
        victims = by_age([each for victims, _ in offers for each in victims])
        if not victims or sum(freed for _, freed in offers) < missing:  # None gives way in vain.
            raise self.over_budget(nbytes)
        for victim in victims:
            raise_if_stopped(cancel)
            victim.cache.evict(victim.key)
            if self.room >= room + missing:
                break

    def fits_texture(self, dtype: DType, shape: Shape) -> bool:
        return False

    def over_budget(self, nbytes: int) -> ResourceExhausted:
        return ResourceExhausted(
            f"this needs {show_bytes(nbytes)}, and {show_bytes(self.pool.in_use)} of the server's "
            f"{show_bytes(self.pool.limit)} memory limit is in use; "
            "use smaller tensors, delete some, or raise --memory-limit",
            Reason.MEMORY_LIMIT,
        )

    def _within_budget(self, claim: Callable[[int], T], nbytes: int) -> T:
        while True:
            try:
                return claim(nbytes)
            except _native.OverBudget:
                pass
            self.reclaim(nbytes, Cancel())


def view_of(array: Array) -> HostView:
    """A CPU view on an array's own memory. Its strides must be whole elements."""
    itemsize = array.itemsize
    return View(array, array.dtype, array.shape, tuple([s // itemsize for s in array.strides]))


def array_of(view: HostView) -> Array:
    """An array on the memory of a CPU view whose storage is contiguous."""
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    storage = view.storage
    if isinstance(storage, np.ndarray):
        memory: Array | bytes = storage.reshape(-1).view(UINT8)
    else:
        memory = storage.array() if isinstance(storage, Buffer) else storage
    itemsize = view.dtype.itemsize
    strides = [stride * itemsize for stride in view.strides]
    return np.ndarray(view.shape, view.dtype, memory, view.offset * itemsize, strides)


def bytes_of(view: HostView) -> bytes:
    """Of a contiguous view."""
    storage = view.storage
    if isinstance(storage, Buffer) and storage.nbytes == view.nbytes:
        return storage.tobytes()
    return array_of(view).tobytes()
