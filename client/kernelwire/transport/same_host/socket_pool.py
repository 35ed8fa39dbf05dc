"""A client's local sockets to a server on its host."""

import contextlib
import functools
import os
import socket
import time
import weakref
from collections.abc import Iterable

from kernelwire import wire
from kernelwire.process.finalizers import when_dropped
from kernelwire.transport.same_host.arena import Arena
from kernelwire.wire.local_socket import LocalSocket, SocketClosed

DIRECT_BYTES = 128 << 10
"""A socket's buffer takes this much without waiting for the server."""
_REFUSED_SECONDS = 1

_open: "dict[socket.socket, weakref.ref[SocketConnection]]" = {}
"""All of this process's. No Python may run where one dies, as it would for a `WeakSet`."""


class SocketConnection(LocalSocket):
    """A `Connection` through a local socket."""

    proxied = False
    inline_bytes = wire.PREPARED_BYTES, wire.PREPARED_BYTES  # As in a prepared call.

    def __init__(self, end: socket.socket, arena: Arena, pool: "SocketPool") -> None:
        super().__init__(end)
        self.arena = arena
        self.pool = weakref.ref(pool)  # A cycle would keep a dropped client's sockets open.
        _open[end] = weakref.ref(self)
        when_dropped(self, functools.partial(_close, end))

    def send(self, messages: Iterable[bytes]) -> None:
        with contextlib.suppress(SocketClosed):
            for message in messages:
                self.write(message)

    def release(self) -> None:
        if pool := self.pool():
            pool.idle.append(self)


class SocketPool:
    def __init__(self) -> None:
        self.idle: list[SocketConnection] = []
        self._ask_at = 0.0

    def take(self) -> SocketConnection | None:
        """An idle one, which the server may have closed. It takes no lock."""
        try:
            while (connection := self.idle.pop()).arena.closed:
                pass
        except IndexError:
            return None
        return connection

    def connect(self, arena: Arena, timeout: float | None) -> SocketConnection | None:
        """An idle one that is still open, or else a new one. None if the server has none."""
        while connection := self.take():
            if connection.quiet:
                return connection
        if time.monotonic() < self._ask_at:
            return None
        if end := arena.open_socket(timeout):
            return SocketConnection(end, arena, self)
        self._ask_at = time.monotonic() + _REFUSED_SECONDS
        return None

    def close(self) -> None:
        """Calls in progress are cancelled."""
        for reference in _open.copy().values():
            if (connection := reference()) and connection.pool() is self:
                connection.cancel()
        self.idle.clear()


def _close(end: socket.socket) -> None:
    _open.pop(end, None)
    end.close()


def _in_child() -> None:
    """The child's copies would keep the server from noticing the parent's end."""
    for end in _open.copy():
        _close(end)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
