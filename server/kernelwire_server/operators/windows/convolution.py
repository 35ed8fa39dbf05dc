"""Convolution. What the direct kernel doesn't take is a product with a copy of every window."""

import functools
import math

from kernelwire.dtypes import Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.layout import reshape
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.products import biased_product, check_same_dtype
from kernelwire_server.operators.registry import operator
from kernelwire_server.operators.windows import direct
from kernelwire_server.operators.windows.sweeps import (
    Sweep,
    check_fits,
    check_input,
    for_each_dimension,
    padded,
    windows_along,
)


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
    check_input(rank, input)
    groups = int(groups)
    _check_filters(rank, input, weight, bias, groups)
    filters, channels, *kernel = weight.shape
    stride, dilation = (
        for_each_dimension("stride", stride or (1,), rank),
        for_each_dimension("dilation", dilation or (1,), rank),
    )
    before = after = for_each_dimension("padding", padding or (0,), rank, least=0)
    if same:
        if padding or max(stride) > 1:
            raise InvalidArgument(
                "padding is 'same', so stride must be 1, and no other padding given"
            )
        totals = [(size - 1) * gap for size, gap in zip(kernel, dilation, strict=True)]
        before, after = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
    sweeps = list(map(Sweep, input.shape[-rank:], kernel, stride, dilation, before, after))
    check_fits(input, sweeps)

    if result := direct.convolve(plan, input, weight, bias, sweeps, groups):
        return result

    batch, counts = input.shape[: -rank - 1], tuple(sweep.places for sweep in sweeps)
    windows = padded(plan, input, sweeps, 0)
    for at, sweep in enumerate(sweeps):
        windows = windows_along(windows, len(batch) + 1 + at, sweep)
    depth, per_group = channels * math.prod(kernel), filters // groups
    columns = reshape(plan, windows, (*batch, groups, depth, math.prod(counts)))
    rows = reshape(plan, weight, (groups, per_group, depth))
    out = biased_product(plan, rows, columns, bias and reshape(plan, bias, (groups, per_group, 1)))
    return contiguous(out.storage, out.dtype, (*batch, filters, *counts))


for _rank in (1, 2, 3):
    operator(f"conv{_rank}d")(functools.partial(_conv, _rank))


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
