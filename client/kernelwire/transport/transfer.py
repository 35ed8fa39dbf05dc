"""Moves one call's tensors over a stream, each by the cheapest way: inline, shared or chunked."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grpc
import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array, DType
from kernelwire.errors import Reason
from kernelwire.inputs.arrays import Input, describe, pieces
from kernelwire.process.retry_policy import RetryPolicy
from kernelwire.transport.rpc.stream import Stream
from kernelwire.transport.same_host.arena import Arena
from kernelwire.transport.same_host.copying import copy
from kernelwire.transport.same_host.segment_cache import Lease, Segment
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.v1.tensor_pb2 import SharedRange, Tensor
from kernelwire.wire.local_socket import LocalSocket

# A whole copy in shared memory doubles an input's memory. Past this total, inputs pass through a
# ring instead, one slot filling while the server empties another.
_STAGED_BYTES = 256 << 20
_RING_SLOTS = 4
_RING_SLOT_BYTES = 4 << 20
# A socket's buffer takes this much without waiting for the server.
_AT_ONCE_BYTES = 128 << 10
# An event loop can spare the time to copy this much.
_STAGED_AT_ONCE_BYTES = 4 << 20
# From here on, constants show their progress on a terminal unasked.
_SHOWN_BYTES = 32 << 20


Reply = tuple[RunResponse, list[Array]]


def exchange(
    stream: Stream | LocalSocket,
    arena: Arena | None,
    policy: RetryPolicy,
    progress: bool,
    message: ExchangeRequest,
    constants: Sequence[Input],
    inputs: Sequence[Input | str],
) -> Reply:
    return Transfer(stream, arena, policy, progress).exchange(message, constants, inputs)


class Transfer:
    _hurried = False
    _bar: Any = None
    _inline_room = wire.INLINE_TOTAL_BYTES
    _staging_room = _STAGED_BYTES

    def __init__(
        self,
        stream: Stream | LocalSocket,
        arena: Arena | None,
        policy: RetryPolicy,
        progress: bool = False,
    ) -> None:
        self._stream = stream
        self._arena = arena
        self._policy = policy
        self._progress = progress
        self._cached: dict[int, Lease] = {}
        self._staged: list[Lease] = []
        self._named: list[Segment] = []
        """Every segment that the call's first message names."""
        self._chunked: list[Array] = []

    def exchange(
        self, message: ExchangeRequest, constants: Sequence[Input], inputs: Sequence[Input | str]
    ) -> Reply:
        try:
            if constants:
                self._staging_room = 0  # The server would hold them twice.
                for constant, tensor in zip(constants, _awaited(message.run), strict=True):
                    self._place(constant, tensor)
                # The server knows a retry by its inputs, so they go the same way in every attempt.
                self._inline_room, self._staging_room = wire.INLINE_TOTAL_BYTES, _STAGED_BYTES
            header = self._header(message, inputs)
            uploaded = sum(each.array.nbytes for each in constants)
            if self._progress or (uploaded >= _SHOWN_BYTES and sys.stderr and sys.stderr.isatty()):
                given = sum(each.array.nbytes for each in inputs if isinstance(each, Input))
                self._show_bar(uploaded + given, self._chunked)
            self._entrust()
            self._stream.send((header,))
            if self._chunked:
                self._upload()
            return self.finish(receive(self._stream))
        finally:
            self._staged.clear()
            if self._bar is not None:
                self._bar.close()

    def header_at_once(
        self, message: ExchangeRequest, inputs: Sequence[Input | str]
    ) -> bytes | None:
        """The call's only message, if the segments at hand will do and a socket can hold it."""
        assert self._arena
        self._hurried, self._cached = True, self._arena.cache.take()
        self._staging_room = _STAGED_AT_ONCE_BYTES
        header = self._header(message, inputs)
        if self._chunked or len(header) > _AT_ONCE_BYTES:
            return None
        self._named += [lease.segment for lease in self._cached.values()]
        self._entrust()
        return header

    def finish_at_once(self, result: RunResponse) -> list[Array] | None:
        """If the outputs are all at hand."""
        outputs = result.outputs[:]  # A list is faster to loop over than protobuf's own.
        for tensor in outputs:
            if not (tensor.HasField("data") or tensor.shared.segment in self._cached):
                return None
        return self._arrays(outputs)

    def finish(self, response: ExchangeResponse) -> Reply:
        outputs = response.result.outputs[:]
        arrays = self._arrays(outputs)
        pending = [array for array, tensor in zip(arrays, outputs, strict=True) if tensor.chunked]
        if self._progress:
            self._show_bar(sum(array.nbytes for array in arrays), pending)
        for array in pending:
            self._download(array.reshape(-1).view(np.uint8))
        return response.result, arrays

    def _entrust(self) -> None:
        for segment in self._named:
            segment.users.append(None)

    def _header(self, message: ExchangeRequest, inputs: Sequence[Input | str]) -> bytes:
        """The call's first message. A str among the inputs is a resident tensor's name."""
        run = message.run
        for value in inputs:
            if isinstance(value, str):
                run.inputs.add().ref.name = value
            else:
                self._place(value, run.inputs.add())
        if self._arena:
            run.arena = self._arena.key
        if self._cached:
            run.spare_segments.extend(self._cached)
        if (remaining := self._policy.remaining()) is not None:
            run.timeout = remaining
        return message.SerializeToString()

    def _place(self, value: Input, tensor: Tensor) -> None:
        array, dtype = value.array, describe(value, tensor)
        if array.nbytes <= min(wire.INLINE_BYTES, self._inline_room) or not array.ndim:
            self._inline_room -= array.nbytes
            tensor.data = array.astype(dtype, copy=False).tobytes()
        elif self._arena and (place := self._share(self._arena, array, dtype)):
            self._named.append(place[0])
            where = tensor.shared
            where.segment, where.offset, where.size = place[0].number, place[1], array.nbytes
        else:
            tensor.chunked = True
            self._chunked.append(array)

    def _share(self, arena: Arena, array: Array, dtype: DType) -> tuple[Segment, int] | None:
        if place := arena.locate(array):
            return place
        nbytes = array.nbytes
        if not wire.INLINE_BYTES < nbytes <= self._staging_room:
            return None
        if self._hurried:
            suitable = (
                n for n, each in self._cached.items() if wire.suits(each.memory.size, nbytes)
            )
            lease = self._cached.pop(next(suitable, 0), None)
        else:
            lease = arena.allocate(nbytes, self._policy.remaining())
        if lease is None:
            return None
        self._staging_room -= nbytes
        self._staged.append(lease)
        target = np.ndarray(array.shape, dtype, lease.memory)
        np.copyto(target, array) if self._hurried else copy(target, array)
        return lease.segment, 0

    def _upload(self) -> None:
        ring, stream = None, self._stream
        if self._arena and max(array.nbytes for array in self._chunked) > _RING_SLOT_BYTES:
            ring = self._arena.allocate(_RING_SLOTS * _RING_SLOT_BYTES, self._policy.remaining())
        if ring is None:
            stream.send(map(wire.frame_chunk, self._pieces(wire.CHUNK_BYTES)))
            return
        in_flight = 0
        starts = itertools.cycle(range(0, _RING_SLOTS * _RING_SLOT_BYTES, _RING_SLOT_BYTES))
        for piece, start in zip(self._pieces(_RING_SLOT_BYTES), starts, strict=False):
            if in_flight == _RING_SLOTS:
                receive(self._stream)
                in_flight -= 1
            copy(ring.memory[start : start + piece.size], piece)
            where = SharedRange(segment=ring.segment.number, offset=start, size=piece.size)
            stream.send((ExchangeRequest(shared_chunk=where).SerializeToString(),))
            in_flight += 1
        for _ in range(in_flight):
            receive(self._stream)

    def _pieces(self, piece_bytes: int) -> Iterator[Array]:
        for array in self._chunked:
            for piece in pieces(array, piece_bytes):
                self._advance(piece.size)  # First, or the reply could close the bar before it.
                yield piece

    def _arrays(self, outputs: Sequence[Tensor]) -> list[Array]:
        """Once the server has answered, and so is done with the call's segments."""
        arrays = [self._output(tensor) for tensor in outputs]
        for segment in self._named:
            segment.users.pop()
        if self._arena and (self._staged or self._cached):
            for lease in (*self._staged, *self._cached.values()):
                self._arena.cache.add(lease)
        return arrays

    def _output(self, tensor: Tensor) -> Array:
        if tensor.HasField("data"):
            return inline_array(tensor)
        dtype, shape, where = wire.dtype_numbered(tensor.dtype), tensor.shape[:], tensor.shared
        if tensor.chunked or self._arena is None:
            return np.empty(shape, dtype)
        lease = self._cached.pop(where.segment, None) or self._arena.take(where)
        return np.ndarray(shape, dtype, self._arena.hand_out(lease), where.offset)

    def _download(self, memory: Array) -> None:
        filled = 0
        while filled < memory.size:
            message = self._stream.receive()
            chunk = wire.unframe_chunk(message)
            if chunk is None:  # A proxy may have encoded it anew.
                chunk = np.frombuffer(checked(ExchangeResponse.FromString(message)).chunk, np.uint8)
            memory[filled : filled + chunk.size] = chunk
            filled += chunk.size
            self._advance(chunk.size)

    def _show_bar(self, total: int, pending: list[Array]) -> None:
        if total:
            done = total - sum(array.nbytes for array in pending)
            self._bar = progress_bar(total, True, done)

    def _advance(self, nbytes: int) -> None:
        if self._bar is not None:
            self._bar.update(nbytes)


