"""Who wants to know when a session's tensors change."""

import threading
from collections.abc import Callable, Iterable
from typing import TypeAlias

Wake: TypeAlias = Callable[[], None]
"""It runs on the writer's thread, so it must not wait."""


class Followers:
    """Each is woken once, and then asks again. So those that are behind cost a writer nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[str, set[Wake]] = {}

    def add(self, name: str, wake: Wake) -> None:
        """Hold the session's lock, so that no commit comes between looking and asking."""
        with self._lock:
            self._waiting.setdefault(name, set()).add(wake)

    def remove(self, name: str, wake: Wake) -> None:
        with self._lock:
            waiting = self._waiting.get(name, set())
            waiting.discard(wake)
            if not waiting:
                self._waiting.pop(name, None)

    def wake(self, names: Iterable[str] | None = None) -> None:
        """Those of these tensors, or of all."""
        if not self._waiting:
            return
        with self._lock:
            names = list(self._waiting) if names is None else names
            woken = [wake for name in names for wake in self._waiting.pop(name, ())]
        for wake in woken:
            wake()
