"""The methods that run a program in one message each way: `Run`, and one for each step."""

import functools
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import Message

from kernelwire import wire
from kernelwire.errors import InvalidArgument, ResourceExhausted, show_bytes
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.view import View
from kernelwire_server.programs.outputs import anywhere
from kernelwire_server.programs.program import Program
from kernelwire_server.sessions.transaction import Call
from kernelwire_server.transport import codec
from kernelwire_server.transport.backend import Backend, call_of, fingerprint, tidy
from kernelwire_server.transport.decoder import Decoder
from kernelwire_server.transport.gateway import Rpc

_TENSOR_HEADER_BYTES = 200


def run(backend: Backend, rpc: Rpc, request: RunRequest) -> RunResponse:
    if request.HasField("timeout"):
        rpc.set_deadline(request.timeout)
    decoder = Decoder(request.session, request.incarnation)
    program = decoder.program(request.program)
    inputs = decoder.operands("inputs", request.inputs)
    raw = request.raw or decoder.saw_raw
    call = call_of(
        rpc, request, program, inputs, functools.partial(_one_message, backend, rpc, raw)
    )
    with backend.session_of(rpc, decoder) as session:
        tidy(session, request)
        backend.run(session, call)
    response = RunResponse(kept=map(codec.encode_spec, call.kept))
    for output in call.outputs:
        codec.encode(output.view, response.outputs.add(), raw)
    return response


def run_step(
    backend: Backend, operator: str, response_type: type[Message], rpc: Rpc, request: Any
) -> Message:
    """A typed method. Its response has a field for each result, or a list for them all."""
    decoder = Decoder()
    arguments = decoder.arguments(operator, request)
    if hasattr(request, "session"):
        for field in ("session", "name"):
            if not getattr(request, field):
                raise InvalidArgument(f"{operator}: {field} is required")
    raw = getattr(request, "raw", False) or decoder.saw_raw
    destination = functools.partial(_one_message, backend, rpc, raw)
    call = Call(Program.single(operator, arguments), (), rpc.cancel, destination)
    if request_id := getattr(request, "request_id", ""):
        call.request_id, call.fingerprint = request_id, fingerprint(request)
    with backend.session_of(rpc, decoder) as session:
        backend.run(session, call)

    response = response_type()
    fields = response.DESCRIPTOR.fields
    for position, (view, _) in enumerate(call.outputs):
        if isinstance(response, RunResponse):
            codec.encode(view, response.outputs.add(), raw)
        elif fields[position].message_type:
            codec.encode(view, getattr(response, fields[position].name), raw)
        else:
            setattr(response, fields[position].name, array_of(view).item())
    return response


def _one_message(backend: Backend, rpc: Rpc, raw: bool, outputs: Sequence[View]) -> list[None]:
    nbytes = sum(codec.encoded_size(view, raw) + _TENSOR_HEADER_BYTES for view in outputs)
    if nbytes > backend.limits.message_bytes:
        raise ResourceExhausted(
            f"the reply could take {show_bytes(nbytes)}, and {wire.REPLY_TOO_LARGE} "
            f"{show_bytes(backend.limits.message_bytes)}; "
            f"{'' if raw else 'set raw, or '}use Kernels/Exchange or the SDK"
        )
    rpc.charge_message(nbytes, 0 if raw else sum(view.size for view in outputs))
    return anywhere(outputs)
