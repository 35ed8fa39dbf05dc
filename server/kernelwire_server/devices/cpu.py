"""The CPU device: the native kernels and the server's memory budget."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from kernelwire.dtypes import UINT8, Array, DType, Shape
from kernelwire.errors import ResourceExhausted, show_bytes
from kernelwire_server import _native
from kernelwire_server._native import Buffer, Cancel, Reservation
from kernelwire_server.devices.view import View, contiguous

T = TypeVar("T")


class Cpu:
    name = "cpu"

    def __init__(self, threads: int, memory_limit: int) -> None:
        self.memory_limit = memory_limit
        self.pool = _native.BufferPool(memory_limit)
        self.engine = engine = _native.Engine(threads, self.pool)
        self.drop_caches: Callable[[], bool] = lambda: False
        """Frees what costs nothing to lose, and says whether there was any."""
        self.unload: Callable[[int, Cancel], bool] = lambda nbytes, cancel: False
        """Moves so many bytes to the disk if there are that many, and says whether there were."""
        self.copy = self.upload = self.download = engine.copy
        self.scan = engine.scan
        self.select = engine.select
        self.gemm = engine.gemm
        self.binary = engine.binary
        self.softmax = engine.softmax
        self.topk = engine.topk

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
                if not self.drop_caches():
                    return None

    @property
    def room(self) -> int:
        return self.memory_limit - self.pool.in_use

    def make_room(self, nbytes: int, cancel: Cancel) -> None:
        while (missing := nbytes - self.room) > 0:
            if nbytes > self.memory_limit or not self.reclaim(missing, cancel):
                raise self.over_budget(nbytes)

    def reclaim(self, nbytes: int, cancel: Cancel) -> bool:
        """Says whether it is worth trying again."""
        return self.drop_caches() or self.unload(nbytes, cancel)

    def fits_texture(self, dtype: DType, shape: Shape) -> bool:
        return False

    def resize(self, storage: Buffer, nbytes: int) -> Buffer:
        if self._within_budget(storage.resize, nbytes, storage.nbytes):
            return storage
        # A download is reading the block, so it can't move.
        moved = self.allocate(UINT8, (storage.nbytes,))
        shape = (storage.nbytes,)
        self.copy(contiguous(storage, UINT8, shape), contiguous(moved, UINT8, shape), Cancel())
        return self.resize(moved, nbytes)

    def finish(self, cancel: Cancel) -> None:
        """Kernels finish before they return."""

    def over_budget(self, nbytes: int) -> ResourceExhausted:
        return ResourceExhausted(
            f"this needs {show_bytes(nbytes)}, and {show_bytes(self.pool.in_use)} of the server's "
            f"{show_bytes(self.pool.limit)} memory limit is in use; "
            "use smaller tensors, delete some, or raise --memory-limit"
        )

    def _within_budget(self, claim: Callable[[int], T], nbytes: int, held: int = 0) -> T:
        while nbytes <= self.memory_limit:
            try:
                return claim(nbytes)
            except _native.OverBudget:
                # A block is rounded up, so it may be refused with nothing missing.
                if not self.reclaim(max(nbytes - held - self.room, 1), Cancel()):
                    break
        raise self.over_budget(nbytes)


def view_of(array: Array) -> View:
    """A CPU view on an array's own memory. Its strides must be whole elements."""
    itemsize = array.itemsize
    return View(array, array.dtype, array.shape, tuple([s // itemsize for s in array.strides]))


def array_of(view: View) -> Array:
    """An array on the memory of a CPU view whose storage is a Buffer or a contiguous array."""
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    storage: Any = view.storage
    memory = storage.array() if isinstance(storage, Buffer) else storage.reshape(-1).view(UINT8)
    itemsize = view.dtype.itemsize
    strides = [stride * itemsize for stride in view.strides]
    return np.ndarray(view.shape, view.dtype, memory, view.offset * itemsize, strides)
