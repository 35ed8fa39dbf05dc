"""Encodes a `ModelInferResponse`. Raw elements go past protobuf, which would copy them."""

import functools
from collections.abc import Sequence

from kernelwire import wire
from kernelwire.dtypes import UINT8, DType, Shape
from kernelwire.wire.chunks import field_header
from kernelwire_server.devices.cpu import array_of, bytes_of
from kernelwire_server.devices.view import HostView
from kernelwire_server.transport.inference import inference_pb2 as pb
from kernelwire_server.transport.inference import tensors
from kernelwire_server.transport.inference.models import VERSION

_MOST_CACHED_OUTPUTS = 64
_RAW_FIELD = pb.ModelInferResponse.RAW_OUTPUT_CONTENTS_FIELD_NUMBER


def encode(
    model: str, request_id: str, names: Sequence[str], outputs: Sequence[HostView], is_typed: bool
) -> bytes:
    describe = _described if len(outputs) <= _MOST_CACHED_OUTPUTS else _described.__wrapped__
    # Messages that follow each other read as one.
    pieces: list[bytes | memoryview] = [
        describe(model, names, *[(view.dtype, view.shape) for view in outputs])
    ]
    if request_id:
        pieces.append(pb.ModelInferResponse(id=request_id).SerializeToString())
    if is_typed:
        response = pb.ModelInferResponse.FromString(b"".join(pieces))
        for view, tensor in zip(outputs, response.outputs, strict=True):
            tensors.put_contents(view, tensor)
        return response.SerializeToString()
    for view in outputs:
        is_large = view.nbytes > wire.INLINE_BYTES
        elements = array_of(view).reshape(-1).view(UINT8).data if is_large else bytes_of(view)
        pieces += field_header(_RAW_FIELD, len(elements)), elements
    return b"".join(pieces)


@functools.lru_cache(256)
def _described(model: str, names: Sequence[str], *layouts: tuple[DType, Shape]) -> bytes:
    response = pb.ModelInferResponse(model_name=model, model_version=VERSION)
    for name, (dtype, shape) in zip(names, layouts, strict=True):
        response.outputs.add(name=name, datatype=tensors.DATATYPES[dtype], shape=shape)
    return response.SerializeToString()
