"""`Kernels.Exchange`: calls on an open stream, with tensors in chunks or in shared memory."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import grpc
import numpy as np

from kernelwire import wire
from kernelwire.errors import InvalidArgument
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.programs.program import Inline, Operand, inputs_mismatch
from kernelwire_server.transport import codec
from kernelwire_server.transport.arenas import Loan, Segment
from kernelwire_server.transport.backend import Backend, call_of, tidy
from kernelwire_server.transport.decoder import Decoder, content_field
from kernelwire_server.transport.gateway import Gateway, Rpc
from kernelwire_server.transport.upload import Upload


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
            with backend.arenas.loan(first.run.arena) as loan:
                for reply in _Exchange(backend, rpc, loan).replies(first.run, requests):
                    rpc.sent += len(reply)
                    rpc.waiting_since = time.monotonic()
                    yield reply
                    rpc.waiting_since = None
        if gateway.draining:
            return


class _Exchange:
    """One call."""

    def __init__(self, backend: Backend, rpc: Rpc, loan: Loan) -> None:
        self._backend = backend
        self._rpc = rpc
        self._loan = loan
        self._segments: list[Segment | None] = []

    def replies(self, request: RunRequest, requests: Iterator[bytes]) -> Iterator[bytes]:
        backend, rpc = self._backend, self._rpc
        rpc.set_deadline(request.timeout if request.HasField("timeout") else None)
        decoder = Decoder(request.session, request.incarnation)
        program = decoder.program(request.program)
        if len(request.inputs) != len(program.parameters):
            raise inputs_mismatch(len(program.parameters), len(request.inputs))
        inputs = [self._operand(decoder, i, tensor) for i, tensor in enumerate(request.inputs)]

        with backend.session_of(rpc, decoder) as session:
            tidy(session, request)
            if None in inputs:
                yield from self._receive(request.inputs, inputs, requests)
            call = call_of(rpc, request, program, inputs, self._destination)  # type: ignore[arg-type]
            backend.run(session, call)
        outputs, kept = call.outputs, call.kept
        del call, inputs  # A long download needn't hold the inputs.

        response = ExchangeResponse()
        result = response.result
        result.proxied = rpc.proxied
        result.kept.extend(map(codec.encode_spec, kept))
        chunked = []
        room = wire.INLINE_TOTAL_BYTES
        segments = self._segments or [None] * len(outputs)
        for output, segment in zip(outputs, segments, strict=True):
            view, tensor = output.view, result.outputs.add()
            nbytes = view.nbytes
            if segment:
                codec.encode_layout(view, tensor)
                tensor.shared.segment, tensor.shared.size = self._loan.offer(segment), nbytes
                rpc.sent += nbytes
            elif nbytes <= min(wire.INLINE_BYTES, room):
                codec.encode(view, tensor, raw=True)
                room -= nbytes
            else:
                codec.encode_layout(view, tensor)
                tensor.chunked = True
                chunked.append(view)
        if not chunked:
            outputs = output = view = None  # type: ignore[assignment]
        yield response.SerializeToString()
        for view in chunked:
            yield from self._chunks(view)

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
        return Inline(contiguous(memory, dtype, shape), tensor.weak)

    def _receive(
        self, tensors: Sequence[Tensor], inputs: list[Operand | None], requests: Iterator[bytes]
    ) -> Iterator[bytes]:
        cpu, buffers = self._backend.devices.cpu, {}
        for position, tensor in enumerate(tensors):
            if tensor.chunked:
                argument = f"inputs[{position}]"
                dtype, shape, _ = codec.decode_layout(argument, tensor)
                buffers[argument] = buffer = cpu.allocate(dtype, shape)
                inputs[position] = Inline(contiguous(buffer, dtype, shape), tensor.weak, owned=True)
        yield from Upload(self._backend, self._rpc, self._loan, requests).fill(buffers)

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
