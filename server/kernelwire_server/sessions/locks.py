"""How calls wait for each other. Every wait gives up when its call is stopped."""

import contextlib
import threading
from collections.abc import Iterator

from kernelwire_server._native import Cancel
from kernelwire_server.devices.device import raise_if_stopped

POLL_SECONDS = 0.02


@contextlib.contextmanager
def holding(lock: "threading.Lock | threading.Semaphore", cancel: Cancel) -> Iterator[None]:
    while not lock.acquire(True, POLL_SECONDS):
        raise_if_stopped(cancel)
    try:
        yield
    finally:
        lock.release()
