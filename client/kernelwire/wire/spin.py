"""Waits for a socket without sleeping, for a moment: an idle core is slow to wake."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_SPIN_SECONDS = 0.0005
_MOST_SKIPPED = 64


class Spin:
    """It spins less and less often while that is in vain, as it is when the cores are busy."""

    def __init__(self) -> None:
        self._skipped = self._to_skip = 0

    def until(self, poll: Callable[[int], list[T]]) -> list[T]:
        """What `poll(0)` finds, or nothing."""
        if self._to_skip:
            self._to_skip -= 1
            return []
        end = time.monotonic() + _SPIN_SECONDS
        while not (ready := poll(0)):
            os.sched_yield()  # The other side may be waiting for this core.
            if time.monotonic() > end:
                self._to_skip = self._skipped = min(2 * self._skipped + 1, _MOST_SKIPPED)
                return []
        self._skipped //= 2
        return ready
