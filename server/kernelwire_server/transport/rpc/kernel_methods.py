"""The methods that run programs: `Exchange`, `Run`, and one for each step."""

import copy
import zlib
from typing import Any

from google.protobuf.message import Message

from kernelwire.errors import InvalidArgument
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.v1.signature_pb2 import ListFunctionsRequest, ListFunctionsResponse
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.service import codec
from kernelwire_server.service.service import call_of
from kernelwire_server.sessions.call import Call
from kernelwire_server.sessions.pauses import Steps
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.transport import exchange
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.rpc.rpcs import Rpc, Rpcs
from kernelwire_server.transport.run_request import Run


def serve_exchange(backend: Backend, rpcs: Rpcs, rpc: Rpc) -> Steps[None]:
    for message in rpc.requests:
        with rpcs.call(rpc):
            if steps := exchange.serve(backend, rpc, message):
                yield from rpcs.gateway.attend(rpc, steps)
    rpc.end()


def run(backend: Backend, rpc: Rpc, request: RunRequest) -> Steps[RunResponse]:
    yield from Run(backend.service, rpc, request.raw).answer(request, response := RunResponse())
    return response


def list_functions(
    backend: Backend, rpc: Rpc, request: ListFunctionsRequest
) -> ListFunctionsResponse:
    service, session = backend.service, None
    if request.session:
        session = service.sessions.find(rpc.session_key(request.session, request.incarnation))
    return ListFunctionsResponse(functions=service.served.listing(session))


def run_step(
    backend: Backend, operator: str, response_type: type[Message], rpc: Rpc, request: Any
) -> Message:
    """A typed method. Its response has a field for each result, or a list for them all."""
    key, call, raw = call_of_step(backend, operator, rpc, request, fingerprint_of(request))
    backend.service.run(key, call)

    response = response_type()
    fields = response.DESCRIPTOR.fields
    for position, view in enumerate(call.outputs):
        if isinstance(response, RunResponse):
            codec.encode(view, response.outputs.add(), raw)
        elif fields[position].message_type:
            codec.encode(view, getattr(response, fields[position].name), raw)
        else:
            setattr(response, fields[position].name, array_of(view).item())
    return response


def fingerprint_of(request: Any) -> int:
    """A retry may settle other ids than its first attempt did."""
    if not getattr(request, "request_id", ""):
        return 0
    if getattr(request, "settled", None):
        (request := copy.deepcopy(request)).ClearField("settled")
    return zlib.crc32(request.SerializeToString())


def call_of_step(
    backend: Backend, operator: str, rpc: Rpc, request: Any, fingerprint: int
) -> tuple[SessionKey | None, Call, bool]:
    """With its session, and whether its reply is raw. It takes the tensors out of the request."""
    service, raw = backend.service, getattr(request, "raw", False)
    ids = {
        "request_id": getattr(request, "request_id", ""),
        "settled": [*getattr(request, "settled", ())],
    }
    missing = [name for name in ("session", "name") if not getattr(request, name, True)]
    graph, envelope = service.graph_of_step(rpc.owner, operator, request)
    if missing:
        raise InvalidArgument(f"{operator}: {missing[0]} is required")
    raw |= envelope.saw_raw
    key = rpc.session_in(envelope)
    call = call_of(graph, (), rpc.cancel, bool(key), fingerprint=fingerprint, **ids)
    call.destination = Run(service, rpc, raw).destination
    return key, call, raw
