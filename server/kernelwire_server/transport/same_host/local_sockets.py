"""Exchange calls on local sockets, which clients on this host use in place of gRPC streams."""

import contextlib
import functools
import socket
import threading
import weakref

from kernelwire import wire
from kernelwire.errors import Error, InvalidArgument, ResourceExhausted
from kernelwire.v1.kernels_pb2 import ExchangeResponse
from kernelwire.v1.sessions_pb2 import FollowRequest
from kernelwire.wire import Status
from kernelwire.wire.local_socket import LocalSocket, SocketClosed
from kernelwire_server.sessions.pauses import Pause, Steps
from kernelwire_server.transport import exchange
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.connection import DECLINED, Connection
from kernelwire_server.transport.follow_stream import FollowStream
from kernelwire_server.transport.gateway import LEFT, Gateway
from kernelwire_server.transport.same_host.arenas import Arena
from kernelwire_server.transport.same_host.socket_loop import Handler, SocketLoop

_SOCKETS_PER_CLIENT = 64
# A few times what it costs to change threads.
_SLOW_SECONDS = 0.0003
_MOST_SLOW_SIZES = 64
# Each is answered between two calls of a writer. The rest follow through gRPC.
_MOST_FOLLOWING = 8
_MOST_FOLLOWED_BYTES = 512 << 10


class LocalSockets:
    def __init__(self, gateway: Gateway, backend: Backend) -> None:
        self._gateway = gateway
        self._backend = backend
        self._loop: SocketLoop[_LocalConnection] = SocketLoop(backend.workers)
        self._following: dict[_LocalConnection, FollowStream] = {}

    def __len__(self) -> int:
        return len(self._loop.sockets)

    def open(self, arena: Arena) -> socket.socket | None:
        """The client's end of a new local socket, or None past a limit. It then uses gRPC."""
        held = sum(connection.arena is arena for connection in self._loop.sockets)
        if held >= _SOCKETS_PER_CLIENT or self._gateway.admission.draining:
            return None
        try:
            ours, theirs = socket.socketpair()
        except OSError:
            return None
        weakref.finalize(local := LocalSocket(ours), ours.close)
        connection = _LocalConnection(
            self._gateway, self._backend, self._loop, self._following, arena, local
        )
        try:
            self._gateway.open(connection, self._gateway.limits.streams // 2)
        except ResourceExhausted:
            theirs.close()
            return None
        self._loop.add(connection)
        return theirs

    def close(self) -> None:
        self._loop.close()


class _LocalConnection(Connection, Handler):
    inline_bytes = wire.LOCAL_REPLY_BYTES
    pauses_cheaply = True

    def __init__(
        self,
        gateway: Gateway,
        backend: Backend,
        loop: "SocketLoop[_LocalConnection]",
        following: "dict[_LocalConnection, FollowStream]",
        arena: Arena,
        local: LocalSocket,
    ) -> None:
        super().__init__(exchange.METHOD, arena.owner, gateway.admission.budget)
        self.arena = arena
        self.descriptor = local.descriptor
        self._gateway = gateway
        self._backend = backend
        self._loop = loop
        self._following = following
        """Of all the local sockets that wait for rows."""
        self._socket = local
        self._suspended = threading.Lock()
        """Held while a call goes on without its thread. The next message waits for it."""
        self._last_written_at = 0.0
        self._slow_sizes: set[int] = set()
        """A message's size is a cheap sign of what kind of call it is."""

    def serve(self) -> bool:
        try:
            while True:
                with self._suspended:
                    message = self._socket.read()
                if self in self._following:
                    if message is not None:
                        raise InvalidArgument(
                            "a local socket that waits for `followed` takes no message"
                        )
                elif message is None:
                    return True
                self._call(message)
                if not self._socket.unread:
                    return True
        except SocketClosed:
            pass
        except Exception as error:
            self._fail(self._gateway.admission.refuse(self.method, error))
        self.cut()
        self._gateway.close(self)
        if stream := self._following.pop(self, None):
            stream.close()
        return False

    def follow(self, request: FollowRequest) -> None:
        if len(self._following) >= _MOST_FOLLOWING:
            return super().follow(request)
        service, admission = self._backend.service, self._gateway.admission
        wake = functools.partial(self._loop.nudge, self)
        self._following[self] = FollowStream(service, admission, self, request, wake, greets=False)
        self._send_news()

    def notice_hang_up(self) -> None:
        if self._socket.hung_up:
            self.close()  # Its call stops, or never runs.

    def cut(self, error: Error | None = None) -> None:
        """The client tries again through gRPC, which can give it the reason."""
        self._socket.cancel()

    def _call(self, message: bytes | None) -> None:
        """Without a message, it goes on with a `follow`."""
        if (size := len(message or b"")) in self._slow_sizes:
            self._slow_sizes.remove(size)
            self._loop.expect_slow(self)
        try:
            self._gateway.begin(self)
            if message is None:
                self._send_news()
            elif steps := exchange.serve(self._backend, self, message):
                steps = self._gateway.attend(self, steps)
                if pause := next(steps, None):
                    self._suspended.acquire()
                    return self._go_on_after(pause, steps)
        except Exception as error:
            self._end_with(error)
            raise SocketClosed from None
        self._gateway.end(self, None)
        if self._last_written_at - self.began > _SLOW_SECONDS:
            self._note_slow(size)

    def _go_on_after(self, pause: Pause, steps: Steps[None]) -> None:
        def resume() -> None:
            if pause.is_quick and self._socket.writable:
                self._go_on(steps)
            else:
                self._backend.workers.submit(self._go_on, steps)

        pause.then(resume)

    def _go_on(self, steps: Steps[None]) -> None:
        pause = None
        try:
            if not (pause := next(steps, None)):
                self._gateway.end(self, None)
        except Exception as error:
            self._end_with(error)
        finally:
            if pause:
                self._go_on_after(pause, steps)
            else:
                self._suspended.release()

    def _end_with(self, error: Exception) -> None:
        """A call that fails ends its connection too."""
        if status := self._gateway.end(self, LEFT if isinstance(error, SocketClosed) else error):
            self._fail(status)

    def _fail(self, status: Status) -> None:
        with contextlib.suppress(SocketClosed):
            self._socket.write(ExchangeResponse(failure=status.failure()).SerializeToString())
        self.cut()

    def _read(self) -> bytes:
        return self._socket.receive()

    def _write(self, message: bytes) -> None:
        self._last_written_at = self.waiting_since or 0
        self._socket.write(message)

    def _send_news(self) -> None:
        response, stream = ExchangeResponse(), self._following[self]
        if not (reply := stream.next_message(response, response.followed)):
            self.answered = False
            return
        del response
        # gRPC's side bounds the memory of large rows.
        self.send(DECLINED if stream.chunks or len(reply) > _MOST_FOLLOWED_BYTES else reply)
        del self._following[self]

    def _note_slow(self, size: int) -> None:
        if len(self._slow_sizes) == _MOST_SLOW_SIZES:
            self._slow_sizes.pop()
        self._slow_sizes.add(size)
