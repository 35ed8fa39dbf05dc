"""A pool of threads that grows and shrinks with its work."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 5
_Task = tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]


class Workers(Executor):
    """Starts a thread whenever none is idle, and lets idle ones end.

    Every open stream holds a thread, so a fixed pool would let idle clients starve the rest. The
    gateway refuses streams well before `most` threads exist.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._lock = threading.Lock()
        self._threads = 0
        self._idle: list[queue.SimpleQueue[_Task | None]] = []
        self._backlog: list[_Task] = []

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        task = (future, fn, args)
        with self._lock:
            if self._idle:
                self._idle.pop().put(task)  # The newest, so that the others can time out.
            elif self._threads < self._most and self._start_thread(task):
                self._threads += 1
            else:
                self._backlog.append(task)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().put(None)

    def _start_thread(self, task: _Task) -> bool:
        inbox: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        inbox.put(task)
        try:
            threading.Thread(target=self._work, args=(inbox,), daemon=True).start()
        except RuntimeError:  # The system's limit. Raising would end gRPC's one polling thread.
            return False
        return True

    def _work(self, inbox: "queue.SimpleQueue[_Task | None]") -> None:
        while self._run_next(inbox):
            with self._lock:
                if self._backlog:
                    inbox.put(self._backlog.pop(0))
                else:
                    self._idle.append(inbox)
        with self._lock:
            self._threads -= 1

    def _run_next(self, inbox: "queue.SimpleQueue[_Task | None]") -> bool:
        try:
            task = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with self._lock:
                if inbox in self._idle:
                    self._idle.remove(inbox)
                    return False
            task = inbox.get()
        if task is None:
            return False
        future, fn, args = task
        try:
            future.set_result(fn(*args))
        except Exception as error:
            future.set_exception(error)
        return True
