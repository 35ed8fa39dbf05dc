"""Folding the values of a chain. reduce.wgsl says how."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from kernelwire.dtypes import FLOAT64, UINT32
from kernelwire_server.devices.vulkan.chain import bindable, chain_of, in_vectors
from kernelwire_server.devices.vulkan.dispatch import THREADS, Dispatcher, ceil_div, power_of_two
from kernelwire_server.devices.vulkan.elementwise import evaluate, fill
from kernelwire_server.devices.vulkan.layout import Unsupported, chunks, collapsed, pieces
from kernelwire_server.devices.vulkan.memory import GpuView

SEGMENT = 4096
"""As in reduce.wgsl."""

MOST_ALONG = 32
"""The threads on a segment. That leaves a workgroup eight lines, which make a sector of columns."""

SUMMARY_BYTES = 16
MOST_SCRATCH = 32 << 20

LOOPING = {"pow", "remainder", "floor_divide"}
MOST_LOOPING = 4
"""Each such node may loop 64 times for each of a thread's 128 values. See dispatch.py."""


def reduce(gpu: Dispatcher, *arguments: Any) -> None:
    *sources, dst, expression, op, count, cancel = arguments
    shape = sources[0].shape
    length = math.prod(shape[len(dst.shape) :])
    if length == 0:
        return fill(gpu, dst, op == "prod", cancel)
    chain = chain_of(expression, tuple([view.dtype for view in sources]))
    if chain.dtype == FLOAT64 or length >= 1 << 31:
        raise Unsupported
    if sum(node.op in LOOPING for node in expression) > MOST_LOOPING:
        values = gpu.scratch(chain.dtype, shape)
        evaluate(gpu, sources, values, expression, cancel)
        return reduce(gpu, values, dst, (), op, count, cancel)

    lengths = [length]  # Of a line in each dispatch, and then 1.
    while len(lengths) == 1 or lengths[-1] > 1:
        lengths.append(ceil_div(lengths[-1], SEGMENT))
    kept = sum(lengths[1:-1])  # The summaries of a line that go through `totals`.
    at_once = min(MOST_SCRATCH, gpu.reach) // (SUMMARY_BYTES * kept) if kept else 1 << 30
    spread = dst._replace(shape=shape, strides=dst.strides + (0,) * count)
    views, axes = _as_lines([*map(bindable, sources), spread], count)
    if at_once == 0 or len(views[0].shape) > 32:
        raise Unsupported
    totals = gpu.scratch(UINT32, (min(at_once, dst.size) * kept * SUMMARY_BYTES // 4 or 1,))
    signature = f"{chain.names} > dst totals"
    pipeline = gpu.pipeline("reduce.wgsl", op, signature, [*views, totals], chain.source)

    for chunk in chunks(views, at_once, axes):
        for piece in pieces(chunk, gpu.reach, axes):
            lines = math.prod(piece[0].shape[:-axes])
            vectors, across = in_vectors(piece[:-1]), _runs_across(piece[:-1], axes)
            read_from = write_from = 0
            for stage, (length, segments) in enumerate(pairwise(lengths)):
                along = min(MOST_ALONG, power_of_two(ceil_div(length, 16)))
                args = [vectors, across and stage == 0, axes, lines, length, segments, along]
                args += [stage > 0, read_from, write_from]
                groups = ceil_div(lines * segments, THREADS // along)
                cost = THREADS * ceil_div(min(length, SEGMENT), along) * chain.cost
                gpu.dispatch(pipeline, piece, 0, args, groups, cost, cancel, [totals])
                read_from, write_from = write_from, write_from + lines * segments


def _as_lines(views: Sequence[GpuView], count: int) -> tuple[list[GpuView], int]:
    """The views in the fewest dimensions, and how many of those, at least one, are a line's."""
    split = len(views[0].shape) - count
    outer, inner = (
        collapsed([v._replace(shape=v.shape[part], strides=v.strides[part]) for v in views])
        for part in (slice(split), slice(split, None))
    )
    joined = [
        a._replace(shape=a.shape + b.shape, strides=a.strides + b.strides)
        for a, b in zip(outer, inner, strict=True)
    ]
    return joined, len(inner[0].shape)


def _runs_across(sources: Sequence[GpuView], axes: int) -> bool:
    """Whether a line's next element is further off in memory than the next line is."""
    along, across = (sum(abs(view.strides[axis]) for view in sources) for axis in (-1, -axes - 1))
    return any(abs(view.strides[-1]) > 1 for view in sources) and 0 < across < along
