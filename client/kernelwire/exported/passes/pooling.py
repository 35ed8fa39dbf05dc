"""Adaptive and fractional pooling, pooling's indices, and unpooling. None branches on a size."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernelwire.exported.passes.decompositions import along, aten, decomposes, wide, windows_at


def _adaptive_windows(x: Any, axis: int, count: Any) -> tuple[Any, Any]:
    """Splits an axis into windows and their elements, and tells which of those are no padding."""
    size = x.shape[axis]
    if type(count) is int and (count == 1 or (type(size) is int and size % count == 0)):
        return x.unflatten(axis, (count, size // count)), None
    numbers, width = torch.arange(count)[:, None], (size + count - 1) // count + 1
    places = numbers * size // count + torch.arange(width)
    last = ((numbers + 1) * size - 1) // count
    return windows_at(x, axis, torch.minimum(places, last)), along(x, axis, places <= last)


@decomposes(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def _adaptive_avg_pool(x: Any, counts: Sequence[int]) -> Any:
    out = wide(x)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        out, inside = _adaptive_windows(out, axis, count)
        if inside is None:
            out = out.mean(axis + 1)
        else:
            out = torch.where(inside, out, 0).sum(axis + 1) / inside.sum(1)
    return out.to(x.dtype).contiguous()


def _maxima(x: Any, rank: int, split: Callable[[Any, int], Any]) -> tuple[Any, Any]:
    """Each window's maximum and its index, over the last `rank` axes.

    `split` makes the windows along an axis that counts from the end. One may repeat an element.
    """
    area = math.prod(x.shape[-rank:])
    places = torch.arange(area).view(x.shape[-rank:]).expand(x.shape)
    for axis in range(-1, -rank - 1, -1):
        windows, places = split(x, axis), split(places, axis)
        x = windows.amax(axis)
        # The index is that of the last NaN, or else of the first maximum.
        ranks = torch.where(windows == x.unsqueeze(axis), ~places, -area - 1)
        ranks = torch.where(windows.isnan(), places, ranks).amax(axis)
        places = torch.where(ranks < 0, ~ranks, ranks)
    return x.contiguous(), places.contiguous()


@decomposes(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(x: Any, counts: Sequence[int]) -> Any:
    def split(values: Any, axis: int) -> Any:
        return _adaptive_windows(values, x.ndim + axis, counts[axis])[0]

    return _maxima(x, len(counts), split)


@decomposes(aten.fractional_max_pool2d.default, aten.fractional_max_pool3d.default)
def _fractional_max_pool(x: Any, kernel: Any, counts: Sequence[int], samples: Any) -> Any:
    rank = len(counts)
    planes = x.shape[:-rank]
    samples = samples[: x.shape[0]] if len(planes) == 2 else samples[0]

    def split(values: Any, axis: int) -> Any:
        count, width = counts[axis], kernel[axis]
        room, numbers = x.shape[axis] - width, torch.arange(count)
        torch._check(count - 1 <= room, lambda: "fractional pooling's output is too large")
        shift = samples[..., axis if rank == 3 else ~axis, None]  # In 2-D, the width's is first.
        step = shift.new_full((), room) / torch.sym_max(count - 1, 1)
        starts = ((numbers + shift) * step).long() - (shift * step).long()
        places = torch.where(numbers < count - 1, starts, room)[..., None] + torch.arange(width)
        places = places.view(*planes, *[1] * (rank + axis), count * width, *[1] * ~axis)
        shape = list(values.shape)
        shape[axis] = count * width
        return values.gather(axis, places.expand(shape)).unflatten(axis, (count, width))

    return _maxima(x, rank, split)


def _max_pool_with_indices(rank: int, x: Any, kernel: Any, *options: Any) -> Any:
    defaults: list[Any] = [[], [0], [1], False]
    stride, padding, dilation, ceil_mode = [*options, *defaults[len(options) :]]
    sweeps = kernel, stride or kernel, padding, dilation
    if rank == 1:  # PyTorch's `max_pool1d` would fix the length.
        rows = ([first, *given] for first, given in zip((1, 1, 0, 1), sweeps, strict=True))
        values = aten.max_pool2d(x.unsqueeze(-2), *rows, ceil_mode).squeeze(-2)
    else:
        values = getattr(aten, f"max_pool{rank}d")(x, *sweeps, ceil_mode)

    def split(each: Any, axis: int) -> Any:
        width, step, margin, gap = (given[axis % len(given)] for given in sweeps)
        starts = torch.arange(values.shape[axis])[:, None] * step - margin
        places = starts + torch.arange(width) * gap
        first = torch.maximum(starts, starts % gap)
        inside = (places >= 0) & (places < x.shape[axis])
        return windows_at(each, x.ndim + axis, torch.where(inside, places, first))

    return values, _maxima(x, rank, split)[1]


_WITH_INDICES = {getattr(aten, f"max_pool{n}d_with_indices").default: n for n in (1, 2, 3)}


def rule_for_indices(node: Any) -> Callable[..., Any] | None:
    """None unless the indices are read, since PyTorch gives every max pooling that form."""
    if node.target in _WITH_INDICES and any(each.args[1] and each.users for each in node.users):
        return functools.partial(_max_pool_with_indices, _WITH_INDICES[node.target])
    return None


@decomposes(aten.max_unpool2d.default, aten.max_unpool3d.default)
def _max_unpool(x: Any, indices: Any, sizes: Sequence[int], *unused: Any) -> Any:
    """PyTorch's own rule lets an index reach into the next plane."""
    torch._check(x.shape == indices.shape, lambda: "indices must have the input's shape")
    rank = len(sizes)
    planes = x.new_zeros(*x.shape[:-rank], math.prod(sizes))
    return planes.scatter(-1, indices.flatten(-rank), x.flatten(-rank)).unflatten(-1, sizes)
