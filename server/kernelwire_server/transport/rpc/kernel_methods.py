"""The methods that run programs: `Exchange`, `Run`, and one for each step."""

import zlib
from typing import Any

from google.protobuf.message import Message

from kernelwire.errors import InvalidArgument
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.v1.signature_pb2 import ListFunctionsResponse
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.service import codec
from kernelwire_server.service.service import call_of
from kernelwire_server.transport import exchange
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.rpc.rpcs import Rpc, Rpcs
from kernelwire_server.transport.run_request import Run


def serve_exchange(backend: Backend, rpcs: Rpcs, rpc: Rpc) -> None:
    for message in rpc.requests:
        with rpcs.call(rpc):
            exchange.serve(backend, rpc, message)
    rpc.end()


def run(backend: Backend, rpc: Rpc, request: RunRequest) -> RunResponse:
    Run(backend.service, rpc, request.raw).answer(request, response := RunResponse())
    return response


def list_functions(backend: Backend, rpc: Rpc, request: Message) -> ListFunctionsResponse:
    return ListFunctionsResponse(functions=backend.service.functions.served.listing)


def run_step(
    backend: Backend, operator: str, response_type: type[Message], rpc: Rpc, request: Any
) -> Message:
    """A typed method. Its response has a field for each result, or a list for them all."""
    service, request_id = backend.service, getattr(request, "request_id", "")
    raw, mark = (
        getattr(request, "raw", False),
        zlib.crc32(request.SerializeToString()) if request_id else 0,
    )
    missing = [name for name in ("session", "name") if not getattr(request, name, True)]
    graph, envelope = service.graph_of_step(rpc.owner, operator, request)
    if missing:
        raise InvalidArgument(f"{operator}: {missing[0]} is required")
    raw |= envelope.saw_raw
    key = rpc.session_in(envelope)
    call = call_of(graph, (), rpc.cancel, bool(key), request_id=request_id, fingerprint=mark)
    call.destination = Run(service, rpc, raw).destination
    service.run(key, call)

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
