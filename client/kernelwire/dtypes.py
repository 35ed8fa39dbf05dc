"""The dtypes that Kernelwire serves. Everywhere in Python they are NumPy dtypes."""

from typing import Any, TypeAlias

import ml_dtypes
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
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
SIGNED = (INT8, INT16, INT32, INT64)
UNSIGNED = (UINT8, UINT16, UINT32, UINT64)
ALL = (BOOL, *UNSIGNED, *SIGNED, *FLOATS)

BY_NAME = {dtype.name: dtype for dtype in ALL}

# PyTorch's short names, and Python's types as PyTorch reads them. NumPy would take the name
# "float" as float64.
_TORCH_ALIASES = {"float": FLOAT32, "int": INT32, "long": INT64}


def as_dtype(spec: object) -> DType:
    """The dtype for a NumPy dtype or type, a torch dtype, a Python type or a name."""
    if isinstance(spec, str) or type(spec).__module__ == "torch":
        name = str(spec).strip().lower().removeprefix("torch.")
        spec = _TORCH_ALIASES.get(name, name)
    try:
        if spec is not None:
            return BY_NAME[np.dtype(spec).name]  # type: ignore[call-overload]
    except (TypeError, ValueError, KeyError, SyntaxError):
        pass
    raise InvalidArgument(
        f"dtype {show_name(str(spec))} is not supported; use one of {', '.join(BY_NAME)}"
    )
