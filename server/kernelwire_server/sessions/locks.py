"""How calls wait for each other. Every wait gives up when its call is stopped."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Generic, TypeVar

from kernelwire_server._native import Cancel
from kernelwire_server.devices.device import raise_if_stopped

Job = TypeVar("Job")

POLL_SECONDS = 0.02


def _acquire(lock: "threading.Lock | threading.Semaphore", cancel: Cancel) -> None:
    while not lock.acquire(True, POLL_SECONDS):
        raise_if_stopped(cancel)


@contextlib.contextmanager
def holding(lock: "threading.Lock | threading.Semaphore", cancel: Cancel) -> Iterator[None]:
    _acquire(lock, cancel)
    try:
        yield
    finally:
        lock.release()


class Held:
    """A lock that was taken, for a `with` block to release. A generator would be slower."""

    __slots__ = ("_release",)

    def __init__(self, release: Callable[[], None]) -> None:
        self._release = release

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._release()


class ReadWriteLock:
    """Readers share it. New readers queue behind a waiting writer, so neither side starves."""

    def __init__(self) -> None:
        self._turnstile = threading.Lock()
        self._readers: list[None] = []
        """A count that needs no lock."""
        self._drained = threading.Lock()
        """Released to make a waiting writer look again."""
        self._write = Held(self._turnstile.release)

    @property
    def is_busy(self) -> bool:
        """Whether a reader would have to wait."""
        return self._turnstile.locked()

    def reading(self, cancel: Cancel) -> Held:
        _acquire(self._turnstile, cancel)
        self._readers.append(None)
        self._turnstile.release()
        return Held(self._end_reading)

    def writing(self, cancel: Cancel) -> Held:
        _acquire(self._turnstile, cancel)
        try:
            while self._readers:
                raise_if_stopped(cancel)
                self._drained.acquire(True, POLL_SECONDS)
        except BaseException:
            self._turnstile.release()
            raise
        return self._write

    def _end_reading(self) -> None:
        self._readers.pop()
        if self._turnstile.locked():
            with contextlib.suppress(RuntimeError):  # The writer has yet to notice the last one.
                self._drained.release()


@dataclass(eq=False)
class _Ticket(Generic[Job]):
    job: Job
    taken: bool = False
    done: bool = False
    error: Exception | None = None


class Batcher(Generic[Job]):
    """Runs the jobs that arrive together as one batch, on one of their threads.

    `run` must do all of a batch or nothing. If it raises, each job runs again alone, so a job gets
    only its own error. `guard` is held around the batch.
    """

    def __init__(
        self,
        run: Callable[[list[Job]], None],
        guard: Callable[[Cancel], AbstractContextManager[None]] | None = None,
    ) -> None:
        self._run = run
        self._guard = guard
        self._changed = threading.Condition(threading.Lock())
        self._waiting: list[_Ticket[Job]] = []
        self._leading = False

    def submit(self, job: Job, cancel: Cancel) -> None:
        ticket = _Ticket(job)
        with self._changed:
            self._waiting.append(ticket)
            while self._leading and not ticket.done:
                self._changed.wait(POLL_SECONDS)
                if cancel.stopped and not ticket.taken:
                    self._waiting.remove(ticket)
                    raise_if_stopped(cancel)
            if leads := not ticket.done:
                self._leading = True
        if leads:
            self._lead(ticket, cancel)
        if ticket.error:
            try:
                raise ticket.error
            finally:
                ticket.error = None  # Or the traceback would hold the job's memory in a cycle.

    def _lead(self, own: _Ticket[Job], cancel: Cancel) -> None:
        batch: list[_Ticket[Job]] = []
        try:
            with self._guard(cancel) if self._guard else contextlib.nullcontext():
                with self._changed:
                    batch, self._waiting = self._waiting, []
                    for ticket in batch:
                        ticket.taken = True
                self._attempt(batch)
        finally:
            with self._changed:
                if not own.taken:
                    self._waiting.remove(own)
                for ticket in batch:
                    ticket.done = True
                self._leading = False
                self._changed.notify_all()

    def _attempt(self, batch: list[_Ticket[Job]]) -> None:
        try:
            self._run([ticket.job for ticket in batch])
            return
        except Exception as error:
            if len(batch) == 1:
                batch[0].error = error
                return
        for ticket in batch:
            self._attempt([ticket])
