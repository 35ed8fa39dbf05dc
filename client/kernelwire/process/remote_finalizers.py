"""Does a client's chores in the background, such as freeing results that were dropped."""

import contextlib
import functools
import queue
import threading
import time
from collections.abc import Callable

from kernelwire.errors import DeadlineExceeded, Error, ResourceExhausted, Unavailable
from kernelwire.process import threads
from kernelwire.process.finalizers import when_dropped

Chore = Callable[[], None]

# A busy client's next call does the chore for free, so the remote_finalizers waits for that.
_DELAY_SECONDS = 0.05


class RemoteFinalizers:
    def __init__(self) -> None:
        self._chores: queue.SimpleQueue[Chore | None] = threads.new_queue()
        self._unstarted = threading.Lock()
        self._stopped = False
        when_dropped(self, functools.partial(self._chores.put, None))

    def stop(self) -> None:
        self._stopped = True
        self._chores.put(None)

    def start(self) -> None:
        if self._unstarted.acquire(blocking=False):
            threads.start(functools.partial(_work, self._chores), "remote-finalizers")

    def soon(self, chore: Chore) -> None:
        """A chore that can't reach the server is tried again."""
        if not self._stopped:
            self._chores.put(chore)


def _work(chores: "queue.SimpleQueue[Chore | None]") -> None:
    while _do_batch(chores):
        pass


def _do_batch(chores: "queue.SimpleQueue[Chore | None]") -> bool:
    batch = {chores.get()}
    time.sleep(_DELAY_SECONDS)
    while not chores.empty():
        batch.add(chores.get())
    if None in batch:
        return False
    for chore in filter(None, batch):
        # Otherwise the session or the client is gone, and the chore with it.
        with contextlib.suppress(Error, ValueError):
            try:
                chore()
            except (Unavailable, DeadlineExceeded, ResourceExhausted):
                chores.put(chore)
    return True