def progress_bar(total: int, shown: bool, done: int = 0) -> Any:
    from tqdm import tqdm  # Slow to import, and seldom wanted.

    return tqdm(
        total=total, initial=done, unit="B", unit_scale=True, unit_divisor=1024, disable=not shown
    )


def run_in_one_message(
    send: Callable[[bytes], bytes],
    message: ExchangeRequest,
    constants: Sequence[Input],
    inputs: Sequence[Input | str],
) -> Reply | None:
    """Through `Kernels.Run`, which takes no thread but the caller's. None if it is too large."""
    values = [*constants, *inputs]
    nbytes = sum(value.array.nbytes for value in values if isinstance(value, Input))
    if nbytes >= wire.MESSAGE_BYTES:
        return None
    request = message.run
    request.raw = True
    places = [*_awaited(request), *(request.inputs.add() for _ in inputs)]
    for value, tensor in zip(values, places, strict=True):
        if isinstance(value, str):
            tensor.ref.name = value
        else:
            tensor.data = value.array.astype(describe(value, tensor), copy=False).tobytes()
    try:
        result = RunResponse.FromString(send(request.SerializeToString()))
    except grpc.RpcError as error:
        reason = wire.Status.of_rpc(error).reason
        if reason is Reason.REPLY_TOO_LARGE:
            return None
        if reason is Reason.FUNCTION_MISSING:
            raise wire.FunctionMissing from None
        raise
    return result, [inline_array(tensor) for tensor in result.outputs]


def receive(stream: Stream | LocalSocket) -> ExchangeResponse:
    return checked(ExchangeResponse.FromString(stream.receive()))


def checked(response: ExchangeResponse) -> ExchangeResponse:
    if response.HasField("missing"):
        raise wire.FunctionMissing(digests=response.missing.digests[:])
    if response.HasField("failure"):
        raise wire.Status.of_failure(response.failure).error()
    return response


def _awaited(request: RunRequest) -> list[Tensor]:
    """The constants that are to travel whole."""
    return [
        each for function in request.functions for each in function.constants if not each.digest
    ]


def inline_array(tensor: Tensor) -> Array:
    return np.ndarray(tensor.shape[:], wire.dtype_numbered(tensor.dtype), tensor.data).copy()
