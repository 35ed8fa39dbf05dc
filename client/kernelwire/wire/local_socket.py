"""One end of a local socket, which carries Exchange's messages, each after its size."""

import contextlib
import select
import socket
import struct
import time

from kernelwire import wire
from kernelwire.errors import DeadlineExceeded, ResourceExhausted, Unavailable, show_bytes
from kernelwire.wire.spin import Spin

_SIZE_BYTES, _size = 4, struct.Struct("<I").pack
_READ_BYTES = 96 << 10
# A signal that another thread received doesn't end the main thread's wait.
_WAKE_MILLISECONDS = 100


class SocketClosed(Unavailable):
    def __init__(self, message: str = "the connection was closed") -> None:
        super().__init__(message)


class LocalSocket:
    """It takes no lock, so an exception at any moment spoils only this local socket."""

    def __init__(self, end: socket.socket) -> None:
        """Close `end` once the local socket is dropped: until then some thread may be using it."""
        end.setblocking(False)
        self.descriptor = end.fileno()
        self.deadline: float | None = None
        """For the waits of `write` and `receive`."""
        self.unread = bytearray()
        """What has come of the next messages."""
        self._socket = end
        self._readable = self._poll_for(select.POLLIN)
        self._spin = Spin()

    @property
    def quiet(self) -> bool:
        """Between calls, anything to read means that the other end has hung up."""
        return not (self.unread or self._readable.poll(0))

    @property
    def hung_up(self) -> bool:
        """From any thread, and even with something left to read."""
        return bool(self._poll_for(select.POLLHUP).poll(0))

    @property
    def writable(self) -> bool:
        """Whether a small message would go with no wait."""
        return bool(self._poll_for(select.POLLOUT).poll(0))

    def write(self, message: bytes) -> None:
        rest: bytes | memoryview = _size(len(message)) + message
        while True:
            try:
                if (count := self._socket.send(rest, socket.MSG_NOSIGNAL)) == len(rest):
                    return
                rest = memoryview(rest)[count:]
            except BlockingIOError:
                self._wait(self._poll_for(select.POLLOUT))
            except OSError:
                raise SocketClosed from None

    def read(self) -> bytes | None:
        """The next message, or None if it has not all come yet."""
        unread = self.unread
        while not unread or len(unread) < (end := _end_of_message(unread)):
            try:
                piece = self._socket.recv(_READ_BYTES)
            except BlockingIOError:
                return None
            except OSError:
                piece = b""
            if (
                not unread
                and (whole := piece[_SIZE_BYTES:])
                and piece.startswith(_size(len(whole)))
            ):
                return whole  # As nearly always.
            if not piece:
                raise SocketClosed
            unread += piece
        message = bytes(memoryview(unread)[_SIZE_BYTES:end])
        del unread[:end]
        return message

    def receive_soon(self) -> bytes:
        """As `receive`, for an answer that is likely to come within a spin."""
        poll = self._readable.poll
        if not (self.unread or self._spin.until(poll) or self.deadline):
            poll(_WAKE_MILLISECONDS)
        message = self.read()
        return self.receive() if message is None else message

    def receive(self) -> bytes:
        while (message := self.read()) is None:
            self._wait(self._readable)
        return message

    def cancel(self) -> None:
        """From any thread. Both ends then find the local socket closed."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _poll_for(self, events: int) -> "select.poll":
        poll = select.poll()
        poll.register(self.descriptor, events)
        return poll

    def _wait(self, poll: "select.poll") -> None:
        milliseconds: float = _WAKE_MILLISECONDS
        while self._socket.fileno() >= 0:
            if self.deadline is not None:
                milliseconds = min(milliseconds, max(self.deadline - time.monotonic(), 0) * 1000)
            if poll.poll(milliseconds):
                return
            if not milliseconds:
                raise DeadlineExceeded("the deadline passed before the server answered")


def _end_of_message(start: bytearray) -> int:
    """Past the end of `start`, if that is too short to tell."""
    size = int.from_bytes(start[:_SIZE_BYTES], "little")
    if size > wire.MESSAGE_BYTES:
        raise ResourceExhausted(
            f"a message has {show_bytes(size)}, and the limit is {show_bytes(wire.MESSAGE_BYTES)}"
        )
    return _SIZE_BYTES + size
