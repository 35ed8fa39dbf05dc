"""Pooling: a fold of the windows, along one dimension at a time."""

import functools
import math

import numpy as np

from kernelwire.dtypes import FLOATS, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.operators.channels_last import channel_axis, moved_back
from kernelwire_server.operators.checks import NUMBERS, check_dtype
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.reductions import Lines, working_dtype
from kernelwire_server.operators.registry import operator
from kernelwire_server.operators.windows.sweeps import (
    Sweep,
    check_fits,
    check_input,
    for_each_dimension,
    padded,
    windows_along,
)

# Up to here, a chain over a window's elements is faster than a `reduce` of such short lines.
_LONGEST_CHAIN = 11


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
    return _folded(plan, padded(plan, input, sweeps, lowest), sweeps, "max", "maximum")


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

    def sums(values: Planned, sweeps: list[Sweep]) -> Planned:
        return _folded(
            plan, padded(plan, plan.cast(values, dtype), sweeps, 0), sweeps, "sum", "add"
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


for _rank in (2, 3):
    operator(f"max_pool{_rank}d")(functools.partial(_max_pool, _rank))
    operator(f"avg_pool{_rank}d")(functools.partial(_avg_pool, _rank))


def _folded(plan: Plan, view: Planned, sweeps: list[Sweep], fold: str, pairwise: str) -> Planned:
    """One dimension at a time, which takes fewer steps than whole windows do."""
    first = len(view.shape) - len(sweeps)
    if keeps_layout := channel_axis(view) == first - 1:
        view, first = view.moved_last(first - 1), first - 1
    for axis, sweep in enumerate(sweeps, first):
        if sweep.kernel > _LONGEST_CHAIN:
            windows, last = windows_along(view, axis, sweep), len(view.shape)
            windows = windows.permuted((*range(axis), last, *range(axis + 1, last), axis))
            view = Lines(plan, windows, -1).fold(fold, windows, view.dtype, keepdim=False)
            continue
        starts = range(0, sweep.span, sweep.dilation)
        taps = [view.sliced(axis, start, sweep.places, sweep.stride) for start in starts]
        view = functools.reduce(functools.partial(compute, plan, pairwise, view.dtype), taps)
    return moved_back(view, first) if keeps_layout else view


def _pooling(
    rank: int,
    input: Planned,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool,
) -> list[Sweep]:
    check_input(rank, input)
    kernel = for_each_dimension("kernel_size", kernel_size, rank)
    stride, dilation = (
        for_each_dimension("stride", stride or kernel, rank),
        for_each_dimension("dilation", dilation or (1,), rank),
    )
    padding = for_each_dimension("padding", padding or (0,), rank, least=0)
    if any(width > size // 2 for width, size in zip(padding, kernel, strict=True)):
        raise InvalidArgument(
            f"padding is {show_shape(padding)} and kernel_size is {show_shape(kernel)}; "
            "padding can be at most half of kernel_size"
        )
    sizes = input.shape[-rank:]
    sweeps = list(map(Sweep, sizes, kernel, stride, dilation, padding, padding, [ceil_mode] * rank))
    check_fits(input, sweeps)
    return sweeps
