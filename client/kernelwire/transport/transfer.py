"""Moves one call's tensors, each by the cheapest way: inline, shared or chunked."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.inputs.arrays import Input, describe, pieces
from kernelwire.process.retry_policy import RetryPolicy
from kernelwire.transport.connection import Connection, parse_reply
from kernelwire.transport.same_host.arena import Arena
from kernelwire.transport.same_host.call_segments import CallSegments
from kernelwire.transport.same_host.copying import copy
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.tensor_pb2 import SharedRange, Tensor

# Inputs that get no segment of their own pass through a ring, one slot filling while the server
# empties another.
_RING_SLOTS = 4
_RING_SLOT_BYTES = 4 << 20
# From here on, constants show their progress on a terminal unasked.
_SHOWN_BYTES = 32 << 20


class Transfer:
    def __init__(
        self, connection: Connection, arena: Arena | None, policy: RetryPolicy, progress: bool
    ) -> None:
        self._chunked: list[Array] = []
        """The tensors that follow the first message."""
        self._connection = connection
        self._segments = CallSegments(arena, policy) if arena else None
        self._policy = policy
        self._progress = progress
        self._bar: Any = None

    @property
    def has_large_inputs(self) -> bool:
        return bool(self._chunked or (self._segments and self._segments.staged))

    def place(
        self,
        run: RunRequest,
        inputs: Sequence[Input | str],
        constants: Sequence[tuple[Input, Tensor]],
        inline_bytes: tuple[int, int],
    ) -> None:
        """Put each tensor in the request, or say there where it is. A str is a resident's name."""
        given = []
        for value in inputs:
            if isinstance(value, str):
                run.inputs.add().ref.name = value
            else:
                given.append((value, run.inputs.add()))
        most, room = inline_bytes
        for value, tensor in (*given, *constants):
            array, dtype = value.array, describe(value, tensor)
            if array.nbytes <= min(most, room) or not array.ndim:
                room = max(room - array.nbytes, 0)
                tensor.data = array.astype(dtype, copy=False).tobytes()
            else:
                tensor.chunked = True
        # A constant in a segment would be on the server twice, so only the inputs are shared.
        if self._segments:
            self._share(self._segments, run, [pair for pair in given if pair[1].chunked])
        self._chunked = [value.array for value, tensor in (*constants, *given) if tensor.chunked]
        uploaded = sum(value.array.nbytes for value, _ in constants)
        if self._progress or (uploaded >= _SHOWN_BYTES and sys.stderr and sys.stderr.isatty()):
            self._show_bar(uploaded + sum(value.array.nbytes for value, _ in given), self._chunked)

    def upload(self) -> None:
        if not self._chunked:
            return
        ring, connection = None, self._connection
        if self._segments and max(array.nbytes for array in self._chunked) > _RING_SLOT_BYTES:
            nbytes = _RING_SLOTS * _RING_SLOT_BYTES
            ring = self._segments.arena.allocate(nbytes, self._policy.remaining())
        if ring is None:
            connection.send(map(wire.frame_chunk, self._pieces(wire.CHUNK_BYTES)))
            return
        in_flight = 0
        starts = itertools.cycle(range(0, _RING_SLOTS * _RING_SLOT_BYTES, _RING_SLOT_BYTES))
        for piece, start in zip(self._pieces(_RING_SLOT_BYTES), starts, strict=False):
            if in_flight == _RING_SLOTS:
                parse_reply(connection.receive())
                in_flight -= 1
            copy(ring.memory[start : start + piece.size], piece)
            where = SharedRange(segment=ring.segment.number, offset=start, size=piece.size)
            connection.send((ExchangeRequest(shared_chunk=where).SerializeToString(),))
            in_flight += 1
        for _ in range(in_flight):
            parse_reply(connection.receive())

    def outputs(self, response: ExchangeResponse) -> list[Array]:
        tensors = response.result.outputs[:]  # A list is faster to loop over than protobuf's own.
        arrays = [self._output(tensor) for tensor in tensors]
        if self._segments:
            self._segments.take_back()
        pending = [array for array, tensor in zip(arrays, tensors, strict=True) if tensor.chunked]
        if self._progress:
            self._show_bar(sum(array.nbytes for array in arrays), pending)
        for array in pending:
            self._download(array.reshape(-1).view(np.uint8))
        return arrays

    def close(self) -> None:
        if self._segments:
            self._segments.close()
        if self._bar is not None:
            self._bar.close()

    def _share(
        self, segments: CallSegments, run: RunRequest, large: list[tuple[Input, Tensor]]
    ) -> None:
        run.arena = segments.arena.key
        ranges = segments.share([value.array for value, _ in large])
        for (_, tensor), where in zip(large, ranges, strict=True):
            if where:
                tensor.chunked = False
                tensor.shared.segment, tensor.shared.offset, tensor.shared.size = where
        segments.lend()

    def _pieces(self, piece_bytes: int) -> Iterator[Array]:
        for array in self._chunked:
            for piece in pieces(array, piece_bytes):
                self._advance(piece.size)  # First, or the reply could close the bar before it.
                yield piece

    def _output(self, tensor: Tensor) -> Array:
        if tensor.HasField("data"):
            return inline_array(tensor)
        dtype, shape = wire.dtype_numbered(tensor.dtype), tuple(tensor.shape)
        if tensor.chunked or self._segments is None:
            return np.empty(shape, dtype)
        return self._segments.output(dtype, shape, tensor.shared)

    def _download(self, memory: Array) -> None:
        filled = 0
        while filled < memory.size:
            message = self._connection.receive()
            chunk = wire.unframe_chunk(message)
            if chunk is None:  # A proxy may have encoded it anew.
                chunk = np.frombuffer(parse_reply(message).chunk, np.uint8)
            memory[filled : filled + chunk.size] = chunk
            filled += chunk.size
            self._advance(chunk.size)

    def _show_bar(self, total: int, pending: list[Array]) -> None:
        if total:
            self._bar = progress_bar(total, True, total - sum(array.nbytes for array in pending))

    def _advance(self, nbytes: int) -> None:
        if self._bar is not None:
            self._bar.update(nbytes)


def progress_bar(total: int, shown: bool, done: int = 0) -> Any:
    from tqdm import tqdm  # Slow to import, and seldom wanted.

    return tqdm(
        total=total, initial=done, unit="B", unit_scale=True, unit_divisor=1024, disable=not shown
    )


def inline_array(tensor: Tensor) -> Array:
    return np.ndarray(tensor.shape[:], wire.dtype_numbered(tensor.dtype), tensor.data).copy()
