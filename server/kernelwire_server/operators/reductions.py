"""Operators that fold dimensions away: `reduce`, amid elementwise steps that the compiler fuses.

16-bit floats compute in float32 and round once. A step that two passes need is emitted for each of
them, since computing it twice is cheaper than storing it.
"""

import functools
import math

from kernelwire.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, FLOATS, INT64, UINT8, DType, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import NUMBERS, axis_of, check_dtype
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.promotion import dtype_of
from kernelwire_server.operators.registry import operator
from kernelwire_server.operators.sizes import larger


class Lines:
    """The dimensions of an operand that are folded. Rank 0 counts as one element in a row."""

    def __init__(self, plan: Plan, input: Planned, dim: Shape | int | None) -> None:
        dims = () if dim is None else dim if isinstance(dim, tuple) else (dim,)
        ranked = input if input.shape else input.unsqueezed(0)
        named = [axis_of(ranked, each) for each in dims]
        if len(set(named)) < len(named):
            raise InvalidArgument(
                f"dim is {show_shape(dims)} and input is {show_shape(input.shape)}; "
                "dim must name a dimension at most once"
            )
        self._plan, self._shape = plan, input.shape
        self.axes = [axis for axis in range(len(input.shape)) if axis in named or not named]
        self._kept = [axis for axis in range(len(input.shape)) if axis not in self.axes]
        self.length = math.prod(input.shape[axis] for axis in self.axes)

    def fold(self, op: str, values: Planned, dtype: DType, keepdim: bool = True) -> Planned:
        """The `reduce` primitive, on values of the operand's shape."""
        out = self._plan.empty(dtype, self.shape(False))
        lines = values.permuted((*self._kept, *self.axes))
        self._plan.emit("reduce", lines, out, options=((), op, len(self.axes)))
        return contiguous(out.storage, dtype, self.shape(keepdim))

    def average(self, op: str, values: Planned, keepdim: bool = True) -> Planned:
        """A fold divided by the length, in the working dtype."""
        working = working_dtype(values.dtype)
        total = self.fold(op, values, working, keepdim)
        return compute(self._plan, "div", working, total, scalar(self._plan, self.length, working))

    def log_sum_exp(self, input: Planned, peak: Planned) -> Planned:
        """`log(sum(exp(input - peak)))`, in `peak`'s dtype."""
        plan, dtype = self._plan, peak.dtype
        gaps = compute(plan, "sub", dtype, plan.cast(input, dtype), peak)
        total = self.fold("sum", compute(plan, "exp", dtype, gaps), dtype)
        return compute(plan, "log", dtype, total)

    def shape(self, keepdim: bool) -> Shape:
        if keepdim:
            return tuple(1 if axis in self.axes else size for axis, size in enumerate(self._shape))
        return tuple(self._shape[axis] for axis in self._kept)

    def filled(self, value: float, dtype: DType, keepdim: bool) -> Planned:
        """The result for empty lines."""
        return self._plan.cast(scalar(self._plan, value, dtype), dtype).broadcast(
            self.shape(keepdim)
        )

    def refuse_empty(self) -> None:
        if self.length == 0:
            raise InvalidArgument(
                f"input is {show_shape(self._shape)}; the dimensions to reduce, "
                f"{show_shape(tuple(self.axes))}, must hold at least one element"
            )


