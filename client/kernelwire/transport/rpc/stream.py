"""Exchange streams, which stay open for a moment so that the next call needn't start one."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import grpc

from kernelwire import wire
from kernelwire.process import threads
from kernelwire.process.retry_policy import slack
from kernelwire.transport.rpc.calls import StreamingCall

# An open stream holds a thread on both sides, and a proxy balances only between streams.
_REUSE_SECONDS = 1.0


class Stream(StreamingCall):
    """A `Connection` through gRPC. It starts out claimed by its creator."""

    proxied = True  # Until a result says otherwise.
    inline_bytes = wire.INLINE_BYTES, wire.INLINE_TOTAL_BYTES

    def __init__(
        self,
        channel: grpc.Channel,
        metadata: Any,
        deadline: float | None,
        give_back: Callable[["Stream"], None] | None = None,
    ) -> None:
        self._give_back = give_back
        now = time.monotonic()
        self._window = _REUSE_SECONDS
        if deadline is not None:
            self._window = min(self._window, slack(deadline))
            deadline += self._window
        self._deadline = deadline
        self._closes_at = now + self._window
        self._outbox: queue.SimpleQueue[Iterable[bytes] | None] = threads.new_queue()
        self._claim = threading.Lock()
        self._claim.acquire()
        timeout = None if deadline is None else deadline - now
        requests = _requests(self._outbox, self._claim, self._closes_at)
        super().__init__(channel, "Kernels/Exchange", requests, metadata, timeout)
        self.rpc.add_done_callback(lambda _: self.close())

    @property
    def spent(self) -> bool:
        return time.monotonic() >= self._closes_at

    def claim(self, deadline: float | None) -> bool:
        """Take the stream for a call with this deadline, if it is still open and suits it."""
        if deadline is None or self._deadline is None:
            suits = deadline == self._deadline
        else:
            suits = 0 <= self._deadline - deadline <= self._window
        return suits and not self.spent and self._claim.acquire(blocking=False)

    def release(self) -> None:
        self._claim.release()
        if self._give_back and not (self.spent or self.proxied):
            self._give_back(self)
        else:
            self.close()

    def send(self, messages: Iterable[bytes]) -> None:
        """gRPC's sending thread takes the messages one by one, as the peer has room."""
        self._outbox.put(messages)

    def close(self) -> None:
        self._closes_at = 0
        self._outbox.put(None)

    def cancel(self) -> None:
        super().cancel()
        self.close()


def _requests(
    outbox: "queue.SimpleQueue[Iterable[bytes] | None]", claim: threading.Lock, closes_at: float
) -> Iterator[bytes]:
    while True:
        try:
            messages = outbox.get(timeout=max(closes_at - time.monotonic(), 0))
        except queue.Empty:
            if claim.acquire(blocking=False):
                return
            messages = outbox.get()  # The call in progress will close the stream.
        if messages is None:
            return
        yield from messages
        del messages  # They refer to the caller's arrays.


class StreamPool:
    """Idle streams by session, since a proxy routes a stream by its session's header."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[str, list[Stream]] = {}
        self._tidied_at = 0.0

    def take(self, session_id: str, deadline: float | None) -> Stream | None:
        with self._lock:
            idle = self._idle.get(session_id)
            while idle:
                if (stream := idle.pop()).claim(deadline):
                    return stream
                stream.close()
        return None

    def give_back(self, session_id: str, stream: Stream) -> None:
        with self._lock:
            self._idle.setdefault(session_id, []).append(stream)
            if (now := time.monotonic()) - self._tidied_at > _REUSE_SECONDS:
                self._tidied_at = now
                self._idle = {
                    key: idle for key, idle in self._idle.items() if idle and not idle[-1].spent
                }

    def close(self) -> None:
        with self._lock:
            while self._idle:
                for stream in self._idle.popitem()[1]:
                    stream.close()
