"""Resizing, warping and adaptive pooling, which read only the elements that PyTorch's kernels do.

So NaN and infinity reach the same outputs. None of this branches on a size.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp.decompositions import _compute_weight_precision, upsample_compute_output_size

from kernelwire.exported.passes.decompositions import aten, decomposes, wide

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_A = -0.75  # Of Keys' cubic convolution.


def _windows(x: Any, axis: int, count: Any) -> tuple[Any, Any]:
    """Splits an axis into windows and their elements, and tells which of those are no padding."""
    size = x.shape[axis]
    if type(count) is int and (count == 1 or (type(size) is int and size % count == 0)):
        return x.unflatten(axis, (count, size // count)), None
    numbers, width = torch.arange(count)[:, None], (size + count - 1) // count + 1
    places = numbers * size // count + torch.arange(width)
    last = ((numbers + 1) * size - 1) // count
    windows = x.index_select(axis, torch.minimum(places, last).flatten())
    return windows.unflatten(axis, (count, width)), _along(x, axis, places <= last)


def _along(x: Any, axis: int, values: Any) -> Any:
    return values[(..., *[None] * (x.ndim - 1 - axis))]


@decomposes(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def _adaptive_avg_pool(x: Any, counts: Sequence[int]) -> Any:
    out = wide(x)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        out, inside = _windows(out, axis, count)
        if inside is None:
            out = out.mean(axis + 1)
        else:
            out = torch.where(inside, out, 0).sum(axis + 1) / inside.sum(1)
    return out.to(x.dtype).contiguous()


@decomposes(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(x: Any, counts: Sequence[int]) -> Any:
    first = x.ndim - len(counts)
    area = math.prod(x.shape[first:])
    places = torch.arange(area).view(x.shape[first:]).expand(x.shape)
    for axis, count in reversed(list(enumerate(counts, first))):
        (windows, _), (places, _) = _windows(x, axis, count), _windows(places, axis, count)
        x = windows.amax(axis + 1)
        # The index is that of the last NaN, or else of the first maximum.
        ranks = torch.where(windows == x.unsqueeze(axis + 1), ~places, -area - 1)
        ranks = torch.where(windows.isnan(), places, ranks).amax(axis + 1)
        places = torch.where(ranks < 0, ~ranks, ranks)
    return x.contiguous(), places.contiguous()


def _weights(fraction: Any, cubic: bool) -> dict[int, Any]:
    """By the distance of each element from the one just before the point."""
    if not cubic:
        return {0: 1 - fraction, 1: fraction}

    def near(x: Any) -> Any:
        return ((_A + 2) * x - (_A + 3)) * x * x + 1

    def far(x: Any) -> Any:
        return ((_A * x - 5 * _A) * x + 8 * _A) * x - 4 * _A

    return {-1: far(fraction + 1), 0: near(fraction), 1: near(1 - fraction), 2: far(2 - fraction)}


def _total(terms: Any) -> Any:
    return functools.reduce(torch.add, terms)


def _check_filled(x: Any, counts: Any) -> None:
    for size in *x.shape[1:], *counts:
        torch._check(size > 0, lambda: "interpolate takes and gives no empty image")


def _resize(packet: Any, x: Any, counts: Any, align_corners: bool, *factors: Any) -> Any:
    _check_filled(x, counts)
    out, cubic = wide(x), packet is aten.upsample_bicubic2d
    for axis in reversed(range(2, x.ndim)):
        size, count, factor = x.shape[axis], counts[axis - 2], [*factors, *[None] * 3][axis - 2]
        numbers = torch.arange(count).to(out.dtype)
        if align_corners:
            points = numbers * ((size - 1) / torch.sym_max(count - 1, 1))
        else:
            points = (numbers + 0.5) * (1 / factor if factor else size / count) - 0.5
        resized = True
        if not cubic:
            resized = torch.full((), size - count) != 0
            points = torch.where(resized, points.clamp(min=0), numbers)
        before = points.floor().clamp(max=size - 1)
        weights = _weights((points - before).clamp(0, 1), cubic)
        if x.dtype == torch.uint8:  # Its kernel has weights of 16 bits, and rounds at each axis.
            unit = 2 ** _compute_weight_precision(list(weights.values()))
            weights = {step: (each * unit + 0.5).floor() / unit for step, each in weights.items()}
        out = _total(
            out.index_select(axis, (before.long() + step * resized).clamp(0, size - 1))
            * _along(out, axis, weight)
            for step, weight in weights.items()
        )
        out = (out + 0.5).floor().clamp(0, 255) if x.dtype == torch.uint8 else out
    return out.to(x.dtype).contiguous()


def _resize_by(packet: Any, x: Any, counts: Any, align_corners: bool, factors: Any) -> Any:
    counts = upsample_compute_output_size(x.shape, counts, factors)
    return _resize(packet, x, counts, align_corners, *factors or ())


for _name in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d"):
    _packet = getattr(aten, f"upsample_{_name}")
    decomposes(_packet.default)(functools.partial(_resize, _packet))
    decomposes(_packet.vec)(functools.partial(_resize_by, _packet))


@decomposes(aten.upsample_nearest2d.vec)
def _nearest(x: Any, counts: Any, factors: Any) -> Any:
    counts = upsample_compute_output_size(x.shape, counts, factors)
    _check_filled(x, counts)
    for axis, count, factor in zip((2, 3), counts, factors or (None, None), strict=True):
        size, numbers = x.shape[axis], torch.arange(count)
        places = (numbers * (1 / factor if factor else size / count)).long().clamp(max=size - 1)
        if factor and factor % 1:
            # For a small image, the kernel ignores a factor that keeps or doubles the size.
            is_small, grown = torch.full((), sum(counts)) <= 128, torch.full((), count)
            is_whole = (grown == size) | (grown == 2 * size)
            places = torch.where(is_small & is_whole, numbers * size // count, places)
        x = x.index_select(axis, places)
    return x


@decomposes(aten.grid_sampler_2d.default)
def _grid_sample(x: Any, grid: Any, mode: int, padding: int, align_corners: bool) -> Any:
    def padded(points: Any, size: Any) -> Any:
        if padding == _REFLECTION:
            low, period = (0, 2 * (size - 1)) if align_corners else (-0.5, 2 * size)
            distance = (points - low).abs()
            distance = distance - (distance / period).trunc() * period
            points = torch.minimum(distance, period - distance) + low
        if padding == _ZEROS:
            return points
        return torch.where(points > 0, points, 0).clamp(max=size - 1)  # NaN becomes 0.

    def taps(coordinates: Any, size: Any) -> list[tuple[Any, Any, Any]]:
        """Along one axis: each one's position, whether that is inside, and its weight."""
        points = (wide(coordinates) + 1) * ((size - 1) / 2 if align_corners else size / 2)
        points = points if align_corners else points - 0.5
        points = points if mode == _BICUBIC else padded(points, size)
        before = points.round() if mode == _NEAREST else points.floor()
        weights = {0: 1} if mode == _NEAREST else _weights(points - before, mode == _BICUBIC)
        found = []
        for step, weight in weights.items():
            place = padded(before + step, size) if mode == _BICUBIC else before + step
            inside = (place >= 0) & (place < size)
            found.append((torch.where(inside, place, 0).long(), inside, weight))
        return found

    batch, channels, height, width = x.shape
    pixels, points = wide(x).flatten(2), grid.flatten(1, 2)[:, None]
    columns = taps(points[..., 0], width)

    def row_at(row: Any, has_row: Any) -> Any:
        for column, has_column, weight in columns:
            values = pixels.gather(2, (row * width + column).expand(-1, channels, -1))
            yield torch.where(has_row & has_column, values, 0) * weight

    rows = taps(points[..., 1], height)
    out = _total(_total(row_at(row, has_row)) * weight for row, has_row, weight in rows)
    return out.to(x.dtype).reshape(batch, channels, *grid.shape[1:3])
