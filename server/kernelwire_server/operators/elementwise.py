"""`where`, arithmetic and comparisons: broadcast, promote, then one pass."""

import functools
import math
from operator import add, mul, sub

import numpy as np

from kernelwire.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS, UINT8, Array, DType
from kernelwire.errors import InvalidArgument
from kernelwire_server.devices.cpu import view_of
from kernelwire_server.operators.checks import NUMBERS, broadcast_shape, check_dtype
from kernelwire_server.operators.expression import emit_node
from kernelwire_server.operators.plan import Formula, Plan, Planned, Source, is_literal
from kernelwire_server.operators.promotion import dtype_of, result_type
from kernelwire_server.operators.registry import operator
from kernelwire_server.operators.shapes import size_of, tensor_of

_ARITHMETIC = ("add", "sub", "mul", "div")
_SIZE_ARITHMETIC = {"add": add, "sub": sub, "mul": mul}
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@operator(literals=("input", "other"))
def where(plan: Plan, condition: Planned, input: Planned, other: Planned) -> Planned:
    check_dtype("condition", condition.dtype, (BOOL, UINT8))
    shape = broadcast_shape(condition=condition.shape, input=input.shape, other=other.shape)
    dtype = result_type(input, other)
    for argument, view in (("input", input), ("other", other)):
        if is_literal(view) and not view.shape and (dtype == FLOAT32 or dtype.kind in "iu"):
            plan.check(view, functools.partial(_check_scalar_fits, argument, dtype))
    texture = (
        (condition.storage.texture or input.storage.texture or other.storage.texture)
        and plan.depth == 0
        and plan.device.fits_texture(dtype, tuple(map(int, shape)))
    )
    out = plan.empty(dtype, shape, texture)
    input, other = plan.cast(input, dtype), plan.cast(other, dtype)
    emit_node(plan, "where", (condition, input, other), out)
    return out


def _binary(op: str, plan: Plan, input: Planned, other: Planned) -> Planned:
    shape = broadcast_shape(input=input.shape, other=other.shape)
    dtype = other_dtype = result_type(input, other)
    if op == "sub" and BOOL in (dtype_of(input), dtype_of(other)):
        raise InvalidArgument("input or other is bool, which can't be subtracted; use `ne` or `to`")
    if op == "div" and dtype not in FLOATS:
        dtype = other_dtype = FLOAT32
    check_dtype("the common dtype of input and other", dtype, (BOOL, *NUMBERS))
    if op in ("mul", "div") and dtype in (FLOAT16, BFLOAT16) and other.size == 1:
        other_dtype = FLOAT32  # PyTorch doesn't round a lone factor to 16 bits.
    left, right = input.storage, other.storage
    on_sizes = _SIZE_ARITHMETIC.get(op) if dtype.kind in "iu" and not shape else None
    # What Python would compute from shapes and numbers stays a Python number.
    weak = left.weak and right.weak and not shape and op in _ARITHMETIC
    if weak := weak and (_from_shapes(plan, input) or _from_shapes(plan, other)):
        if on_sizes:
            return tensor_of(plan, on_sizes(size_of("input", input), size_of("other", other)), True)
        dtype = other_dtype = FLOAT64
    out = plan.empty(dtype if op in _ARITHMETIC else BOOL, shape)
    out.storage.weak = weak
    if on_sizes and left.formula and right.formula:
        out.storage.formula = Formula(on_sizes, (left, right))
    input, other = plan.cast(input, dtype), plan.cast(other, other_dtype)
    emit_node(plan, op, (input, other), out)
    return out


for _op in (*_ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge"):
    operator(_op, literals=("input", "other"))(functools.partial(_binary, _op))


@operator(literals=("input",))
def neg(plan: Plan, input: Planned) -> Planned:
    if input.storage.weak and not _from_shapes(plan, input):
        input = plan.cast(input, dtype_of(input))
    check_dtype("input", input.dtype, NUMBERS)
    minus_one = plan.constant(view_of(np.array(-1).astype(input.dtype)))
    minus_one.storage.weak = input.storage.weak
    return _binary("mul", plan, input, minus_one)


def _from_shapes(plan: Plan, weak: Planned) -> bool:
    return weak.storage in plan.sizes or weak.storage.source is not Source.GIVEN


def _check_scalar_fits(argument: str, dtype: DType, scalar: Array) -> None:
    """PyTorch's rule for a Python scalar in `where`. Unsigned dtypes let negatives wrap."""
    value = scalar.item()
    if dtype == FLOAT32:
        fits = not _FLOAT32_MAX < abs(value) < math.inf
    else:
        bounds = np.iinfo(dtype)
        fits = (bounds.min or -bounds.max) <= value <= bounds.max
    if not fits:
        raise InvalidArgument(f"{argument} is {value}, which {dtype} can't hold")
