"""`Sessions.Iterate`: a function in a loop, with a call of the driver for each turn."""

from collections.abc import Sequence
from typing import Any

from kernelwire import wire
from kernelwire.dtypes import BOOL, Array
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire.v1.sessions_pb2 import IterateRequest, IterateResponse
from kernelwire_server.compiler.graph import Inline
from kernelwire_server.devices.cpu import bytes_of
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.limits import check_name
from kernelwire_server.service import codec
from kernelwire_server.service.admission import shutting_down
from kernelwire_server.service.envelope import Envelope
from kernelwire_server.service.service import call_of
from kernelwire_server.sessions.call import Batching
from kernelwire_server.sessions.locks import holding
from kernelwire_server.sessions.loops import Loop
from kernelwire_server.sessions.pauses import Steps
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.rpc.rpcs import Rpc, Rpcs
from kernelwire_server.transport.run_request import Run


def iterate(backend: Backend, rpcs: Rpcs, rpc: Rpc) -> Steps[None]:
    message = next(rpc.requests, b"")
    with rpcs.call(rpc):
        rpc.set_deadline()
        request = rpc.parse(IterateRequest, message)
        _check(request)
        key = rpc.session_key(request.session, request.incarnation)
        with (
            backend.service.sessions.using(key) as session,
            session.loops.running(request.id, rpc.stop, rpc.cancel) as loop,
        ):
            if request.max_turns:
                request.incarnation = session.spec.incarnation
                yield from rpcs.gateway.attend(rpc, _turns(backend, rpcs, rpc, request, loop))
    rpc.end()


def _check(request: IterateRequest) -> None:
    if not request.HasField("max_turns") or not 0 <= request.max_turns <= wire.LOOP_TURNS:
        raise InvalidArgument(f"max_turns is required, and must be from 0 to {wire.LOOP_TURNS}")
    if request.id:
        check_name("id", request.id)
    if not request.max_turns:
        return
    check_name("function", request.function)
    if request.carried > len(request.inputs):
        raise InvalidArgument(
            f"carried is {request.carried}, and there are only {len(request.inputs)} inputs"
        )


def _turns(
    backend: Backend, rpcs: Rpcs, rpc: Rpc, request: IterateRequest, loop: Loop
) -> Steps[None]:
    service, carried = backend.service, request.carried
    graph = service.functions.find(rpc.owner, request.function)
    run, envelope = Run(service, rpc, request.raw), Envelope(request.session, request.incarnation)
    inputs = run.read(envelope, "inputs", request.inputs)
    run.raw |= envelope.saw_raw
    key, charged_for_request = rpc.session_in(envelope), len(rpc.held)

    def destination(outputs: Sequence[View[Any]]) -> Sequence[Array | None]:
        _check_outputs(outputs, carried)
        del rpc.held[charged_for_request:]
        return run.destination(outputs)

    for _ in range(request.max_turns):
        call = call_of(graph, inputs, rpc.cancel, True, destination=destination)
        call.batching = Batching.IN_LOOP
        with holding(loop.turn, rpc.cancel):
            raise_if_stopped(rpc.cancel)
            if rpcs.gateway.admission.draining:
                raise shutting_down()
            yield from service.drive(key, call)
        # As copies, since an output that views a named tensor would hold up the next turn's writes.
        condition, *outputs = (contiguous(bytes_of(v), v.dtype, v.shape) for v in call.outputs)
        del call
        inputs[:carried], response = map(Inline, outputs[:carried]), IterateResponse()
        for view in outputs[carried:]:
            codec.encode(view, response.outputs.add(), run.raw)
        rpc.send(response.SerializeToString())
        if condition.storage == b"\0":
            return


def _check_outputs(outputs: Sequence[View[Any]], carried: int) -> None:
    if len(outputs) <= carried:
        raise InvalidArgument(
            f"the function has {len(outputs)} outputs; it needs one that says whether to go on, "
            f"and then {carried} to carry"
        )
    if (first := outputs[0]).dtype != BOOL or first.size != 1:
        raise InvalidArgument(
            f"the function's first output is {first.dtype} {show_shape(first.shape)}; it must be "
            "one bool, which says whether to go on"
        )
