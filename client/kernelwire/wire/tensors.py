"""How dtypes and a tensor's settings appear in messages."""

import functools
from typing import Any

from kernelwire import dtypes
from kernelwire.dtypes import DType
from kernelwire.v1 import tensor_pb2


@functools.cache
def dtype_number(dtype: DType) -> Any:
    return tensor_pb2.DType.Value(str(dtypes.name_of(dtype)).upper())


@functools.cache
def dtype_numbered(number: int) -> DType:
    return dtypes.named(tensor_pb2.DType.Name(number).lower())


def dtypes_by_number() -> dict[int, DType]:
    return {dtype_number(dtype): dtype for dtype in dtypes.ALL}


def settings_of(info: tensor_pb2.TensorInfo) -> dict[str, Any]:
    """What a dump keeps of a tensor, beside its layout and its elements."""
    kept = "name", "device", "storage", "max_rows", "keep_last", "first_index", "model", "table"
    return {field.name: value for field, value in info.ListFields() if field.name in kept}
