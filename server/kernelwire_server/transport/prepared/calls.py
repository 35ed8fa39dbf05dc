"""Makes a `Call` of a form and its bytes or segments, runs it, and replies."""

import dataclasses
import functools
import time
from collections.abc import Callable

from kernelwire import wire
from kernelwire.v1.kernels_pb2 import Brief, ExchangeResponse
from kernelwire_server.service.service import Service
from kernelwire_server.sessions.call import Call
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.connection import Connection
from kernelwire_server.transport.prepared.forms import Form, find_form
from kernelwire_server.transport.prepared.replies import Reply, TooLarge

_MOST_HEADER_BYTES = 400
_MISSING = ExchangeResponse(missing={}).SerializeToString()
_TOO_LARGE = ExchangeResponse(too_large=True).SerializeToString()


def serve(backend: Backend, caller: Connection, brief: Brief) -> None:
    # The call has let go of its segments by now, and the client may want their memory at once.
    if message := _answer(backend, caller, brief):
        caller.send(message)


def _answer(backend: Backend, caller: Connection, brief: Brief) -> bytes:
    """The reply, which is empty if the call goes on without this thread."""
    spent = time.monotonic() - caller.began  # A shortcut may have waited before it gave up.
    caller.set_deadline(brief.timeout - spent if brief.HasField("timeout") else None)
    service, data = backend.service, brief.data[:]
    try:
        form = find_form(service, caller, brief.form)
        graph = service.graph_of(caller.owner, form.program, form.function, form.envelope)
    except wire.FunctionMissing:
        return _MISSING
    form.check_fit(data, ranges := brief.shared[:])
    call = Call(graph, form.prepared, form.inputs, data, caller.cancel, settled=brief.settled[:])
    if brief.request_id:
        call.request_id, call.fingerprint = brief.request_id, form.fingerprint_with(data)
    with backend.arenas.loan(brief.arena) as loan:
        for (place, argument, nbytes), where in zip(form.shared, ranges, strict=True):
            call.data.insert(place, loan.read(argument, where))
            caller.received += nbytes
        reply = Reply(caller, loan, brief.spare_segments)
        call.destination, call.inline_bytes = reply.destination, wire.SHARED_BYTES
        is_small = not brief.arena
        if is_small and caller.defers and form.envelope.session:
            call.defer = functools.partial(_defer, service, caller, form, reply)
        return _run(service, caller, form, reply, call, is_small)


def _run(
    service: Service, caller: Connection, form: Form, reply: Reply, call: Call, is_small: bool
) -> bytes:
    try:
        service.run(caller.session_in(form.envelope), call)
    except TooLarge:
        caller.answered = False
        return _TOO_LARGE
    if call.deferred:
        return b""
    headers = reply.headers(call)
    if is_small:
        caller.shortcuts.add(call, caller.began, form, headers)
    return reply.message(call, headers)


def _defer(
    service: Service, caller: Connection, form: Form, reply: Reply, call: Call
) -> Callable[[bool], None]:
    def run_again() -> None:
        again = dataclasses.replace(call, defer=None, deferred=False)
        caller.send(_run(service, caller, form, reply, again, is_small=True))

    def resume(succeeded: bool) -> None:
        if not succeeded:
            return caller.resume(run_again, may_wait=True)
        large = sum(view.nbytes + _MOST_HEADER_BYTES for view in call.outputs) > wire.PACKET_BYTES
        caller.resume(lambda: caller.send(reply.message(call, reply.headers(call))), may_wait=large)

    caller.suspend()
    return resume
