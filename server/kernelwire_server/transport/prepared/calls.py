"""Makes a `Call` of a form and its bytes or segments, runs it, and replies."""

import time

from kernelwire import wire
from kernelwire.v1.kernels_pb2 import Brief, ExchangeResponse
from kernelwire_server.sessions.call import Call
from kernelwire_server.sessions.pauses import Steps
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.connection import Connection
from kernelwire_server.transport.prepared.forms import find_form
from kernelwire_server.transport.prepared.replies import Reply, TooLarge

_MISSING = ExchangeResponse(missing={}).SerializeToString()
_TOO_LARGE = ExchangeResponse(too_large=True).SerializeToString()


def serve(backend: Backend, caller: Connection, brief: Brief) -> Steps[None]:
    # The call has let go of its segments by now, and the client may want their memory at once.
    caller.send((yield from _answer(backend, caller, brief)))


def _answer(backend: Backend, caller: Connection, brief: Brief) -> Steps[bytes]:
    spent = time.monotonic() - caller.began  # A shortcut may have waited before it gave up.
    caller.set_deadline(brief.timeout - spent if brief.HasField("timeout") else None)
    service, data = backend.service, brief.data[:]
    try:
        form, graph = find_form(service, caller, brief.form)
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
        call.pauses_for_disk = caller.pauses_cheaply and not brief.arena
        try:
            yield from service.drive(caller.session_in(form.envelope), call)
            headers = reply.headers(call)
        except TooLarge:
            caller.answered = False
            return _TOO_LARGE
        if not brief.arena:
            caller.shortcuts.add(call, caller.began, form, headers)
        return reply.message(call, headers)
