"""Moves one call's tensors over a stream, each by the cheapest way: inline, shared or chunked."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grpc
import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array, DType
from kernelwire.inputs.arrays import Input, pieces
from kernelwire.process.patience import Patience
from kernelwire.transport.arena import Arena
from kernelwire.transport.stream import Stream
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.v1.tensor_pb2 import SharedRange, Tensor

# A whole copy in shared memory doubles an input's memory. Past this total, inputs pass through a
# ring instead, one slot filling while the server empties another.
_STAGED_BYTES = 256 << 20
_RING_SLOTS = 4
_RING_SLOT_BYTES = 4 << 20


def exchange(
    stream: Stream,
    arena: Arena | None,
    patience: Patience,
    progress: bool,
    message: ExchangeRequest,
    constants: Sequence[Input],
    inputs: Sequence[Input | str],
) -> tuple[RunResponse, list[Array]]:
    return _Transfer(arena, patience, progress).exchange(stream, message, constants, inputs)


class _Transfer:
    def __init__(self, arena: Arena | None, patience: Patience, progress: bool) -> None:
        self._arena = arena
        self._patience = patience
        self._progress = progress
        self._bar: Any = None
        self._staged: list[Array] = []
        self._chunked: list[Array] = []
        self._inline_room = wire.INLINE_TOTAL_BYTES
        self._staging_room = _STAGED_BYTES

    def exchange(
        self,
        stream: Stream,
        message: ExchangeRequest,
        constants: Sequence[Input],
        inputs: Sequence[Input | str],
    ) -> tuple[RunResponse, list[Array]]:
        try:
            if constants:
                for constant, tensor in zip(constants, _awaited(message.run), strict=True):
                    self._place(constant, tensor)
                # The server knows a retry by its inputs, so they go the same way in every attempt.
                self._inline_room = wire.INLINE_TOTAL_BYTES
            stream.send((self._header(message, inputs),))
            if self._chunked:
                self._upload(stream)
            response = ExchangeResponse.FromString(stream.receive())
            if response.HasField("missing"):
                raise wire.FunctionMissing(digests=response.missing.digests[:])
            result, arrays, pending = response.result, [], []
            for tensor in result.outputs[:]:  # A list is faster to loop over than protobuf's own.
                arrays.append(self._output(tensor))
                if tensor.chunked:
                    pending.append(arrays[-1])
            if self._progress:
                self._show_bar(sum(array.nbytes for array in arrays), pending)
            for array in pending:
                self._download(stream, array.reshape(-1).view(np.uint8))
            return result, arrays
        finally:
            self._staged.clear()
            if self._bar is not None:
                self._bar.close()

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
        if (remaining := self._patience.remaining()) is not None:
            run.timeout = remaining
        if self._progress:
            self._show_bar(
                sum(v.array.nbytes for v in inputs if isinstance(v, Input)), self._chunked
            )
        return message.SerializeToString()

    def _place(self, value: Input, tensor: Tensor) -> None:
        array, dtype = value.array, describe(value, tensor)
        if array.nbytes <= min(wire.INLINE_BYTES, self._inline_room) or not array.ndim:
            self._inline_room -= array.nbytes
            tensor.data = array.astype(dtype, copy=False).tobytes()
        elif self._arena and (where := self._share(self._arena, array, dtype)):
            tensor.shared.CopyFrom(where)
        else:
            tensor.chunked = True
            self._chunked.append(array)

    def _share(self, arena: Arena, array: Array, dtype: DType) -> SharedRange | None:
        if where := arena.locate(array):
            return where
        if not wire.INLINE_BYTES < array.nbytes <= self._staging_room:
            return None
        memory = arena.allocate(array.nbytes, self._patience.remaining())
        if memory is None:
            return None
        self._staging_room -= array.nbytes
        self._staged.append(memory)
        np.copyto(memory.view(dtype).reshape(array.shape), array)
        return arena.locate(memory)

    def _upload(self, stream: Stream) -> None:
        ring = None
        if self._arena and max(array.nbytes for array in self._chunked) > _RING_SLOT_BYTES:
            ring = self._arena.allocate(_RING_SLOTS * _RING_SLOT_BYTES, self._patience.remaining())
        if ring is None or self._arena is None:
            stream.send(map(wire.frame_chunk, self._pieces(wire.CHUNK_BYTES)))
            return
        in_flight = 0
        slots = itertools.cycle(ring.reshape(_RING_SLOTS, -1))
        for piece, slot in zip(self._pieces(_RING_SLOT_BYTES), slots, strict=False):
            if in_flight == _RING_SLOTS:
                stream.receive()
                in_flight -= 1
            slot[: piece.size] = piece
            where = self._arena.locate(slot[: piece.size])
            stream.send((ExchangeRequest(shared_chunk=where).SerializeToString(),))
            in_flight += 1
        for _ in range(in_flight):
            stream.receive()

    def _pieces(self, piece_bytes: int) -> Iterator[Array]:
        for array in self._chunked:
            for piece in pieces(array, piece_bytes):
                self._advance(piece.size)  # First, or the reply could close the bar before it.
                yield piece

    def _output(self, tensor: Tensor) -> Array:
        dtype, shape = wire.dtype_numbered(tensor.dtype), tensor.shape[:]
        if tensor.chunked:
            return np.empty(shape, dtype)
        if self._arena and tensor.HasField("shared"):
            return self._arena.take(tensor.shared).view(dtype).reshape(shape)
        return _inline_array(tensor)

    def _download(self, stream: Stream, memory: Array) -> None:
        filled = 0
        while filled < memory.size:
            message = stream.receive()
            chunk = wire.unframe_chunk(message)
            if chunk is None:  # A proxy may have encoded it anew.
                chunk = np.frombuffer(ExchangeResponse.FromString(message).chunk, np.uint8)
            memory[filled : filled + chunk.size] = chunk
            filled += chunk.size
            self._advance(chunk.size)

    def _show_bar(self, total: int, pending: list[Array]) -> None:
        if total:
            from tqdm import tqdm  # Slow to import, and seldom wanted.

            done = total - sum(array.nbytes for array in pending)
            self._bar = tqdm(
                total=total, initial=done, unit="B", unit_scale=True, unit_divisor=1024
            )

    def _advance(self, nbytes: int) -> None:
        if self._bar is not None:
            self._bar.update(nbytes)


def run_in_one_message(
    send: Callable[[bytes], bytes],
    message: ExchangeRequest,
    constants: Sequence[Input],
    inputs: Sequence[Input | str],
) -> tuple[RunResponse, list[Array]] | None:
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
        if wire.REPLY_TOO_LARGE in str(error):
            return None
        if wire.FUNCTION_GONE in str(error):
            raise wire.FunctionMissing from None
        raise
    return result, [_inline_array(tensor) for tensor in result.outputs]


def _awaited(request: RunRequest) -> list[Tensor]:
    """The constants that are to travel whole."""
    return [
        each for function in request.functions for each in function.constants if not each.digest
    ]


def describe(value: Input, tensor: Tensor) -> DType:
    """Fill in all but the elements. Gives their dtype on the wire."""
    array = value.array
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    tensor.dtype, tensor.weak = wire.dtype_number(dtype), value.weak
    tensor.shape.extend(array.shape)
    if value.counts_as is not None:
        # An older server, which knows only `weak`, then keeps every digit.
        tensor.weak, tensor.counts_as = False, wire.dtype_number(value.counts_as)
    return dtype


def _inline_array(tensor: Tensor) -> Array:
    return np.ndarray(tensor.shape[:], wire.dtype_numbered(tensor.dtype), tensor.data).copy()
