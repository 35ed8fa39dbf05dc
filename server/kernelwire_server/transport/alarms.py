"""Ends each long pause at its call's deadline, with one thread for them all."""

import math
import threading
import time

from kernelwire_server.sessions.pauses import Pause
from kernelwire_server.workers import Workers


class Alarms:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._changed = threading.Condition(threading.Lock())
        self._deadlines: dict[Pause, float] = {}
        self._next: float | None = None
        """When the thread will look again. None if there is no thread."""

    def set(self, pause: Pause, seconds: float) -> None:
        with self._changed:
            self._deadlines[pause] = deadline = time.monotonic() + seconds
            if self._next is None:
                self._next = -math.inf
                self._workers.submit(self._ring)
            elif deadline < self._next:
                self._changed.notify()

    def clear(self, pause: Pause) -> None:
        with self._changed:
            if self._deadlines.pop(pause, None) and not self._deadlines:
                self._changed.notify()

    def _ring(self) -> None:
        with self._changed:
            while self._deadlines:
                now = time.monotonic()
                for pause in [each for each, due in self._deadlines.items() if due <= now]:
                    del self._deadlines[pause]
                    pause.end()
                self._next = min(self._deadlines.values(), default=now)
                self._changed.wait(min(self._next - now, threading.TIMEOUT_MAX))
            self._next = None
