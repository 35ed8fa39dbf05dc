"""Resizing and warping, which read only the elements that PyTorch's kernels do.

So NaN and infinity reach the same outputs. None of this branches on a size.
"""

import functools
import math
from typing import Any

import torch
from torch._decomp.decompositions import _compute_weight_precision, upsample_compute_output_size

from kernelwire.exported.passes.decompositions import along, aten, decomposes, wide, windows_at

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_A, _ANTIALIASED_A = -0.75, -0.5  # Of Keys' cubic convolution.


def _near(x: Any, a: float) -> Any:
    """Keys' cubic convolution, at distances up to 1."""
    return ((a + 2) * x - (a + 3)) * x * x + 1


def _far(x: Any, a: float) -> Any:
    return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a


def _weights(fraction: Any, cubic: bool) -> dict[int, Any]:
    """By the distance of each element from the one just before the point."""
    if not cubic:
        return {0: 1 - fraction, 1: fraction}
    return {
        -1: _far(fraction + 1, _A),
        0: _near(fraction, _A),
        1: _near(1 - fraction, _A),
        2: _far(2 - fraction, _A),
    }


def _total(terms: Any) -> Any:
    return functools.reduce(torch.add, terms)


def _check_filled(x: Any, counts: Any) -> None:
    for size in *x.shape[1:], *counts:
        torch._check(size > 0, lambda: "interpolate takes and gives no empty image")


def _as_applied(x: Any, weights: list[Any]) -> list[Any]:
    """The kernel for uint8 has weights of 16 bits."""
    if x.dtype != torch.uint8:
        return weights
    unit = 2 ** _compute_weight_precision(weights)
    return [(each * unit + 0.5).floor() / unit for each in weights]


def _as_stored(x: Any, out: Any) -> Any:
    """The kernel for uint8 rounds at each axis."""
    return (out + 0.5).floor().clamp(0, 255) if x.dtype == torch.uint8 else out


def _resize(cubic: bool, x: Any, counts: Any, align_corners: bool, *factors: Any) -> Any:
    _check_filled(x, counts)
    out = wide(x)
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
        weights = dict(zip(weights, _as_applied(x, [*weights.values()]), strict=True))
        out = _total(
            out.index_select(axis, (before.long() + step * resized).clamp(0, size - 1))
            * along(out, axis, weight)
            for step, weight in weights.items()
        )
        out = _as_stored(x, out)
    return out.to(x.dtype).contiguous()


def _triangle(distance: Any) -> Any:
    return 1 - distance


def _cubic(distance: Any) -> Any:
    near, far = _near(distance, _ANTIALIASED_A), _far(distance, _ANTIALIASED_A)
    return torch.where(distance < 1, near, far)


def _lanczos(distance: Any) -> Any:
    return distance.sinc() * (distance / 3).sinc()


def _antialias(
    shape: Any, radius: int, x: Any, counts: Any, align_corners: bool, *factors: Any
) -> Any:
    """To shrink, it stretches a filter of that shape and radius over the pixels that merge."""
    _check_filled(x, counts)
    out = wide(x)
    dtype = torch.float64 if x.dtype == torch.uint8 else out.dtype
    for axis in 3, 2:
        size, count, factor = x.shape[axis], counts[axis - 2], [*factors, None, None][axis - 2]
        if align_corners:
            span, steps = (size - 1) * torch.sym_min(count - 1, 1), torch.sym_max(count - 1, 1)
        else:
            span, steps = (1, factor) if factor else (size, count)
        scale = (torch.full((), span, dtype=torch.float64) / steps).to(dtype)
        stretch, numbers = scale.clamp(min=1), torch.arange(count)[:, None]
        centres = scale * (numbers.to(dtype) + 0.5)
        first = ((centres - radius * stretch).double() + 0.5).long().clamp(min=0)
        end = ((centres + radius * stretch).double() + 0.5).long().clamp(max=size)
        most = math.ceil(1 / steps) if type(steps) is float else (span + steps - 1) // steps
        taps = torch.arange(torch.sym_min(2 * radius * torch.sym_max(most, 1) + 1, size))
        resized = torch.full((), size - count) != 0
        places = torch.where(resized, first, numbers) + taps
        inside = places < torch.where(resized, end, numbers + 1)
        distances = ((places - centres + 0.5) / stretch).abs() * resized
        weights = torch.where(inside & (distances < radius), shape(distances), 0)
        total = weights.sum(1, keepdim=True)
        weights = weights / torch.where(total != 0, total, 1)
        (weights,) = _as_applied(x, [weights])
        windows = windows_at(out, axis, places.clamp(max=size - 1))
        terms = torch.where(along(out, axis, inside), windows, 0) * along(out, axis, weights)
        out = _as_stored(x, terms.sum(axis + 1))
    return out.to(x.dtype).contiguous()


def _resize_by(resize: Any, x: Any, counts: Any, align_corners: bool, factors: Any) -> Any:
    counts = upsample_compute_output_size(x.shape, counts, factors)
    return resize(x, counts, align_corners, *factors or ())


for _packet, _rule in {
    aten.upsample_linear1d: functools.partial(_resize, False),
    aten.upsample_bilinear2d: functools.partial(_resize, False),
    aten.upsample_trilinear3d: functools.partial(_resize, False),
    aten.upsample_bicubic2d: functools.partial(_resize, True),
    aten._upsample_bilinear2d_aa: functools.partial(_antialias, _triangle, 1),
    aten._upsample_bicubic2d_aa: functools.partial(_antialias, _cubic, 2),
    aten._upsample_lanczos2d_aa: functools.partial(_antialias, _lanczos, 3),
}.items():
    decomposes(_packet.default)(_rule)
    decomposes(_packet.vec)(functools.partial(_resize_by, _rule))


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
