"""Elementwise operators of several operands: broadcast, promote, then compute."""

import functools

import numpy as np

from kernelwire.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    SIGNED,
    UINT8,
    UNSIGNED,
    DType,
)
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.operators.checks import NUMBERS, broadcast_shape, check_dtype
from kernelwire_server.operators.expression import compute, emit_node
from kernelwire_server.operators.plan import Formula, Plan, Planned, is_literal
from kernelwire_server.operators.promotion import check_scalar_fits, dtype_of, result_type
from kernelwire_server.operators.registry import pointwise
from kernelwire_server.operators.shapes import SIZE_RULES, size_of, stay_numbers, tensor_of

HALVES = (FLOAT16, BFLOAT16)
_NUMBERS_AND_BOOL = (BOOL, *NUMBERS)
_PAIR = ("input", "other")
# Their result is the same whether or not an operand has wrapped, so a size needs no cast.
_MODULAR = ("add", "sub", "mul")


@pointwise(literals=_PAIR)
def where(plan: Plan, condition: Planned, input: Planned, other: Planned) -> Planned:
    check_dtype("condition", condition.dtype, (BOOL, UINT8))
    shape = broadcast_shape(condition=condition.shape, input=input.shape, other=other.shape)
    dtype = result_type(input, other)
    if dtype not in HALVES:
        _check_scalars(plan, dtype, input=input, other=other)
    texture = (
        (condition.storage.texture or input.storage.texture or other.storage.texture)
        and plan.depth == 0
        and plan.device.fits_texture(dtype, tuple(map(int, shape)))
    )
    out = plan.empty(dtype, shape, texture)
    input, other = plan.cast(input, dtype), plan.cast(other, dtype)
    emit_node(plan, "where", (condition, input, other), out)
    return out


@pointwise(literals=("value",))
def masked_fill(plan: Plan, input: Planned, mask: Planned, value: Planned) -> Planned:
    check_dtype("mask", mask.dtype, (BOOL,))
    if value.shape:
        raise InvalidArgument(f"value is {show_shape(value.shape)}; it must have rank 0")
    broadcast_shape(input=input.shape, mask=mask.shape)
    _check_scalars(plan, input.dtype, value=value)
    return compute(plan, "where", input.dtype, mask, plan.cast(value, input.dtype), input)


@pointwise(literals=("min", "max"))
def clamp(
    plan: Plan, input: Planned, min: Planned | None = None, max: Planned | None = None
) -> Planned:
    bounds = {name: view for name, view in (("min", min), ("max", max)) if view is not None}
    if not bounds:
        raise InvalidArgument("min and max are both left out; give at least one")
    dtype = _common_dtype(NUMBERS, input=input, **bounds)
    _check_scalars(plan, dtype, **bounds)
    for name, bound in bounds.items():
        input = arithmetic(plan, "maximum" if name == "min" else "minimum", dtype, input, bound)
    return input


@pointwise(literals=("input", "exponent"))
def pow(plan: Plan, input: Planned, exponent: Planned) -> Planned:
    dtype = _common_dtype(NUMBERS, input=input, exponent=exponent)
    is_scalar = exponent.storage.weak and not exponent.shape
    if is_scalar and dtype not in FLOATS and exponent.dtype not in FLOATS:
        message = f"exponent is {{value}}; a power of {dtype} must be from 0 to {{high}}"
        plan.require(exponent, 0, np.iinfo(dtype).max, message)
    if not is_scalar or dtype not in FLOATS:
        return arithmetic(plan, "pow", dtype, input, exponent)
    if dtype not in HALVES or stay_numbers(plan, input, exponent):
        return arithmetic(plan, "pow_scalar", dtype, input, exponent)
    _check_scalars(plan, dtype, exponent=exponent)
    rounded = plan.cast(plan.cast(exponent, dtype), FLOAT32)
    return compute(plan, "pow_scalar", dtype, plan.cast(input, dtype), rounded)


def arithmetic(plan: Plan, op: str, dtype: DType, *operands: Planned) -> Planned:
    """One op, on operands that are cast to `dtype`. What it makes of sizes is a size."""
    rule = SIZE_RULES.get(op) if dtype.kind in "iu" else None
    if rule and not all(view.storage.formula and not view.shape for view in operands):
        rule = None
    if weak := stay_numbers(plan, *operands):
        if rule:
            return tensor_of(plan, rule(*map(size_of, _PAIR, operands)), True)
        dtype = FLOAT64 if dtype in FLOATS else dtype
    cast = [plan.cast(view, dtype) for view in operands]
    out = compute(plan, op, dtype, *cast)
    out.storage.weak = weak
    if rule:
        slots = tuple([view.storage for view in (operands if op in _MODULAR else cast)])
        if all(slot.formula for slot in slots):
            out.storage.formula = Formula(rule, slots)
    return out


