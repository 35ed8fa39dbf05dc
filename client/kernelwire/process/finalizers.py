"""As `weakref.finalize`, but no Python runs where the object dies.

A Ctrl-C there would be swallowed, and would cut the action short. Actions run at the start of the
next call, or else a moment later on a thread of their own, and must not block.
"""

import collections
import contextlib
import functools
import os
import queue
import time
import weakref
from collections.abc import Callable

from kernelwire.process import threads

_DELAY_SECONDS = 0.02

_watched: dict[int, tuple[Callable[[], object], object, object]] = {}
_dropped: collections.deque[object] = collections.deque()
_later: set[Callable[[], object]] = set()


def when_dropped(thing: object, action: Callable[[], object]) -> None:
    dropped = weakref.ref(thing, _dropped.append)
    _watched[id(dropped)] = action, dropped, weakref.ref(thing, _alarm().put)


def later(action: Callable[[], object]) -> None:
    """A moment from now, and not at the next call."""
    _later.add(action)
    _alarm().put(action)


def due() -> bool:
    return bool(_dropped)


def catch_up() -> None:
    """Not from a finalizer, which may still use what is being collected with it."""
    while _dropped and not threads.alone():
        with contextlib.suppress(IndexError):  # Another thread is catching up too.
            _watched.pop(id(_dropped.popleft()))[0]()


@functools.cache
def _alarm() -> "queue.SimpleQueue[object]":
    """Anything put here wakes the thread."""
    alarm = threads.new_queue()
    threads.start(functools.partial(_work, alarm), "finalizers")
    return alarm


def _work(alarm: "queue.SimpleQueue[object]") -> None:
    while alarm.get():
        time.sleep(_DELAY_SECONDS)
        while not alarm.empty():
            alarm.get()
        while _later:
            _later.pop()()
        catch_up()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_alarm.cache_clear)
