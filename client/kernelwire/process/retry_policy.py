"""How long a call may take, and when it is tried again."""

import contextlib
import contextvars
import numbers
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from kernelwire.errors import Cancelled, InvalidArgument, Reason, ResourceExhausted, Unavailable
from kernelwire.process.interrupts import current_interrupt

T = TypeVar("T")

# The server remembers a write for ten minutes, so a later retry could apply it again.
_RETRY_SECONDS = 540
_LONGEST_PAUSE_SECONDS = 0.25
_SLACK_SHARE, _MOST_SLACK_SECONDS = 0.05, 1

block_timeout = contextvars.ContextVar[tuple[float | None, ...]]("timeouts", default=())


@contextlib.contextmanager
def timeout(seconds: float | None) -> Iterator[None]:
    """Give each call in the block this timeout, in place of its client's."""
    token = block_timeout.set((check_timeout(seconds),))
    try:
        yield
    finally:
        block_timeout.reset(token)


def block_deadline() -> float | None:
    """By the enclosing `timeout` block, for a wait that a client's own timeout doesn't bound."""
    return RetryPolicy(None).deadline


def check_timeout(seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, numbers.Real) and seconds > 0):
        raise InvalidArgument(f"timeout is {seconds!r}; it must be a positive number of seconds")
    return None if seconds is None or seconds > 1e8 else float(seconds)


def slack(deadline: float) -> float:
    """The server enforces a deadline. In case it hangs, the client gives up this much later."""
    return min(max(deadline - time.monotonic(), 0) * _SLACK_SHARE, _MOST_SLACK_SECONDS)


class RetryPolicy:
    """One call's time, across its attempts."""

    def __init__(self, default_timeout: float | None, retries: bool = True) -> None:
        (seconds,) = block_timeout.get() or (default_timeout,)
        self.deadline: float | None = None
        if seconds is not None:
            # An awaited call may have queued for a thread, and that time counts.
            interrupt = current_interrupt.get()
            self.deadline = (interrupt.made_at if interrupt else time.monotonic()) + seconds
        self.attempts = 0
        self.retries = retries

    def remaining(self) -> float | None:
        return None if self.deadline is None else max(self.deadline - time.monotonic(), 0)

    def backstop(self) -> float | None:
        return None if self.deadline is None else self.deadline + slack(self.deadline)

    def lock_timeout(self) -> float:
        """`remaining`, as a lock's `acquire` takes it."""
        remaining = self.remaining()
        return -1 if remaining is None else min(remaining, threading.TIMEOUT_MAX)

    def retry(self, attempt: Callable[[], T], restart_seconds: float) -> T:
        """Call `attempt` until the server is available. Writes carry ids that make this safe.

        Without a deadline, it waits `restart_seconds` for that.
        """
        give_up_at, self.attempts = self._last_retry(), 0
        while True:
            self.raise_if_interrupted()
            self.attempts += 1
            try:
                return attempt()
            except Unavailable as failure:
                error = failure
            except ResourceExhausted as failure:
                if failure.reason is not Reason.NO_ROOM_TO_WAIT:
                    raise
                left = self.remaining()
                time.sleep(self._pause() if left is None else min(self._pause(), left))
                give_up_at = self._last_retry()  # So far the write has not been applied.
                continue
            if not self.retries:
                raise error
            self.raise_if_interrupted()
            now = time.monotonic()
            give_up_at = give_up_at or now + restart_seconds
            # A last attempt with no time to connect would hide the outage behind a deadline.
            if now + 2 * self._pause() >= give_up_at:
                raise error
            time.sleep(self._pause())

    def _last_retry(self) -> float | None:
        return self.deadline and min(self.deadline, time.monotonic() + _RETRY_SECONDS)

    def _pause(self) -> float:
        return min(0.005 * 2.0 ** min(self.attempts, 10), _LONGEST_PAUSE_SECONDS)

    def raise_if_interrupted(self) -> None:
        if (interrupt := current_interrupt.get()) and interrupt.fired:
            raise Cancelled("the call was cancelled")
