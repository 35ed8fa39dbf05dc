"""A session's running loops by their ids, so that a later request can stop one."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kernelwire_server._native import Cancel
from kernelwire_server.sessions.locks import holding


class _Loop(NamedTuple):
    stop: Callable[[], None]
    turn: threading.Lock
    """Held during each turn. Loops with one id share it."""


class Loops:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_id: dict[str, list[_Loop]] = {}

    @contextlib.contextmanager
    def running(
        self, id: str, stop: Callable[[], None], cancel: Cancel
    ) -> Iterator[threading.Lock]:
        """Gives the lock for its turns, once the earlier ones with its id can commit no more."""
        if not id:
            yield threading.Lock()
            return
        with self._lock:
            alike = self._by_id.setdefault(id, [])
            earlier = alike.copy()
            alike.append(loop := _Loop(stop, earlier[0].turn if earlier else threading.Lock()))
        try:
            for each in earlier:
                each.stop()
            with holding(loop.turn, cancel):
                pass
            yield loop.turn
        finally:
            with self._lock:
                alike.remove(loop)
                if not alike:
                    del self._by_id[id]
