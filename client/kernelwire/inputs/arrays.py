"""Turns whatever users hold into NumPy arrays, without a copy where there is a way."""

import functools
import inspect
import sys
from array import array as TypedArray
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kernelwire import dtypes, wire
from kernelwire.dtypes import BOOL, FLOAT32, FLOAT64, INT64, MAX_RANK, UINT64, Array, DType, Shape
from kernelwire.errors import InvalidArgument
from kernelwire.inputs import columns, dlpack
from kernelwire.v1.tensor_pb2 import Tensor

_PYTHON_NUMBERS = {bool: BOOL, int: INT64, float: FLOAT32}
"""With the dtypes that `torch.tensor` gives them."""


class Input(NamedTuple):
    array: Array
    """In any layout and byte order."""
    weak: bool = False
    """It came from Python numbers or from a mixed list, so it adapts to where it is used."""
    counts_as: DType | None = None
    """The dtype of a mixed list."""


class Opaque:
    """NumPy can read it, but it must not become an array unasked."""

    refusal: ClassVar[str]


def as_array(argument: str, value: Any) -> Input:
    try:
        if type(value) is np.ndarray:
            converted = Input(value)
        elif type(value) in _PYTHON_NUMBERS:
            converted = Input(np.asarray(value), weak=True)
        elif type(value) is Input:
            converted = value
        elif _is_nest(value):
            converted = _from_nest(value)
        else:
            converted = Input(_convert(value), weak=_python_dtype(type(value)) is not None)
    except (TypeError, ValueError, RuntimeError, BufferError, OverflowError) as error:
        raise InvalidArgument(f"{argument} can't be read as a tensor: {error}") from None
    array = converted.array
    if not dtypes.is_supported(array.dtype):
        found = array.dtype if hasattr(value, "dtype") else f"of type {type(value).__name__}"
        raise InvalidArgument(
            f"{argument} is {found}; it must hold bools, integers of up to 64 bits or real floats"
        )
    if array.ndim > MAX_RANK:
        raise InvalidArgument(
            f"{argument} has {array.ndim} dimensions, and the limit is {MAX_RANK}"
        )
    return converted


def describe(value: Input, tensor: Tensor) -> DType:
    """Fill in all but the elements. Gives their dtype on the wire."""
    array = value.array
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    describe_form(tensor, dtype, array.shape, value.weak, value.counts_as)
    return dtype


def describe_form(
    tensor: Tensor, dtype: DType, shape: Shape, weak: bool, counts_as: DType | None
) -> None:
    tensor.dtype, tensor.weak = wire.dtype_number(dtype), weak
    tensor.shape.extend(shape)
    if counts_as is not None:
        tensor.counts_as = wire.dtype_number(counts_as)


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def pieces(array: Array, piece_bytes: int) -> Iterator[Array]:
    """The array's little-endian, row-major bytes. A piece is valid until the next is taken."""
    if array.flags.c_contiguous and array.dtype.isnative:
        flat = array.reshape(-1).view(np.uint8)
        for start in range(0, flat.size, piece_bytes):
            yield flat[start : start + piece_bytes]
        return
    bits = np.dtype(f"u{array.itemsize}")
    for piece in np.nditer(
        array.view(bits.newbyteorder(array.dtype.byteorder)),
        flags=["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=bits,
        order="C",
        buffersize=piece_bytes // array.itemsize,
    ):
        yield np.ascontiguousarray(piece).view(np.uint8)


def _convert(value: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        tensor = value.detach().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy()).view(dtypes.BFLOAT16)
        return np.asarray(tensor.numpy())
    if isinstance(value, Opaque):
        raise ValueError(value.refusal)
    if inspect.isawaitable(value):
        raise ValueError("it has not been awaited; await each operator, or join them with run")
    if columns.is_columnar(value):
        return columns.to_array(value, lambda rows: _from_nest(rows).array)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return dlpack.load(value)
    array = np.asanyarray(value)
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        raise ValueError("it has masked elements; fill them first")
    return np.asarray(array)


def _is_nest(value: Any) -> bool:
    """A sequence that NumPy would read item by item."""
    if isinstance(value, list | tuple | range):
        return True
    whole = isinstance(value, str | bytes | bytearray | memoryview | TypedArray)
    return isinstance(value, Sequence) and not (whole or hasattr(value, "__array__"))


def _from_nest(nest: Any) -> Input:
    """With the dtype that `torch.tensor` finds, by promoting those of all the items."""
    python: set[DType] = set()
    typed: set[DType] = set()
    items = _converted_items(nest, python, typed)
    if not all(map(dtypes.is_supported, typed)) or (len(typed) == 1 and not python):
        return Input(np.asarray(items))
    found = python | typed
    if any(map(dtypes.is_float, found)) or not found:
        array = np.asarray(items, FLOAT64)
    else:
        array = np.asarray(items) if found == {BOOL} else _integers(items)
    if not isinstance(nest, list | tuple | range):
        return Input(array)  # Other containers keep NumPy's dtype.
    if not typed or array.dtype == UINT64:
        return Input(array, weak=True)
    # Beside a signed integer a uint64 would make a float64, so the floats go first.
    floats = list(filter(dtypes.is_float, found))
    common = functools.reduce(dtypes.promote, floats or found)
    return Input(array, True, common if floats or common != FLOAT64 else INT64)


def _converted_items(nest: Any, python: set[DType], typed: set[DType], depth: int = 1) -> Any:
    """`nest`, as lists of numbers and arrays. Notes the dtypes of both."""
    if depth > MAX_RANK:
        raise ValueError(f"it has over {MAX_RANK} dimensions, which is the limit")
    others = False
    for kind in set(map(type, nest)):
        if (dtype := _python_dtype(kind)) is not None:
            python.add(dtype)
        elif issubclass(kind, np.generic):
            typed.add(np.dtype(kind))
        else:
            others = True
    if not others:
        return nest
    items = []
    for item in nest:
        if _is_nest(item):
            item = _converted_items(item, python, typed, depth + 1)
        elif not isinstance(item, int | float | np.generic):
            item = _convert(item)
            typed.add(item.dtype.newbyteorder("="))
        items.append(item)
    return items


def _python_dtype(kind: type) -> DType | None:
    if issubclass(kind, np.generic):  # `np.float64` is a float too.
        return None
    return next((d for base, d in _PYTHON_NUMBERS.items() if issubclass(kind, base)), None)


def _integers(items: Any) -> Array:
    """NumPy rounds a list of integers to floats if only some need a uint64."""
    array = np.asarray(items)
    if array.dtype.kind in "iu":
        return array
    exact = np.frompyfunc(int, 1, 1)(np.asarray(items, object))
    for dtype in (INT64, UINT64):
        if (
            np.iinfo(dtype).min <= exact.min(initial=0)
            and exact.max(initial=0) <= np.iinfo(dtype).max
        ):
            return np.asarray(exact, dtype)
    raise ValueError("no 64-bit dtype holds all its integers")
