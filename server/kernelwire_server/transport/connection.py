"""The server's end of a stream of messages: a gRPC stream, or a local socket."""

import time

from kernelwire import wire
from kernelwire.errors import Error
from kernelwire.v1.kernels_pb2 import ExchangeResponse
from kernelwire.v1.sessions_pb2 import FollowRequest
from kernelwire_server.service.admission import Caller
from kernelwire_server.service.footprint import MessageBudget
from kernelwire_server.sessions.pauses import Pause
from kernelwire_server.transport.prepared.shortcuts import Shortcuts

DECLINED = ExchangeResponse(declined=True).SerializeToString()


class Connection(Caller):
    """Each kind supplies `_read`, `_write` and `cut`."""

    proxied = False
    inline_bytes = wire.INLINE_BYTES
    """The most that a prepared call's outputs may take."""
    pauses_cheaply = False
    """It has no thread of its own, so even a short wait is better spent in a pause."""

    def __init__(self, method: str, owner: str, budget: MessageBudget) -> None:
        super().__init__(method, owner, budget)
        self.waiting_since: float | None = time.monotonic()
        """Set while the client is the one to act."""
        self.in_call = self._uploading = False
        self.idle_seconds: float | None = None
        """How long it may wait between calls, if not just as long as a transfer may stall."""
        self.calls_begun = 0
        self.shortcuts = Shortcuts()
        self.pause: Pause | None = None
        """The long one that its call is in."""

    @property
    def long_lived(self) -> bool:
        return self.method.endswith(("Exchange", "Reflection", "StreamInfer"))

    @property
    def reading(self) -> bool:
        """Whether a message may be on its way in."""
        return self._uploading if self.in_call else self.long_lived or not self.calls_begun

    def receive(self) -> bytes | None:
        """The next message of a call in progress, or None at the stream's end."""
        self._uploading = True
        try:
            return self._read()
        finally:
            self._uploading = False

    def send(self, message: bytes) -> None:
        """It waits until the client has room."""
        self.sent += len(message)
        self.waiting_since = time.monotonic()
        self._write(message)
        self.waiting_since = None

    def follow(self, request: FollowRequest) -> None:
        """Answer Exchange's `follow`, now or later."""
        self.send(DECLINED)

    def close(self) -> None:
        super().close()
        if pause := self.pause:
            pause.end()

    def cut(self, error: Error | None = None) -> None:
        """End the stream, from any thread."""
        raise NotImplementedError

    def _read(self) -> bytes | None:
        raise NotImplementedError

    def _write(self, message: bytes) -> None:
        raise NotImplementedError
