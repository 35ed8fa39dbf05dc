"""Sends to followers in turn on one thread, and hands the rest to another when one blocks."""

import queue
import threading
import time
from typing import Protocol

from kernelwire_server.transport.workers import Workers

# A follower that blocks holds up the others for one or two of these. Often the next blocks too.
_WATCH_SECONDS, _WATCH_AGAIN_SECONDS = 0.005, 0.001
# Past either limit, a follower is cut off once it has taken longer than a slow network would.
_MOST_THREADS, _MOST_BYTES = 64, 16 << 20
_PATIENCE_SECONDS, _SLOWEST_BYTES_A_SECOND = 0.1, 10 << 20


class Job(Protocol):
    connection: object
    """The same for the streams of one connection."""
    sending: tuple[float, int] | None
    """Since when, and how many bytes."""

    def run(self) -> None:
        """It must not raise."""

    def cut(self) -> None: ...


class Relay:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._runner = self._taken = 0
        self._running: dict[int, Job] = {}
        """By runner."""
        self._lock = threading.Lock()
        self._cut: dict[Job, list[Job]] = {}
        """Those that were cut off and are still blocked, each with the jobs that wait for it.

        gRPC ends no send while its connection's socket is full, so those would block too.
        """
        self._active = threading.Event()
        self._closing = False
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        workers.submit(self._run, self._runner)

    def put(self, job: Job) -> None:
        self._jobs.put(job)
        if not self._active.is_set():
            self._active.set()

    def close(self) -> None:
        """Once the streams have ended."""
        self._closing = True
        self._active.set()
        self._watcher.join()
        self._jobs.put(None)

    def _run(self, runner: int) -> None:
        while runner == self._runner and (job := self._jobs.get()):
            self._taken += 1
            if self._cut and self._defer(job):
                continue
            with self._lock:
                self._running[runner] = job
            job.run()
            with self._lock:
                del self._running[runner]
                for deferred in self._cut.pop(job, ()):
                    self.put(deferred)
            del job

    def _defer(self, job: Job) -> bool:
        with self._lock:
            for blocked, deferred in self._cut.items():
                if blocked.connection == job.connection:
                    deferred.append(job)
                    return True
        return False

    def _watch(self) -> None:
        """It sleeps for good while no jobs wait."""
        pause = _WATCH_SECONDS
        while not self._closing and self._active.wait():
            taken, was_running = self._taken, self._runner in self._running
            time.sleep(pause)
            if taken != self._taken:
                # A new runner has yet to show whether its job blocks.
                pause = _WATCH_SECONDS if was_running else pause
                continue
            self._active.clear()
            pause = _WATCH_SECONDS
            if not self._jobs.empty():
                self._active.set()
                if self._runner in self._running and self._make_room():
                    self._runner, pause = self._runner + 1, _WATCH_AGAIN_SECONDS
                    self._workers.submit(self._run, self._runner)

    def _make_room(self) -> bool:
        """Says whether there is room for another runner."""
        with self._lock:
            now = time.monotonic()
            jobs = [job for job in self._running.values() if job not in self._cut]
            sends = [(job, *sending) for job in jobs if (sending := job.sending)]
            if len(jobs) < _MOST_THREADS and sum(nbytes for _, _, nbytes in sends) < _MOST_BYTES:
                return True
            for job, since, nbytes in sends:
                if now - since > _PATIENCE_SECONDS + nbytes / _SLOWEST_BYTES_A_SECOND:
                    self._cut[job] = []
                    job.cut()
        return False
