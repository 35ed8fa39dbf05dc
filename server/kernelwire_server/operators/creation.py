"""Operators that make a tensor from numbers. A constant one is a broadcast, and takes no memory."""

import functools
import math
from collections.abc import Callable
from typing import Any

from kernelwire.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, DType, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import NUMBERS, check_dtype, check_rank, check_size
from kernelwire_server.operators.expression import compute, positions, scalar
from kernelwire_server.operators.layout import expand
from kernelwire_server.operators.plan import Plan, Planned, is_literal
from kernelwire_server.operators.promotion import check_scalar_fits, dtype_of
from kernelwire_server.operators.registry import operator
from kernelwire_server.operators.sizes import INT64_MAX, INT64_MIN

# The positions within one block stay in L1.
_BLOCK = 2048
# Multiples of 1 / _FINEST below _LARGEST give the same count in integers as in float64.
_FINEST, _LARGEST = 2**10, 2**40


@operator(literals=("fill_value",))
def full(plan: Plan, fill_value: Planned, size: Shape = (), dtype: DType | None = None) -> Planned:
    if dtype is None:  # Even a tensor counts as a Python number of its kind.
        dtype = FLOAT32 if fill_value.dtype in FLOATS else dtype_of(fill_value)
        dtype = INT64 if dtype.kind in "iu" else dtype
    return expand(plan, filler(plan, "fill_value", fill_value, dtype), size)


@operator()
def zeros(plan: Plan, size: Shape = (), dtype: DType = FLOAT32) -> Planned:
    return expand(plan, scalar(plan, 0, dtype), size)


@operator()
def ones(plan: Plan, size: Shape = (), dtype: DType = FLOAT32) -> Planned:
    return expand(plan, scalar(plan, 1, dtype), size)


@operator()
def arange(
    plan: Plan,
    start: int | None = None,
    end: int | None = None,
    step: int | None = None,
    float_start: float | None = None,
    float_end: float | None = None,
    float_step: float | None = None,
    dtype: DType | None = None,
) -> Planned:
    first = _either("start", start, float_start, 0)
    last = _either("end", end, float_end)
    stride = _either("step", step, float_step, 1)
    in_floats = any(type(each) is float for each in (first, last, stride))
    if dtype is None:
        dtype = FLOAT32 if in_floats else INT64
    check_dtype("dtype", dtype, NUMBERS)
    count = _count(first, last, stride)
    if in_floats and dtype == INT64:  # PyTorch counts again after rounding, for this dtype alone.
        count = _count(*map(_truncated, (first, last, stride)))
    if dtype not in FLOATS:
        first, stride = _truncated(first), _truncated(stride)

    exact = FLOAT64 if type(first) is float or type(stride) is float else INT64
    origin, spacing = scalar(plan, first, exact), scalar(plan, stride, exact)

    def value_at(position: Planned) -> Planned:
        distance = compute(plan, "mul", exact, converted(plan, position, exact), spacing)
        return compute(plan, "add", exact, distance, origin)

    return by_position(plan, (count,), dtype, value_at)


def filler(plan: Plan, argument: str, value: Planned, dtype: DType) -> Planned:
    """A number or a tensor of rank 0, in `dtype` and on the step's device."""
    if value.shape:
        raise InvalidArgument(f"{argument} is {show_shape(value.shape)}; it must have rank 0")
    if is_literal(value):
        plan.check(value, functools.partial(check_scalar_fits, argument, dtype))
    return plan.cast(value, dtype)


def by_position(
    plan: Plan, shape: Shape, dtype: DType, value_at: Callable[[Planned], Planned]
) -> Planned:
    """A CPU tensor whose elements follow from their row-major positions, which are int64."""
    check_rank("size", len(shape))
    check_size("the result", dtype, shape)
    count = math.prod(shape)
    if count <= _BLOCK:
        values = converted(plan, value_at(positions(plan, count)), dtype)
        return contiguous(values.storage, dtype, shape)

    # A position is its block's plus its place there, so a fused chain never stores them all.
    out = plan.allocate(plan.cpu, dtype, shape, plan.depth)
    blocks = count // _BLOCK
    places, whole = positions(plan, _BLOCK), blocks * _BLOCK
    starts = compute(plan, "mul", INT64, positions(plan, blocks), scalar(plan, _BLOCK, INT64))
    parts = [(0, starts.unsqueezed(1), places)]
    parts.append((whole, scalar(plan, whole, INT64), places.sliced(0, 0, count - whole)))
    for offset, start, place in parts:
        values = value_at(compute(plan, "add", INT64, start, place))
        plan.emit("copy", values, contiguous(out.storage, dtype, values.shape, offset))
    return out


def converted(plan: Plan, view: Planned, dtype: DType) -> Planned:
    """Unlike `Plan.cast`, this leaves it on its device."""
    return view if view.dtype == dtype else plan.copy(view, dtype)


def _either(name: str, whole: int | None, real: float | None, default: int | None = None) -> float:
    if whole is not None and real is not None:
        raise InvalidArgument(f"give {name} or float_{name}, not both")
    if real is not None and not math.isfinite(real):
        raise InvalidArgument(f"{name} is {real}; it must be finite")
    for value in whole, real, default:
        if value is not None:
            return value
    raise InvalidArgument(f"{name} is required")


def _truncated(value: float) -> int:
    if not isinstance(value, float):
        return value
    if not INT64_MIN <= value <= INT64_MAX:
        raise InvalidArgument(f"start, end or step is {value}, which an integer dtype can't hold")
    return int(value)


def _count(start: float, end: float, step: float) -> int:
    first, last, stride = _in_one_type(start, end, step)
    if stride == 0:
        raise InvalidArgument("step is 0, or rounds to it; it must be positive or negative")
    if (last < first) if stride > 0 else (last > first):
        raise InvalidArgument(
            f"start is {start}, end is {end} and step is {step}; step must lead from start to end"
        )
    if type(stride) is float:
        return math.ceil(min((last - first) / stride, INT64_MAX))
    count: int = -((first - last) // stride)
    return count


def _in_one_type(*bounds: float) -> list[Any]:
    """Integers in the same proportions if there are any, since a size can't become a float."""
    floats = [each for each in bounds if type(each) is float]
    if not floats:
        return list(bounds)
    if all((each * _FINEST).is_integer() for each in floats) and all(
        -_LARGEST < each < _LARGEST for each in bounds
    ):
        return [int(each * _FINEST) if type(each) is float else each * _FINEST for each in bounds]
    return list(map(float, bounds))
