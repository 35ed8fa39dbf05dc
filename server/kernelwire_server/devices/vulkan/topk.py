"""The largest or smallest elements of each line, by merging sorted runs."""

import math
from itertools import pairwise

from kernelwire.dtypes import UINT64
from kernelwire_server._native import Cancel
from kernelwire_server.devices.vulkan.dispatch import (
    THREADS,
    Dispatcher,
    ceil_div,
    power_of_two,
    steps,
)
from kernelwire_server.devices.vulkan.layout import (
    Unsupported,
    chunks,
    collapsed,
    pieces,
)
from kernelwire_server.devices.vulkan.memory import GpuView

TOPK_RUN = 32
TOPK_SCRATCH = 32 << 20
"""The bytes of candidates that `topk` works on at once, unless a single line needs more."""


def topk(
    gpu: Dispatcher,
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
    if 8 * candidates > gpu.reach or length >= 1 << 31:
        raise Unsupported

    views = collapsed([view.moved_last(axis) for view in (src, values, indices)], whole=1)
    views[1:] = [view._replace(shape=(*view.shape[:-1], k)) for view in views[1:]]
    at_once = min(TOPK_SCRATCH // (8 * candidates), min(src.size, 1 << 30) // length) or 1
    held, merged = (gpu.scratch(UINT64, (at_once * candidates,)) for _ in range(2))
    signature = "src > values indices held merged"
    pipeline = gpu.pipeline("topk.wgsl", "", signature, [*views, held, merged])
    # Each stage: its number, the level it reads, the width it writes, its threads for a line.
    stages = [(0, levels[0], levels[0][1], levels[0][0] * run)]
    for before, (runs, width) in pairwise(levels):
        stages.append((1, before, width, 2 * runs * before[1]))
    stages.append((2, levels[-1], k, k))

    for chunk in chunks(views, at_once, whole=1):
        for piece in pieces(chunk, gpu.reach, whole=1):
            lines = math.prod(piece[0].shape[:-1])
            for stage, level, width, threads in stages:
                args = [*steps(piece, -1), stage, largest, length, run, *level, width, threads]
                groups = ceil_div(lines * threads, THREADS)
                cost = THREADS * TOPK_RUN // 2
                gpu.dispatch(pipeline, piece, 1, args, groups, cost, cancel, [held, merged])
                held, merged = merged, held
