"""As `weakref.finalize`, but no Python runs where the object dies.

A Ctrl-C there would be swallowed, and would cut the action short. Actions run at the start of the
next call, or else a moment later on a thread of their own, and must not block.
"""

import collections
import contextlib
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable

from kernelwire import threads

_DELAY_SECONDS = 0.02

_watched: dict[int, tuple[Callable[[], object], object, object]] = {}
_dropped: collections.deque[object] = collections.deque()


class _Reaper:
    def __init__(self) -> None:
        self.wake: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._unstarted = threading.Lock()

    def start(self) -> None:
        if self._unstarted.acquire(blocking=False):
            threads.start(self._work, "finalizers")

    def _work(self) -> None:
        while self.wake.get():
            time.sleep(_DELAY_SECONDS)
            while not self.wake.empty():
                self.wake.get()
            catch_up()


_reaper = _Reaper()


def when_dropped(thing: object, action: Callable[[], object]) -> None:
    dropped = weakref.ref(thing, _dropped.append)
    _watched[id(dropped)] = action, dropped, weakref.ref(thing, _reaper.wake.put)
    _reaper.start()


def catch_up() -> None:
    """Not from a finalizer, which may still use what is being collected with it."""
    while _dropped and not threads.alone():
        with contextlib.suppress(IndexError):  # Another thread is catching up too.
            _watched.pop(id(_dropped.popleft()))[0]()


def _in_child() -> None:
    global _reaper
    _reaper = _Reaper()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
