"""`ModelInfer` and `ModelStreamInfer`: a request becomes a call of the driver."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from kernelwire.dtypes import Array
from kernelwire.errors import FailedPrecondition, show_name
from kernelwire.wire.chunks import field_header
from kernelwire_server.compiler.graph import Graph
from kernelwire_server.compiler.signature import check_signature
from kernelwire_server.devices.view import View
from kernelwire_server.service.envelope import limited
from kernelwire_server.service.service import Service
from kernelwire_server.sessions.call import Call
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.inference import inference_pb2 as pb
from kernelwire_server.transport.inference import responses, tensors
from kernelwire_server.transport.inference.forms import Form, find_form
from kernelwire_server.transport.inference.models import find_model
from kernelwire_server.transport.inference.parameters import read_parameters
from kernelwire_server.transport.inference.sequences import in_sequence
from kernelwire_server.transport.rpc.rpcs import Rpc, Rpcs
from kernelwire_server.transport.run_request import Run

# A reply so small is within every limit, and is not charged.
_SMALL_OUTPUT_BYTES = 1024


class _Payload(NamedTuple):
    """What a request has beside its form."""

    request_id: str
    data: list[bytes]
    is_typed: bool


def infer(backend: Backend, rpc: Rpc, request: pb.ModelInferRequest) -> bytes:
    """The encoded response. It takes the request apart."""
    service, sequence = backend.service, None
    if request.parameters:
        timeout, sequence = read_parameters(request.parameters)
        request.ClearField("parameters")
        rpc.set_deadline(timeout)
    payload = _take_payload(request)
    if not sequence:
        return _run(service, rpc, request, payload, None)
    if sequence.starts:
        _check_start(service, rpc, request, payload)
    with in_sequence(service, rpc, request.model_name, sequence) as key:
        return _run(service, rpc, request, payload, key)


def serve_stream(backend: Backend, rpcs: Rpcs, rpc: Rpc) -> None:
    # Unlike the SDK, these clients open no other stream if this one is closed for being idle.
    rpc.idle_seconds = backend.service.limits.idle_session_seconds
    for message in rpc.requests:
        reply, failure = pb.ModelStreamInferResponse(), None
        try:
            rpcs.gateway.begin(rpc)
            _answer(backend, rpc, message, reply)
        except Exception as error:
            failure = error
        status, failure = rpcs.gateway.end(rpc, failure), None
        if status:
            reply.error_message = f"{status.code.name}: {status.details}"
            rpc.send(reply.SerializeToString())
            rpc.waiting_since = time.monotonic()
    rpc.end()


def _answer(backend: Backend, rpc: Rpc, message: bytes, reply: pb.ModelStreamInferResponse) -> None:
    """Sends its own reply. If it fails, `reply` says which request that was."""
    rpc.set_deadline()
    request = rpc.parse(pb.ModelInferRequest, message)
    reply.infer_response.model_name, reply.infer_response.id = request.model_name, request.id
    response = infer(backend, rpc, request)
    field = pb.ModelStreamInferResponse.INFER_RESPONSE_FIELD_NUMBER
    rpc.send(field_header(field, len(response)) + response)


def _take_payload(request: pb.ModelInferRequest) -> _Payload:
    request_id, data = request.id, request.raw_input_contents[:]
    if is_typed := not data and len(request.inputs) > 0:
        data = list(map(tensors.take_contents, limited("inputs", request.inputs)))
    request.ClearField("raw_input_contents")
    request.id = ""
    return _Payload(request_id, data, is_typed)


def _find(
    service: Service,
    rpc: Rpc,
    request: pb.ModelInferRequest,
    session: LiveSession | None,
    in_session: bool,
) -> tuple[Graph, Form]:
    """Of the version that `session` runs, or else of the present one."""
    graph = find_model(service.served, session, request.model_name, request.model_version)
    if graph.source:
        graph = service.served.link(graph, session)
    return graph, find_form(service.compiler.programs, rpc.owner, graph, in_session, request)


def _check_start(
    service: Service, rpc: Rpc, request: pb.ModelInferRequest, payload: _Payload
) -> None:
    """Wrong inputs are refused before the start ends an earlier sequence with its id."""
    graph, form = _find(service, rpc, request, None, True)
    form.in_order(request, payload.data)
    if graph.parameters:
        check_signature(graph.parameters, [each.view for each in form.inputs])


def _run(
    service: Service,
    rpc: Rpc,
    request: pb.ModelInferRequest,
    payload: _Payload,
    key: SessionKey | None,
) -> bytes:
    name, (request_id, data, is_typed) = request.model_name, payload
    session = service.sessions.find(key) if key else None
    graph, form = _find(service, rpc, request, session, bool(key))

    def destination(outputs: Sequence[View[Any]]) -> Sequence[Array | None]:
        sent = [outputs[at] for at in form.output_positions]
        return Run(service, rpc, not (is_typed and tensors.can_be_typed(sent))).destination(sent)

    data = form.in_order(request, data)
    call = Call(
        graph, form.prepared, form.inputs, data, rpc.cancel, destination, _SMALL_OUTPUT_BYTES
    )
    if next(steps := service.drive(key, call), None):
        steps.close()
        raise FailedPrecondition(
            f"model {show_name(name)} would wait for a table, as only Kernels/Run can"
        )
    outputs = [call.outputs[at] for at in form.output_positions]
    is_typed = is_typed and tensors.can_be_typed(outputs)
    return responses.encode(name, request_id, form.output_names, outputs, is_typed)
