"""Reads a call's chunks straight into their tensors' buffers."""

import queue
import time
from collections.abc import Iterator, Mapping

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import DeadlineExceeded, InvalidArgument
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire_server._native import Buffer
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.gateway import Peer
from kernelwire_server.transport.same_host.arenas import Loan

NOT_YET = np.empty(0, np.uint8)
"""The storage of an input whose chunks are still to come."""

_COPIED = ExchangeResponse(copied=True).SerializeToString()
_POLL_SECONDS = 0.05


class Upload:
    """A stream's read has no timeout, so another thread reads while this one watches."""

    def __init__(self, backend: Backend, peer: Peer, loan: Loan, requests: Iterator[bytes]) -> None:
        self._backend = backend
        self._peer = peer
        self._loan = loan
        self._requests = requests
        self._replies: queue.SimpleQueue[bytes | Exception | None] = queue.SimpleQueue()
        self._last_chunk_at = time.monotonic()
        self._position = ""
        self._buffers: dict[str, Buffer] = {}

    def fill(self, sizes: Mapping[str, int], buffers: Mapping[str, Buffer]) -> Iterator[bytes]:
        """Yields the replies that chunks in shared memory need. A tensor with no buffer is lost."""
        self._buffers.update(buffers)
        self._backend.workers.submit(self._read, sizes)
        try:
            yield from self._watch()
        finally:
            self._buffers.clear()  # The reader may stay blocked after the call has failed.

    def _watch(self) -> Iterator[bytes]:
        allowed = self._backend.service.limits.stall_seconds
        while True:
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                raise_if_stopped(self._peer.cancel)
                if time.monotonic() - self._last_chunk_at > allowed:
                    raise DeadlineExceeded(
                        f"the stream stalled for {allowed:g} seconds {self._position}"
                    ) from None
                continue
            if reply is None:
                return
            if isinstance(reply, Exception):
                raise reply
            yield reply

    def _read(self, sizes: Mapping[str, int]) -> None:
        try:
            for argument, size in sizes.items():
                self._read_tensor(argument, size)
        except Exception as error:
            self._replies.put(error)
        else:
            self._replies.put(None)

    def _read_tensor(self, argument: str, size: int) -> None:
        filled = 0
        while filled < size:
            self._position = f"after {filled} of {argument}'s {size} bytes"
            chunk, shared = self._next_chunk(argument)
            if not 0 < chunk.size <= size - filled:
                raise InvalidArgument(
                    f"a chunk of {chunk.size} bytes came {self._position}; it must hold from one "
                    "byte to the rest of that tensor"
                )
            if argument in self._buffers:
                self._buffers[argument].array()[filled : filled + chunk.size] = chunk
            filled += chunk.size
            self._peer.received += chunk.size
            self._last_chunk_at = time.monotonic()
            if shared:
                self._replies.put(_COPIED)

    def _next_chunk(self, argument: str) -> tuple[Array, bool]:
        """The bytes, and whether they are in shared memory."""
        message = self._peer.receive(self._requests)
        if message is None:
            raise InvalidArgument(f"the stream ended {self._position}")
        if (chunk := wire.unframe_chunk(message)) is not None:
            return chunk, False
        parsed = self._peer.parse(ExchangeRequest, message)
        if parsed.HasField("shared_chunk"):
            return self._loan.read(argument, parsed.shared_chunk), True
        if parsed.HasField("chunk"):
            return np.frombuffer(parsed.chunk, np.uint8), False
        raise InvalidArgument(f"a message that is no chunk came {self._position}")
