"""The rules for every stream, of gRPC or on a local socket: how many, how slow, and their end."""

import time
from collections.abc import Iterable, Iterator

from kernelwire.errors import Cancelled, Error, Reason, ResourceExhausted
from kernelwire.v1.kernels_pb2 import ExchangeResponse
from kernelwire.v1.sessions_pb2 import FollowRequest
from kernelwire.wire import Status
from kernelwire_server.limits import Limits
from kernelwire_server.service.admission import Admission, Caller, overloaded
from kernelwire_server.service.footprint import MessageBudget

LEFT = Cancelled("the caller left")
DECLINED = ExchangeResponse(declined=True).SerializeToString()

# Long enough for a client to take its last results out of shared memory.
_IDLE_WHILE_DRAINING_SECONDS = 1.5
_MOST_PARKED = 10_000


class Peer(Caller):
    """A caller at the other end of a stream."""

    proxied = False

    def __init__(self, method: str, owner: str, budget: MessageBudget) -> None:
        super().__init__(method, owner, budget)
        self.waiting_since: float | None = time.monotonic()
        """Set while the peer is the one to act."""
        self.in_call = self._uploading = False
        self.calls_begun = 0

    @property
    def long_lived(self) -> bool:
        return self.method.endswith(("Exchange", "Reflection"))

    @property
    def reading(self) -> bool:
        """Whether a message may be on its way in."""
        return self._uploading if self.in_call else self.long_lived or not self.calls_begun

    def receive(self, requests: Iterator[bytes]) -> bytes | None:
        """The next message of a call in progress."""
        self._uploading = True
        try:
            return next(requests, None)
        finally:
            self._uploading = False

    def note_reply(self, reply: bytes) -> None:
        """Before it is sent."""
        self.sent += len(reply)
        self.waiting_since = time.monotonic()

    def follow(self, request: FollowRequest) -> Iterable[bytes]:
        """The reply to Exchange's `follow`, or none if it will come later."""
        self.note_reply(DECLINED)
        return (DECLINED,)

    def cut(self, error: Error | None = None) -> None:
        """End the stream, from any thread."""
        raise NotImplementedError


class Gateway:
    def __init__(self, limits: Limits, admission: Admission) -> None:
        self.limits = limits
        self.admission = admission
        self._open: dict[Peer, bool] = {}
        """Oldest first, each with whether it was opened before the shutdown began."""
        self._parked: set[Peer] = set()

    def open(self, peer: Peer, most: int) -> None:
        """Admit a stream, unless so many are open. It is cut off if it stalls."""
        if len(self._open) >= most:
            raise overloaded(most, "open streams")
        self._open[peer] = not self.admission.draining

    def close(self, peer: Peer) -> None:
        self._open.pop(peer, None)
        self._parked.discard(peer)
        peer.close()

    def check_room_to_park(self) -> None:
        if len(self._parked) >= _MOST_PARKED:
            raise overloaded(_MOST_PARKED, "Hold and Follow streams")

    def park(self, peer: Peer) -> None:
        """Let a stream that needs no thread stay open in silence, and not delay a shutdown."""
        peer.waiting_since = None
        self._parked.add(peer)
        if self._open.pop(peer, None) is None:
            self._parked.discard(peer)

    def begin(self, peer: Peer) -> None:
        """Admit one call on the stream, or raise. `end` must follow either way."""
        peer.in_call, peer.waiting_since = True, None
        peer.calls_begun += 1
        self.admission.begin(peer, peer.calls_begun == 1 and self._open.get(peer, False))

    def end(self, peer: Peer, failure: Exception | None) -> Status | None:
        status = self.admission.end(peer, failure)
        peer.in_call, peer.waiting_since = False, time.monotonic()
        return status

    def sweep(self) -> None:
        now = time.monotonic()
        for peer in [*self._open.copy(), *self._parked.copy()]:
            allowed = self.limits.stall_seconds
            if self.admission.draining and not peer.in_call and peer.long_lived:
                allowed = _IDLE_WHILE_DRAINING_SECONDS
            since = peer.waiting_since
            if since is not None and now - since > allowed:
                peer.cut()

    def shed(self) -> None:
        """Refuse the calls whose messages may be in buffers that nothing is charged for."""
        reading = [peer for peer in self._open.copy() if peer.reading]
        error = ResourceExhausted(
            "messages on their way in have filled the server's memory; "
            "try again shortly, or send large tensors in chunks, as the SDK does",
            Reason.OVERLOADED,
        )
        for peer in reading:
            self._open.pop(peer, None)
            if peer.calls_begun and not peer.in_call:
                peer.cut()  # Likely just idle, and its client will open another.
            else:
                self.admission.refuse(peer.method, error)
                peer.cut(error)

    def drain(self, grace: float) -> None:
        """Refuse new calls and wait for the rest. Those still running after `grace` are stopped."""
        self.admission.draining = True
        deadline = time.monotonic() + grace
        while self.admission.calls or self._open:
            if time.monotonic() > deadline:
                for peer in self._open.copy():
                    peer.cut()
                    self.close(peer)
            time.sleep(0.01)
