"""Runs what arrives together as one batch, so that it shares one sync of the disk."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Generic, TypeVar

from kernelwire_server._native import Cancel
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.sessions.locks import POLL_SECONDS

Item = TypeVar("Item")

_log = logging.getLogger(__name__)

_BUSY_POLL_SECONDS = 0.002


@dataclass(eq=False, slots=True)
class _Ticket(Generic[Item]):
    item: Item
    cancel: Cancel
    report: Callable[[bool], None] | None = None
    """For an item that no thread waits for. It is told whether the item succeeded."""
    taken: bool = False
    done: bool = False
    error: Exception | None = None


class Batcher(Generic[Item]):
    """One thread at a time leads: it runs all the items that are waiting.

    `run` must do all of a batch or nothing. If it raises, each item runs again alone, so each gets
    only its own error. No batch is taken while `is_busy`, so its items can still give up.
    """

    def __init__(
        self,
        run: Callable[[list[Item]], None],
        workers: Executor | None = None,
        is_busy: Callable[[], bool] = bool,
    ) -> None:
        self._is_busy = is_busy
        self._run = run
        self._workers = workers
        self._changed = threading.Condition(threading.Lock())
        self._waiting: list[_Ticket[Item]] = []
        self._led = False

    def submit(self, item: Item, cancel: Cancel) -> None:
        """Wait until it has run, on this thread if no other leads."""
        ticket = _Ticket(item, cancel)
        with self._changed:
            self._waiting.append(ticket)
            while self._led and not ticket.done:
                self._changed.wait(POLL_SECONDS)
                if cancel.stopped and not ticket.taken:
                    self._waiting.remove(ticket)
                    raise_if_stopped(cancel)
            if leads := not ticket.done:
                self._led = True
        if leads and self._lead(ticket):
            self._hand_to_worker()
        if ticket.error:
            try:
                raise ticket.error
            finally:
                ticket.error = None  # Or the traceback would hold the item's memory in a cycle.

    def submit_later(self, item: Item, cancel: Cancel, report: Callable[[bool], None]) -> None:
        """Return at once. `report` is told whether it succeeded, but not its error."""
        with self._changed:
            self._waiting.append(_Ticket(item, cancel, report))
            was_led, self._led = self._led, True
        if not was_led:
            self._hand_to_worker()

    def report_stopped(self) -> None:
        """Fail the items that have given up in the queue, and have no thread to notice that."""
        with self._changed:
            stopped = [each for each in self._waiting if each.report and each.cancel.stopped]
            self._waiting = [each for each in self._waiting if each not in stopped]
        _report(stopped, False)

    def _hand_to_worker(self) -> None:
        def lead() -> None:
            while self._lead(None):
                pass

        assert self._workers
        self._workers.submit(lead)

    def _lead(self, own: _Ticket[Item] | None) -> bool:
        """Run one batch. Says whether this thread still leads, for items that have no thread."""
        with self._changed:
            while self._is_busy() and not (own and own.cancel.stopped):
                self._changed.wait(_BUSY_POLL_SECONDS)
            if own and own.cancel.stopped:  # The others must not wait on its deadline.
                self._waiting.remove(own)
                batch = [own]
            else:
                batch, self._waiting = self._waiting, []
            for ticket in batch:
                ticket.taken = True
        try:
            if (succeeded := self._attempt(batch)) or len(batch) == 1:
                _report(batch, succeeded)
            else:
                self._run_alone(batch, own)
        finally:
            with self._changed:
                for ticket in batch:
                    ticket.done = True
                self._led = leads = any(ticket.report for ticket in self._waiting)
                self._changed.notify_all()
        return leads

    def _run_alone(self, tickets: list[_Ticket[Item]], own: _Ticket[Item] | None) -> None:
        # An item may wait for what an earlier one's caller holds, so this thread's goes last.
        for ticket in sorted(tickets, key=lambda each: each is own):
            _report([ticket], self._attempt([ticket]))
            with self._changed:
                ticket.done = True
                self._changed.notify_all()

    def _attempt(self, batch: list[_Ticket[Item]]) -> bool:
        try:
            if batch:
                self._run([ticket.item for ticket in batch])
        except Exception as error:
            if len(batch) == 1 and not batch[0].report:
                batch[0].error = error
            return False
        return True


def _report(tickets: list[_Ticket[Item]], succeeded: bool) -> None:
    for ticket in tickets:
        try:
            if ticket.report:
                ticket.report(succeeded)
        except Exception:  # The others must still hear.
            _log.exception("could not end a call")
