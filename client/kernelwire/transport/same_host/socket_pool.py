"""A client's local sockets to a server on its host."""

import functools
import os
import socket
import time
import weakref

from kernelwire.process.finalizers import when_dropped
from kernelwire.transport.same_host.arena import Arena
from kernelwire.wire.local_socket import LocalSocket

_REFUSED_SECONDS = 1

_open: "dict[socket.socket, tuple[weakref.ref[SocketPool], weakref.ref[LocalSocket]]]" = {}
"""All of this process's. No Python may run where one dies, as it would for a `WeakSet`."""


class SocketPool:
    """A call has its local socket to itself, and gives it back only after a whole reply."""

    def __init__(self) -> None:
        self._idle: list[tuple[Arena, LocalSocket]] = []
        self._ask_at = 0.0

    def take(self, arena: Arena) -> LocalSocket | None:
        """An idle one. It never waits."""
        while self._idle:
            try:
                source, line = self._idle.pop()
            except IndexError:  # Another thread was quicker.
                break
            if source is arena and line.quiet:
                return line
        return None

    def open(self, arena: Arena, timeout: float | None) -> LocalSocket | None:
        if time.monotonic() < self._ask_at:
            return None
        if (end := arena.open_socket(timeout)) is None:
            self._ask_at = time.monotonic() + _REFUSED_SECONDS
            return None
        line = LocalSocket(end)
        _open[end] = weakref.ref(self), weakref.ref(line)
        when_dropped(line, functools.partial(_close, end))
        return line

    def give_back(self, arena: Arena, line: LocalSocket) -> None:
        self._idle.append((arena, line))

    def close(self) -> None:
        """Calls in progress are cancelled."""
        for pool, reference in _open.copy().values():
            if pool() is self and (line := reference()):
                line.cancel()
        self._idle.clear()


def _close(end: socket.socket) -> None:
    _open.pop(end, None)
    end.close()


def _in_child() -> None:
    """The child's copies would keep the server from noticing the parent's end."""
    for end in _open.copy():
        _close(end)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
