"""Prepared calls, which come as `Brief` messages. A form that repeats is decoded only once."""

import dataclasses
import functools
import math
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from kernelwire import wire
from kernelwire.dtypes import DType, Shape
from kernelwire.errors import InvalidArgument, show_bytes
from kernelwire.v1.kernels_pb2 import Brief, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.v1.tensor_pb2 import SharedRange
from kernelwire.wire.chunks import field_header
from kernelwire_server.compiler.cache import ENTRY_BYTES, STEP_BYTES
from kernelwire_server.compiler.graph import Inline, Input
from kernelwire_server.compiler.prepared_call import PreparedCall
from kernelwire_server.devices.cpu import bytes_of
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.service import codec
from kernelwire_server.service.admission import Caller
from kernelwire_server.service.envelope import Envelope, content_field
from kernelwire_server.service.service import Service, call_of
from kernelwire_server.sessions.call import Call, filled
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.connection import Connection
from kernelwire_server.transport.run_request import layout_only, program_fingerprint
from kernelwire_server.transport.same_host.arenas import Loan, Segment

_FORM_FIELDS = ("program", "function", "inputs", "session", "incarnation")
_MOST_CACHED_OUTPUTS = 64
_MOST_HEADER_BYTES = 400
_MISSING = ExchangeResponse(missing={}).SerializeToString()
_TOO_LARGE = ExchangeResponse(too_large=True).SerializeToString()


class _Form(NamedTuple):
    encoded: bytes
    program: bytes
    function: str
    envelope: Envelope
    inputs: Sequence[Input]
    sizes: list[int]
    """Of the elements of each input that comes in `data`."""
    shared: list[tuple[int, str, int]]
    """For each input in a segment: its place in a call's `data`, its name in errors, its size."""
    fingerprint: int
    """Of the same call as a `run`, up to the first input's elements."""
    gaps: Sequence[bytes]
    """What follows each input's elements in that fingerprint."""
    prepared: PreparedCall


class _TooLarge(Exception):
    pass


def serve(backend: Backend, caller: Connection, brief: Brief) -> None:
    spent = time.monotonic() - caller.began  # A shortcut may have waited before it gave up.
    caller.set_deadline(brief.timeout - spent if brief.HasField("timeout") else None)
    service, owner, data = backend.service, caller.owner, brief.data[:]
    try:
        key = owner, _Form, brief.form
        form: _Form = service.compiler.programs.get(key) or _decode(service, caller, key)
        graph = service.graph_of(owner, form.program, form.function, form.envelope)
    except wire.FunctionMissing:
        return caller.send(_MISSING)
    if list(map(len, data)) != form.sizes:
        raise _misfit(form, data)
    call = Call(
        graph, form.prepared, form.inputs, data, caller.cancel, _refuse, caller.inline_bytes
    )
    if request_id := brief.request_id:
        fingerprint = form.fingerprint
        for elements, gap in zip(data, form.gaps, strict=False):
            fingerprint = zlib.crc32(gap, zlib.crc32(elements, fingerprint))
        call.request_id, call.fingerprint = request_id, fingerprint
    call.settled, session = brief.settled[:], caller.session_in(form.envelope)
    if brief.arena or brief.shared or form.shared:
        with backend.arenas.loan(brief.arena) as loan:
            _read_segments(loan, form, brief.shared, call, caller)
            reply = _run_on_segments(service, caller, session, call, loan, brief.spare_segments)
        return caller.send(reply)  # Not sooner: it lets the client want the segments again.
    if session and caller.defers:
        call.defer = functools.partial(_defer, service, caller, session, form)
    _run(service, caller, session, form, call)


def _run(
    service: Service, caller: Connection, session: SessionKey | None, form: _Form, call: Call
) -> None:
    try:
        service.run(session, call)
    except _TooLarge:
        caller.answered = False
        return caller.send(_TOO_LARGE)
    if not call.deferred:
        headers = _reply_headers(call, {})
        caller.shortcuts.add(call, caller.began, form.encoded, form.fingerprint, form.gaps, headers)
        caller.send(_reply_to(call, headers))


def _read_segments(
    loan: Loan, form: _Form, ranges: Sequence[SharedRange], call: Call, caller: Connection
) -> None:
    if len(ranges) != len(form.shared):
        raise InvalidArgument(f"shared has {len(ranges)} items, and form takes {len(form.shared)}")
    for (place, argument, nbytes), where in zip(form.shared, ranges, strict=True):
        if where.size != nbytes:
            raise InvalidArgument(f"{argument} has {where.size} bytes, and form gives it {nbytes}")
        call.data.insert(place, loan.read(argument, where))
        caller.received += nbytes


def _run_on_segments(
    service: Service,
    caller: Connection,
    session: SessionKey | None,
    call: Call,
    loan: Loan,
    spare: Sequence[int],
) -> bytes:
    claimed: dict[int, Segment] = {}

    def destination(outputs: Sequence[View[Any]]) -> list[Any]:
        sizes = [view.nbytes for view in outputs]
        segments = loan.claim(sizes, spare)
        claimed.clear()
        claimed.update((at, segment) for at, segment in enumerate(segments) if segment)
        if sum(sizes) - sum(sizes[at] for at in claimed) > caller.inline_bytes:
            raise _TooLarge
        return [segment and segment.memory for segment in segments]

    call.destination, call.inline_bytes = destination, wire.SHARED_BYTES
    try:
        service.run(session, call)
    except _TooLarge:
        caller.answered = False
        return _TOO_LARGE
    headers = _reply_headers(call, {at: loan.offer(segment) for at, segment in claimed.items()})
    caller.sent += sum(call.outputs[at].nbytes for at in claimed)
    call.outputs = [view for at, view in enumerate(call.outputs) if at not in claimed]
    return _reply_to(call, headers)


