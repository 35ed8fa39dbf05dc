"""Exchange calls on lines, the sockets that clients on this host use in place of gRPC streams."""

import contextlib
import functools
import socket
import time
import weakref
from collections.abc import Iterable, Iterator

from kernelwire import wire
from kernelwire.errors import Error, InvalidArgument, ResourceExhausted
from kernelwire.transport.line import Line, LineClosed
from kernelwire.v1.kernels_pb2 import ExchangeResponse, Failure
from kernelwire.v1.sessions_pb2 import FollowRequest
from kernelwire_server.service.admission import Status
from kernelwire_server.transport import exchange
from kernelwire_server.transport.arenas import Arena
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.following import Feed
from kernelwire_server.transport.gateway import DECLINED, LEFT, Gateway, Peer
from kernelwire_server.transport.switchboard import Attended, Switchboard

_LINES_PER_CLIENT = 64
# A few times what it costs to change threads.
_SLOW_SECONDS = 0.0003
_MOST_SLOW_SIZES = 64
# Each is answered between two calls of a writer. The rest follow through gRPC.
_MOST_FOLLOWING = 8


class Lines:
    def __init__(self, gateway: Gateway, backend: Backend) -> None:
        self._gateway = gateway
        self._backend = backend
        self._switchboard: Switchboard[_LinePeer] = Switchboard(backend.workers)
        self._feeds: dict[_LinePeer, Feed] = {}

    def __len__(self) -> int:
        return len(self._switchboard.sockets)

    def open(self, arena: Arena) -> socket.socket | None:
        """The client's end of a new line, or None past a limit. It then calls through gRPC."""
        held = sum(peer.arena is arena for peer in self._switchboard.sockets)
        if held >= _LINES_PER_CLIENT or self._gateway.admission.draining:
            return None
        try:
            ours, theirs = socket.socketpair()
        except OSError:
            return None
        weakref.finalize(line := Line(ours), ours.close)
        peer = _LinePeer(self._gateway, self._backend, self._switchboard, self._feeds, arena, line)
        try:
            self._gateway.open(peer, self._gateway.limits.streams // 2)
        except ResourceExhausted:
            theirs.close()
            return None
        self._switchboard.add(peer)
        return theirs

    def close(self) -> None:
        self._switchboard.close()


class _LinePeer(Peer, Attended):
    def __init__(
        self,
        gateway: Gateway,
        backend: Backend,
        switchboard: "Switchboard[_LinePeer]",
        feeds: "dict[_LinePeer, Feed]",
        arena: Arena,
        line: Line,
    ) -> None:
        super().__init__(exchange.METHOD, arena.owner, gateway.admission.budget)
        self.arena = arena
        self.descriptor = line.descriptor
        self._gateway = gateway
        self._backend = backend
        self._switchboard = switchboard
        self._feeds = feeds
        """Of all the lines that wait for rows."""
        self._line = line
        self._slow_sizes: set[int] = set()
        """A message's size is a cheap sign of what kind of call it is."""
        self._requests = _messages(line)

    def attend(self) -> bool:
        status = None
        try:
            while not status:
                message = self._line.read()
                if self in self._feeds:
                    if message is not None:
                        raise InvalidArgument("a line that waits for `followed` takes no message")
                elif message is None:
                    return True
                if not (status := self._call(message)) and not self._line.unread:
                    return True
        except LineClosed:
            pass
        except Exception as error:
            status = self._gateway.admission.refuse(self.method, error)
        if status:
            with contextlib.suppress(LineClosed):
                failure = Failure(code=status.code.name, details=status.details)
                self._line.write(ExchangeResponse(failure=failure).SerializeToString())
        self.cut()
        self._gateway.close(self)
        if feed := self._feeds.pop(self, None):
            feed.close()
        return False

    def follow(self, request: FollowRequest) -> Iterable[bytes]:
        if len(self._feeds) >= _MOST_FOLLOWING:
            return super().follow(request)
        service, admission = self._backend.service, self._gateway.admission
        wake = functools.partial(self._switchboard.nudge, self)
        self._feeds[self] = Feed(service, admission, self, request, wake, greets=False)
        return self._news()

    def notice_hang_up(self) -> None:
        if self._line.hung_up:
            self.close()  # Its call stops, or never runs.

    def cut(self, reason: Error | None = None) -> None:
        """The client tries again through gRPC, which can give it the reason."""
        self._line.cancel()

    def _call(self, message: bytes | None) -> Status | None:
        """Without a message, it goes on with a `follow`."""
        failure: Exception | None = None
        if (size := len(message or b"")) in self._slow_sizes:
            self._slow_sizes.remove(size)
            self._switchboard.expect_slow(self)
        try:
            self._gateway.begin(self)
            replies: Iterable[bytes]
            if message is None:
                replies = self._news()
            else:
                replies = exchange.replies(self._backend, self, message, self._requests)
            for reply in replies:
                if time.monotonic() - self.began > _SLOW_SECONDS:
                    self._note_slow(size)
                self._line.write(reply)
        except LineClosed:
            failure = LEFT
        except Exception as error:
            failure = error
        status, failure = self._gateway.end(self, failure), None
        return status

    def _news(self) -> Iterator[bytes]:
        response = ExchangeResponse()
        if not (reply := self._feeds[self].next_message(response, response.followed)):
            self.answered = False
            return
        # gRPC's side bounds the memory of large rows.
        reply = reply if len(reply) <= 2 * wire.INLINE_BYTES else DECLINED
        del response
        self.note_reply(reply)
        yield reply
        del self._feeds[self]

    def _note_slow(self, size: int) -> None:
        if len(self._slow_sizes) == _MOST_SLOW_SIZES:
            self._slow_sizes.pop()
        self._slow_sizes.add(size)


def _messages(line: Line) -> Iterator[bytes]:
    while True:
        yield line.receive()
