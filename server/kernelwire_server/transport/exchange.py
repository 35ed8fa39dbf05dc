"""`Kernels.Exchange`: calls on an open stream, with tensors in chunks or in shared memory."""

import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kernelwire import wire
from kernelwire.errors import InvalidArgument
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse, Missing
from kernelwire.v1.program_pb2 import Program, RunRequest
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server._native import Buffer, Reservation
from kernelwire_server.compiler.executable import anywhere
from kernelwire_server.compiler.graph import Graph, Inline, Input
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import HostView, View, contiguous
from kernelwire_server.service import codec
from kernelwire_server.service.envelope import Envelope, content_field, limited
from kernelwire_server.service.functions import Constants
from kernelwire_server.service.service import call_of, tidy
from kernelwire_server.sessions.records import Output
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.sessions.transaction import Call
from kernelwire_server.transport import prepared
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.gateway import Peer
from kernelwire_server.transport.same_host.arenas import Loan, Segment
from kernelwire_server.transport.upload import NOT_YET, Upload

METHOD = "Kernels/Exchange"


def replies(
    backend: Backend, peer: Peer, message: bytes, requests: Iterator[bytes]
) -> Iterable[bytes]:
    """The call that `message` starts. Its chunks are read from `requests`."""
    first = peer.parse(ExchangeRequest, message)
    if first.HasField("brief"):
        reply = prepared.run(backend.service, peer, first.brief)
        peer.note_reply(reply)
        return (reply,)
    if first.HasField("follow"):
        return peer.follow(first.follow)
    if not first.HasField("run"):
        raise InvalidArgument(
            "a call must start with `run`; a chunk here runs past the tensors declared"
        )
    return _replies(backend, peer, first.run, requests)


def _replies(
    backend: Backend, peer: Peer, run: RunRequest, requests: Iterator[bytes]
) -> Iterator[bytes]:
    with backend.arenas.loan(run.arena) as loan:
        for reply in _Exchange(backend, peer, loan).replies(run, requests):
            peer.note_reply(reply)
            yield reply
            peer.waiting_since = None


