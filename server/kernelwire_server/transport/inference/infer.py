"""`ModelInfer` and `ModelStreamInfer`: a request becomes a call of the driver."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

from kernelwire.dtypes import Array
from kernelwire.errors import FailedPrecondition, InvalidArgument, show_name
from kernelwire.v1.signature_pb2 import FunctionInfo
from kernelwire_server.compiler.graph import Inline, Input
from kernelwire_server.devices.view import HostView, View
from kernelwire_server.service.envelope import limited
from kernelwire_server.service.served.catalog import version_of
from kernelwire_server.service.service import Service, call_of
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.inference import inference_pb2 as pb
from kernelwire_server.transport.inference import tensors
from kernelwire_server.transport.inference.models import VERSION, find_model
from kernelwire_server.transport.inference.parameters import check_parameters, read_parameters
from kernelwire_server.transport.inference.sequences import in_sequence
from kernelwire_server.transport.rpc.rpcs import Rpc, Rpcs
from kernelwire_server.transport.run_request import Run


def infer(backend: Backend, rpc: Rpc, request: pb.ModelInferRequest) -> pb.ModelInferResponse:
    service, given = backend.service, _inputs(request)
    if request.parameters:
        timeout, sequence = read_parameters(request.parameters)
        rpc.set_deadline(timeout)
        if sequence:
            with in_sequence(service, rpc, request, sequence) as key:
                return _run(service, rpc, request, given, key)
    return _run(service, rpc, request, given, None)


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
    rpc.send(pb.ModelStreamInferResponse(infer_response=response).SerializeToString())


def _inputs(request: pb.ModelInferRequest) -> dict[str, HostView]:
    listed, raw = limited("inputs", request.inputs), request.raw_input_contents
    if raw and len(raw) != len(listed):
        raise InvalidArgument(
            f"raw_input_contents has {len(raw)} items for {len(listed)} inputs; give one for each"
        )
    views = {}
    for position, tensor in enumerate(listed):
        if (name := tensor.name) in views:
            raise InvalidArgument(f"input {show_name(name)} is given twice")
        check_parameters(tensor)
        views[name] = tensors.decode(tensor, raw[position] if raw else None)
    return views


def _run(
    service: Service,
    rpc: Rpc,
    request: pb.ModelInferRequest,
    given: dict[str, HostView],
    key: SessionKey | None,
) -> pb.ModelInferResponse:
    session = service.sessions.find(key) if key else None
    name = request.model_name
    graph = service.served.link(
        find_model(service.served, session, name, request.model_version), session
    )
    info = version_of(graph).info
    if graph.effect and not key:
        raise InvalidArgument(
            f"model {show_name(name)} uses a session's tensors, so the request needs a sequence_id"
        )
    wanted, raw = _wanted(info, request), bool(request.raw_input_contents or not given)

    def destination(outputs: Sequence[View[Any]]) -> Sequence[Array | None]:
        nonlocal raw
        sent = [outputs[at] for at in wanted.values()]
        raw = raw or not tensors.have_contents(sent)
        return Run(service, rpc, raw).destination(sent)

    call = call_of(graph, _in_order(info, given), rpc.cancel, bool(key), destination=destination)
    with contextlib.closing(service.drive(key, call)) as steps:
        for _ in steps:
            raise FailedPrecondition(
                f"model {show_name(name)} would wait for a table, as only Kernels/Run can"
            )
    response = pb.ModelInferResponse(model_name=name, model_version=VERSION, id=request.id)
    for output, at in wanted.items():
        tensors.encode(output, call.outputs[at], response, raw)
    return response


def _in_order(info: FunctionInfo, given: dict[str, HostView]) -> list[Input]:
    names = [each.name for each in info.inputs[:]]
    if given.keys() != set(names):
        raise InvalidArgument(
            f"model {show_name(info.name)} takes the inputs {_listed(names)}, and got "
            f"{_listed([*given])}"
        )
    return [Inline(given[name]) for name in names]


def _wanted(info: FunctionInfo, request: pb.ModelInferRequest) -> dict[str, int]:
    """The outputs to send, each with its position among the function's."""
    places = {each.name: at for at, each in enumerate(info.output_tensors[:])}
    asked = limited("outputs", request.outputs)
    for output in asked:
        check_parameters(output)
        if output.name not in places:
            raise InvalidArgument(
                f"model {show_name(info.name)} has no output {show_name(output.name)}; it has "
                f"{_listed([*places])}"
            )
    return {each.name: places[each.name] for each in asked} or places


def _listed(names: Sequence[str]) -> str:
    return f"({', '.join(map(show_name, names))})"
