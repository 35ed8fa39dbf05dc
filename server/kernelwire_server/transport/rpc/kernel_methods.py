"""The methods that run programs: `Exchange`, `Run`, and one for each step."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import grpc
from google.protobuf.message import Message

from kernelwire import wire
from kernelwire.errors import InvalidArgument, Reason, ResourceExhausted, show_bytes
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.v1.signature_pb2 import ListFunctionsResponse
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server.compiler.executable import anywhere
from kernelwire_server.compiler.graph import Input
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.view import View
from kernelwire_server.service import codec
from kernelwire_server.service.envelope import Envelope, limited
from kernelwire_server.service.functions import Constants
from kernelwire_server.service.service import call_of, fingerprint, tidy
from kernelwire_server.sessions.transaction import Call
from kernelwire_server.transport import exchange
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.rpc.rpcs import Rpc, Rpcs

_TENSOR_HEADER_BYTES = 200


def serve_exchange(
    rpcs: Rpcs, backend: Backend, requests: Iterator[bytes], context: grpc.ServicerContext
) -> Iterator[bytes]:
    rpc = rpcs.open(exchange.METHOD, context)
    for message in requests:
        with rpcs.call(rpc):
            yield from exchange.replies(backend, rpc, message, requests)


def run(backend: Backend, rpc: Rpc, request: RunRequest) -> RunResponse:
    if request.HasField("timeout"):
        rpc.set_deadline(request.timeout)
    service, envelope = backend.service, Envelope(request.session, request.incarnation)

    constants = Constants(service.functions, rpc.owner)
    carried = [
        (function.program, _read(constants, f"functions[{at}].constants", function.constants))
        for at, function in enumerate(limited("functions", request.functions))
    ]
    constants.check_found()
    functions = service.define(rpc.owner, carried)
    program = request.program.SerializeToString()
    graph = service.graph_of(rpc.owner, program, request.function, envelope)
    inputs = _read(envelope, "inputs", request.inputs)
    raw = request.raw or envelope.saw_raw
    call = call_of(rpc, request, graph, inputs, functools.partial(_one_message, rpc, raw))
    with service.session_of(rpc, envelope) as session:
        tidy(session, request.release, request.settled)
        service.run(session, call)
    response = RunResponse(
        kept=map(codec.encode_spec, call.kept), functions=[each.name for each in functions]
    )
    codec.encode_profile(call.profile, response)
    for output in call.outputs:
        codec.encode(output.view, response.outputs.add(), raw)
    return response


def list_functions(backend: Backend, rpc: Rpc, request: Message) -> ListFunctionsResponse:
    return ListFunctionsResponse(functions=backend.service.functions.served.listing)


def run_step(
    backend: Backend, operator: str, response_type: type[Message], rpc: Rpc, request: Any
) -> Message:
    """A typed method. Its response has a field for each result, or a list for them all."""
    service, request_id = backend.service, getattr(request, "request_id", "")
    raw, mark = getattr(request, "raw", False), fingerprint(request) if request_id else 0
    missing = [name for name in ("session", "name") if not getattr(request, name, True)]
    graph, envelope = service.graph_of_step(rpc.owner, operator, request)
    if missing:
        raise InvalidArgument(f"{operator}: {missing[0]} is required")
    raw |= envelope.saw_raw
    destination = functools.partial(_one_message, rpc, raw)
    call = Call(graph, (), rpc.cancel, destination, request_id=request_id, fingerprint=mark)
    with service.session_of(rpc, envelope) as session:
        service.run(session, call)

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


def _read(envelope: Envelope, field: str, tensors: Sequence[Tensor]) -> list[Input]:
    return [envelope.input(f"{field}[{i}]", each) for i, each in enumerate(limited(field, tensors))]


def _one_message(rpc: Rpc, raw: bool, outputs: Sequence[View[int]]) -> list[None]:
    nbytes = sum(codec.encoded_size(view, raw) + _TENSOR_HEADER_BYTES for view in outputs)
    if nbytes > wire.MESSAGE_BYTES:
        raise ResourceExhausted(
            f"the reply could take {show_bytes(nbytes)}, and the limit for one message is "
            f"{show_bytes(wire.MESSAGE_BYTES)}; "
            f"{'' if raw else 'set raw, or '}use Kernels/Exchange or the SDK",
            Reason.REPLY_TOO_LARGE,
        )
    rpc.charge_message(nbytes, 0 if raw else sum(view.size for view in outputs))
    return anywhere(outputs)
