"""How each primitive becomes dispatches. Every view here has at least one element.

No invocation may loop for long: drivers reset a device that does, and lavapipe silently leaves
every loop once an invocation has made 65,535 iterations in all.
"""

import logging
import math
import struct
import threading
from collections.abc import Sequence
from itertools import pairwise

from kernelwire.dtypes import FLOAT64, UINT32, UINT64, UNSIGNED, DType, Shape
from kernelwire_server._native import Cancel
from kernelwire_server.devices.view import contiguous
from kernelwire_server.devices.vulkan import shaders
from kernelwire_server.devices.vulkan.layout import (
    Unsupported,
    chunks,
    collapsed,
    moved_last,
    pieces,
    span,
)
from kernelwire_server.devices.vulkan.memory import GpuView, Memory
from kernelwire_server.devices.vulkan.queue import ALIGNMENT, Binding, Queue, Refused, round_up

log = logging.getLogger(__name__)

# These mirror constants of the same names in the shaders.
THREADS = 256
ITEMS = 8
TILE = 128

GEMM_DEPTH = 4096
"""The products that one dispatch adds to each sum."""

PRODUCTS_PER_COST = 16
"""Tiled multiply-adds that take as long as moving one element."""

TOPK_RUN = 32
TOPK_SCRATCH = 32 << 20
"""The bytes of candidates that `topk` works on at once, unless a single line needs more."""

_BITS = {dtype.itemsize: dtype for dtype in UNSIGNED}


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def as_bits(view: GpuView) -> GpuView:
    return view._replace(dtype=_BITS[view.dtype.itemsize])


def is_vectors(view: GpuView) -> bool:
    """Whether the view, taken four elements at a time, gives aligned runs."""
    *outer, inner = view.strides
    edges = [view.offset, *outer, view.shape[-1] if outer else 0]
    return inner == 1 and all(edge % 4 == 0 for edge in edges)


def steps(views: Sequence[GpuView], axis: int) -> list[int]:
    """The views' strides along an axis, as a vec4u."""
    strides = [view.strides[axis] if view.shape[axis] > 1 else 0 for view in views]
    return strides + [0] * (4 - len(views))


