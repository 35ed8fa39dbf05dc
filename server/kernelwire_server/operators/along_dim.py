"""Operators that work along one dimension. As in PyTorch, rank 0 counts as one element in a row."""

from kernelwire.dtypes import FLOATS, INT64, DType
from kernelwire.errors import InvalidArgument
from kernelwire_server.operators.checks import NUMBERS, axis_of, check_dtype
from kernelwire_server.operators.expression import compute
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.promotion import dtype_of
from kernelwire_server.operators.reductions import Lines, float_dtype, working_dtype
from kernelwire_server.operators.registry import operator


@operator(literals=("input",))
def cumsum(plan: Plan, input: Planned, dim: int, dtype: DType | None = None) -> Planned:
    return _scan(plan, "scan", input, dim, dtype)


@operator(literals=("input",))
def cumprod(plan: Plan, input: Planned, dim: int, dtype: DType | None = None) -> Planned:
    return _scan(plan, "product_scan", input, dim, dtype)


def _scan(plan: Plan, primitive: str, input: Planned, dim: int, dtype: DType | None) -> Planned:
    axis = axis_from_end(input, dim)
    if dtype is None:
        dtype = dtype_of(input) if input.dtype in FLOATS else INT64
    out = plan.empty(dtype, input.shape)
    plan.emit(primitive, ranked(input), ranked(out), options=(axis,))
    return out


@operator(literals=("input",))
def softmax(plan: Plan, input: Planned, dim: int, dtype: DType | None = None) -> Planned:
    axis = axis_from_end(input, dim)
    input = plan.cast(input, float_dtype(input, dtype))
    out = plan.empty(input.dtype, input.shape)
    plan.emit("softmax", ranked(input), ranked(out), options=(axis,))
    return out


@operator(literals=("input",))
def log_softmax(plan: Plan, input: Planned, dim: int, dtype: DType | None = None) -> Planned:
    lines = Lines(plan, input, dim)
    input = plan.cast(input, float_dtype(input, dtype))
    if lines.length == 0:
        return input
    working = working_dtype(input.dtype)
    peak = plan.cast(lines.fold("max", input, input.dtype), working)
    log_total = lines.log_sum_exp(input, peak)
    gaps = compute(plan, "sub", working, plan.cast(input, working), peak)
    return plan.cast(compute(plan, "sub", working, gaps, log_total), input.dtype)


@operator()
def topk(
    plan: Plan, input: Planned, k: int, dim: int = -1, largest: bool = True
) -> tuple[Planned, Planned]:
    axis = axis_from_end(input, dim)
    check_dtype("input", input.dtype, NUMBERS)
    size = ranked(input).shape[axis]
    if not 0 <= k <= size:
        raise InvalidArgument(
            f"k is {k} and dimension {dim} has size {size}; k must be from 0 to {size}"
        )
    shape = input.sliced(axis, 0, k).shape if input.shape else ()
    values, indices = plan.empty(input.dtype, shape), plan.empty(INT64, shape)
    plan.emit("topk", ranked(input), ranked(values), ranked(indices), options=(axis, bool(largest)))
    return values, indices


def ranked(view: Planned) -> Planned:
    return view if view.shape else view.unsqueezed(0)


def axis_from_end(input: Planned, dim: int) -> int:
    input = ranked(input)
    return axis_of(input, dim) - len(input.shape)