def _add(op: str, plan: Plan, input: Planned, other: Planned) -> Planned:
    dtype = _common_dtype(_NUMBERS_AND_BOOL, input=input, other=other)
    if op == "sub" and BOOL in (dtype_of(input), dtype_of(other)):
        raise InvalidArgument("input or other is bool, which can't be subtracted; use `ne` or `to`")
    return arithmetic(plan, op, dtype, input, other)


def _scale(op: str, plan: Plan, input: Planned, other: Planned) -> Planned:
    allowed = (*_NUMBERS_AND_BOOL, *UNSIGNED) if op == "div" else _NUMBERS_AND_BOOL
    dtype = _common_dtype(allowed, input=input, other=other)
    if op == "div" and dtype not in FLOATS:
        dtype = FLOAT32
    if _keeps_float32(plan, dtype, input, other):
        return compute(plan, op, dtype, plan.cast(input, dtype), plan.cast(other, FLOAT32))
    return arithmetic(plan, op, dtype, input, other)


def _divide_whole(op: str, plan: Plan, input: Planned, other: Planned) -> Planned:
    dtype = _common_dtype(NUMBERS, input=input, other=other)
    if op == "floor_divide" and _keeps_float32(plan, dtype, input, other):
        return plan.cast(arithmetic(plan, op, FLOAT32, plan.cast(input, dtype), other), dtype)
    out = arithmetic(plan, op, dtype, input, other)
    if dtype not in FLOATS and out.storage not in plan.sizes and 0 not in input.shape:
        divisor = other if other.dtype == dtype else plan.copy(other, dtype)
        message = f"other has a 0 as {dtype}, and an integer can't be divided by 0"
        plan.require(plan.copy(divisor, BOOL), 1, 1, message)
    return out


def _extreme(op: str, plan: Plan, input: Planned, other: Planned) -> Planned:
    dtype = _common_dtype(_NUMBERS_AND_BOOL, input=input, other=other)
    if not stay_numbers(plan, input, other):
        _check_scalars(plan, dtype, input=input, other=other)
    return arithmetic(plan, op, dtype, input, other)


def _compare(op: str, plan: Plan, input: Planned, other: Planned) -> Planned:
    dtype = _common_dtype(_NUMBERS_AND_BOOL, input=input, other=other)
    return compute(plan, op, BOOL, plan.cast(input, dtype), plan.cast(other, dtype))


def _bitwise(op: str, plan: Plan, input: Planned, other: Planned) -> Planned:
    dtype = _common_dtype((BOOL, *SIGNED, *UNSIGNED), input=input, other=other)
    working = dtype if dtype in _NUMBERS_AND_BOOL else SIGNED[UNSIGNED.index(dtype)]
    out = arithmetic(plan, op, working, input, other)
    return out if working == dtype else plan.cast(out, dtype)


def _logical(op: str, plan: Plan, input: Planned, other: Planned) -> Planned:
    dtype = _common_dtype(_NUMBERS_AND_BOOL, input=input, other=other)
    # Only a tensor of rank 0 can lose its truth on the way to the common dtype.
    truths = [v if v.shape or v.storage.weak else plan.cast(v, dtype) for v in (input, other)]
    return arithmetic(plan, op.replace("logical", "bitwise"), BOOL, *truths)


for _lower, _ops in (
    (_add, ("add", "sub")),
    (_scale, ("mul", "div")),
    (_divide_whole, ("floor_divide", "remainder")),
    (_extreme, ("maximum", "minimum")),
    (_compare, ("eq", "ne", "lt", "le", "gt", "ge")),
    (_bitwise, ("bitwise_and", "bitwise_or", "bitwise_xor")),
    (_logical, ("logical_and", "logical_or")),
):
    for _op in _ops:
        pointwise(_op, literals=_PAIR)(functools.partial(_lower, _op))


def _common_dtype(allowed: tuple[DType, ...], **operands: Planned) -> DType:
    """Of operands that must broadcast."""
    broadcast_shape(**{name: view.shape for name, view in operands.items()})
    dtype = result_type(*operands.values())
    if dtype not in allowed:
        check_dtype(f"the common dtype of {' and '.join(operands)}", dtype, allowed)
    return dtype


def _keeps_float32(plan: Plan, dtype: DType, input: Planned, other: Planned) -> bool:
    """PyTorch doesn't round a lone factor or divisor to 16 bits."""
    return dtype in HALVES and other.size == 1 and not stay_numbers(plan, input, other)


def _check_scalars(plan: Plan, dtype: DType, **operands: Planned) -> None:
    for argument, view in operands.items():
        if is_literal(view) and not view.shape:
            plan.check(view, functools.partial(check_scalar_fits, argument, dtype))
