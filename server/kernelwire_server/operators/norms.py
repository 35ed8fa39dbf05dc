"""Normalisation over the last dimensions: a pass for each statistic, and one that applies them.

The CPU has a kernel that makes one pass, for rows that fit in its cache.
"""

import numpy as np

from kernelwire.dtypes import FLOAT32, FLOATS, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.operators.checks import check_dtype
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.reductions import Lines, working_dtype
from kernelwire_server.operators.registry import operator

# The kernel takes one row at a time, on one thread. `reduce` does better with other lengths.
_SHORTEST_ROW, _LONGEST_ROW = 24, 16 << 10


@operator()
def layer_norm(
    plan: Plan,
    input: Planned,
    normalized_shape: Shape,
    weight: Planned | None = None,
    bias: Planned | None = None,
    eps: float = 1e-5,
) -> Planned:
    lines = _last_dimensions(plan, input, normalized_shape, weight=weight, bias=bias)
    allowed = dict.fromkeys((input.dtype, working_dtype(input.dtype)))
    if weight is not None:
        check_dtype("weight", weight.dtype, allowed)
    if bias is not None:
        check_dtype("bias", bias.dtype, allowed if weight is None else (weight.dtype,))
    return _normalized(plan, lines, input, weight, bias, eps, centred=True)


@operator()
def rms_norm(
    plan: Plan,
    input: Planned,
    normalized_shape: Shape,
    weight: Planned | None = None,
    eps: float | None = None,
) -> Planned:
    lines = _last_dimensions(plan, input, normalized_shape, weight=weight)
    if eps is None:
        eps = float(np.finfo(working_dtype(input.dtype)).eps)
    return _normalized(plan, lines, input, weight, None, eps, centred=False)


def _last_dimensions(
    plan: Plan, input: Planned, normalized_shape: Shape, **parameters: Planned | None
) -> Lines:
    check_dtype("input", input.dtype, FLOATS)
    count = len(normalized_shape)
    if count == 0 or input.shape[-count:] != normalized_shape:
        raise InvalidArgument(
            f"normalized_shape is {show_shape(normalized_shape)} and input is "
            f"{show_shape(input.shape)}; it must be one or more of input's last sizes"
        )
    for argument, view in parameters.items():
        if view is not None and view.shape != normalized_shape:
            raise InvalidArgument(
                f"{argument} is {show_shape(view.shape)}; it must have the normalized_shape, "
                f"{show_shape(normalized_shape)}"
            )
    return Lines(plan, input, tuple(range(-count, 0)))


def _normalized(
    plan: Plan,
    lines: Lines,
    input: Planned,
    weight: Planned | None,
    bias: Planned | None,
    eps: float,
    centred: bool,
) -> Planned:
    dtype = working_dtype(input.dtype)
    padding = scalar(plan, eps, dtype)
    if (
        plan.device is plan.cpu
        and dtype == FLOAT32
        and _SHORTEST_ROW <= lines.length <= _LONGEST_ROW
    ):
        weight = scalar(plan, 1, dtype) if weight is None else weight
        bias = scalar(plan, -0.0, dtype) if bias is None else bias
        sources = [view.broadcast(input.shape) for view in (input, weight, bias, padding)]
        out = plan.empty(input.dtype, input.shape)
        plan.emit("normalize", *sources, out, options=(len(lines.axes), centred))
        return out

    input = plan.cast(input, input.dtype)
    out = plan.cast(input, dtype)
    if centred:
        mean, spread = lines.average("sum", input), lines.average("deviations", input)
        out = compute(plan, "sub", dtype, out, mean)
    else:
        spread = lines.average("sum", compute(plan, "mul", dtype, out, out))
    scale = compute(plan, "rsqrt", dtype, compute(plan, "add", dtype, spread, padding))
    for op, operand in (("mul", scale), ("mul", weight), ("add", bias)):
        if operand is not None:
            out = compute(plan, op, dtype, out, plan.cast(operand, dtype))
    return plan.cast(out, input.dtype)
