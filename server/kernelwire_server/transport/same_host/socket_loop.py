"""Serves many sockets on one thread, and starts another in its place when a call is slow.

With a thread for each socket, busy clients get half as many calls through: the threads spend their
time passing the interpreter's lock around.
"""

import os
import select
import threading
import time
from collections.abc import Collection
from typing import Generic, TypeVar

from kernelwire.wire.spin import Spin
from kernelwire_server.workers import Workers

# A call that is slow without warning holds up the others for one or two of these. Looking more
# often slows every call down.
_WATCH_SECONDS = 0.003
# The calls behind a slow one may all be about to wait for the same lock.
_WATCH_AGAIN_SECONDS = 0.0003
_WATCH_ON_SECONDS = 0.02


class Handler:
    """What the loop needs of a socket's owner."""

    descriptor: int
    away = False
    """A thread that has left the loop is serving it."""
    nudged = False

    def serve(self) -> bool:
        """Read what has come and serve it, however long that takes. Says whether it stays open."""
        raise NotImplementedError

    def notice_hang_up(self) -> None:
        """It may have been an earlier socket's, which had the same descriptor."""
        raise NotImplementedError


H = TypeVar("H", bound=Handler)


class SocketLoop(Generic[H]):
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._sockets: dict[int, H] = {}
        self._epoll = select.epoll()
        self._news = select.poll()
        self._news.register(self._epoll, select.POLLIN)
        self._spin = Spin()
        self._lock = threading.Lock()
        self._serving: H | None = None
        self._last_served: int | None = None
        self._since = 0.0
        self._active = threading.Event()
        self._closing = False
        self._left = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        workers.submit(self._run)

    @property
    def sockets(self) -> Collection[H]:
        return self._sockets.copy().values()

    def add(self, socket: H) -> None:
        self._sockets[socket.descriptor] = socket
        self._epoll.register(socket.descriptor, select.EPOLLIN)

    def expect_slow(self, socket: H) -> None:
        """From its `serve`. A socket that has the server to itself needs no other thread yet."""
        if self._last_served != socket.descriptor:
            self._leave_with(socket)

    def nudge(self, socket: H) -> None:
        """From any thread: have it served, even with nothing to read."""
        with self._lock:
            socket.nudged = True
            if self._sockets.get(socket.descriptor) is socket and not socket.away:
                self._listen(socket)

    def close(self) -> None:
        """Once no call is in progress."""
        self._closing = True
        self._active.set()
        reader, writer = os.pipe()
        self._epoll.register(writer, select.EPOLLOUT)  # Ready at once, so it wakes both threads.
        self._watcher.join()
        self._left.wait()
        with self._lock:
            self._sockets.clear()
            self._epoll.close()
        os.close(reader)
        os.close(writer)

    def _listen(self, socket: H) -> None:
        self._epoll.modify(socket.descriptor, select.EPOLLIN | select.EPOLLOUT * socket.nudged)

    def _run(self) -> None:
        while not self._closing:
            for descriptor, events in self._spin.until(self._epoll.poll) or self._epoll.poll():
                if not self._serve(descriptor, events):
                    return
        self._left.set()

    def _serve(self, descriptor: int, events: int) -> bool:
        """Says whether this thread still runs the loop."""
        if (socket := self._sockets.get(descriptor)) is None:
            return True
        if events & select.EPOLLHUP:
            socket.notice_hang_up()
        if socket.away:
            return True
        if socket.nudged:
            with self._lock:
                socket.nudged = False
                self._listen(socket)
        self._since, self._serving = time.monotonic(), socket
        if not self._active.is_set():
            self._active.set()
        stays = socket.serve()
        with self._lock:
            if runs_loop := not socket.away:
                self._serving, self._last_served = None, descriptor
            if not stays:
                if self._sockets.pop(descriptor, None):
                    self._epoll.unregister(descriptor)
            elif not runs_loop and descriptor in self._sockets:
                socket.away = False
                self._listen(socket)
        return runs_loop

    def _leave_with(self, socket: H) -> None:
        """Its thread goes on with the call, and another takes over."""
        with self._lock:
            if self._serving is not socket:
                return
            self._serving, self._last_served, socket.away = None, socket.descriptor, True
            self._epoll.modify(socket.descriptor, select.EPOLLONESHOT)  # Only a hang-up, once.
        self._workers.submit(self._run)

    def _watch(self) -> None:
        """It sleeps for good while no calls come."""
        pause = _WATCH_SECONDS
        while not self._closing and self._active.wait():
            time.sleep(pause)
            pause = _WATCH_AGAIN_SECONDS if self._relieve(pause) else _WATCH_SECONDS

    def _relieve(self, pause: float) -> bool:
        """Says whether a call had taken too long."""
        if time.monotonic() - self._since > _WATCH_ON_SECONDS:
            self._active.clear()
        if self._serving is None:
            return False
        self._active.set()  # It may have begun just as the flag was cleared.
        if time.monotonic() - (since := self._since) <= pause / 2:
            return False
        self._news.poll()  # Until there is something else to serve, a new thread only takes a core.
        # Not sooner: a reference during that wait would keep a closed socket's descriptor open.
        socket = self._serving
        if (late := self._since == since) and socket:
            self._leave_with(socket)
        return late
