"""`where`, arithmetic and comparisons: broadcast, promote, then one pass."""

import functools
import math
from typing import get_args

import numpy as np

from kernelwire.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOATS, UINT8, DType
from kernelwire.errors import InvalidArgument
from kernelwire_server.devices.device import BinaryOp
from kernelwire_server.devices.view import View
from kernelwire_server.operators.checks import NUMBERS, broadcast_shape, check_dtype
from kernelwire_server.operators.plan import Plan
from kernelwire_server.operators.promotion import result_type
from kernelwire_server.operators.registry import operator

_ARITHMETIC = ("add", "sub", "mul", "div")
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@operator(literals=("input", "other"))
def where(plan: Plan, condition: View, input: View, other: View) -> View:
    check_dtype("condition", condition.dtype, (BOOL, UINT8))
    shape = broadcast_shape(condition=condition.shape, input=input.shape, other=other.shape)
    dtype = result_type(input, other)
    _check_scalar_fits("input", input, dtype)
    _check_scalar_fits("other", other, dtype)
    texture = (
        (condition.storage.texture or input.storage.texture or other.storage.texture)
        and plan.depth == 0
        and plan.device.fits_texture(dtype, shape)
    )
    out = plan.empty(dtype, shape, texture)
    input, other = plan.cast(input, dtype), plan.cast(other, dtype)
    plan.emit(
        "select", condition.broadcast(shape), input.broadcast(shape), other.broadcast(shape), out
    )
    return out


def _binary(op: BinaryOp, plan: Plan, input: View, other: View) -> View:
    shape = broadcast_shape(input=input.shape, other=other.shape)
    dtype = other_dtype = result_type(input, other)
    if op == "sub" and BOOL in (input.dtype, other.dtype):
        raise InvalidArgument("input or other is bool, which can't be subtracted; use `ne` or `to`")
    if op == "div" and dtype not in FLOATS:
        dtype = other_dtype = FLOAT32
    check_dtype("the common dtype of input and other", dtype, (BOOL, *NUMBERS))
    if op in ("mul", "div") and dtype in (FLOAT16, BFLOAT16) and other.size == 1:
        other_dtype = FLOAT32  # PyTorch doesn't round a lone factor to 16 bits.
    out = plan.empty(dtype if op in _ARITHMETIC else BOOL, shape)
    input, other = plan.cast(input, dtype), plan.cast(other, other_dtype)
    plan.emit("binary", input.broadcast(shape), other.broadcast(shape), out, options=(op,))
    return out


for _op in get_args(BinaryOp):
    operator(_op, literals=("input", "other"))(functools.partial(_binary, _op))


@operator()
def neg(plan: Plan, input: View) -> View:
    check_dtype("input", input.dtype, NUMBERS)
    return _binary("mul", plan, input, plan.constant(np.array(-1).astype(input.dtype)))


def _check_scalar_fits(argument: str, view: View, dtype: DType) -> None:
    """PyTorch's rule for a Python scalar in `where`. Unsigned dtypes let negatives wrap."""
    if view.storage.literal is None or view.shape:
        return
    value = view.storage.literal.item()
    if dtype == FLOAT32:
        fits = not _FLOAT32_MAX < abs(value) < math.inf
    elif dtype == BOOL or dtype in FLOATS:
        fits = True
    else:
        bounds = np.iinfo(dtype)
        fits = (bounds.min or -bounds.max) <= value <= bounds.max
    if not fits:
        raise InvalidArgument(f"{argument} is {value}, which {dtype} can't hold")
