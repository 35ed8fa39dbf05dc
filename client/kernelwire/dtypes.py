"""The dtypes that Kernelwire serves. Everywhere in Python they are NumPy dtypes."""

import contextlib
import functools
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from kernelwire.errors import InvalidArgument, show_name

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = npt.NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

MAX_RANK = 16

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

SIGNED = (INT8, INT16, INT32, INT64)
UNSIGNED = (UINT8, UINT16, UINT32, UINT64)

# `dtype.name` is slow, and fails once Python is exiting.
_NUMPY_NAMES = {d: d.name for d in (BOOL, *UNSIGNED, *SIGNED, FLOAT16, FLOAT32, FLOAT64)}
_FLOAT_NAMES = ("float16", "bfloat16", "float32", "float64")
NAMES = tuple(name for name in _NUMPY_NAMES.values() if name not in _FLOAT_NAMES) + _FLOAT_NAMES

# `__getattr__` gives these at their first use, since ml_dtypes takes most of a second to import.
BFLOAT16: DType
FLOATS: tuple[DType, ...]
ALL: tuple[DType, ...]
BY_NAME: dict[str, DType]

# PyTorch's short names, and Python's types as PyTorch reads them. NumPy would take the name
# "float" as float64.
_TORCH_ALIASES = {"float": "float32", "int": "int32", "long": "int64"}


def __getattr__(name: str) -> Any:
    if name not in ("BFLOAT16", "FLOATS", "ALL", "BY_NAME"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    by_name = {name: named(name) for name in NAMES}
    globals().update(
        BFLOAT16=by_name["bfloat16"],
        FLOATS=tuple(map(named, _FLOAT_NAMES)),
        ALL=tuple(by_name.values()),
        BY_NAME=by_name,
    )
    return globals()[name]


@functools.cache
def named(name: str) -> DType:
    if name == "bfloat16":
        import ml_dtypes

        dtype: DType = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(name)


def name_of(dtype: DType) -> str | None:
    """In either byte order. None if it is not supported."""
    if dtype.type.__name__ == "bfloat16":
        return "bfloat16"
    return _NUMPY_NAMES.get(dtype if dtype.isnative else dtype.newbyteorder())


def is_supported(dtype: DType) -> bool:
    return dtype in _NUMPY_NAMES or name_of(dtype) is not None


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "biu"


def promote(a: DType, b: DType) -> DType:
    """PyTorch's common dtype, in which any float outranks any integer."""
    if a == b or not (is_float(a) or is_float(b)):
        return np.promote_types(a, b)
    if is_float(a) and is_float(b):
        return FLOAT64 if FLOAT64 in (a, b) else FLOAT32
    return a if is_float(a) else b


def as_dtype(spec: object) -> DType:
    """The dtype for a NumPy dtype or type, a torch dtype, a Python type or a name."""
    if isinstance(spec, str) or type(spec).__module__ == "torch":
        name = str(spec).strip().lower().removeprefix("torch.")
        spec = _TORCH_ALIASES.get(name, name)
        if spec in NAMES:
            return named(spec)
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        if spec is not None and (known := name_of(np.dtype(spec))):  # type: ignore[call-overload]
            return named(known)
    raise InvalidArgument(
        f"dtype {show_name(str(spec))} is not supported; use one of {', '.join(NAMES)}"
    )
