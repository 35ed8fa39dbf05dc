"""Elementwise operators of one operand."""

import functools
import math
import sys

from kernelwire.dtypes import BOOL, FLOAT32, FLOATS, INT64, SIGNED, UINT8, UNSIGNED
from kernelwire.errors import InvalidArgument, show_name
from kernelwire_server.operators.checks import NUMBERS, check_dtype
from kernelwire_server.operators.elementwise import HALVES, arithmetic
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.promotion import dtype_of
from kernelwire_server.operators.registry import pointwise

_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


@pointwise()
def sign(plan: Plan, input: Planned) -> Planned:
    check_dtype("input", input.dtype, (BOOL, *NUMBERS))
    return input if input.dtype == BOOL else compute(plan, "sign", input.dtype, input)


@pointwise()
def square(plan: Plan, input: Planned) -> Planned:
    check_dtype("input", input.dtype, (BOOL, *NUMBERS))
    input = plan.cast(input, INT64) if input.dtype == BOOL else input
    return compute(plan, "mul", input.dtype, input, input)


@pointwise()
def round(plan: Plan, input: Planned, decimals: int = 0) -> Planned:
    if not (decimals := int(decimals)):
        return _to_whole("round", plan, input)
    check_dtype("input, if decimals is not 0,", input.dtype, FLOATS)
    dtype = FLOAT32 if input.dtype in HALVES else input.dtype
    digits = abs(decimals)
    unit = scalar(plan, 10.0**digits if digits <= sys.float_info.max_10_exp else math.inf, dtype)
    there, back = ("mul", "div") if decimals > 0 else ("div", "mul")
    whole = compute(
        plan, "round", dtype, compute(plan, there, dtype, plan.cast(input, dtype), unit)
    )
    return plan.cast(compute(plan, back, dtype, whole, unit), input.dtype)


@pointwise()
def relu(plan: Plan, input: Planned) -> Planned:
    check_dtype("input", input.dtype, NUMBERS)
    return compute(plan, "relu", input.dtype, input)


@pointwise()
def gelu(plan: Plan, input: Planned, approximate: str = "none") -> Planned:
    if approximate not in _GELUS:
        raise InvalidArgument(f"approximate is {show_name(approximate)}; it must be none or tanh")
    check_dtype("input", input.dtype, FLOATS)
    return compute(plan, _GELUS[approximate], input.dtype, input)


@pointwise()
def silu(plan: Plan, input: Planned) -> Planned:
    check_dtype("input", input.dtype, FLOATS)
    return compute(plan, "silu", input.dtype, input)


@pointwise()
def logical_not(plan: Plan, input: Planned) -> Planned:
    check_dtype("input", input.dtype, (BOOL, *NUMBERS))
    return compute(plan, "bitwise_not", BOOL, plan.cast(input, BOOL))


@pointwise()
def bitwise_not(plan: Plan, input: Planned) -> Planned:
    check_dtype("input", input.dtype, (BOOL, UINT8, *SIGNED))
    return compute(plan, "bitwise_not", input.dtype, input)


def _of_number(op: str, plan: Plan, input: Planned) -> Planned:
    check_dtype("input", dtype_of(input), NUMBERS)
    return arithmetic(plan, op, dtype_of(input), input)


def _of_float(op: str, plan: Plan, input: Planned) -> Planned:
    input = input if input.dtype in FLOATS else plan.cast(input, FLOAT32)
    return compute(plan, op, BOOL if op in ("isnan", "isinf") else input.dtype, input)


def _to_whole(op: str, plan: Plan, input: Planned) -> Planned:
    check_dtype("input", input.dtype, (*UNSIGNED, *SIGNED, *FLOATS))
    return compute(plan, op, input.dtype, input) if input.dtype in FLOATS else input


for _op in ("neg", "abs"):
    pointwise(_op, literals=("input",))(functools.partial(_of_number, _op))
for _op in ("floor", "ceil", "trunc"):
    pointwise(_op)(functools.partial(_to_whole, _op))
for _op in (
    *("reciprocal", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "log2"),
    *("sin", "cos", "tanh", "erf", "sigmoid", "isnan", "isinf"),
):
    pointwise(_op)(functools.partial(_of_float, _op))
