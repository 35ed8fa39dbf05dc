"""What every primitive's shaders need: scratch memory, pipelines and dispatches.

No invocation may loop for long: drivers reset a device that does, and lavapipe silently leaves
every loop once an invocation has made 65,535 iterations in all.
"""

import logging
import math
import struct
import threading
from collections import OrderedDict, deque
from collections.abc import Sequence

from kernelwire.dtypes import FLOAT64, DType, Shape
from kernelwire_server._native import Cancel
from kernelwire_server.devices.view import contiguous
from kernelwire_server.devices.vulkan import shaders
from kernelwire_server.devices.vulkan.layout import Unsupported, lowest, span
from kernelwire_server.devices.vulkan.memory import GpuView, Memory
from kernelwire_server.devices.vulkan.queue import ALIGNMENT, Binding, Queue, Refused, round_up

log = logging.getLogger(__name__)

# These mirror grid.wgsl.
THREADS = 256
OPERANDS = 16

MOST_PIPELINES = 1024
"""Past this many, the one that has gone unused longest is dropped."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def steps(views: Sequence[GpuView], axis: int, count: int = 4) -> list[int]:
    """The views' strides along an axis, padded to `count` words: by default, a vec4u."""
    strides = [view.strides[axis] if view.shape[axis] > 1 else 0 for view in views]
    return strides + [0] * (count - len(views))


class Pipeline:
    """A compiled shader. It outlives its place in the cache while a call is still using it."""

    def __init__(self, number: int, unused: deque[int]) -> None:
        self.number = number
        self._unused = unused

    def __del__(self) -> None:
        self._unused.append(self.number)


class Dispatcher:
    def __init__(self, queue: Queue, memory: Memory) -> None:
        self.queue = queue
        self.pipelines: OrderedDict[shaders.Variant, Pipeline] = OrderedDict()
        self._memory = memory
        self._unused: deque[int] = deque()
        self._caching = threading.Lock()
        self._compiling = threading.Lock()
        # A binding is widened to aligned ends, and shaders count in 32 bits.
        self.reach = min(queue.limits["max-storage-buffer-binding-size"], 1 << 31) - 2 * ALIGNMENT

    def scratch(self, dtype: DType, shape: Shape) -> GpuView:
        return contiguous(self._memory.buffer(math.prod(shape) * dtype.itemsize), dtype, shape)

    def pipeline(
        self, file: str, op: str, signature: str, views: Sequence[GpuView], generated: str = ""
    ) -> Pipeline:
        """`signature` gives the shader's names for the views, with those it writes after `>`."""
        if any(view.dtype == FLOAT64 for view in views):
            raise Unsupported
        read, written = (names.split() for names in signature.split(">"))
        operands = tuple(
            shaders.Operand(name, view.dtype, view.storage.texture, name in written)
            for name, view in zip(read + written, views, strict=True)
        )
        variant = shaders.Variant(file, op, operands, generated)
        if pipeline := self._cached(variant):
            return pipeline
        with self._compiling:
            return self._cached(variant) or self._compile(variant)

    def dispatch(
        self,
        pipeline: Pipeline,
        views: Sequence[GpuView],
        whole: int,
        args: Sequence[int],
        groups: int,
        group_cost: int,
        cancel: Cancel,
        scratch: Sequence[GpuView] = (),
    ) -> None:
        """Fill in grid.wgsl's `Grid` from all but the last `whole` dimensions, and run."""
        bindings, origins = [], []
        for view in (*views, *scratch):
            itemsize = view.dtype.itemsize
            first = lowest(view) * itemsize
            start = 0 if view.storage.texture else first - first % ALIGNMENT
            size = round_up(first + span(view) - start, 32)
            bindings.append(Binding(view.storage.block.number, start, size))
            origins.append(view.offset - start // itemsize)
        shape = views[0].shape[: len(views[0].shape) - whole]
        words = [math.prod(shape), len(shape), 0, *origins, *[0] * (OPERANDS - len(origins))]
        words += [*args, *[0] * (32 - len(args))]
        for axis in reversed(range(len(shape))):
            words += [*steps(views, axis, OPERANDS), shape[axis], 0, 0, 0]
        # Negative steps wrap, and so do the shaders' sums of them.
        grid = struct.pack(f"<{len(words)}I", *[word & 0xFFFFFFFF for word in words])
        self.queue.dispatch(pipeline.number, grid, bindings, groups, group_cost, cancel)

    def _cached(self, variant: shaders.Variant) -> Pipeline | None:
        with self._caching:
            if pipeline := self.pipelines.get(variant):
                self.pipelines.move_to_end(variant)
            return pipeline

    def _compile(self, variant: shaders.Variant) -> Pipeline:
        try:
            number = self.queue.create("pipeline", shaders.source(variant))
        except Refused as refusal:
            log.warning("the driver refused %s: %s", variant, refusal)
            raise Unsupported from None
        with self._caching:
            pipeline = self.pipelines[variant] = Pipeline(number, self._unused)
            if len(self.pipelines) > MOST_PIPELINES:
                self.pipelines.popitem(last=False)
        if self._unused:
            self.queue.release([self._unused.popleft() for _ in range(len(self._unused))])
        return pipeline
