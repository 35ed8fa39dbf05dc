"""PyTorch's dtype promotion, and its weakly typed Python values."""

import math

import ml_dtypes
import numpy as np

from kernelwire.dtypes import (
    BOOL,
    FLOAT32,
    FLOATS,
    INT64,
    UINT16,
    UINT32,
    UINT64,
    Array,
    DType,
    promote,
)
from kernelwire.errors import InvalidArgument
from kernelwire_server.operators.plan import Planned

_UNPROMOTABLE = (UINT16, UINT32, UINT64)


def dtype_of(view: Planned) -> DType:
    """A tensor's dtype, or the one that `torch.tensor` gives a literal."""
    if view.storage.counts_as is not None:
        return view.storage.counts_as
    if not view.storage.weak or view.dtype in (BOOL, UINT64):
        return view.dtype
    return FLOAT32 if view.dtype in FLOATS else INT64


def result_type(*views: Planned) -> DType:
    """Tensors outrank rank-0 tensors, which outrank scalars. The lower can only raise the kind."""
    dtypes = [dtype_of(view) for view in views]
    if dtypes.count(dtypes[0]) == len(dtypes):
        return dtypes[0]
    common: dict[int, DType] = {}
    for view, dtype in zip(views, dtypes, strict=True):
        standing = _standing(view)
        common[standing] = _promote(common.get(standing, dtype), dtype)
    low, *higher = [common[standing] for standing in sorted(common)]
    for high in higher:
        raises_kind = high not in FLOATS and (high == BOOL or low in FLOATS)
        low = _promote(high, low) if raises_kind else high
    return low


def _standing(view: Planned) -> int:
    return 2 if view.shape else 0 if view.storage.weak else 1


def _promote(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if a not in FLOATS and b not in FLOATS and (a in _UNPROMOTABLE or b in _UNPROMOTABLE):
        raise InvalidArgument(
            f"input and other mix {a} and {b}, which have no common dtype; cast one with `to`"
        )
    return promote(a, b)


def check_holds(argument: str, values: Array, dtype: DType) -> None:
    """Floats round, but an integer or bool dtype must hold each value exactly."""
    if dtype in FLOATS or values.size == 0:
        return
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # Python compares a float with an integer exactly, where NumPy would round the bound.
    misfits = [v for v in (values.min().item(), values.max().item()) if not low <= v <= high]
    if not misfits and values.dtype in FLOATS:
        misfits = values[values != np.floor(values)][:1].tolist()
    if misfits:
        raise InvalidArgument(f"{argument} has the value {misfits[0]}, which {dtype} can't hold")


def check_scalar_fits(argument: str, dtype: DType, scalar: Array) -> None:
    """PyTorch's rule for a number that fills a tensor. An unsigned dtype lets an integer wrap."""
    value = scalar.item()
    if dtype in FLOATS:
        fits = not float(ml_dtypes.finfo(dtype).max) < abs(value) < math.inf
    elif dtype == BOOL:
        fits = True
    else:
        bounds = np.iinfo(dtype)
        wraps = dtype.kind == "u" and not isinstance(value, float)
        fits = (-bounds.max if wraps else bounds.min) <= value <= bounds.max
    if not fits:
        raise InvalidArgument(f"{argument} is {value}, which {dtype} can't hold")
