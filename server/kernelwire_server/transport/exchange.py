"""`Kernels.Exchange`: calls on an open stream, with tensors in chunks or in shared memory."""

import itertools
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import grpc
import numpy as np

from kernelwire import wire
from kernelwire.errors import InvalidArgument
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server._native import Buffer
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.programs.outputs import anywhere
from kernelwire_server.programs.program import Inline, Operand, Program, inputs_mismatch
from kernelwire_server.sessions.records import Output
from kernelwire_server.sessions.session import Session
from kernelwire_server.sessions.transaction import Call
from kernelwire_server.transport import codec
from kernelwire_server.transport.arenas import Loan, Segment
from kernelwire_server.transport.backend import Backend, call_of, tidy
from kernelwire_server.transport.decoder import Decoder, content_field
from kernelwire_server.transport.gateway import Gateway, Rpc
from kernelwire_server.transport.upload import Upload

_NOT_YET = np.empty(0, np.uint8)
"""The storage of an input whose chunks are still to come."""


def exchange(
    gateway: Gateway, backend: Backend, requests: Iterator[bytes], context: grpc.ServicerContext
) -> Iterator[bytes]:
    rpc = gateway.open("Kernels/Exchange", context)
    for message in requests:
        with gateway.call(rpc):
            first = rpc.parse(ExchangeRequest, message)
            if not first.HasField("run"):
                raise InvalidArgument(
                    "a call must start with `run`; a chunk here runs past the tensors declared"
                )
            run = first.run
            with backend.arenas.loan(run.arena) as loan:
                for reply in _Exchange(backend, rpc, loan).replies(run, requests):
                    rpc.sent += len(reply)
                    rpc.waiting_since = time.monotonic()
                    yield reply
                    rpc.waiting_since = None


class _Exchange:
    """One call."""

    def __init__(self, backend: Backend, rpc: Rpc, loan: Loan) -> None:
        self._backend = backend
        self._rpc = rpc
        self._loan = loan
        self._segments: list[Segment | None] = []

    def replies(self, request: RunRequest, requests: Iterator[bytes]) -> Iterator[bytes]:
        # Only the outputs still to be chunked outlive `_run`, so the rest is freed by now.
        result, chunked = yield from self._run(request, requests)
        yield result
        for output in chunked:
            yield from self._chunks(output.view)

    def _run(
        self, request: RunRequest, requests: Iterator[bytes]
    ) -> Generator[bytes, None, tuple[bytes, list[Output]]]:
        backend, rpc = self._backend, self._rpc
        rpc.set_deadline(request.timeout if request.HasField("timeout") else None)
        program, decoder = backend.programs.decode(
            request.program, request.session, request.incarnation
        )
        if len(request.inputs) != len(program.parameters):
            raise inputs_mismatch(len(program.parameters), len(request.inputs))
        tensors = request.inputs[:]  # Protobuf's own iteration ends in an exception, which is slow.
        present = [self._operand(decoder, i, tensor) for i, tensor in enumerate(tensors)]

        with backend.session_of(rpc, decoder) as session:
            tidy(session, request)
            if None in present:
                self._make_room(session, request, program, present)
            awaited: dict[str, Buffer] = {}
            inputs = [
                operand or self._reserve(position, tensors[position], awaited)
                for position, operand in enumerate(present)
            ]
            if awaited:
                yield from Upload(backend, rpc, self._loan, requests).fill(awaited)
            call = call_of(rpc, request, program, inputs, self._destination)
            backend.run(session, call)
        return self._result(call)

    def _result(self, call: Call) -> tuple[bytes, list[Output]]:
        response = ExchangeResponse()
        result = response.result
        result.proxied = self._rpc.proxied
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
                self._rpc.sent += nbytes
            elif nbytes <= min(wire.INLINE_BYTES, room):
                codec.encode(view, tensor, raw=True)
                room -= nbytes
            else:
                codec.encode_layout(view, tensor)
                tensor.chunked = True
                chunked.append(output)
        return response.SerializeToString(), chunked

    def _operand(self, decoder: Decoder, position: int, tensor: Tensor) -> Operand | None:
        """None for a tensor whose chunks are still to come."""
        argument = f"inputs[{position}]"
        if not tensor.chunked and not tensor.HasField("shared"):
            return decoder.operand(argument, tensor)
        dtype, shape, _ = codec.decode_layout(argument, tensor)
        if content_field(argument, tensor) == "chunked":
            return None
        memory = self._loan.read(argument, tensor.shared)
        codec.check_byte_count(argument, dtype, shape, memory.size)
        self._rpc.received += memory.size
        return codec.inline(argument, tensor, contiguous(memory, dtype, shape))

    def _make_room(
        self,
        session: Session | None,
        request: RunRequest,
        program: Program,
        present: Sequence[Operand | None],
    ) -> None:
        """If the inputs would displace durable tensors, first see that the whole call can run."""
        inputs, nbytes = [], 0
        for position, operand in enumerate(present):
            if operand is None:
                argument, tensor = f"inputs[{position}]", request.inputs[position]
                dtype, shape, size = codec.decode_layout(argument, tensor)
                stand_in = contiguous(_NOT_YET, dtype, shape)
                operand = codec.inline(argument, tensor, stand_in, owned=True)
                nbytes += size
            inputs.append(operand)
        if nbytes > self._backend.devices.cpu.room:
            call = call_of(self._rpc, request, program, inputs, anywhere)
            self._backend.rehearse(session, call, nbytes)

    def _reserve(self, position: int, tensor: Tensor, awaited: dict[str, Buffer]) -> Inline:
        argument = f"inputs[{position}]"
        dtype, shape, _ = codec.decode_layout(argument, tensor)
        awaited[argument] = buffer = self._backend.devices.cpu.allocate(dtype, shape)
        return codec.inline(argument, tensor, contiguous(buffer, dtype, shape), owned=True)

    def _destination(self, outputs: Sequence[View]) -> list[Any]:
        sizes = [view.nbytes for view in outputs]
        self._segments = [self._loan.claim(n) if n > wire.INLINE_BYTES else None for n in sizes]
        return [segment and segment.memory for segment in self._segments]

    def _chunks(self, view: View) -> Iterator[bytes]:
        size, step = view.size, wire.CHUNK_BYTES // view.dtype.itemsize
        for start in range(0, size, step):
            raise_if_stopped(self._rpc.cancel)
            piece = View(
                view.storage, view.dtype, (min(step, size - start),), (1,), view.offset + start
            )
            # The array lives for one chunk, so that an accumulator stays free to grow by remapping.
            yield wire.frame_chunk(array_of(piece).view(np.uint8))
