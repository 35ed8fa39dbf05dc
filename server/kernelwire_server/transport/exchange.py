"""`Kernels.Exchange`: calls on an open stream, with tensors in chunks or in shared memory."""

import itertools
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any, TypeGuard

import grpc
import numpy as np

from kernelwire import wire
from kernelwire.errors import InvalidArgument
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server._native import Buffer
from kernelwire_server.compiler.executable import anywhere
from kernelwire_server.compiler.graph import Graph, Inline, Input
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import HostView, View, contiguous
from kernelwire_server.service import codec
from kernelwire_server.service.decoder import Envelope, content_field, limited
from kernelwire_server.service.service import call_of, tidy
from kernelwire_server.sessions.records import Output
from kernelwire_server.sessions.transaction import Call
from kernelwire_server.transport.arenas import Loan, Segment
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.gateway import Gateway, Rpc
from kernelwire_server.transport.upload import Upload

_NOT_YET = np.zeros(8, np.uint8)
"""The storage of an input whose chunks are still to come. As a size, it reads as 0."""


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
        service, rpc = self._backend.service, self._rpc
        rpc.set_deadline(request.timeout if request.HasField("timeout") else None)
        envelope, carried = Envelope(request.session, request.incarnation), []
        for at, function in enumerate(limited("functions", request.functions)):
            tensors = self._read(envelope, f"functions[{at}].constants", function.constants)
            carried.append((function.program, (yield from self._receive(tensors, requests))))
        tensors = self._read(envelope, "inputs", request.inputs)
        try:
            functions = service.define(rpc.owner, carried)
            graph = service.graph_of(rpc.owner, request.program, request.function, envelope)
        except wire.FunctionMissing as error:
            yield from self._receive(tensors, requests)  # So that the stream stays in step.
            return ExchangeResponse(missing=str(error)).SerializeToString(), []
        del carried  # The functions may hold earlier copies instead.
        graph.check_inputs(len(tensors))

        with service.session_of(rpc, envelope) as session:
            tidy(session, request)
            inputs = list(tensors.values())
            if awaited := [each.view.nbytes for each in inputs if _is_awaited(each)]:
                # If they would displace anything, first see that the whole call can run.
                if sum(awaited) > service.devices.cpu.room:
                    rehearsal = call_of(rpc, request, graph, inputs, anywhere)
                    service.rehearse(session, rehearsal, sum(awaited))
                inputs = yield from self._receive(tensors, requests)
            call = call_of(rpc, request, graph, inputs, self._destination)
            service.run(session, call)
        return self._result(call, functions)

    def _result(self, call: Call, functions: Sequence[Graph]) -> tuple[bytes, list[Output]]:
        response = ExchangeResponse()
        result = response.result
        for function in functions:
            result.functions.append(function.name)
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

    def _read(self, envelope: Envelope, field: str, tensors: Sequence[Tensor]) -> dict[str, Input]:
        """By the names that errors give them. A chunked one has only its layout so far."""
        inputs: dict[str, Input] = {}
        for position, tensor in enumerate(limited(field, tensors)):
            argument = f"{field}[{position}]"
            if not tensor.chunked and not tensor.HasField("shared"):
                inputs[argument] = envelope.input(argument, tensor)
            elif content_field(argument, tensor) == "chunked":
                dtype, shape, _ = codec.decode_layout(argument, tensor)
                stand_in = contiguous(_NOT_YET, dtype, shape)
                inputs[argument] = codec.inline(argument, tensor, stand_in, owned=True)
            else:
                view = codec.decode_raw(argument, tensor, self._loan.read(argument, tensor.shared))
                self._rpc.received += view.nbytes
                inputs[argument] = codec.inline(argument, tensor, view)
        return inputs

    def _receive(
        self, tensors: dict[str, Input], requests: Iterator[bytes]
    ) -> Generator[bytes, None, list[Input]]:
        """The tensors, with the chunks of those that are awaited."""
        cpu, inputs = self._backend.service.devices.cpu, []
        buffers: dict[str, Buffer] = {}
        for argument, each in tensors.items():
            if _is_awaited(each):
                buffers[argument] = cpu.allocate(each.view.dtype, each.view.shape)
                each = each._replace(view=each.view.on(buffers[argument]))
            inputs.append(each)
        if buffers:
            yield from Upload(self._backend, self._rpc, self._loan, requests).fill(buffers)
        return inputs

    def _destination(self, outputs: Sequence[View[int]]) -> list[Any]:
        sizes = [view.nbytes for view in outputs]
        self._segments = [self._loan.claim(n) if n > wire.INLINE_BYTES else None for n in sizes]
        return [segment and segment.memory for segment in self._segments]

    def _chunks(self, view: HostView) -> Iterator[bytes]:
        size, step = view.size, wire.CHUNK_BYTES // view.dtype.itemsize
        for start in range(0, size, step):
            raise_if_stopped(self._rpc.cancel)
            piece = View(
                view.storage, view.dtype, (min(step, size - start),), (1,), view.offset + start
            )
            # The array lives for one chunk, so that an accumulator stays free to grow by remapping.
            yield wire.frame_chunk(array_of(piece).view(np.uint8))


def _is_awaited(operand: Input) -> TypeGuard[Inline]:
    return isinstance(operand, Inline) and operand.view.storage is _NOT_YET