def working_dtype(dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def float_dtype(input: Planned, dtype: DType | None) -> DType:
    """The result's dtype, where an operator takes a float `dtype` or else a float input."""
    argument, dtype = ("input", dtype_of(input)) if dtype is None else ("dtype", dtype)
    check_dtype(argument, dtype, FLOATS)
    return dtype


def _total(
    op: str,
    plan: Plan,
    input: Planned,
    dim: Shape | int | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Planned:
    lines = Lines(plan, input, dim)
    if dtype is None:
        dtype = dtype_of(input) if input.dtype in FLOATS else INT64
    check_dtype("dtype", dtype, (BOOL, *NUMBERS))
    if dtype == BOOL:
        return _truth("max" if op == "sum" else "min", plan, plan.cast(input, BOOL), dim, keepdim)
    return lines.fold(op, plan.cast(input, dtype), dtype, keepdim)


@operator(literals=("input",))
def mean(
    plan: Plan, input: Planned, dim: Shape = (), keepdim: bool = False, dtype: DType | None = None
) -> Planned:
    lines = Lines(plan, input, dim)
    dtype = float_dtype(input, dtype)
    values = plan.cast(input, dtype if input.dtype == dtype else working_dtype(dtype))
    return plan.cast(lines.average("sum", values, keepdim), dtype)


def _truth(
    op: str, plan: Plan, input: Planned, dim: Shape | int | None = None, keepdim: bool = False
) -> Planned:
    lines = Lines(plan, input, dim)
    dtype = UINT8 if input.dtype == UINT8 else BOOL
    if lines.length == 0:
        return lines.filled(op == "min", dtype, keepdim)
    return plan.cast(lines.fold(op, plan.cast(input, BOOL), BOOL, keepdim), dtype)


def _extreme(
    op: str, plan: Plan, input: Planned, dim: Shape = (), keepdim: bool = False
) -> Planned:
    lines = Lines(plan, input, dim)
    check_dtype("input", input.dtype, (BOOL, *NUMBERS))
    lines.refuse_empty()
    return lines.fold(op, input, input.dtype, keepdim)


def _position(
    op: str, plan: Plan, input: Planned, dim: int | None = None, keepdim: bool = False
) -> Planned:
    lines = Lines(plan, input, dim)
    check_dtype("input", input.dtype, NUMBERS)
    lines.refuse_empty()
    return lines.fold(f"arg{op}", input, INT64, keepdim)


def _extreme_and_position(
    op: str, plan: Plan, input: Planned, dim: int | None = None, keepdim: bool = False
) -> Planned | tuple[Planned, Planned]:
    if dim is None:
        return _extreme(op, plan, input, (), keepdim)
    lines = Lines(plan, input, dim)
    check_dtype("input", input.dtype, (BOOL, *NUMBERS))
    lines.refuse_empty()
    indices = lines.fold(f"arg{op}", input, INT64)
    if not input.shape:
        return input, indices
    values = plan.empty(input.dtype, indices.shape)
    plan.emit("gather", input, indices, values, options=(lines.axes[0] - len(input.shape),))
    if keepdim:
        return values, indices
    return values.selected(lines.axes[0], 0), indices.selected(lines.axes[0], 0)


def _spread(
    root: bool,
    plan: Plan,
    input: Planned,
    dim: Shape = (),
    keepdim: bool = False,
    correction: float = 1,
) -> Planned:
    lines = Lines(plan, input, dim)
    check_dtype("input", input.dtype, FLOATS)
    if correction < 0 and lines.length == 0:
        return lines.filled(math.nan, input.dtype, keepdim)
    # The squares of these dtypes may be out of float32's range, even if the result is not.
    dtype, values, scale = working_dtype(input.dtype), input, None
    if input.dtype in (FLOAT32, BFLOAT16):
        if plan.device is plan.cpu:
            dtype = FLOAT64
        elif lines.length > 0:  # Shaders have no float64.
            scale = _scale_of(plan, lines, input)
            values = compute(plan, "mul", dtype, plan.cast(input, dtype), scale)
    if float(correction).is_integer() and abs(correction) < 2**31:
        divisor = scalar(plan, larger(lines.length - int(correction), 0), dtype)
    else:  # Sizes take only integer arithmetic.
        length, less = scalar(plan, lines.length, dtype), scalar(plan, correction, dtype)
        divisor = compute(plan, "relu", dtype, compute(plan, "sub", dtype, length, less))
    spread = compute(plan, "div", dtype, lines.fold("deviations", values, dtype, keepdim), divisor)
    if root:
        spread = compute(plan, "sqrt", dtype, spread)
    if scale is not None:
        scale = contiguous(scale.storage, dtype, spread.shape)
        for _ in range(1 if root else 2):
            spread = compute(plan, "div", dtype, spread, scale)
    return plan.cast(spread, input.dtype)


def _scale_of(plan: Plan, lines: Lines, input: Planned) -> Planned:
    """For each line, a power of two that brings its largest magnitude between 2**-16 and 2**32."""
    number = functools.partial(scalar, plan, dtype=FLOAT32)
    peak = lines.fold("max", compute(plan, "abs", FLOAT32, plan.cast(input, FLOAT32)), FLOAT32)
    scale = number(1)
    for test, bound, exponent in ("gt", 32, 48), ("gt", 80, 96), ("lt", -16, -48), ("lt", -64, -96):
        is_past = compute(plan, test, BOOL, peak, number(2.0**bound))
        scale = compute(plan, "where", FLOAT32, is_past, number(2.0**-exponent), scale)
    return scale


@operator()
def logsumexp(plan: Plan, input: Planned, dim: Shape = (), keepdim: bool = False) -> Planned:
    lines = Lines(plan, input, dim)
    result = input.dtype if input.dtype in FLOATS else FLOAT32
    if lines.length == 0:
        return lines.filled(-math.inf, result, keepdim)
    dtype = working_dtype(result)
    peak = plan.cast(lines.fold("max", plan.cast(input, result), result), dtype)
    is_infinite = compute(plan, "isinf", BOOL, peak)  # Subtracting it would make NaNs.
    peak = compute(plan, "where", dtype, is_infinite, scalar(plan, 0, dtype), peak)
    out = plan.cast(compute(plan, "add", dtype, lines.log_sum_exp(input, peak), peak), result)
    return contiguous(out.storage, result, lines.shape(keepdim))


for _op in ("sum", "prod"):
    operator(_op, literals=("input",))(functools.partial(_total, _op))
for _op, _name in (("max", "any"), ("min", "all")):
    operator(_name)(functools.partial(_truth, _op))
    operator(f"a{_op}")(functools.partial(_extreme, _op))
    operator(f"arg{_op}")(functools.partial(_position, _op))
    operator(_op)(functools.partial(_extreme_and_position, _op))
operator("var")(functools.partial(_spread, False))
operator("std")(functools.partial(_spread, True))
