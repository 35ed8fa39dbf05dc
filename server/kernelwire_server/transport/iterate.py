"""`Sessions.Iterate`: a function in a loop, with a call of the driver for each turn."""

import threading
from collections.abc import Callable, Sequence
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
from kernelwire_server.sessions.call import Batching, Call, data_of
from kernelwire_server.sessions.locks import holding
from kernelwire_server.sessions.pauses import Steps
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.connection import Connection
from kernelwire_server.transport.run_request import Run


def serve(
    backend: Backend,
    connection: Connection,
    request: IterateRequest,
    send: Callable[[IterateResponse], None],
) -> Steps[None]:
    _check(request)
    key = connection.session_key(request.session, request.incarnation)
    stop = connection.set_stoppable()
    with (
        backend.service.sessions.using(key) as session,
        session.loops.running(request.id, stop, connection.cancel) as turn_lock,
    ):
        if request.max_turns:
            request.incarnation = session.spec.incarnation
            yield from _turns(backend, connection, request, turn_lock, send)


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
    backend: Backend,
    connection: Connection,
    request: IterateRequest,
    turn_lock: threading.Lock,
    send: Callable[[IterateResponse], None],
) -> Steps[None]:
    service, carried, cancel = backend.service, request.carried, connection.cancel
    graph = service.functions.find(connection.owner, request.function)
    run = Run(service, connection, request.raw)
    envelope = Envelope(request.session, request.incarnation)
    inputs = run.read(envelope, "inputs", request.inputs)
    run.raw |= envelope.saw_raw
    key, charged_for_request = connection.session_in(envelope), len(connection.held)

    def destination(outputs: Sequence[View[Any]]) -> Sequence[Array | None]:
        _check_outputs(outputs, carried)
        del connection.held[charged_for_request:]
        return run.destination(outputs)

    prepared, layouts = call_of(graph, inputs, cancel, True).prepared, None
    for _ in range(request.max_turns):
        call = Call(graph, prepared, inputs, data_of(inputs), cancel, destination)
        call.batching = Batching.IN_LOOP
        with holding(turn_lock, cancel):
            raise_if_stopped(cancel)
            if backend.admission.draining:
                raise shutting_down()
            yield from service.drive(key, call)
        # As copies, since an output that views a named tensor would hold up the next turn's writes.
        condition, *outputs = (contiguous(bytes_of(v), v.dtype, v.shape) for v in call.outputs)
        del call
        response = IterateResponse()
        for view in outputs[carried:]:
            codec.encode(view, response.outputs.add(), run.raw)
        send(response)
        if condition.storage == b"\0":
            return
        inputs[:carried] = map(Inline, outputs[:carried])
        if layouts != (layouts := [(view.dtype, view.shape) for view in outputs[:carried]]):
            prepared = call_of(graph, inputs, cancel, True).prepared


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
