"""Convolution and pooling: a strided view of every window, and then a product or a fold."""

import functools
import math
from typing import NamedTuple

import numpy as np

from kernelwire.dtypes import FLOATS, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import NUMBERS, check_dtype
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.joining import pad
from kernelwire_server.operators.layout import reshape
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.products import biased_product, check_same_dtype
from kernelwire_server.operators.reductions import Lines, working_dtype
from kernelwire_server.operators.registry import operator
from kernelwire_server.operators.sizes import larger

# Up to here, a chain over a window's elements is faster than a `reduce` of such short lines.
_LONGEST_CHAIN = 11


class _Sweep(NamedTuple):
    """How a window moves along one dimension."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def places(self) -> int:
        room = self.size + self.before + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        last = -(-room // self.stride)
        return last + int(last * self.stride < self.size + self.before)

    @property
    def overhang(self) -> int:
        """How far the last window runs past the padding."""
        reach = (self.places - 1) * self.stride + self.span
        return larger(reach - self.before - self.size - self.after, 0)


def _conv(
    rank: int,
    plan: Plan,
    input: Planned,
    weight: Planned,
    bias: Planned | None = None,
    stride: Shape = (),
    padding: Shape = (),
    dilation: Shape = (),
    groups: int = 1,
    same: bool = False,
) -> Planned:
    _check_input(rank, input)
    groups = int(groups)
    _check_filters(rank, input, weight, bias, groups)
    filters, channels, *kernel = weight.shape
    stride, dilation = (
        _each("stride", stride or (1,), rank),
        _each("dilation", dilation or (1,), rank),
    )
    before = after = _each("padding", padding or (0,), rank, least=0)
    if same:
        if padding or max(stride) > 1:
            raise InvalidArgument(
                "padding is 'same', so stride must be 1, and no other padding given"
            )
        totals = [(size - 1) * gap for size, gap in zip(kernel, dilation, strict=True)]
        before, after = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
    sweeps = list(map(_Sweep, input.shape[-rank:], kernel, stride, dilation, before, after))
    _check_fits(input, sweeps)

    batch, counts = input.shape[: -rank - 1], tuple(sweep.places for sweep in sweeps)
    windows = _padded(plan, input, sweeps, 0)
    for at, sweep in enumerate(sweeps):
        windows = _windows(windows, len(batch) + 1 + at, sweep)
    depth, per_group = channels * math.prod(kernel), filters // groups
    columns = reshape(plan, windows, (*batch, groups, depth, math.prod(counts)))
    rows = reshape(plan, weight, (groups, per_group, depth))
    out = biased_product(plan, rows, columns, bias and reshape(plan, bias, (groups, per_group, 1)))
    return contiguous(out.storage, out.dtype, (*batch, filters, *counts))


def _max_pool(
    rank: int,
    plan: Plan,
    input: Planned,
    kernel_size: Shape,
    stride: Shape = (),
    padding: Shape = (),
    dilation: Shape = (),
    ceil_mode: bool = False,
) -> Planned:
    check_dtype("input", input.dtype, NUMBERS)
    sweeps = _pooling(rank, input, kernel_size, stride, padding, dilation, ceil_mode)
    lowest = -math.inf if input.dtype in FLOATS else np.iinfo(input.dtype).min
    return _folded(plan, _padded(plan, input, sweeps, lowest), sweeps, "max", "maximum")


def _avg_pool(
    rank: int,
    plan: Plan,
    input: Planned,
    kernel_size: Shape,
    stride: Shape = (),
    padding: Shape = (),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Planned:
    check_dtype("input", input.dtype, FLOATS)
    sweeps = _pooling(rank, input, kernel_size, stride, padding, (), ceil_mode)
    dtype = working_dtype(input.dtype)

    def sums(values: Planned, sweeps: list[_Sweep]) -> Planned:
        return _folded(
            plan, _padded(plan, plan.cast(values, dtype), sweeps, 0), sweeps, "sum", "add"
        )

    if divisor_override is not None:
        if divisor_override == 0:
            raise InvalidArgument("divisor_override can't be 0")
        divisor = scalar(plan, divisor_override, dtype)
    else:
        counted = sweeps
        if count_include_pad:
            counted = [
                each._replace(size=each.size + 2 * each.before, before=0, after=each.overhang)
                for each in sweeps
            ]
            counted = [each._replace(ceil_mode=False) for each in counted]
        ones = scalar(plan, 1, dtype).broadcast(tuple(each.size for each in counted))
        divisor = sums(ones, counted)
    return plan.cast(compute(plan, "div", dtype, sums(input, sweeps), divisor), input.dtype)


for _rank in (1, 2, 3):
    operator(f"conv{_rank}d")(functools.partial(_conv, _rank))
for _rank in (2, 3):
    operator(f"max_pool{_rank}d")(functools.partial(_max_pool, _rank))
    operator(f"avg_pool{_rank}d")(functools.partial(_avg_pool, _rank))


def _windows(view: Planned, axis: int, sweep: _Sweep) -> Planned:
    """The axis runs through a window, and a new last one from window to window."""
    starts = view.sliced(axis, 0, sweep.places, sweep.stride)
    inside = view.sliced(axis, 0, sweep.kernel, sweep.dilation)
    return inside._replace(
        shape=(*inside.shape, sweep.places), strides=(*inside.strides, starts.strides[axis])
    )


def _folded(plan: Plan, view: Planned, sweeps: list[_Sweep], fold: str, pairwise: str) -> Planned:
    """One dimension at a time, which takes fewer steps than whole windows do."""
    for axis, sweep in enumerate(sweeps, len(view.shape) - len(sweeps)):
        if sweep.kernel > _LONGEST_CHAIN:
            windows, last = _windows(view, axis, sweep), len(view.shape)
            windows = windows.permuted((*range(axis), last, *range(axis + 1, last), axis))
            view = Lines(plan, windows, -1).fold(fold, windows, view.dtype, keepdim=False)
            continue
        starts = range(0, sweep.span, sweep.dilation)
        taps = [view.sliced(axis, start, sweep.places, sweep.stride) for start in starts]
        view = functools.reduce(functools.partial(compute, plan, pairwise, view.dtype), taps)
    return view


def _padded(plan: Plan, view: Planned, sweeps: list[_Sweep], value: float) -> Planned:
    widths = [n for each in reversed(sweeps) for n in (each.before, each.after + each.overhang)]
    return pad(plan, view, tuple(widths), scalar(plan, value, view.dtype)) if any(widths) else view


def _pooling(
    rank: int,
    input: Planned,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool,
) -> list[_Sweep]:
    _check_input(rank, input)
    kernel = _each("kernel_size", kernel_size, rank)
    stride, dilation = (
        _each("stride", stride or kernel, rank),
        _each("dilation", dilation or (1,), rank),
    )
    padding = _each("padding", padding or (0,), rank, least=0)
    if any(width > size // 2 for width, size in zip(padding, kernel, strict=True)):
        raise InvalidArgument(
            f"padding is {show_shape(padding)} and kernel_size is {show_shape(kernel)}; "
            "padding can be at most half of kernel_size"
        )
    sizes = input.shape[-rank:]
    sweeps = list(
        map(_Sweep, sizes, kernel, stride, dilation, padding, padding, [ceil_mode] * rank)
    )
    _check_fits(input, sweeps)
    return sweeps


def _each(argument: str, values: Shape, rank: int, least: int = 1) -> Shape:
    if len(values) not in (1, rank) or min(values) < least:
        raise InvalidArgument(
            f"{argument} is {show_shape(values)}; it must be one number, or one for each of "
            f"{rank} dimensions, of at least {least}"
        )
    return tuple(map(int, values)) * (rank // len(values))


def _check_input(rank: int, input: Planned) -> None:
    if len(input.shape) - rank not in (1, 2) or 0 in input.shape[-rank - 1 :]:
        raise InvalidArgument(
            f"input is {show_shape(input.shape)}; it must have {rank + 1} dimensions that aren't "
            "empty, after a batch dimension or without one"
        )


def _check_filters(
    rank: int, input: Planned, weight: Planned, bias: Planned | None, groups: int
) -> None:
    check_same_dtype(input, weight=weight, bias=bias)
    if groups < 1 or len(weight.shape) != rank + 2 or 0 in weight.shape:
        rule = f"groups must be positive, and weight have {rank + 2} dimensions that aren't empty"
    elif weight.shape[0] // groups * groups != weight.shape[0]:
        rule = "groups must divide weight's first size"
    elif weight.shape[1] * groups != input.shape[-rank - 1]:
        rule = f"input must have {weight.shape[1] * groups} channels"
    elif bias and bias.shape != weight.shape[:1]:
        rule = f"bias, which is {show_shape(bias.shape)}, must have weight's first size alone"
    else:
        return
    raise InvalidArgument(
        f"input is {show_shape(input.shape)}, weight is {show_shape(weight.shape)} and groups is "
        f"{groups}; {rule}"
    )


def _check_fits(input: Planned, sweeps: list[_Sweep]) -> None:
    if any(sweep.places < 1 for sweep in sweeps):
        raise InvalidArgument(
            f"input is {show_shape(input.shape)} and a window spans "
            f"{show_shape(tuple(sweep.span for sweep in sweeps))}; it must fit in the padded input"
        )
