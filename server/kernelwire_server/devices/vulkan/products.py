"""Matrix products."""

import math

from kernelwire.dtypes import UINT32
from kernelwire.quantized import GROUP, PANEL, STEP
from kernelwire_server._native import Cancel
from kernelwire_server.devices.vulkan.dispatch import (
    THREADS,
    Dispatcher,
    ceil_div,
    steps,
)
from kernelwire_server.devices.vulkan.elementwise import fill
from kernelwire_server.devices.vulkan.layout import (
    Unsupported,
    collapsed,
    fitting,
    pieces,
)
from kernelwire_server.devices.vulkan.memory import GpuView

TILE = 128
"""As in gemm_tiled.wgsl."""

GEMM_DEPTH = 4096
"""The products that one dispatch adds to each sum."""

PRODUCTS_PER_COST = 16
"""Tiled multiply-adds that take as long as moving one element."""


def gemm(gpu: Dispatcher, a: GpuView, b: GpuView, dst: GpuView, cancel: Cancel) -> None:
    if dst.dtype.itemsize == 8:
        raise Unsupported
    *batch, m, n = dst.shape
    k = a.shape[-1]
    if k == 0:
        return fill(gpu, dst, 0, cancel)

    # Every operand becomes a view of [..., m, n, k], so that they can be cut in step.
    rank = len(dst.shape)
    shape = (*batch, m, n, k)
    a = a.unsqueezed(rank - 1).broadcast(shape)
    b = b.moved_last(-2).unsqueezed(rank - 2).broadcast(shape)
    depth = min(GEMM_DEPTH, fitting([a, b], -1, gpu.reach))
    partial = gpu.scratch(UINT32, dst.shape if k > depth else (1,) * rank)
    outputs = [view.unsqueezed(rank).broadcast(shape) for view in (dst, partial)]
    views = collapsed([a, b, *outputs], whole=3)

    # Both compile together, so that no later shape has to.
    signature = "a b > dst partial"
    tiled = gpu.pipeline("gemm.wgsl", "tiled", signature, views)
    thin = gpu.pipeline("gemm.wgsl", "thin", signature, views)
    for start in range(0, k, depth):
        length = min(depth, k - start)
        stretch = [view.sliced(-1, start, length) for view in views]
        for piece in pieces(stretch, gpu.reach, whole=1):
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
            gpu.dispatch(pipeline, piece, 3, args, groups, cost, cancel)


def quantized_gemm(
    gpu: Dispatcher, a: GpuView, codes: GpuView, scales: GpuView, dst: GpuView, cancel: Cancel
) -> None:
    *rows, n = dst.shape
    k, bits, whole = a.shape[-1], codes.shape[-3], n // PANEL
    group_bytes, all_groups, shared = bits * PANEL * STEP, scales.shape[-2], (0,) * len(rows)
    pipeline = gpu.pipeline(
        "quantized_gemm.wgsl", "", "a codes scales > dst", [a, codes, scales, dst]
    )
    for start in range(0, k, GEMM_DEPTH):
        length = min(GEMM_DEPTH, k - start)
        before, groups = start // GROUP, ceil_div(length, GROUP)
        for first, panels, lanes in (
            (0, whole, PANEL),
            (whole, ceil_div(n, PANEL) - whole, n % PANEL),
        ):
            if not panels:
                continue
            # Each becomes a view of [..., m, panels, what one panel's sums touch].
            parts = [
                (a, a.strides[:-1], 0, start, length),
                (
                    codes,
                    shared,
                    all_groups * group_bytes,
                    before * group_bytes,
                    groups * group_bytes,
                ),
                (scales, shared, all_groups * PANEL, before * PANEL, groups * PANEL),
                (dst, dst.strides[:-1], PANEL, 0, lanes),
            ]
            views = [
                view._replace(
                    shape=(*rows, panels, size),
                    strides=(*strides, step, 1),
                    offset=view.offset + first * step + offset,
                )
                for view, strides, step, offset, size in parts
            ]
            for piece in pieces(views, gpu.reach, whole=1):
                count = ceil_div(math.prod(piece[0].shape[:-1]) * PANEL, THREADS)
                args = [bits, lanes, length, start > 0]
                gpu.dispatch(pipeline, piece, 1, args, count, THREADS * (1 + length), cancel)