class _Exchange:
    """One call."""

    def __init__(self, backend: Backend, peer: Peer, loan: Loan) -> None:
        self._backend = backend
        self._peer = peer
        self._loan = loan
        self._segments: list[Segment | None] = []
        self._spare: Sequence[int] = ()
        self._awaited: dict[str, Inline] = {}
        """The tensors whose chunks are still to come, in order."""

    def replies(self, request: RunRequest, requests: Iterator[bytes]) -> Iterator[bytes]:
        # Only the outputs still to be chunked outlive `_run`, so the rest is freed by now.
        reply, chunked = yield from self._run(request, requests)
        while chunked:
            for chunk in self._chunks(chunked[0].view):
                yield reply
                reply = chunk
            del chunked[0]  # Not sooner: an output keeps writers off the rows that it views.
        # The last reply lets the client call again, perhaps on another stream, and want the memory.
        self._segments.clear()
        self._loan.end()
        yield reply

    def _run(
        self, request: RunRequest, requests: Iterator[bytes]
    ) -> Generator[bytes, None, tuple[bytes, list[Output]]]:
        service, peer = self._backend.service, self._peer
        peer.set_deadline(request.timeout if request.HasField("timeout") else None)
        self._spare = request.spare_segments
        envelope, functions = Envelope(request.session, request.incarnation), []
        try:
            if request.functions:
                functions = yield from self._define(request, requests)
            program = request.program.SerializeToString()
            graph = service.graph_of(peer.owner, program, request.function, envelope)
        except wire.FunctionMissing as error:
            # So that the stream stays in step.
            self._read(envelope, "inputs", request.inputs)
            yield from self._upload(requests, {})
            return ExchangeResponse(missing=Missing(digests=error.digests)).SerializeToString(), []
        graph.check_inputs(len(request.inputs))
        tensors = self._read(envelope, "inputs", request.inputs)

        with service.session_of(peer, envelope) as session:
            tidy(session, request.release, request.settled)
            if self._awaited:
                claim = self._make_room(
                    session, call_of(peer, request, graph, [*tensors.values()], anywhere)
                )
                tensors |= yield from self._receive(requests)
                del claim
            call = call_of(peer, request, graph, [*tensors.values()], self._destination)
            service.run(session, call)
        return self._result(call, functions)

    def _define(
        self, request: RunRequest, requests: Iterator[bytes]
    ) -> Generator[bytes, None, list[Graph]]:
        service, peer = self._backend.service, self._peer
        constants, carried = self._read_functions(request)
        while constants.lacking and not service.uploads.take_turn(peer, constants.lacking):
            constants, carried = self._read_functions(request)
        constants.check_found()
        service.uploads.begin(peer)
        try:
            nbytes = sum(each.view.nbytes for each in self._awaited.values())
            claim = service.functions.claim_upload(peer.owner, nbytes)
            arrived = yield from self._receive(requests)
            del claim
            filled = [(f, [arrived.get(*item) for item in read.items()]) for f, read in carried]
            return service.define(peer.owner, filled)
        finally:
            service.uploads.end(peer)

    def _read_functions(
        self, request: RunRequest
    ) -> tuple[Constants, list[tuple[Program, dict[str, Input]]]]:
        constants = Constants(self._backend.service.functions, self._peer.owner)
        return constants, [
            (each.program, self._read(constants, f"functions[{at}].constants", each.constants))
            for at, each in enumerate(limited("functions", request.functions))
        ]

    def _result(self, call: Call, functions: Sequence[Graph]) -> tuple[bytes, list[Output]]:
        response = ExchangeResponse()
        result = response.result
        for function in functions:
            result.functions.append(function.name)
        codec.encode_profile(call.profile, result)
        result.proxied, result.takes_briefs = self._peer.proxied, True
        for spec in call.kept:
            result.kept.append(codec.encode_spec(spec))
        chunked = []
        room = wire.INLINE_TOTAL_BYTES
        for output, segment in itertools.zip_longest(call.outputs, self._segments):
            view, tensor = output.view, result.outputs.add()
            nbytes = view.nbytes
            if segment:
                codec.encode_layout(view, tensor)
                tensor.shared.segment, tensor.shared.size = self._loan.offer(segment), nbytes
                self._peer.sent += nbytes
            elif nbytes <= min(wire.INLINE_BYTES, room):
                codec.encode(view, tensor, raw=True)
                room -= nbytes
            else:
                codec.encode_layout(view, tensor)
                tensor.chunked = True
                chunked.append(output)
        return response.SerializeToString(), chunked

    def _read(self, envelope: Envelope, field: str, tensors: Sequence[Tensor]) -> dict[str, Input]:
        """By the names that errors give them. A chunked one has only its layout so far."""
        inputs: dict[str, Input] = {}
        for position, tensor in enumerate(limited(field, tensors)):
            argument = f"{field}[{position}]"
            if not tensor.chunked and not tensor.HasField("shared"):
                inputs[argument] = envelope.input(argument, tensor)
            elif content_field(argument, tensor) == "chunked":
                dtype, shape, _ = codec.decode_layout(argument, tensor)
                stand_in = contiguous(NOT_YET, dtype, shape)
                operand = codec.inline(argument, tensor, stand_in, owned=True)
                inputs[argument] = self._awaited[argument] = operand
            else:
                view = codec.decode_raw(argument, tensor, self._loan.read(argument, tensor.shared))
                self._peer.received += view.nbytes
                inputs[argument] = codec.inline(argument, tensor, view)
        return inputs

    def _make_room(self, session: LiveSession | None, call: Call) -> Reservation | None:
        """If the chunks would displace anything, or count for an owner, rehearse the call."""
        service, views = self._backend.service, [each.view for each in self._awaited.values()]
        nbytes = sum(view.nbytes for view in views)
        matters = nbytes > service.devices.cpu.room or (session and session.account.limit)
        # A tensor of rank 0 may be a size, without which nothing can be checked.
        if matters and all(view.shape for view in views):
            return service.rehearse(session, call, nbytes)
        return None

    def _receive(self, requests: Iterator[bytes]) -> Generator[bytes, None, dict[str, Input]]:
        """The tensors that were awaited, with their chunks."""
        cpu, awaited = self._backend.service.devices.cpu, self._awaited
        buffers = {name: cpu.allocate(*each.view[1:3]) for name, each in awaited.items()}
        yield from self._upload(requests, buffers)
        return {name: t._replace(view=t.view.on(buffers[name])) for name, t in awaited.items()}

    def _upload(self, requests: Iterator[bytes], buffers: dict[str, Buffer]) -> Iterator[bytes]:
        sizes = {name: each.view.nbytes for name, each in self._awaited.items()}
        self._awaited = {}
        if sizes:
            yield from Upload(self._backend, self._peer, self._loan, requests).fill(sizes, buffers)

    def _destination(self, outputs: Sequence[View[int]]) -> list[Any]:
        claim, sizes = self._loan.claim, [view.nbytes for view in outputs]
        self._segments = [claim(n, self._spare) if n > wire.INLINE_BYTES else None for n in sizes]
        return [segment and segment.memory for segment in self._segments]

    def _chunks(self, view: HostView) -> Iterator[bytes]:
        size, step = view.size, wire.CHUNK_BYTES // view.dtype.itemsize
        for start in range(0, size, step):
            raise_if_stopped(self._peer.cancel)
            piece = View(
                view.storage, view.dtype, (min(step, size - start),), (1,), view.offset + start
            )
            # The array lives for one chunk, so that an accumulator stays free to grow by remapping.
            yield wire.frame_chunk(array_of(piece).view(np.uint8))
