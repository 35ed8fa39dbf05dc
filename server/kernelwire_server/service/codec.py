"""Tensor messages to CPU views, and back."""

import functools
import math
from typing import Any

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import (
    ALL,
    BOOL,
    FLOAT64,
    FLOATS,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    Array,
    DType,
    Shape,
)
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire.v1.program_pb2 import RunResponse
from kernelwire.v1.tensor_pb2 import Tensor, TensorInfo
from kernelwire_server.compiler.graph import Inline
from kernelwire_server.devices.constant import Constant
from kernelwire_server.devices.cpu import array_of, bytes_of
from kernelwire_server.devices.records import TensorSpec
from kernelwire_server.devices.view import HostView, View, contiguous
from kernelwire_server.operators.checks import check_rank, check_size
from kernelwire_server.operators.promotion import check_holds
from kernelwire_server.operators.storing import check_no_overflow, rounded

READABLE = {"floats": FLOAT64, "ints": INT64, "uints": UINT64, "bools": BOOL}
"""The readable fields, and the dtype that each holds."""

# Each element passes through a Python object, so a large reply is filled in pieces.
_READABLE_PIECE = 1 << 16
_VARINT_BYTES = 10

_DTYPES = wire.dtypes_by_number()


def decode_dtype(argument: str, number: int) -> DType:
    if number not in _DTYPES:
        problem = f"is {number}, which is unknown" if number else "is required"
        names = ", ".join(dtype.name.upper() for dtype in ALL)
        raise InvalidArgument(f"{argument} {problem}; use one of {names}")
    return _DTYPES[number]


def decode_layout(argument: str, tensor: Tensor | TensorInfo) -> tuple[DType, Shape, int]:
    """The dtype, the shape and the size in bytes."""
    sizes = tensor.shape
    check_rank(argument, len(sizes))
    return _checked_layout(argument, tensor.dtype, tuple(sizes[:]))


@functools.lru_cache(1024)
def _checked_layout(argument: str, number: int, shape: Shape) -> tuple[DType, Shape, int]:
    dtype = decode_dtype(f"{argument}'s dtype", number)
    return dtype, shape, check_size(argument, dtype, shape)


def decode_raw(argument: str, tensor: Tensor, data: Array | Constant) -> View[Any]:
    dtype, shape, _ = decode_layout(argument, tensor)
    check_bytes(argument, dtype, shape, data.nbytes)
    return contiguous(data, dtype, shape)


def check_bytes(argument: str, dtype: DType, shape: Shape, given: int) -> None:
    if given != (nbytes := math.prod(shape) * dtype.itemsize):
        raise InvalidArgument(
            f"{argument} has {given} bytes, and {dtype} {show_shape(shape)} takes {nbytes}"
        )


def check_count(argument: str, shape: Shape, given: int) -> None:
    if given != (count := math.prod(shape)):
        raise InvalidArgument(
            f"{argument} has {given} values, and shape {show_shape(shape)} takes {count}"
        )


def decode_readable(argument: str, tensor: Tensor, field: str) -> HostView:
    dtype, shape, _ = decode_layout(argument, tensor)
    items = getattr(tensor, field)
    check_count(argument, shape, len(items))
    values = np.fromiter(items, READABLE[field], len(items))
    check_holds(argument, values, dtype)
    check_no_overflow(argument, values, dtype)
    return contiguous(rounded(values, dtype), dtype, shape)


def inline(argument: str, tensor: Tensor, view: HostView, owned: bool = False) -> Inline:
    """The operand that `tensor` makes of its elements, once they are in `view`."""
    if not tensor.counts_as:
        return Inline(view, tensor.weak, owned)
    return Inline(view, True, owned, decode_dtype(f"{argument}'s counts_as", tensor.counts_as))


def encoded_size(view: View[object], raw: bool) -> int:
    """An upper bound."""
    if raw or view.dtype == BOOL:
        return view.nbytes
    if view.dtype in FLOATS:
        return view.size * FLOAT64.itemsize
    return view.size * (
        view.dtype.itemsize + 1 if view.dtype in (UINT8, UINT16, UINT32) else _VARINT_BYTES
    )


def encode_layout(view: View[object], tensor: Tensor) -> None:
    tensor.dtype = wire.dtype_number(view.dtype)
    tensor.shape.extend(view.shape)


def encode(view: HostView, tensor: Tensor, raw: bool) -> None:
    encode_layout(view, tensor)
    if raw:
        tensor.data = bytes_of(view)
        return
    if view.dtype in FLOATS:
        field = "floats"
    else:
        field = "bools" if view.dtype == BOOL else "uints" if view.dtype == UINT64 else "ints"
    extend(getattr(tensor, field), view, READABLE[field])


def extend(items: Any, view: HostView, dtype: DType) -> None:
    """Add its elements, as that dtype, to a repeated field."""
    flat = array_of(view).reshape(-1)
    with np.errstate(invalid="ignore"):
        for start in range(0, flat.size, _READABLE_PIECE):
            items.extend(flat[start : start + _READABLE_PIECE].astype(dtype).tolist())


def encode_profile(profile: dict[str, float] | None, response: RunResponse) -> None:
    for step, seconds in profile.items() if profile else ():
        response.profile.add(step=step, seconds=seconds)


def encode_spec(spec: TensorSpec, nbytes: int = 0) -> TensorInfo:
    return TensorInfo(
        name=spec.name,
        dtype=wire.dtype_number(spec.dtype),
        shape=spec.shape,
        device=spec.device,
        storage="texture" if spec.texture else "buffer",
        max_rows=spec.max_rows,
        keep_last=spec.keep_last,
        first_index=spec.first_index,
        model=spec.model,
        table=spec.table,
        nbytes=nbytes,
    )
