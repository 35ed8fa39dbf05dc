"""Running sums and softmax, which summarise lines along one axis."""

import math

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
    collapsed,
    pieces,
)
from kernelwire_server.devices.vulkan.memory import GpuView

ITEMS = 8
"""As in lines.wgsl."""


def scan(gpu: Dispatcher, src: GpuView, dst: GpuView, axis: int, cancel: Cancel) -> None:
    _lines(gpu, "scan.wgsl", src, dst, axis, cancel)


def softmax(gpu: Dispatcher, src: GpuView, dst: GpuView, axis: int, cancel: Cancel) -> None:
    _lines(gpu, "softmax.wgsl", src, dst, axis, cancel)


def _lines(
    gpu: Dispatcher, file: str, src: GpuView, dst: GpuView, axis: int, cancel: Cancel
) -> None:
    """See lines.wgsl. The plan, and so the rounding, ignores the dimensions before `axis`."""
    length = src.shape[axis]
    trailing = math.prod(src.shape[axis:][1:])
    spacing = min(32, power_of_two(trailing))
    along = min(THREADS // spacing, power_of_two(ceil_div(length, ITEMS)))
    all_tiles = ceil_div(length, along * ITEMS)
    # Each segment reads the others' totals, so very long lines get longer segments.
    tiles = min(all_tiles, max(16, math.isqrt(all_tiles // along // 4)))
    segments = ceil_div(all_tiles, tiles)

    views = collapsed([src.moved_last(axis), dst.moved_last(axis)], whole=1)
    for piece in list(pieces(views, gpu.reach, whole=1)):
        lines = math.prod(piece[0].shape[:-1])
        totals = gpu.scratch(UINT64, (lines * segments if segments > 1 else 1,))
        pipeline = gpu.pipeline(file, "", "src > dst totals", [*piece, totals])
        groups = ceil_div(lines, THREADS // along) * segments
        for totalling in [True, False] if segments > 1 else [False]:
            args = [*steps(piece, -1), totalling, length, spacing, along, tiles, segments]
            cost = 4 * THREADS * ITEMS * tiles
            gpu.dispatch(pipeline, piece, 1, args, groups, cost, cancel, [totals])
