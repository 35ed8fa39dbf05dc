"""Small calls in Exchange's brief form, whose unchanging part is encoded only once."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array, DType
from kernelwire.inputs.arrays import describe_form
from kernelwire.tracing.trace import Trace
from kernelwire.transport.transfer import Reply
from kernelwire.v1.kernels_pb2 import Brief, ExchangeRequest, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest, RunResponse


@dataclass(slots=True)
class Form:
    encoded: bytes
    works: bool
    """Cleared once the server has found the outputs too large."""


def split(trace: Trace, session_id: str, incarnation: int) -> tuple[Form, list[bytes]] | None:
    """The call's form and its inputs' bytes, if it is small."""
    program = trace.function or trace.program.SerializeToString()
    if len(program) > wire.FORM_BYTES or trace.profile:
        return None
    layouts: list[Any] = []
    data, room = [], wire.PREPARED_BYTES
    for value in trace.inputs:
        if isinstance(value, str):
            layouts.append(value)
            continue
        array = value.array
        if (room := room - array.nbytes) < 0 or not array.dtype.isnative:
            return None
        layouts.append((array.dtype, array.shape, value.weak, value.counts_as))
        data.append(array.tobytes())
    form = _form(session_id, incarnation, program, *layouts)
    return (form, data) if form.works else None


def encode(
    form: Form, data: list[bytes], request_id: str, settled: Sequence[str], timeout: float | None
) -> bytes:
    message = ExchangeRequest()
    brief = message.brief
    brief.form = form.encoded
    brief.data.extend(data)
    if request_id:
        brief.request_id = request_id
        brief.settled.extend(settled)
    if timeout is not None:
        brief.timeout = timeout
    return message.SerializeToString()


def finish(form: Form, response: ExchangeResponse) -> Reply | None:
    """None if nothing has run, and it must go as a `run`."""
    if response.too_large:
        form.works = False
        return None
    return response.result, arrays_of(response.brief)


def arrays_of(reply: Brief) -> list[Array]:
    pairs = zip(_layouts(reply.form), reply.data[:], strict=False)
    return [np.ndarray(shape, dtype, data).copy() for (shape, dtype), data in pairs]


@functools.lru_cache(256)
def _form(session_id: str, incarnation: int, program: bytes | str, *layouts: Any) -> Form:
    request = RunRequest(session=session_id, incarnation=incarnation)
    if isinstance(program, str):
        request.function = program
    else:
        request.program.ParseFromString(program)
    for layout in layouts:
        if isinstance(layout, str):
            request.inputs.add().ref.name = layout
        else:
            describe_form(request.inputs.add(), *layout)
    encoded = request.SerializeToString()
    return Form(encoded, len(encoded) <= wire.FORM_BYTES)


@functools.lru_cache(256)
def _layouts(form: bytes) -> Sequence[tuple[list[int], DType]]:
    outputs = RunResponse.FromString(form).outputs
    return [(tensor.shape[:], wire.dtype_numbered(tensor.dtype)) for tensor in outputs]
