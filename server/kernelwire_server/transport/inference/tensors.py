"""The protocol's tensors to CPU views, and back."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelwire.dtypes import ALL, UINT8, Shape
from kernelwire.errors import InvalidArgument, show_name
from kernelwire_server.devices.cpu import bytes_of
from kernelwire_server.devices.view import HostView, View, contiguous
from kernelwire_server.operators.checks import check_rank, check_size
from kernelwire_server.operators.promotion import check_holds
from kernelwire_server.service import codec
from kernelwire_server.transport.inference import inference_pb2 as pb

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


def decode(tensor: pb.ModelInferRequest.InferInputTensor, raw: bytes | None) -> HostView:
    """`raw` is its part of `raw_input_contents`, if the request has that."""
    name, sizes = tensor.name, tensor.shape
    check_rank("an input", len(sizes))
    argument, layout = _layout(name, tensor.datatype, tuple(sizes[:]))
    _, dtype, shape, _, _ = layout
    given = [field.name for field, _ in tensor.contents.ListFields()]
    if raw is not None:
        if given:
            raise InvalidArgument(f"{argument} has both contents and raw_input_contents; give one")
        codec.check_bytes(argument, dtype, shape, len(raw))
        return layout.on(np.frombuffer(raw, UINT8))
    if (field := _FIELDS.get(dtype)) is None or given not in ([], [field]):
        place = f"contents.{field} alone" if field else "raw_input_contents"
        raise InvalidArgument(f"{argument} is {DATATYPES[dtype]}, so its elements go in {place}")
    items = getattr(tensor.contents, field)
    codec.check_count(argument, shape, len(items))
    values = np.fromiter(items, _DTYPES[_CONTENTS[field][-1]], len(items))
    if values.dtype != dtype:
        check_holds(argument, values, dtype)
    return layout.on(values.astype(dtype, copy=False))


@functools.lru_cache(1024)
def _layout(name: str, datatype: str, shape: Shape) -> tuple[str, View[Any]]:
    argument = f"input {show_name(name)}"
    if (dtype := _DTYPES.get(datatype.upper())) is None:
        if datatype.upper() == "BYTES":
            raise InvalidArgument(
                f"{argument} is BYTES, and Kernelwire has only tensors of numbers; tokenize text, "
                "and decode images, in the client"
            )
        raise InvalidArgument(
            f"{argument}'s datatype is {show_name(datatype)}; use one of {', '.join(_DTYPES)}"
        )
    check_size(argument, dtype, shape)
    return argument, contiguous(None, dtype, shape)


def have_contents(views: Sequence[View[Any]]) -> bool:
    return all(view.dtype in _FIELDS for view in views)


def encode(name: str, view: HostView, response: pb.ModelInferResponse, raw: bool) -> None:
    tensor = response.outputs.add(name=name, datatype=DATATYPES[view.dtype], shape=view.shape)
    if raw:
        response.raw_output_contents.append(bytes_of(view))
    else:
        tensor.contents.SetInParent()
        codec.extend(getattr(tensor.contents, _FIELDS[view.dtype]), view, view.dtype)
