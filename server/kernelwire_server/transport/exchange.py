"""`Kernels.Exchange`: calls on an open connection, with tensors in chunks or in shared memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelwire import wire
from kernelwire.errors import InvalidArgument
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse, Missing
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.sessions_pb2 import IterateRequest, IterateResponse
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server.compiler.graph import Input
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import HostView, View, contiguous
from kernelwire_server.service import codec
from kernelwire_server.service.envelope import Envelope, content_field
from kernelwire_server.sessions.pauses import Steps
from kernelwire_server.transport import iterate
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.connection import Connection
from kernelwire_server.transport.prepared import calls as prepared_calls
from kernelwire_server.transport.run_request import Run
from kernelwire_server.transport.same_host.arenas import Loan, Segment
from kernelwire_server.transport.upload import Awaited, ChunkedUpload, awaited_among

METHOD = "Kernels/Exchange"


def serve(backend: Backend, connection: Connection, message: bytes) -> Steps[None] | None:
    """The call that `message` starts. Gives what is left of it, if anything."""
    if reply := connection.shortcuts.answer(message, connection.untimed):
        connection.received += len(message)
        connection.send(reply)
        return None
    first = connection.parse(ExchangeRequest, message)
    match first.WhichOneof("part"):
        case "brief":
            return prepared_calls.serve(backend, connection, first.brief)
        case "run":
            return _serve_run(backend, connection, first.run)
        case "iterate":
            return _serve_loop(backend, connection, first.iterate)
        case "follow":
            connection.follow(first.follow)
            return None
    raise InvalidArgument(
        "a call must start with `run`; a chunk here runs past the tensors declared"
    )


def _serve_run(backend: Backend, connection: Connection, request: RunRequest) -> Steps[None]:
    with backend.arenas.loan(request.arena) as loan:
        last_reply = yield from _StreamedRun(backend, connection, loan).exchange(request)
    # It lets the client call again, perhaps on another connection, and want the memory.
    connection.send(last_reply)


def _serve_loop(backend: Backend, connection: Connection, request: IterateRequest) -> Steps[None]:
    def send(turn: IterateResponse) -> None:
        connection.send(ExchangeResponse(turn=turn).SerializeToString())

    yield from iterate.serve(backend, connection, request, send)
    connection.send(ExchangeResponse(result={}).SerializeToString())


class _StreamedRun(Run):
    def __init__(self, backend: Backend, connection: Connection, loan: Loan) -> None:
        super().__init__(backend.service, connection, raw=True)
        self._backend = backend
        self._loan = loan
        self._spare_segments: Sequence[int] = ()
        self._segments: list[Segment | None] = []
        self._inline_room = wire.INLINE_TOTAL_BYTES
        self._chunked: list[HostView] = []
        self._uploaded = False

    def exchange(self, request: RunRequest) -> Steps[bytes]:
        """Sends all the replies but the last, which it gives."""
        self._spare_segments, response = request.spare_segments, ExchangeResponse()
        try:
            yield from self.answer(request, response.result)
        except wire.FunctionMissing as error:
            self._skip_chunks(request)
            return ExchangeResponse(missing=Missing(digests=error.digests)).SerializeToString()
        response.result.proxied, response.result.takes_briefs = self._connection.proxied, True
        reply = response.SerializeToString()
        while self._chunked:
            for chunk in self._chunks(self._chunked[0]):
                self._connection.send(reply)
                reply = chunk
            del self._chunked[0]  # Not sooner: an output keeps writers off the rows that it views.
        return reply

    def destination(self, outputs: Sequence[View[Any]]) -> list[Any]:
        self._segments = self._loan.claim([view.nbytes for view in outputs], self._spare_segments)
        return [segment and segment.memory for segment in self._segments]

    def _input(self, envelope: Envelope, argument: str, tensor: Tensor) -> Input:
        if not tensor.chunked and not tensor.HasField("shared"):
            return envelope.input(argument, tensor)
        if content_field(argument, tensor) == "chunked":
            dtype, shape, _ = codec.decode_layout(argument, tensor)
            stand_in = contiguous(Awaited(argument.encode()), dtype, shape)
            return codec.inline(argument, tensor, stand_in, owned=True)
        view = codec.decode_raw(argument, tensor, self._loan.read(argument, tensor.shared))
        self._connection.received += view.nbytes
        return codec.inline(argument, tensor, view)

    def _upload(self, inputs: Sequence[Input]) -> ChunkedUpload | None:
        if not awaited_among(inputs):
            return None
        self._uploaded = True
        return ChunkedUpload(self._backend, self._connection, self._loan, inputs)

    def _skip_chunks(self, request: RunRequest) -> None:
        """So that the connection stays in step."""
        lists = [("inputs", request.inputs)]
        if not self._uploaded:
            lists[:0] = [
                (f"functions[{at}].constants", each.constants)
                for at, each in enumerate(request.functions)
            ]
        chunked = [
            self._input(Envelope(), f"{field}[{at}]", tensor)
            for field, tensors in lists
            for at, tensor in enumerate(tensors)
            if tensor.chunked
        ]
        if upload := self._upload(chunked):
            upload.skip()

    def _encode(self, position: int, view: HostView, tensor: Tensor) -> None:
        nbytes = view.nbytes
        if self._segments and (segment := self._segments[position]):
            codec.encode_layout(view, tensor)
            tensor.shared.segment, tensor.shared.size = self._loan.offer(segment), nbytes
            self._connection.sent += nbytes
        elif nbytes <= min(wire.INLINE_BYTES, self._inline_room):
            codec.encode(view, tensor, raw=True)
            self._inline_room -= nbytes
        else:
            codec.encode_layout(view, tensor)
            tensor.chunked = True
            self._chunked.append(view)

    def _chunks(self, view: HostView) -> Iterator[bytes]:
        data = array_of(view).reshape(-1).view(np.uint8)
        for start in range(0, data.size, wire.CHUNK_BYTES):
            raise_if_stopped(self._connection.cancel)
            yield wire.frame_chunk(data[start : start + wire.CHUNK_BYTES])
