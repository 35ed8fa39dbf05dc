"""The protocol's tensors to CPU views, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelwire.dtypes import ALL
from kernelwire.errors import InvalidArgument, show_name
from kernelwire_server.devices.view import HostView, View, contiguous
from kernelwire_server.operators.checks import check_rank, check_size
from kernelwire_server.operators.promotion import check_holds
from kernelwire_server.service import codec
from kernelwire_server.transport.inference import inference_pb2 as pb
from kernelwire_server.transport.inference.parameters import check_parameters

DATATYPES = {
    dtype: dtype.name.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP") for dtype in ALL
}
_DTYPES = {name: dtype for dtype, name in DATATYPES.items()}

# Each field of InferTensorContents, and its datatypes. It holds the last.
_CONTENTS = {
    "bool_contents": ["BOOL"],
    "int_contents": ["INT8", "INT16", "INT32"],
    "int64_contents": ["INT64"],
    "uint_contents": ["UINT8", "UINT16", "UINT32"],
    "uint64_contents": ["UINT64"],
    "fp32_contents": ["FP32"],
    "fp64_contents": ["FP64"],
}
_FIELDS = {_DTYPES[name]: field for field, names in _CONTENTS.items() for name in names}


def layout_of(tensor: pb.ModelInferRequest.InferInputTensor) -> tuple[str, View[Any]]:
    """With how errors name it."""
    check_parameters(tensor)
    argument, datatype = f"input {show_name(tensor.name)}", tensor.datatype.upper()
    if datatype == "BYTES":
        raise InvalidArgument(
            f"{argument} is BYTES, and Kernelwire has only tensors of numbers; tokenize text, and "
            "decode images, in the client"
        )
    if datatype not in _DTYPES:
        raise InvalidArgument(
            f"{argument}'s datatype is {show_name(tensor.datatype)}; use one of "
            f"{', '.join(_DTYPES)}"
        )
    check_rank(argument, len(tensor.shape))
    check_size(argument, _DTYPES[datatype], shape := tuple(tensor.shape))
    return argument, contiguous(b"", _DTYPES[datatype], shape)


def take_contents(tensor: pb.ModelInferRequest.InferInputTensor) -> bytes:
    """Its typed elements, as the raw bytes that it could have had instead."""
    argument, (_, dtype, shape, _, _) = layout_of(tensor)
    given = [field.name for field, _ in tensor.contents.ListFields()]
    if (field := _FIELDS.get(dtype)) is None or given not in ([], [field]):
        place = f"contents.{field} alone" if field else "raw_input_contents"
        raise InvalidArgument(f"{argument} is {DATATYPES[dtype]}, so its elements go in {place}")
    items = getattr(tensor.contents, field)
    codec.check_count(argument, shape, len(items))
    values = np.fromiter(items, _DTYPES[_CONTENTS[field][-1]], len(items))
    if values.dtype != dtype:
        check_holds(argument, values, dtype)
    tensor.ClearField("contents")
    return values.astype(dtype, copy=False).tobytes()


def can_be_typed(views: Sequence[View[Any]]) -> bool:
    return all(view.dtype in _FIELDS for view in views)


def put_contents(view: HostView, tensor: pb.ModelInferResponse.InferOutputTensor) -> None:
    tensor.contents.SetInParent()
    codec.extend(getattr(tensor.contents, _FIELDS[view.dtype]), view, view.dtype)
