"""Sends to followers in turn on one thread, and hands the rest to another when one blocks."""

import queue
import threading
import time
from typing import Any, Protocol

from kernelwire_server.workers import Workers

# A follower that blocks holds up the others for one or two of these. Often the next blocks too.
_WATCH_SECONDS, _WATCH_AGAIN_SECONDS = 0.005, 0.001
# Past either limit, a follower is cut off once it has taken longer than a slow network would.
_MOST_THREADS, _MOST_BYTES = 64, 16 << 20
_GRACE_SECONDS, _SLOWEST_BYTES_A_SECOND = 0.1, 10 << 20


class Follower(Protocol):
    session: object
    connection: object
    """The same for the streams of one connection."""
    sending: tuple[float, int] | None
    """Since when, and how many bytes."""

    def read(self) -> Any:
        """What to send next. It waits for the session's writer, and must not raise."""

    def send(self, message: Any) -> None:
        """It waits for the follower, and must not raise."""

    def cut(self) -> None: ...


class FollowerSender:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._followers: queue.SimpleQueue[Follower | None] = queue.SimpleQueue()
        self._runner = self._taken = 0
        self._running: dict[int, Follower] = {}
        """By runner."""
        self._reading: set[Follower] = set()
        self._lock = threading.Lock()
        self._blocked: dict[object, tuple[Follower, list[Follower]]] = {}
        """By session or connection: a follower that waits for it, and those that would wait too.

        gRPC ends no send while its connection's socket is full, even one that was cut off.
        """
        self._active = threading.Event()
        self._closing = False
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        workers.submit(self._run, self._runner)

    def put(self, follower: Follower) -> None:
        self._followers.put(follower)
        if not self._active.is_set():
            self._active.set()

    def close(self) -> None:
        """Once the streams have ended."""
        self._closing = True
        self._active.set()
        self._watcher.join()
        self._followers.put(None)

    def _run(self, runner: int) -> None:
        while runner == self._runner and (follower := self._followers.get()):
            self._taken += 1
            if not (self._blocked and self._defer(follower)):
                self._serve(runner, follower)
            del follower

    def _serve(self, runner: int, follower: Follower) -> None:
        with self._lock:
            self._running[runner] = follower
            self._reading.add(follower)
        message = follower.read()
        with self._lock:
            self._reading.discard(follower)
            self._unblock(follower.session, follower)
        follower.send(message)
        with self._lock:
            del self._running[runner]
            self._unblock(follower.connection, follower)

    def _defer(self, follower: Follower) -> bool:
        with self._lock:
            blocked = self._blocked.get(follower.session) or self._blocked.get(follower.connection)
            if blocked:
                blocked[1].append(follower)
            return bool(blocked)

    def _unblock(self, cause: object, follower: Follower) -> None:
        if cause in self._blocked and self._blocked[cause][0] is follower:
            for deferred in self._blocked.pop(cause)[1]:
                self.put(deferred)

    def _watch(self) -> None:
        """It sleeps for good while no followers wait."""
        pause = _WATCH_SECONDS
        while not self._closing and self._active.wait():
            taken, was_running = self._taken, self._runner in self._running
            time.sleep(pause)
            if taken != self._taken:
                # A new runner has yet to show whether its follower blocks.
                pause = _WATCH_SECONDS if was_running else pause
                continue
            self._active.clear()
            pause = _WATCH_SECONDS
            if not self._followers.empty():
                self._active.set()
                if self._runner in self._running and self._make_room():
                    self._runner, pause = self._runner + 1, _WATCH_AGAIN_SECONDS
                    self._workers.submit(self._run, self._runner)

    def _make_room(self) -> bool:
        """Says whether there is room for another runner."""
        with self._lock:
            # A busy session keeps one runner waiting, however many follow it.
            for follower in self._reading:
                self._blocked.setdefault(follower.session, (follower, []))
            now, running = time.monotonic(), self._running.values()
            followers = [
                follower for follower in running if follower.connection not in self._blocked
            ]
            sends = [
                (follower, *sending) for follower in followers if (sending := follower.sending)
            ]
            if len(sends) < _MOST_THREADS and sum(nbytes for _, _, nbytes in sends) < _MOST_BYTES:
                return True
            for follower, since, nbytes in sends:
                if now - since > _GRACE_SECONDS + nbytes / _SLOWEST_BYTES_A_SECOND:
                    self._blocked.setdefault(follower.connection, (follower, []))
                    follower.cut()
        return False
