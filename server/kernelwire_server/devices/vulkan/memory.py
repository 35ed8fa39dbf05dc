"""GPU memory: buffers and textures, the budget, and a pool of the blocks that tensors let go."""

import math
import threading
import time
from collections import deque
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from kernelwire.dtypes import DType, Shape
from kernelwire.errors import Reason, ResourceExhausted, show_bytes
from kernelwire_server._native import Buffer
from kernelwire_server.devices.view import View
from kernelwire_server.devices.vulkan.queue import ALIGNMENT, Queue, Refused, round_up

TEXTURE_SIDE = 256
"""Texels fill rows of this width, then layers of this height. grid.wgsl has the same number."""

TEXTURE_FORMATS = {1: "rgba8uint", 2: "rgba16uint", 4: "rgba32uint", 8: "rgba32uint"}


class Block(NamedTuple):
    number: int
    capacity: int
    form: tuple[Any, ...]
    """What `Queue.create` made it from. Blocks of one form are interchangeable."""


class Storage:
    """A tensor's block. Commands run in order, so the next tensor may have it at once."""

    __slots__ = ("_returns", "block", "nbytes", "queue", "texture")

    def __init__(self, queue: Queue, block: Block, nbytes: int, returns: deque[Block]) -> None:
        self.queue = queue
        self.block = block
        self.nbytes = nbytes
        self.texture = block.form[0] == "texture"
        self._returns = returns

    def __del__(self) -> None:
        # No lock: the collector may run this on a thread that holds any of them.
        self._returns.append(self.block)


def size_class(nbytes: int) -> int:
    """Sizes round up by a sixteenth at most, so that similar tensors share pooled blocks."""
    return round_up(max(nbytes, 1), max(ALIGNMENT, (1 << nbytes.bit_length()) >> 5))


def texture_extent(dtype: DType, shape: Shape) -> tuple[int, int, int]:
    """Four values to a texel, or two of 8 bytes, in row-major order."""
    texels = max(1, -(-math.prod(shape) // 4)) * (2 if dtype.itemsize == 8 else 1)
    rows = -(-texels // TEXTURE_SIDE)
    return min(texels, TEXTURE_SIDE), min(rows, TEXTURE_SIDE), -(-rows // TEXTURE_SIDE)


GpuView: TypeAlias = View[Storage]
Uploaded: TypeAlias = WeakKeyDictionary[Buffer, dict[Hashable, Storage]]


class Memory:
    """Keeps the blocks in use and the pooled ones together within `limit`."""

    def __init__(self, queue: Queue, limit: int) -> None:
        self.limit = limit
        self.uploaded: Uploaded = WeakKeyDictionary()
        """Copies of functions' constants, by layout. They stay until their room is needed."""
        self._queue = queue
        self._largest = queue.limits["max-buffer-size"] // ALIGNMENT * ALIGNMENT
        self._lock = threading.Lock()
        self._returns: deque[Block] = deque()
        self._pool: dict[tuple[Any, ...], list[tuple[Block, float]]] = {}
        self._in_use = self._pooled = 0

    @property
    def in_use(self) -> int:
        with self._lock:
            self._collect()
            return self._in_use

    def buffer(self, nbytes: int) -> Storage:
        if self._largest < nbytes <= self.limit:
            raise ResourceExhausted(
                f"this needs {show_bytes(nbytes)} in one piece, and the GPU's largest buffer is "
                f"{show_bytes(self._largest)}; split the tensor or keep it on the cpu"
            )
        capacity = max(nbytes, min(size_class(nbytes), self._largest))
        return self._allocate(("buffer", capacity), capacity, nbytes)

    def texture(self, dtype: DType, shape: Shape) -> Storage:
        extent = texture_extent(dtype, shape)
        capacity = math.prod(extent) * 4 * min(dtype.itemsize, 4)
        form = "texture", TEXTURE_FORMATS[dtype.itemsize], extent
        return self._allocate(form, capacity, math.prod(shape) * dtype.itemsize)

    def trim(self, idle_seconds: float) -> None:
        """Give the blocks that have been pooled this long back to the driver."""
        with self._lock:
            self._collect()
            self._release(time.monotonic() - idle_seconds)

    def _allocate(self, form: tuple[Any, ...], capacity: int, nbytes: int) -> Storage:
        with self._lock:
            self._collect()
            if self._in_use + capacity > self.limit:
                self.uploaded.clear()
                self._collect()
            if self._in_use + capacity > self.limit:
                raise ResourceExhausted(
                    f"this needs {show_bytes(capacity)} of GPU memory, and "
                    f"{show_bytes(self._in_use)} of the {show_bytes(self.limit)} limit is in use; "
                    "use smaller tensors, delete some, or raise --gpu-memory-limit",
                    Reason.MEMORY_LIMIT,
                )
            if pooled := self._pool.get(form):
                self._in_use += capacity
                self._pooled -= capacity
                return Storage(self._queue, pooled.pop()[0], nbytes, self._returns)
            if self._in_use + self._pooled + capacity > self.limit:
                self._release(math.inf)
            self._in_use += capacity
        try:
            block = Block(self._create(form, capacity), capacity, form)
        except BaseException:
            with self._lock:
                self._in_use -= capacity
            raise
        return Storage(self._queue, block, nbytes, self._returns)

    def _create(self, form: tuple[Any, ...], capacity: int) -> int:
        try:
            return self._queue.create(*form)
        except Refused:
            self.uploaded.clear()
            self.trim(0)
        try:
            return self._queue.create(*form)
        except Refused:
            raise ResourceExhausted(
                f"the GPU's driver refused {show_bytes(capacity)} more memory; "
                "use smaller tensors or delete some",
                Reason.MEMORY_LIMIT,
            ) from None

    def _collect(self) -> None:
        while self._returns:
            block = self._returns.popleft()
            self._in_use -= block.capacity
            self._pooled += block.capacity
            self._pool.setdefault(block.form, []).append((block, time.monotonic()))

    def _release(self, pooled_before: float) -> None:
        numbers = []
        for form, pooled in list(self._pool.items()):
            while pooled and pooled[0][1] <= pooled_before:
                block, _ = pooled.pop(0)
                self._pooled -= block.capacity
                numbers.append(block.number)
            if not pooled:
                del self._pool[form]
        if numbers:
            self._queue.release(numbers)
