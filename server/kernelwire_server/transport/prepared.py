"""Prepared calls, which come as `Brief` messages. A form that repeats is decoded only once."""

import functools
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import UINT8, DType, Shape
from kernelwire.errors import InvalidArgument, show_bytes
from kernelwire.v1.kernels_pb2 import Brief, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire_server.compiler.cache import ENTRY_BYTES, STEP_BYTES
from kernelwire_server.compiler.graph import Inline, Input
from kernelwire_server.devices.cpu import bytes_of
from kernelwire_server.devices.view import View
from kernelwire_server.service import codec
from kernelwire_server.service.admission import Caller
from kernelwire_server.service.envelope import Envelope
from kernelwire_server.service.service import Service, program_fingerprint, tidy
from kernelwire_server.sessions.transaction import Call

_FORM_FIELDS = ("program", "function", "inputs", "session", "incarnation")
_MOST_OUTPUTS = 64
_TOO_LARGE = ExchangeResponse(too_large=True).SerializeToString()


class _Form(NamedTuple):
    program: bytes
    function: str
    envelope: Envelope
    fingerprint: int
    inputs: Sequence[tuple[Input, int | None, bytes]]
    """Each with the size of its elements, unless it is a ref, and its message up to them."""
    inline_count: int


class _TooLarge(Exception):
    pass


def run(service: Service, caller: Caller, brief: Brief) -> bytes:
    """Gives the reply."""
    caller.set_deadline(brief.timeout if brief.HasField("timeout") else None)
    key, programs = (caller.owner, _Form, brief.form), service.compiler.programs
    if (form := programs.get(key)) is None:
        form = _decode(caller, brief.form)
        nbytes = ENTRY_BYTES + 2 * len(key[2]) + len(form.inputs) * STEP_BYTES
        programs.put(key, form, nbytes, caller.owner)
    try:
        graph = service.graph_of(caller.owner, form.program, form.function, form.envelope)
    except wire.FunctionMissing:
        return ExchangeResponse(missing={}).SerializeToString()
    inputs, fingerprint = _fill(form, brief.data[:])
    graph.check_inputs(len(inputs))
    call = Call(graph, inputs, caller.cancel, _if_small, (), "", brief.request_id, fingerprint)
    try:
        with service.session_of(caller, form.envelope) as session:
            tidy(session, (), brief.settled[:])
            service.run(session, call)
    except _TooLarge:
        caller.answered = False
        return _TOO_LARGE

    response, layouts = ExchangeResponse(), []
    reply = response.brief
    for view, _ in call.outputs:
        layouts.append(view[1:3])
        reply.data.append(bytes_of(view))
    reply.form = _reply_form(*layouts)
    return response.SerializeToString()


def _decode(caller: Caller, encoded: bytes) -> _Form:
    if len(encoded) > wire.FORM_BYTES:
        raise InvalidArgument(f"form is past the limit of {show_bytes(wire.FORM_BYTES)}; use `run`")
    request = caller.parse(RunRequest, encoded)
    caller.received -= len(encoded)  # It was counted with its message.
    for field, _ in request.ListFields():
        if field.name not in _FORM_FIELDS:
            raise InvalidArgument(f"form has {field.name}, which it can't have; use `run`")
    envelope, room = Envelope(request.session, request.incarnation), wire.PREPARED_BYTES
    inputs: list[tuple[Input, int | None, bytes]] = []
    for position, tensor in enumerate(request.inputs):
        argument, nbytes = f"inputs[{position}]", None
        if not tensor.HasField("ref"):
            _, _, nbytes = codec.decode_layout(argument, tensor)
            if (room := room - nbytes) < 0:
                raise InvalidArgument(
                    f"the inputs are past the limit of {show_bytes(wire.PREPARED_BYTES)}; use `run`"
                )
            tensor.data = bytes(nbytes)
        operand, message = envelope.input(argument, tensor), tensor.SerializeToString()
        if isinstance(operand, Inline):
            operand = operand._replace(view=operand.view.on(np.empty(0, UINT8)))
        inputs.append((operand, nbytes, message[: len(message) - (nbytes or 0)]))
    program, count = request.program.SerializeToString(), sum(n is not None for _, n, _ in inputs)
    fingerprint = program_fingerprint(program, request.function)
    return _Form(program, request.function, envelope, fingerprint, inputs, count)


def _fill(form: _Form, data: list[bytes]) -> tuple[list[Input], int]:
    """The inputs, and the fingerprint that the same call would have as a `run`."""
    if len(data) != form.inline_count:
        raise InvalidArgument(f"data has {len(data)} items, and form takes {form.inline_count}")
    inputs: list[Input] = []
    fingerprint, items = form.fingerprint, iter(data)
    for operand, nbytes, head in form.inputs:
        fingerprint = zlib.crc32(head, fingerprint)
        if isinstance(operand, Inline):
            if len(elements := next(items)) != nbytes:
                raise InvalidArgument(
                    f"inputs[{len(inputs)}] has {len(elements)} bytes, and form gives it {nbytes}"
                )
            fingerprint = zlib.crc32(elements, fingerprint)
            view = operand.view.on(np.frombuffer(elements, UINT8))
            operand = tuple.__new__(Inline, (view, *operand[1:]))
        inputs.append(operand)
    return inputs, fingerprint


def _if_small(outputs: Sequence[View[int]]) -> tuple[()]:
    nbytes = 0
    for view in outputs:
        nbytes += view.nbytes
    if nbytes > wire.INLINE_BYTES or len(outputs) > _MOST_OUTPUTS:
        raise _TooLarge
    return ()


@functools.lru_cache(256)
def _reply_form(*layouts: tuple[DType, Shape]) -> bytes:
    outputs = [{"dtype": wire.dtype_number(dtype), "shape": shape} for dtype, shape in layouts]
    return RunResponse(outputs=outputs).SerializeToString()
