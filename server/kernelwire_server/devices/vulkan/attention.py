"""Scaled dot-product attention."""

import itertools
import math
from collections.abc import Sequence

from kernelwire.dtypes import UINT32
from kernelwire_server._native import Cancel
from kernelwire_server.devices.vulkan.dispatch import (
    THREADS,
    Dispatcher,
    ceil_div,
    power_of_two,
    steps,
)
from kernelwire_server.devices.vulkan.elementwise import fill
from kernelwire_server.devices.vulkan.layout import Unsupported, chunks, collapsed, fitting, pieces
from kernelwire_server.devices.vulkan.memory import GpuView

# These mirror attention.wgsl.
ROWS = 8
TILE = 64
SHARE_WORDS = 8

MOST_SHARES = 1 << 20
"""Those that are held at once: 32 MiB."""

MOST_SPLITS = 64
"""With few queries, up to this many workgroups share the keys, to keep the GPU busy."""

MOST_DEPTH = 1 << 17
"""One thread makes a whole score, and may not loop for longer than this takes."""


def attention(
    gpu: Dispatcher,
    q: GpuView,
    k: GpuView,
    v: GpuView,
    mask: GpuView,
    scale: GpuView,
    dst: GpuView,
    causal: bool,
    cancel: Cancel,
) -> None:
    rank = len(dst.shape)
    (length, depth), (keys, width) = q.shape[-2:], v.shape[-2:]
    if keys == 0:
        return fill(gpu, dst, 0, cancel)
    if depth > MOST_DEPTH:
        raise Unsupported
    if depth == 0:  # They are never read, but something must be bound.
        q, k = (v._replace(shape=view.shape, strides=(0,) * rank) for view in (q, k))

    # The plan, and so the rounding, ignores the batch.
    splits = min(ceil_div(keys, 4 * TILE), ceil_div(MOST_SPLITS * ROWS, length))
    rows_held = min(MOST_SHARES // (splits * TILE), dst.size // width)
    most_rows = min(rows_held, fitting([q, mask, dst], -2, gpu.reach))
    most_columns = min(4 * TILE, fitting([v, dst], -1, gpu.reach))
    most_tiles = max(1, (1 << 14) // (depth + 4 * TILE))
    bindable = min(fitting([k, v], -2, gpu.reach), fitting([mask], -1, gpu.reach))
    most_keys = min(keys, splits * most_tiles * TILE, bindable)

    given = [q, k, v, mask, scale.unsqueezed(rank - 2).unsqueezed(rank - 2), dst]
    views = [
        view._replace(shape=view.shape[:-2] + matrix.shape[-2:])
        for view, matrix in zip(collapsed(given, whole=2), given, strict=True)
    ]
    shares = [gpu.scratch(UINT32, (rows_held * splits * TILE * SHARE_WORDS,))]
    signature = "q k v mask scale > shares"
    summing = gpu.pipeline("attention.wgsl", "summing", signature, [*views[:-1], *shares])
    merging = gpu.pipeline("attention.wgsl", "merging", "> dst shares", [dst, *shares])

    corners = itertools.product(range(0, length, most_rows), range(0, width, most_columns))
    for row, column in corners:
        rows, columns = min(most_rows, length - row), min(most_columns, width - column)
        across = max(8, power_of_two(ceil_div(columns, 4)))
        plan = [rows, columns, splits, across]
        seen = min(keys, row + rows) if causal else keys
        block = _with_keys(_with_outputs(views, row, rows, column, columns), 0, most_keys)
        for chunk in chunks(block, rows_held // rows, whole=2):
            for *sources, output in pieces(chunk, gpu.reach, whole=2):
                matrices = math.prod(output.shape[:-2])
                for key in range(0, seen, most_keys):
                    count = min(most_keys, seen - key)
                    stretch = _with_keys(sources, key, count)
                    diagonal = min(row - key, count) if causal else count
                    args = [*steps(stretch[:4], -2), *steps(stretch[:4], -1), *plan]
                    args += [depth, count, diagonal, key > 0]
                    groups = matrices * ceil_div(rows, ROWS) * splits
                    tiles = ceil_div(count, splits * TILE)
                    cost = 2 * TILE * (tiles * (depth + columns + TILE) + ROWS * SHARE_WORDS)
                    gpu.dispatch(summing, stretch, 2, args, groups, cost, cancel, shares)
                args = [*steps([output], -2), *steps([output], -1), *plan]
                groups = ceil_div(matrices * rows * across, THREADS)
                cost = THREADS * SHARE_WORDS * splits * TILE // across
                gpu.dispatch(merging, [output], 2, args, groups, cost, cancel, shares)


def _with_outputs(
    views: Sequence[GpuView], row: int, rows: int, column: int, columns: int
) -> list[GpuView]:
    q, k, v, mask, scale, dst = views
    q, mask, dst = (view.sliced(-2, row, rows) for view in (q, mask, dst))
    v, dst = (view.sliced(-1, column, columns) for view in (v, dst))
    return [q, k, v, mask, scale, dst]


def _with_keys(views: Sequence[GpuView], key: int, count: int) -> list[GpuView]:
    q, k, v, mask, *rest = views
    k, v = (view.sliced(-2, key, count) for view in (k, v))
    return [q, k, v, mask.sliced(-1, key, count), *rest]
