"""Turns whatever users hold into NumPy arrays, without a copy where there is a way."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kernelwire import dtypes
from kernelwire.dtypes import MAX_RANK, Array
from kernelwire.errors import InvalidArgument

_SUPPORTED = frozenset(dtypes.ALL) | {dtype.newbyteorder() for dtype in dtypes.ALL}


class Input(NamedTuple):
    array: Array
    """In any layout and byte order."""
    weak: bool
    """It came from Python numbers, so it has no dtype of its own."""


def as_array(argument: str, value: Any) -> Input:
    try:
        array = value if type(value) is np.ndarray else _convert(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InvalidArgument(f"{argument} can't be read as a tensor: {error}") from None
    if array.dtype not in _SUPPORTED:
        found = array.dtype if hasattr(value, "dtype") else f"of type {type(value).__name__}"
        raise InvalidArgument(
            f"{argument} is {found}; it must hold bools, integers of up to 64 bits or real floats"
        )
    if array.ndim > MAX_RANK:
        raise InvalidArgument(
            f"{argument} has {array.ndim} dimensions, and the limit is {MAX_RANK}"
        )
    return Input(array, array is not value and _is_literal(value))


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
    if inspect.isawaitable(value):
        raise ValueError("it has not been awaited; await each operator, or join them with run")
    if np.ma.is_masked(value):
        raise ValueError("it has masked elements; fill them first")
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    array = np.asarray(value)
    if array.dtype == np.float64 and _is_literal(value) and array.size and array.max() >= 2**63:
        # NumPy rounds a list of integers to floats if only some need a uint64.
        exact = np.asarray(value, object)
        if all(isinstance(item, int) for item in exact.flat):
            if array.min() < 0:
                raise ValueError("no 64-bit dtype holds all its integers")
            return exact.astype(np.uint64)
    return array


def _is_literal(value: Any) -> bool:
    while isinstance(value, list | tuple | range):
        if not value:
            return True
        value = value[0]
    return isinstance(value, int | float) and not isinstance(value, np.generic)
