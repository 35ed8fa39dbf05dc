"""How far a float dtype may round numbers, where nobody asked for a cast."""

import functools
import math

import ml_dtypes
import numpy as np

from kernelwire.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, Array, DType
from kernelwire.errors import InvalidArgument
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.plan import Plan, Planned, is_literal
from kernelwire_server.operators.promotion import dtype_of

# Python goes through so many numbers before NumPy has started.
_FEW = 128
# From here on float32 steps by 4 or more. A number that happens to lie near a step is refused with
# the rest of its kind, or else a first timestamp would now and then make a log float32.
_COARSE = 2.0**25


def rounded(values: Array, dtype: DType) -> Array:
    """As PyTorch casts them, which is in two steps for a 16-bit float."""
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype in FLOATS and dtype.itemsize == 2:
            values = values.astype(FLOAT32)
        return values.astype(dtype, copy=False)


def check_storable(plan: Plan, argument: str, numbers: Planned, dtype: DType | None) -> None:
    """Weak numbers must not overflow a named tensor's float dtype.

    With None they are about to choose that dtype, and must not lose whole units to it either.
    """
    inferred, dtype = dtype is None, dtype_of(numbers) if dtype is None else dtype
    if not numbers.storage.weak or dtype not in FLOATS or dtype in (numbers.dtype, FLOAT64):
        return
    tolerance, fault = math.inf, f"{dtype} can't hold"
    if inferred:
        tolerance = 1
        fault = (
            f"is too large for {dtype}, the dtype inferred for it, to hold exactly; declare the "
            "dtype, as in accumulator(name, row_shape, 'float64'), or give a NumPy array"
        )
    if is_literal(numbers):
        check = functools.partial(_check_rounding, argument, fault, dtype, tolerance)
        return plan.check(numbers, check)
    # The program computes them, so only the run can tell.
    exact, stored = plan.copy(numbers, FLOAT64), plan.copy(plan.copy(numbers, dtype), FLOAT64)
    errors = compute(plan, "abs", FLOAT64, compute(plan, "sub", FLOAT64, stored, exact))
    misfits = compute(plan, "ge", BOOL, errors, scalar(plan, tolerance, FLOAT64))
    if inferred:
        size = compute(plan, "abs", FLOAT64, exact)
        coarse = compute(plan, "ge", BOOL, size, scalar(plan, _COARSE, FLOAT64))
        inexact = compute(plan, "ne", BOOL, stored, exact)
        misfits = compute(plan, "add", BOOL, misfits, compute(plan, "mul", BOOL, coarse, inexact))
    plan.require(misfits, 0, 0, f"{argument} has a computed value, which {fault}")


def _check_rounding(
    argument: str, fault: str, dtype: DType, tolerance: float, values: Array
) -> None:
    """Refuse a finite value that the dtype would change by `tolerance` or more, or coarsely."""
    if _peak(values) <= _always_within(dtype, tolerance):
        return
    with np.errstate(invalid="ignore"):
        errors = np.abs(rounded(values, dtype).astype(FLOAT64) - values)
        is_coarse = (errors > 0) & (np.abs(values) >= _COARSE * tolerance)
    if misfits := values[(errors >= tolerance) | is_coarse][:1].tolist():
        raise InvalidArgument(f"{argument} has the value {misfits[0]}, which {fault}")


def _peak(values: Array) -> float:
    """The largest magnitude, or else NaN."""
    few = values.size <= _FEW
    numbers = values.ravel().tolist() if few else (values.max().item(), values.min().item())
    return max(map(abs, numbers), default=0.0)


@functools.cache
def _always_within(dtype: DType, tolerance: float) -> float:
    """Rounding changes no magnitude up to this by as much as `tolerance`."""
    limits = ml_dtypes.finfo(dtype)
    return min(float(limits.max), tolerance / float(limits.eps))


def check_no_overflow(argument: str, values: Array, dtype: DType) -> None:
    if dtype in FLOATS:
        _check_rounding(argument, f"{dtype} can't hold", dtype, math.inf, values)
