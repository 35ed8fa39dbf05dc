"""`Sessions.Iterate`: a function in a loop, with a call of the driver for each turn."""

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
    connection.set_deadline()
    _check(request)
    service, carried, cancel = backend.service, request.carried, connection.cancel
    key = connection.session_key(request.session, request.incarnation)
    # Or a turn could run in a later session that has the same id.
    key = key._replace(incarnation=service.sessions.find(key).spec.incarnation)
    run, envelope = Run(service, connection, request.raw), Envelope(key.id, key.incarnation)
    graph = service.graph_of(connection.owner, b"", request.function, envelope)
    inputs = run.read(envelope, "inputs", request.inputs)
    run.raw |= envelope.saw_raw
    charges_for_request = len(connection.held)

    def destination(outputs: Sequence[View[Any]]) -> Sequence[Array | None]:
        _check_outputs(outputs, carried)
        del connection.held[charges_for_request:]  # The last turn's message has been sent.
        return run.destination(outputs)

    prepared, layouts = call_of(graph, inputs, cancel, True).prepared, None
    for _ in range(request.max_turns):
        raise_if_stopped(cancel)
        if backend.admission.draining:
            raise shutting_down()
        call = Call(graph, prepared, inputs, data_of(inputs), cancel, destination)
        call.batching = Batching.IN_LOOP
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
        new_layouts = [(view.dtype, view.shape) for view in outputs[:carried]]
        if new_layouts != layouts:
            prepared, layouts = call_of(graph, inputs, cancel, True).prepared, new_layouts


def _check(request: IterateRequest) -> None:
    check_name("function", request.function)
    if not 1 <= request.max_turns <= wire.LOOP_TURNS:
        raise InvalidArgument(f"max_turns is required, and must be from 1 to {wire.LOOP_TURNS}")
    if request.carried > len(request.inputs):
        raise InvalidArgument(
            f"carried is {request.carried}, and there are only {len(request.inputs)} inputs"
        )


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
