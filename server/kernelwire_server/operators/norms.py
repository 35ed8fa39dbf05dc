"""Normalisation over the last dimensions: a pass for each statistic, and one that applies them."""

import numpy as np

from kernelwire.dtypes import FLOATS, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.operators.checks import check_dtype
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.reductions import Lines, working_dtype
from kernelwire_server.operators.registry import operator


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
    dtype = working_dtype(input.dtype)
    allowed = dict.fromkeys((input.dtype, dtype))
    if weight is not None:
        check_dtype("weight", weight.dtype, allowed)
    if bias is not None:
        check_dtype("bias", bias.dtype, allowed if weight is None else (weight.dtype,))
    input = plan.cast(input, input.dtype)
    mean, variance = lines.average("sum", input), lines.average("deviations", input)
    centred = compute(plan, "sub", dtype, plan.cast(input, dtype), mean)
    out = _scaled(plan, centred, variance, eps, weight)
    if bias is not None:
        out = compute(plan, "add", dtype, out, plan.cast(bias, dtype))
    return plan.cast(out, input.dtype)


@operator()
def rms_norm(
    plan: Plan,
    input: Planned,
    normalized_shape: Shape,
    weight: Planned | None = None,
    eps: float | None = None,
) -> Planned:
    lines = _last_dimensions(plan, input, normalized_shape, weight=weight)
    dtype = working_dtype(input.dtype)
    if eps is None:
        eps = float(np.finfo(dtype).eps)
    input = plan.cast(input, input.dtype)
    values = plan.cast(input, dtype)
    mean_square = lines.average("sum", compute(plan, "mul", dtype, values, values))
    return plan.cast(_scaled(plan, plan.cast(input, dtype), mean_square, eps, weight), input.dtype)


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


def _scaled(
    plan: Plan, values: Planned, mean_square: Planned, eps: float, weight: Planned | None
) -> Planned:
    dtype = values.dtype
    padded = compute(plan, "add", dtype, mean_square, scalar(plan, eps, dtype))
    out = compute(plan, "mul", dtype, values, compute(plan, "rsqrt", dtype, padded))
    return out if weight is None else compute(plan, "mul", dtype, out, plan.cast(weight, dtype))
