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
from kernelwire.transport.same_host.copying import copy
from kernelwire.transport.same_host.segment_cache import Lease, Segment
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.tensor_pb2 import SharedRange, Tensor

# A whole copy in shared memory doubles the inputs' memory. Past this total, they pass through a
# ring instead, one slot filling while the server empties another.
_STAGED_BYTES = 256 << 20
_RING_SLOTS = 4
_RING_SLOT_BYTES = 4 << 20
_ALIGNMENT = 64
# From here on, constants show their progress on a terminal unasked.
_SHOWN_BYTES = 32 << 20


class Transfer:
    """A `direct` one uses only the segments in the client's cache, and so never waits for one."""

    def __init__(
        self,
        connection: Connection,
        arena: Arena | None,
        policy: RetryPolicy,
        direct: bool,
        progress: bool,
    ) -> None:
        self.chunked: list[Array] = []
        """The tensors that follow the first message."""
        self._connection = connection
        self._arena = arena
        self._policy = policy
        self._direct = direct
        self._progress = progress
        self._bar: Any = None
        self._spare = arena.cache.take() if arena and direct else {}
        """Offered to the server for the outputs, by number."""
        self._staged: list[Lease] = []
        self._named: list[Segment] = []
        """Every segment that the call's first message names."""

    @property
    def has_large_inputs(self) -> bool:
        return bool(self._staged or self.chunked)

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
        if self._arena:
            self._share(self._arena, [(v.array, tensor) for v, tensor in given if tensor.chunked])
            run.arena = self._arena.key
            run.spare_segments.extend(self._spare)
            self._named += [lease.segment for lease in self._spare.values()]
        self.chunked = [value.array for value, tensor in (*constants, *given) if tensor.chunked]
        if not (self._direct and self.chunked):  # Otherwise it won't be sent.
            for segment in self._named:
                segment.users.append(None)
        uploaded = sum(value.array.nbytes for value, _ in constants)
        if self._progress or (uploaded >= _SHOWN_BYTES and sys.stderr and sys.stderr.isatty()):
            self._show_bar(uploaded + sum(value.array.nbytes for value, _ in given), self.chunked)

    def upload(self) -> None:
        if not self.chunked:
            return
        ring, connection = None, self._connection
        if self._arena and max(array.nbytes for array in self.chunked) > _RING_SLOT_BYTES:
            ring = self._arena.allocate(_RING_SLOTS * _RING_SLOT_BYTES, self._policy.remaining())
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

    def outputs_at_hand(self, message: bytes) -> list[Array] | None:
        """None unless it is a good reply, whose outputs need no more messages or segments."""
        response = ExchangeResponse.FromString(message)
        for tensor in response.result.outputs:
            if not (tensor.HasField("data") or tensor.shared.segment in self._spare):
                return None
        return self.outputs(response) if response.HasField("result") else None

    def outputs(self, response: ExchangeResponse) -> list[Array]:
        tensors = response.result.outputs[:]  # A list is faster to loop over than protobuf's own.
        arrays = [self._output(tensor) for tensor in tensors]
        # The server has answered, and so is done with the call's segments.
        for segment in self._named:
            segment.users.pop()
        if self._arena:
            for lease in (*self._staged, *self._spare.values()):
                self._arena.cache.add(lease)
        pending = [array for array, tensor in zip(arrays, tensors, strict=True) if tensor.chunked]
        if self._progress:
            self._show_bar(sum(array.nbytes for array in arrays), pending)
        for array in pending:
            self._download(array.reshape(-1).view(np.uint8))
        return arrays

    def close(self) -> None:
        self._staged.clear()
        self._spare.clear()
        if self._bar is not None:
            self._bar.close()

    def _share(self, arena: Arena, inputs: list[tuple[Array, Tensor]]) -> None:
        """Those that aren't in shared memory yet are copied into one segment, if one can be had."""
        copies, nbytes = [], 0
        for array, tensor in inputs:
            if place := arena.locate(array):
                self._name(tensor, *place, array.nbytes)
            else:
                copies.append((array, tensor, nbytes))
                nbytes += array.nbytes + -array.nbytes % _ALIGNMENT
        if not (0 < nbytes <= _STAGED_BYTES and (lease := self._staging_segment(arena, nbytes))):
            return
        self._staged.append(lease)
        for array, tensor, offset in copies:
            target = np.ndarray(array.shape, array.dtype.newbyteorder("="), lease.memory, offset)
            np.copyto(target, array) if self._direct else copy(target, array)
            self._name(tensor, lease.segment, offset, array.nbytes)

    def _staging_segment(self, arena: Arena, nbytes: int) -> Lease | None:
        if not self._direct:
            return arena.allocate(nbytes, self._policy.remaining())
        for number, lease in self._spare.items():
            if wire.suits(lease.memory.size, nbytes):
                return self._spare.pop(number)
        return None

    def _name(self, tensor: Tensor, segment: Segment, offset: int, nbytes: int) -> None:
        self._named.append(segment)
        tensor.chunked, where = False, tensor.shared
        where.segment, where.offset, where.size = segment.number, offset, nbytes

    def _pieces(self, piece_bytes: int) -> Iterator[Array]:
        for array in self.chunked:
            for piece in pieces(array, piece_bytes):
                self._advance(piece.size)  # First, or the reply could close the bar before it.
                yield piece

    def _output(self, tensor: Tensor) -> Array:
        if tensor.HasField("data"):
            return inline_array(tensor)
        dtype, shape, where = wire.dtype_numbered(tensor.dtype), tensor.shape[:], tensor.shared
        if tensor.chunked or self._arena is None:
            return np.empty(shape, dtype)
        lease = self._spare.pop(where.segment, None) or self._arena.take(where)
        return np.ndarray(shape, dtype, self._arena.hand_out(lease), where.offset)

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