def _defer(
    service: Service, caller: Connection, session: SessionKey, form: _Form, call: Call
) -> Callable[[bool], None]:
    def resume(succeeded: bool) -> None:
        if not succeeded:
            again = dataclasses.replace(call, defer=None, deferred=False)
            return caller.resume(lambda: _run(service, caller, session, form, again), may_wait=True)
        large = sum(view.nbytes + _MOST_HEADER_BYTES for view in call.outputs) > wire.PACKET_BYTES
        caller.resume(
            lambda: caller.send(_reply_to(call, _reply_headers(call, {}))), may_wait=large
        )

    caller.suspend()
    return resume


def _reply_to(call: Call, headers: Sequence[bytes]) -> bytes:
    outputs, call.outputs = call.outputs, ()  # The client may want their memory for its next call.
    pieces = [headers[0]]
    for view, header in zip(outputs, headers[1:], strict=True):
        pieces += bytes_of(view), header
    return b"".join(pieces)


def _reply_headers(call: Call, segments: dict[int, int]) -> Sequence[bytes]:
    """The encoded reply without its outputs' elements: what is before each, and after the last."""
    few = len(call.outputs) <= _MOST_CACHED_OUTPUTS
    encode = _headers_for if few else _headers_for.__wrapped__
    outputs = enumerate(call.outputs)
    return encode(*[(view.dtype, view.shape, segments.get(at, 0)) for at, view in outputs])


def _decode(service: Service, caller: Caller, key: tuple[str, type, bytes]) -> _Form:
    encoded = key[2]
    if len(encoded) > wire.FORM_BYTES:
        raise InvalidArgument(f"form is past the limit of {show_bytes(wire.FORM_BYTES)}; use `run`")
    request = caller.parse(RunRequest, encoded)
    caller.received -= len(encoded)  # It was counted with its message.
    for field, _ in request.ListFields():
        if field.name not in _FORM_FIELDS:
            raise InvalidArgument(f"form has {field.name}, which it can't have; use `run`")
    envelope, room = Envelope(request.session, request.incarnation), wire.PREPARED_BYTES
    inputs: list[Input] = []
    sizes: list[int] = []
    shared: list[tuple[int, str, int]] = []
    gaps = [b""]
    for position, tensor in enumerate(request.inputs):
        argument = f"inputs[{position}]"
        if tensor.HasField("ref"):
            inputs.append(envelope.input(argument, tensor))
            gaps[-1] += tensor.SerializeToString()
            continue
        dtype, shape, nbytes = codec.decode_layout(argument, tensor)
        if content_field(argument, tensor) == "shared":
            inputs.append(codec.inline(argument, tensor, contiguous(b"", dtype, shape)))
            gaps[-1] += layout_only(tensor).SerializeToString()
            shared.append((len(sizes) + len(shared), argument, nbytes))
            continue
        if shape and (room := room - nbytes) < 0:
            raise InvalidArgument(
                f"the inputs are past the limit of {show_bytes(wire.PREPARED_BYTES)}; use `run`"
            )
        tensor.data = bytes(nbytes)
        inputs += filled([envelope.input(argument, tensor)], iter([b""]))
        message = tensor.SerializeToString()
        gaps[-1:] = gaps[-1] + message[: len(message) - nbytes], b""
        sizes.append(nbytes)

    program, function = request.program.SerializeToString(), request.function
    graph = service.graph_of(caller.owner, program, function, envelope)
    prepared = call_of(graph, inputs, caller.cancel, bool(envelope.session)).prepared
    fingerprint = zlib.crc32(gaps[0], program_fingerprint(program, function))
    form = _Form(
        encoded, program, function, envelope, inputs, sizes, shared, fingerprint, gaps[1:], prepared
    )
    parts = len(inputs) + len(graph.literals) + len(graph.names) // 16
    nbytes = ENTRY_BYTES + 2 * len(encoded) + parts * STEP_BYTES
    service.compiler.programs.put(key, form, nbytes, caller.owner)
    return form


def _misfit(form: _Form, data: list[bytes]) -> InvalidArgument:
    places = [at for at, each in enumerate(form.inputs) if isinstance(each, Inline)]
    for place, _, _ in reversed(form.shared):
        del places[place]
    for at, elements, nbytes in zip(places, data, form.sizes, strict=False):
        if len(data) == len(places) and len(elements) != nbytes:
            return InvalidArgument(
                f"inputs[{at}] has {len(elements)} bytes, and form gives it {nbytes}"
            )
    return InvalidArgument(f"data has {len(data)} items, and form takes {len(places)}")


def _refuse(outputs: Sequence[View[Any]]) -> NoReturn:
    raise _TooLarge


@functools.lru_cache(256)
def _headers_for(*layouts: tuple[DType, Shape, int]) -> Sequence[bytes]:
    """Each output's dtype and shape, and its segment or 0."""
    response, sizes = RunResponse(), []
    for dtype, shape, segment in layouts:
        tensor = response.outputs.add(dtype=wire.dtype_number(dtype), shape=shape)
        nbytes = math.prod(shape) * dtype.itemsize
        if segment:
            tensor.shared.segment, tensor.shared.size = segment, nbytes
        else:
            sizes.append(nbytes)
    form = Brief(form=response.SerializeToString()).SerializeToString()
    first, *rest = [*(field_header(Brief.DATA_FIELD_NUMBER, size) for size in sizes), b""]
    length = len(form) + len(first) + sum(map(len, rest)) + sum(sizes)
    return field_header(ExchangeResponse.BRIEF_FIELD_NUMBER, length) + form + first, *rest
