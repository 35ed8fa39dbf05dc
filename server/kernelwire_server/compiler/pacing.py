"""Lets other threads have the GIL while a long compilation runs."""

import contextlib
import gc
import os
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

# Python would switch only after 5 ms, and a call waits for the GIL several times.
_TURN_SECONDS = 0.001
_NEVER = 2**31 - 1

_own_threshold = gc.get_threshold()[2]
"""The process's threshold for full collections, while they are put off."""


def paced(items: Iterable[T]) -> Iterator[T]:
    turn_ends = time.monotonic() + _TURN_SECONDS
    for item in items:
        yield item
        if time.monotonic() > turn_ends:
            time.sleep(0)
            turn_ends = time.monotonic() + _TURN_SECONDS


@contextlib.contextmanager
def no_full_collections() -> Iterator[None]:
    """Each would hold the GIL while it walks a plan's objects, none of which is garbage.

    They resume when the compilation that put them off ends, so overlapping ones can't starve them.
    """
    global _own_threshold
    young, middle, old = gc.get_threshold()
    if old == _NEVER:
        yield
        return
    _own_threshold = old
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        _resume_collections()


def _resume_collections() -> None:
    young, middle, old = gc.get_threshold()
    if old == _NEVER:
        gc.set_threshold(young, middle, _own_threshold)


os.register_at_fork(after_in_child=_resume_collections)
