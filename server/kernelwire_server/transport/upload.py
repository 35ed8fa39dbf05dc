"""Reads a call's chunks straight into their tensors' buffers."""

import queue
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import DeadlineExceeded, InvalidArgument
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire_server._native import Buffer
from kernelwire_server.compiler.graph import Inline, Input
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import View
from kernelwire_server.sessions.call import data_of
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.connection import Connection
from kernelwire_server.transport.same_host.arenas import Loan

_COPIED = ExchangeResponse(copied=True).SerializeToString()
_POLL_SECONDS = 0.05


class Awaited(bytes):
    """Stands for the storage of a tensor whose chunks are to come. It holds its name in errors."""


def awaited_among(inputs: Sequence[Input]) -> list[View[Any]]:
    views = (each.view for each in inputs if isinstance(each, Inline))
    return [view for view in views if isinstance(view.storage, Awaited)]


class ChunkedUpload:
    """A stream's read has no timeout, so another thread reads while this one watches."""

    def __init__(
        self, backend: Backend, connection: Connection, loan: Loan, inputs: Sequence[Input]
    ) -> None:
        self._backend = backend
        self._connection = connection
        self._loan = loan
        self._data = data_of(inputs)
        self._awaited = awaited_among(inputs)
        self.nbytes = sum(view.nbytes for view in self._awaited)
        self.leaves_sizes_known = all(v.shape or v.dtype.kind not in "iu" for v in self._awaited)
        self._replies: queue.SimpleQueue[bytes | Exception | None] = queue.SimpleQueue()
        self._last_chunk_at = 0.0
        self._position = ""
        self._buffers: dict[bytes, Buffer] = {}

    def receive(self) -> list[Any]:
        allocate = self._backend.service.devices.cpu.allocate
        buffers = {view.storage: allocate(view.dtype, view.shape) for view in self._awaited}
        self._buffers.update(buffers)
        data, self._data = self._data, []
        try:
            self.skip()
        finally:
            self._buffers.clear()  # The reader may stay blocked after the call has failed.
        return [buffers[each] if isinstance(each, Awaited) else each for each in data]

    def skip(self) -> None:
        """Read the chunks, and keep only those that have a buffer."""
        self._last_chunk_at = time.monotonic()
        self._backend.workers.submit(self._read)
        allowed = self._backend.service.limits.stall_seconds
        while True:
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                raise_if_stopped(self._connection.cancel)
                if time.monotonic() - self._last_chunk_at > allowed:
                    raise DeadlineExceeded(
                        f"the stream stalled for {allowed:g} seconds {self._position}"
                    ) from None
                continue
            if reply is None:
                return
            if isinstance(reply, Exception):
                raise reply
            self._connection.send(reply)

    def _read(self) -> None:
        try:
            for view in self._awaited:
                self._read_tensor(view.storage, view.nbytes)
        except Exception as error:
            self._replies.put(error)
        else:
            self._replies.put(None)

    def _read_tensor(self, awaited: Awaited, size: int) -> None:
        filled, argument = 0, awaited.decode()
        while filled < size:
            self._position = f"after {filled} of {argument}'s {size} bytes"
            chunk, shared = self._next_chunk(argument)
            if not 0 < chunk.size <= size - filled:
                raise InvalidArgument(
                    f"a chunk of {chunk.size} bytes came {self._position}; it must hold from one "
                    "byte to the rest of that tensor"
                )
            if awaited in self._buffers:
                self._buffers[awaited].array()[filled : filled + chunk.size] = chunk
            filled += chunk.size
            self._connection.received += chunk.size
            self._last_chunk_at = time.monotonic()
            if shared:
                self._replies.put(_COPIED)

    def _next_chunk(self, argument: str) -> tuple[Array, bool]:
        """The bytes, and whether they are in shared memory."""
        message = self._connection.receive()
        if message is None:
            raise InvalidArgument(f"the stream ended {self._position}")
        if (chunk := wire.unframe_chunk(message)) is not None:
            return chunk, False
        parsed = self._connection.parse(ExchangeRequest, message)
        if parsed.HasField("shared_chunk"):
            return self._loan.read(argument, parsed.shared_chunk), True
        if parsed.HasField("chunk"):
            return np.frombuffer(parsed.chunk, np.uint8), False
        raise InvalidArgument(f"a message that is no chunk came {self._position}")
