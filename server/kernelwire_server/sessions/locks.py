"""How calls wait for each other. Every wait gives up when its call is stopped."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from kernelwire_server._native import Cancel
from kernelwire_server.devices.device import raise_if_stopped

Item = TypeVar("Item")

POLL_SECONDS = 0.02


@contextlib.contextmanager
def holding(lock: "threading.Lock | threading.Semaphore", cancel: Cancel) -> Iterator[None]:
    while not lock.acquire(True, POLL_SECONDS):
        raise_if_stopped(cancel)
    try:
        yield
    finally:
        lock.release()


@dataclass(eq=False)
class _Ticket(Generic[Item]):
    item: Item
    taken: bool = False
    done: bool = False
    error: Exception | None = None


class Batcher(Generic[Item]):
    """Runs the items that arrive together as one batch, on one of their threads.

    `run` must do all of a batch or nothing. If it raises, each item runs again alone, so each gets
    only its own error.
    """

    def __init__(self, run: Callable[[list[Item]], None]) -> None:
        self._run = run
        self._changed = threading.Condition(threading.Lock())
        self._waiting: list[_Ticket[Item]] = []
        self._leading = False

    def submit(self, item: Item, cancel: Cancel) -> None:
        ticket = _Ticket(item)
        with self._changed:
            self._waiting.append(ticket)
            while self._leading and not ticket.done:
                self._changed.wait(POLL_SECONDS)
                if cancel.stopped and not ticket.taken:
                    self._waiting.remove(ticket)
                    raise_if_stopped(cancel)
            if leads := not ticket.done:
                batch, self._waiting, self._leading = self._waiting, [], True
                for each in batch:
                    each.taken = True
        if leads:
            self._lead(batch, ticket)
        if ticket.error:
            try:
                raise ticket.error
            finally:
                ticket.error = None  # Or the traceback would hold the item's memory in a cycle.

    def _lead(self, batch: list[_Ticket[Item]], own: _Ticket[Item]) -> None:
        try:
            if not self._attempt(batch) and len(batch) > 1:
                # An item may wait for what an earlier one's caller holds, so this thread's is last.
                for ticket in sorted(batch, key=lambda each: each is own):
                    self._attempt([ticket])
                    self._finish([ticket], leading=True)
        finally:
            self._finish(batch, leading=False)

    def _attempt(self, batch: list[_Ticket[Item]]) -> bool:
        try:
            self._run([ticket.item for ticket in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0].error = error
            return False
        return True

    def _finish(self, tickets: list[_Ticket[Item]], leading: bool) -> None:
        with self._changed:
            for ticket in tickets:
                ticket.done = True
            self._leading = leading
            self._changed.notify_all()
