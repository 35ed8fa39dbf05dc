"""Which thread a call runs on.

Python runs signal handlers on the main thread and finalizers on any, between any two bytecodes.
gRPC's own Python survives neither: an exception there can leave a lock held for good, and a
finalizer can wait for the very thread that it interrupted.
"""

import _queue
import _thread
import atexit
import contextlib
import contextvars
import functools
import gc
import math
import operator
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any, ParamSpec, TypeVar

from kernelwire.errors import DeadlineExceeded, FailedPrecondition
from kernelwire.process.interrupts import Interrupt, current_interrupt

P = ParamSpec("P")
T = TypeVar("T")

# A signal that another thread received doesn't end the main thread's wait.
WAKE_SECONDS = 0.1
# A call that does end at its deadline has a more telling error.
_GRACE_SECONDS = 0.2
MOST_TOGETHER = 4
_IDLE_SECONDS = 1

_deadlines = contextvars.ContextVar[list[float] | None]("deadlines", default=None)
"""On a helper, those that the thread which waits for it watches."""


class _Collecting(threading.local):
    """Notes each phase of a collection without running Python, which could swallow a Ctrl-C."""

    now = False
    start = property(operator.methodcaller("__setattr__", "now", True))
    stop = property(operator.methodcaller("__setattr__", "now", False))


_collecting = _Collecting()
_note_phase = functools.partial(getattr, _collecting)
gc.callbacks.append(_note_phase)
if threading.local.__module__ != "_thread":  # gevent's own raises once Python is exiting.
    atexit.register(gc.callbacks.remove, _note_phase)


def alone() -> bool:
    """Whether this is a finalizer that must wait for no other thread, nor for its locks."""
    return sys.is_finalizing() or _collecting.now


def check_not_green() -> None:
    """gRPC waits outside Python, where it would stop every greenlet."""
    if _under_gevent() and not sys.modules["grpc._cython.cygrpc"].g_gevent_activated:
        raise FailedPrecondition(
            "gevent has patched threading; call grpc.experimental.gevent.init_gevent() after "
            "patching and before connecting"
        )
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.is_monkey_patched("thread"):
        raise FailedPrecondition(
            "eventlet has patched threading, and gRPC needs real threads; patch with thread=False"
        )


def _under_gevent() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


def new_queue() -> "queue.SimpleQueue[Any]":
    """gevent may patch `queue` and leave threads real, and its queues don't work between those."""
    return queue.SimpleQueue() if _under_gevent() else _queue.SimpleQueue()


def start(target: Callable[[], object], name: str) -> bool:
    """Start a daemon thread in one step, with no wait. Says whether it could."""

    def begin() -> None:
        try:
            threading.Thread(target=target, name=f"kernelwire-{name}", daemon=True).start()
        except RuntimeError:  # This was the last thread to be had.
            target()

    return _spawn(begin)


def can_start() -> bool:
    """Python 3.12 starts no thread in `atexit`, and a channel never recovers from finding out."""
    return _spawn(int)


def _spawn(target: Callable[[], object]) -> bool:
    if not sys.is_finalizing():
        with contextlib.suppress(RuntimeError):
            _thread.start_new_thread(target, ())
            return True
    return False


def shielded(function: Callable[P, T]) -> Callable[P, T]:
    """On the main thread, run it on a helper. A Ctrl-C ends the wait and cancels the call."""

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if alone():  # The call that a finalizer interrupted may be cancelled, and this one isn't.
            context = contextvars.copy_context()
            context.run(current_interrupt.set, None)
            return context.run(function, *arguments, **options)
        if threading.get_ident() != threading.main_thread().ident:
            return function(*arguments, **options)
        return _on_a_helper(functools.partial(function, *arguments, **options))

    return call


def bounded(work: Callable[[], T], deadline: float | None) -> T:
    """Stop waiting for it soon after the deadline, even if it goes on.

    gRPC heeds no deadline, cancellation or `close` while a peer that reads nothing has left one of
    its writes unfinished. So the work runs on a helper, which can be left behind.
    """
    if deadline is None or alone():
        return work()
    if (deadlines := _deadlines.get()) is None:
        return _on_a_helper(lambda: bounded(work, deadline))
    deadlines.append(deadline)
    try:
        return work()
    finally:
        deadlines.pop()


def _on_a_helper(work: Callable[[], T]) -> T:
    task = _Task(work)
    try:
        if not _hand_over(task):
            task.run()
            task.done.release()
        while not task.done.acquire(timeout=WAKE_SECONDS):
            if time.monotonic() > min(task.deadlines[:], default=math.inf) + _GRACE_SECONDS:
                raise DeadlineExceeded("the deadline passed before the server answered")
    except BaseException:
        task.abandon()
        raise
    if task.errors:
        raise task.errors.pop()
    result: T = task.results.pop()
    return result


class Helpers(Executor):
    """Unlike a pool's threads, these don't make Python's exit wait for a call that was given up."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> "Future[T]":
        future: Future[T] = Future()
        task = _Task(functools.partial(_fulfil, future, functools.partial(fn, *args, **kwargs)))
        if not _hand_over(task):
            task.run()
        return future


def _fulfil(future: "Future[T]", work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
            del future, work  # The error's traceback holds this frame.


def together(works: Sequence[Callable[[], object]]) -> None:
    """Run one on this thread and the others on helpers, and wait for them all."""
    tasks = [_Task(work) for work in works]
    for task in [task for task in tasks[1:] if not _hand_over(task)] + tasks[:1]:
        task.run()
        task.done.release()
    for task in tasks:
        task.done.acquire()
    for task in tasks:
        if task.errors:
            raise task.errors.pop()


class _Task:
    def __init__(self, work: Callable[[], object]) -> None:
        self.results: list[Any] = []
        self.errors: list[BaseException] = []
        self.done = threading.Lock()
        self.done.acquire()
        self.deadlines: list[float] = []
        self._work = [work]
        self._context = contextvars.copy_context()
        self._interrupt = current_interrupt.get() or Interrupt()
        self._context.run(current_interrupt.set, self._interrupt)
        self._context.run(_deadlines.set, self.deadlines)

    def run(self) -> None:
        results, errors = self.results, self.errors
        try:
            results.append(self._context.run(self._work.pop()))
        except BaseException as error:
            errors.append(error)
        del results, errors  # An error's traceback holds this frame.

    def abandon(self) -> None:
        """A prompt keeps its last traceback, which must not keep the call's results."""
        self.results, self.errors = [], []
        cancel(self._interrupt)


def cancel(interrupt: Interrupt) -> None:
    """Fire it from another thread, since cancelling runs gRPC's code too."""
    interrupt.fired = True
    if not start(interrupt.fire, "cancel"):
        interrupt.fire()


_idle: "list[queue.SimpleQueue[_Task]]" = []
"""The inboxes of the helpers that wait for work."""


def _hand_over(task: _Task) -> bool:
    try:
        inbox = _idle.pop()
    except IndexError:
        if not start(functools.partial(_help, inbox := new_queue()), "helper"):
            return False
    inbox.put(task)
    return True


def _help(inbox: "queue.SimpleQueue[_Task]") -> None:
    while True:
        try:
            task = inbox.get(timeout=_IDLE_SECONDS if len(_idle) > MOST_TOGETHER else None)
        except queue.Empty:
            with contextlib.suppress(ValueError):  # A task is on its way.
                return _idle.remove(inbox)
            continue
        task.run()
        _idle.append(inbox)
        task.done.release()
        del task


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
