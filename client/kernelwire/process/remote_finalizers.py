"""Finalizers that must call the server, such as to free a result. They get their own thread."""

import contextlib
import functools
import queue
import threading
import time
from collections.abc import Callable

from kernelwire.errors import Error
from kernelwire.process import threads
from kernelwire.process.finalizers import when_dropped

Action = Callable[[], None]

# A busy client's next call does the work for free, so the thread waits for that.
_DELAY_SECONDS = 0.05


class RemoteFinalizers:
    def __init__(self) -> None:
        self._actions: queue.SimpleQueue[Action | None] = threads.new_queue()
        self._unstarted = threading.Lock()
        self._stopped = False

    def stop(self) -> None:
        self._stopped = True
        self._actions.put(None)

    def start(self) -> None:
        if self._unstarted.acquire(blocking=False):
            when_dropped(self, functools.partial(self._actions.put, None))
            threads.start(functools.partial(_work, self._actions), "remote-finalizers")

    def soon(self, action: Action) -> None:
        if not self._stopped:
            self._actions.put(action)


def _work(actions: "queue.SimpleQueue[Action | None]") -> None:
    while _run_batch(actions):
        pass


def _run_batch(actions: "queue.SimpleQueue[Action | None]") -> bool:
    batch = {actions.get()}
    time.sleep(_DELAY_SECONDS)
    while not actions.empty():
        batch.add(actions.get())
    if None in batch:
        return False
    for action in filter(None, batch):
        with contextlib.suppress(Error, ValueError):  # The client has just been closed.
            action()
    return True
