"""Runs jobs in turn on one thread, and hands the rest to another when one of them blocks."""

import queue
import threading
import time
from collections.abc import Callable

from kernelwire_server.transport.workers import Workers

# A job that blocks holds up the others for one or two of these.
_WATCH_SECONDS = 0.005


class Relay:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._runner = self._taken = 0
        self._running: set[int] = set()
        """The runners that are in a job."""
        self._active = threading.Event()
        self._closing = False
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        workers.submit(self._run, self._runner)

    def put(self, job: Callable[[], None]) -> None:
        """It must not raise."""
        self._jobs.put(job)
        if not self._active.is_set():
            self._active.set()

    def close(self) -> None:
        """Waits until every job has begun."""
        self._closing = True
        self._active.set()
        self._watcher.join()
        self._jobs.put(None)

    def _run(self, runner: int) -> None:
        while runner == self._runner and (job := self._jobs.get()):
            self._taken += 1
            self._running.add(runner)
            job()
            del job
            self._running.remove(runner)

    def _watch(self) -> None:
        """It sleeps for good while no jobs come."""
        while self._active.wait() and not (self._closing and self._jobs.empty()):
            taken = self._taken
            time.sleep(_WATCH_SECONDS)
            if taken != self._taken:
                continue
            self._active.clear()
            if self._closing or not self._jobs.empty():
                self._active.set()
                if self._runner in self._running:
                    self._runner += 1
                    self._workers.submit(self._run, self._runner)
