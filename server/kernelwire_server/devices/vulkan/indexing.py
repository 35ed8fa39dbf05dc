"""Reading and writing at indices."""

import math
from collections.abc import Iterator, Sequence

from kernelwire.dtypes import FLOATS, UINT32
from kernelwire_server._native import Cancel
from kernelwire_server.devices.view import contiguous
from kernelwire_server.devices.vulkan.dispatch import THREADS, Dispatcher, ceil_div, steps
from kernelwire_server.devices.vulkan.elementwise import copy
from kernelwire_server.devices.vulkan.layout import (
    Unsupported,
    as_bits,
    chunks,
    collapsed,
    fitting,
    pieces,
)
from kernelwire_server.devices.vulkan.memory import GpuView

# These mirror scatter.wgsl.
FORGET, CLAIM, MEASURE, ADD, WRITE = range(5)
TALLY_WORDS = 3

MOST_SOURCES = 1 << 21
"""The elements that `scatter` works on at once."""

MOST_WINNERS = 1 << 24
"""The places that it contests at once. Lines that share their indices count as one."""


def gather(
    gpu: Dispatcher, src: GpuView, index: GpuView, dst: GpuView, axis: int, cancel: Cancel
) -> None:
    length = src.shape[axis]
    if length == 0:  # Every index is out of range, which operators have refused.
        return
    views = _with_lines([index, as_bits(src), as_bits(dst)], 1, axis)
    pipeline = gpu.pipeline("gather.wgsl", "", "index src > dst", views)
    for stretch, piece in _stretches(gpu, views, length):
        *outer, inner, _ = piece[0].shape
        groups = ceil_div(math.prod(outer) * ceil_div(inner, 4), THREADS)
        gpu.dispatch(
            pipeline, piece, 1, [*steps(piece, -1), *stretch], groups, 12 * THREADS, cancel
        )


def scatter(
    gpu: Dispatcher,
    index: GpuView,
    src: GpuView,
    dst: GpuView,
    axis: int,
    adds: bool,
    cancel: Cancel,
) -> None:
    if index.size == 0:
        return
    index, src = (_apart_from(gpu, dst, view, cancel) for view in (index, src))
    if not adds:
        src, dst = as_bits(src), as_bits(dst)
    views = _with_lines([index, src, dst], 2, axis)
    winners = gpu.scratch(UINT32, (min(MOST_WINNERS, math.prod(_contested(views))),))
    signature, tallies = "index src > dst atomic_winners", []
    stages = [FORGET, CLAIM, WRITE]
    if adds:
        signature += " atomic_tallies"
        tallies = [gpu.scratch(UINT32, (TALLY_WORDS * min(MOST_SOURCES, index.size),))]
        stages[2:2] = [MEASURE, ADD] if dst.dtype in FLOATS else [ADD]
    op = "adds" if adds else "replaces"
    pipeline = gpu.pipeline("scatter.wgsl", op, signature, [*views, winners, *tallies])

    for chunk in chunks(views, MOST_SOURCES, whole=1):
        lines = math.prod(_contested(chunk)[:-1])
        for stretch, piece in _stretches(gpu, chunk, MOST_WINNERS // lines):
            shape = piece[0].shape
            claims = contiguous(winners.storage, UINT32, _contested(piece)).broadcast(shape)
            for tally in tallies:
                nbytes = 4 * TALLY_WORDS * math.prod(shape[:-1])
                gpu.queue.record("clear", tally.storage.block.number, 0, nbytes)
            for stage in stages:
                operands = [*piece, claims]
                if stage <= CLAIM:
                    operands = _unrepeated(operands)
                groups = ceil_div(math.prod(operands[0].shape[:-1]), THREADS)
                args = [*steps(operands, -1), *stretch, stage, *_positions(operands[2])]
                gpu.dispatch(pipeline, operands, 1, args, groups, 8 * THREADS, cancel, tallies)


def _with_lines(views: Sequence[GpuView], indexed: int, axis: int) -> list[GpuView]:
    """The views in the first's shape, and one more dimension: the lines of `views[indexed]`."""
    length = views[indexed].shape[axis]
    if length >= 1 << 32:
        raise Unsupported
    shape = (*views[0].shape, length)
    strides = [[*view.strides, 0] for view in views]
    strides[indexed][-1], strides[indexed][axis - 1] = views[indexed].strides[axis], 0
    pairs = zip(views, strides, strict=True)
    return collapsed([view._replace(shape=shape, strides=tuple(s)) for view, s in pairs], whole=1)


def _stretches(
    gpu: Dispatcher, views: Sequence[GpuView], most: int
) -> Iterator[tuple[list[int], Sequence[GpuView]]]:
    """Parts that can be bound, in order, each with indexed.wgsl's `length`, `first` and `count`."""
    length = views[0].shape[-1]
    most = min(most, fitting(views, -1, gpu.reach))
    for first in range(0, length, most):
        count = min(most, length - first)
        for piece in pieces([view.sliced(-1, first, count) for view in views], gpu.reach, whole=1):
            yield [length, first, count], piece


def _apart_from(gpu: Dispatcher, dst: GpuView, view: GpuView, cancel: Cancel) -> GpuView:
    """One dispatch can't both read and write a buffer."""
    if view.storage is not dst.storage:
        return view
    between = gpu.scratch(view.dtype, view.shape)
    copy(gpu, view, between, cancel)
    return between


# In scatter's views, the sources of one line lie along the dimension in which dst stays put.


def _contested(views: Sequence[GpuView]) -> tuple[int, ...]:
    """The shape of the winners: dst's lines, but only those that have indices of their own."""
    index, _, dst = views
    sizes = zip(index.shape[:-1], index.strides, dst.strides, strict=False)
    return (*(size if own and moves else 1 for size, own, moves in sizes), dst.shape[-1])


def _unrepeated(views: Sequence[GpuView]) -> list[GpuView]:
    """One of each set of lines that share their indices."""
    index, _, dst, _ = views
    sizes = zip(index.shape[:-1], index.strides, dst.strides, strict=False)
    shape = (*(size if own or not moves else 1 for size, own, moves in sizes), dst.shape[-1])
    return [view._replace(shape=shape) for view in views]


def _positions(dst: GpuView) -> tuple[int, int]:
    """How many sources a line has, and how far apart they are in row-major order."""
    shape = dst.shape[:-1]
    for axis, size in enumerate(shape):
        if size > 1 and dst.strides[axis] == 0:
            return size, math.prod(shape[axis + 1 :])
    return 1, 1
