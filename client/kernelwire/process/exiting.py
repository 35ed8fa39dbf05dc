"""Work that the process must finish before it ends, and failing the process if that goes wrong.

`atexit` won't do alone: workers of `multiprocessing` skip it, and a handler can't set the status.
"""

import atexit
import contextlib
import functools
import os
import signal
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
        if not _is_a_worker():
            atexit.register(finish_and_check)
            return
        try:
            threading.Thread(target=watch, name=_NAME, daemon=False).start()
        except RuntimeError:  # Python 3.12.0 to 3.12.2 start no more threads by now.
            finish_and_check()

    atexit.register(check, True)
    try:
        threading._register_atexit(begin)  # type: ignore[attr-defined]
    except RuntimeError:  # The main thread has ended already.
        begin()


def before_termination(finish: Callable[[], object]) -> None:
    """A `multiprocessing.Pool` ends its workers with SIGTERM, even when all has gone well."""

    def handle(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            finish()
        finally:
            signal.raise_signal(number)

    if _is_a_worker() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with contextlib.suppress(ValueError):  # Only the main thread may.
            signal.signal(signal.SIGTERM, handle)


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
    if not (sys.is_finalizing() or _is_a_worker()):
        for name in "stderr", "__stderr__":  # A later handler may put the second in the first.
            setattr(sys, name, _Unflushable(getattr(sys, name)))
        return
    try:  # Nothing that follows here would heed that stream.
        sys.stdout.flush()
    finally:
        os._exit(_STATUS)


class _Unflushable:
    """A stream whose last flush fails, which gives `_STATUS`."""

    closed = False

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        self._stream.flush()
        if sys.is_finalizing():
            raise OSError


def _is_a_worker() -> bool:
    """Whether `multiprocessing` started this process."""
    module = sys.modules.get("multiprocessing.process")
    return bool(module and module.parent_process())


def _is_awaited(thread: threading.Thread) -> bool:
    return not thread.daemon and thread.is_alive() and thread.name != _NAME


def _in_child() -> None:
    global _main_has_ended, _all_have_ended
    _main_has_ended = _all_have_ended = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
