"""Work that the process must finish before it ends, and failing the process if that goes wrong.

`atexit` won't do: a child of `multiprocessing` skips it, and its handlers can't set the status.
"""

import atexit
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

_STATUS = 120  # Python's own, for output that it could not flush at exit.
_NAME = "kernelwire-exit"

# `main_thread().is_alive()` would tell the first, but a Ctrl-C in it marks that thread as dead.
_main_has_ended = _all_have_ended = False


@functools.cache
def after_threads(finish: Callable[[], object], check: Callable[[bool], object]) -> None:
    """Run `finish` and then `check(False)` once every thread but the daemons has ended.

    If a Ctrl-C ends Python's wait for that, `check(True)` runs at once.
    """

    def watch() -> None:
        while others := list(filter(_is_awaited, threading.enumerate())):
            others[0].join()
        finish_and_check()

    def finish_and_check() -> None:
        global _all_have_ended
        _all_have_ended = True
        finish()
        atexit.unregister(check)
        check(False)

    def begin() -> None:
        global _main_has_ended
        _main_has_ended = True
        try:
            threading.Thread(target=watch, name=_NAME, daemon=False).start()
        except RuntimeError:  # Python 3.12.0 to 3.12.2 start no more threads by now.
            atexit.register(finish_and_check)

    atexit.register(check, True)
    try:
        threading._register_atexit(begin)  # type: ignore[attr-defined]
    except RuntimeError:  # The main thread has ended already.
        begin()


def in_handler() -> bool:
    """Whether this is an `atexit` handler or a last finalizer. Python ignores their errors."""
    return _main_has_ended and threading.get_ident() == threading.main_thread().ident


def too_late() -> bool:
    """Whether nothing would wait for work that goes to the background now."""
    return _all_have_ended or in_handler()


def fail(cause: str) -> None:
    """Make the exit status say so. Other handlers still run, and files are still closed."""
    with contextlib.suppress(OSError, ValueError):
        print(cause, file=sys.stderr, flush=True)
    children = sys.modules.get("multiprocessing.process")
    if not (sys.is_finalizing() or (children and children.parent_process())):
        sys.stderr = _Unflushable(sys.stderr)
        return
    try:  # Nothing that follows here would heed that stream.
        sys.stdout.flush()
    finally:
        os._exit(_STATUS)


class _Unflushable:
    """A stream whose last flush fails, which gives `_STATUS`."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        self._stream.flush()
        if sys.is_finalizing():
            raise OSError


def _is_awaited(thread: threading.Thread) -> bool:
    return not thread.daemon and thread.is_alive() and thread.name != _NAME


def _in_child() -> None:
    global _main_has_ended, _all_have_ended
    _main_has_ended = _all_have_ended = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