class Kernels:
    def __init__(self, queue: Queue, memory: Memory) -> None:
        self.pipelines: dict[shaders.Variant, int] = {}
        self._queue = queue
        self._memory = memory
        self._compiling = threading.Lock()
        # A binding is widened to aligned ends, and shaders count in 32 bits.
        self.reach = min(queue.limits["max-storage-buffer-binding-size"], 1 << 31) - 2 * ALIGNMENT

    def copy(self, src: GpuView, dst: GpuView, cancel: Cancel) -> None:
        if src.storage is dst.storage:  # One dispatch can't both read and write a buffer.
            between = self._scratch(src.dtype, src.shape)
            self.copy(src, between, cancel)
            src = between
        if src.dtype == dst.dtype:
            src, dst = as_bits(src), as_bits(dst)
        self._elementwise("copy", "a > dst", [src, dst], cancel)

    def select(
        self, condition: GpuView, a: GpuView, b: GpuView, dst: GpuView, cancel: Cancel
    ) -> None:
        views = [as_bits(view) for view in (a, b, condition, dst)]
        self._elementwise("select", "a b condition > dst", views, cancel)

    def binary(self, a: GpuView, b: GpuView, dst: GpuView, op: str, cancel: Cancel) -> None:
        self._elementwise(op, "a b > dst", [a, b, dst], cancel)

    def scan(self, src: GpuView, dst: GpuView, axis: int, cancel: Cancel) -> None:
        self._lines("scan.wgsl", src, dst, axis, cancel)

    def softmax(self, src: GpuView, dst: GpuView, axis: int, cancel: Cancel) -> None:
        self._lines("softmax.wgsl", src, dst, axis, cancel)

    def gemm(self, a: GpuView, b: GpuView, dst: GpuView, cancel: Cancel) -> None:
        if dst.dtype.itemsize == 8:
            raise Unsupported
        *batch, m, n = dst.shape
        k = a.shape[-1]
        if k == 0:
            zero = self._scratch(dst.dtype, ())
            self._queue.record("clear", zero.storage.block.number, 0, 4)
            return self.copy(zero.broadcast(dst.shape), dst, cancel)

        # Every operand becomes a view of [..., m, n, k], so that they can be cut in step.
        rank = len(dst.shape)
        shape = (*batch, m, n, k)
        a = a.unsqueezed(rank - 1).broadcast(shape)
        b = moved_last(b, -2).unsqueezed(rank - 2).broadcast(shape)
        # A dispatch's stretch of k may span half of a binding, in whole quads if it can.
        fitting = self.reach // 2 // (4 * max(a.strides[-1], b.strides[-1], 1))
        depth = min(GEMM_DEPTH, fitting // 4 * 4 or 1)
        partial = self._scratch(UINT32, dst.shape if k > depth else (1,) * rank)
        outputs = [view.unsqueezed(rank).broadcast(shape) for view in (dst, partial)]
        views = collapsed([a, b, *outputs], whole=3)

        # Both compile together, so that no later shape has to.
        signature = "a b > dst partial"
        tiled = self._pipeline("gemm.wgsl", "tiled", signature, views)
        thin = self._pipeline("gemm.wgsl", "thin", signature, views)
        for start in range(0, k, depth):
            length = min(depth, k - start)
            stretch = [view.sliced(-1, start, length) for view in views]
            for piece in pieces(stretch, self.reach, whole=1):
                *batch, m, n, _ = piece[0].shape
                tiles = ceil_div(m, TILE) * ceil_div(n, TILE)
                # Below an eighth of their tiles, outputs are cheaper to sum one by one.
                if 8 * m * n >= tiles * TILE * TILE:
                    pipeline, groups = tiled, math.prod(batch) * tiles
                    cost = TILE * TILE * (1 + length // PRODUCTS_PER_COST)
                else:
                    pipeline, groups = thin, ceil_div(math.prod(batch) * m * n, THREADS)
                    cost = THREADS * (1 + length)
                args = [*steps(piece, -3), *steps(piece, -2), *steps(piece, -1), m, n, length]
                args += [start > 0, start + length == k]
                self._dispatch(pipeline, piece, 3, args, groups, cost, cancel)

    def topk(
        self,
        src: GpuView,
        values: GpuView,
        indices: GpuView,
        axis: int,
        largest: bool,
        cancel: Cancel,
    ) -> None:
        if src.dtype.itemsize == 8:
            raise Unsupported
        length, k = src.shape[axis], values.shape[axis]
        run = min(TOPK_RUN, power_of_two(length))
        levels = [(ceil_div(length, run), min(k, run))]  # Sorted runs in a line, and their width.
        while levels[-1][0] > 1:
            runs, width = levels[-1]
            levels.append((ceil_div(runs, 2), min(k, 2 * width)))
        candidates = max(runs * width for runs, width in levels)
        if 8 * candidates > self.reach or length >= 1 << 31:
            raise Unsupported

        views = collapsed([moved_last(view, axis) for view in (src, values, indices)], whole=1)
        views[1:] = [view._replace(shape=(*view.shape[:-1], k)) for view in views[1:]]
        at_once = min(TOPK_SCRATCH // (8 * candidates), min(src.size, 1 << 30) // length) or 1
        held, merged = (self._scratch(UINT64, (at_once * candidates,)) for _ in range(2))
        signature = "src > values indices held merged"
        pipeline = self._pipeline("topk.wgsl", "", signature, [*views, held, merged])
        # Each stage: its number, the level it reads, the width it writes, its threads for a line.
        stages = [(0, levels[0], levels[0][1], levels[0][0] * run)]
        for before, (runs, width) in pairwise(levels):
            stages.append((1, before, width, 2 * runs * before[1]))
        stages.append((2, levels[-1], k, k))

        for chunk in chunks(views, at_once, whole=1):
            for piece in pieces(chunk, self.reach, whole=1):
                lines = math.prod(piece[0].shape[:-1])
                for stage, level, width, threads in stages:
                    args = [*steps(piece, -1), stage, largest, length, run, *level, width, threads]
                    groups = ceil_div(lines * threads, THREADS)
                    cost = THREADS * TOPK_RUN // 2
                    self._dispatch(pipeline, piece, 1, args, groups, cost, cancel, [held, merged])
                    held, merged = merged, held

    def _elementwise(self, op: str, signature: str, views: list[GpuView], cancel: Cancel) -> None:
        views = collapsed(views)
        pipeline = self._pipeline("elementwise.wgsl", op, signature, views)
        *sources, dst = views
        parts = list(pieces(views, self.reach))
        in_texels = all(part[-1].is_contiguous and part[-1].offset % 4 == 0 for part in parts)
        if dst.storage.texture and not in_texels:  # A texel can only be written whole.
            between = self._scratch(dst.dtype, dst.shape)
            self._elementwise(op, signature, [*sources, between], cancel)
            return self.copy(between, dst, cancel)
        for piece in parts:
            groups = ceil_div(piece[0].size, 4 * THREADS)
            args = [all(is_vectors(view) for view in piece)]
            self._dispatch(pipeline, piece, 0, args, groups, 4 * THREADS * len(views), cancel)

    def _lines(self, file: str, src: GpuView, dst: GpuView, axis: int, cancel: Cancel) -> None:
        """See lines.wgsl. The plan, and so the rounding, ignores the dimensions before `axis`."""
        length = src.shape[axis]
        trailing = math.prod(src.shape[axis:][1:])
        spacing = min(32, power_of_two(trailing))
        along = min(THREADS // spacing, power_of_two(ceil_div(length, ITEMS)))
        all_tiles = ceil_div(length, along * ITEMS)
        # Each segment reads the others' totals, so very long lines get longer segments.
        tiles = min(all_tiles, max(16, math.isqrt(all_tiles // along // 4)))
        segments = ceil_div(all_tiles, tiles)

        views = collapsed([moved_last(src, axis), moved_last(dst, axis)], whole=1)
        for piece in list(pieces(views, self.reach, whole=1)):
            lines = math.prod(piece[0].shape[:-1])
            totals = self._scratch(UINT64, (lines * segments if segments > 1 else 1,))
            pipeline = self._pipeline(file, "", "src > dst totals", [*piece, totals])
            groups = ceil_div(lines, THREADS // along) * segments
            for totalling in [True, False] if segments > 1 else [False]:
                args = [*steps(piece, -1), totalling, length, spacing, along, tiles, segments]
                cost = 4 * THREADS * ITEMS * tiles
                self._dispatch(pipeline, piece, 1, args, groups, cost, cancel, [totals])

    def _scratch(self, dtype: DType, shape: Shape) -> GpuView:
        return contiguous(self._memory.buffer(math.prod(shape) * dtype.itemsize), dtype, shape)

    def _pipeline(self, file: str, op: str, signature: str, views: Sequence[GpuView]) -> int:
        """`signature` gives the shader's names for the views, with those it writes after `>`."""
        if any(view.dtype == FLOAT64 for view in views):
            raise Unsupported
        read, written = (names.split() for names in signature.split(">"))
        operands = tuple(
            shaders.Operand(name, view.dtype, view.storage.texture, name in written)
            for name, view in zip(read + written, views, strict=True)
        )
        variant = shaders.Variant(file, op, operands)
        if variant not in self.pipelines:
            with self._compiling:
                if variant not in self.pipelines:
                    try:
                        number = self._queue.create("pipeline", shaders.source(variant))
                    except Refused as refusal:
                        log.warning("the driver refused %s: %s", variant, refusal)
                        raise Unsupported from None
                    self.pipelines[variant] = number
        return self.pipelines[variant]

    def _dispatch(
        self,
        pipeline: int,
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
            first = view.offset * view.dtype.itemsize
            start = 0 if view.storage.texture else first - first % ALIGNMENT
            size = round_up(first + span(view) - start, 32)
            bindings.append(Binding(view.storage.block.number, start, size))
            origins.append((first - start) // view.dtype.itemsize)
        shape = views[0].shape[: len(views[0].shape) - whole]
        words = [math.prod(shape), len(shape), 0, *(origins + [0] * 4)[:4]]
        words += [*args, *[0] * (32 - len(args))]
        for axis in reversed(range(len(shape))):
            words += [*steps(views, axis), shape[axis], 0, 0, 0]
        grid = struct.pack(f"<{len(words)}I", *words)
        self._queue.dispatch(pipeline, grid, bindings, groups, group_cost, cancel)
