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
        self.waiting: dict[str, set[Wake]] = {}

    def add(self, name: str, wake: Wake) -> None:
        """Ask before looking at the tensor, so that no commit comes between the two."""
        with self._lock:
            self.waiting.setdefault(name, set()).add(wake)

    def remove(self, name: str, wake: Wake) -> None:
        with self._lock:
            waiting = self.waiting.get(name, set())
            waiting.discard(wake)
            if not waiting:
                self.waiting.pop(name, None)

    def wake(self, names: Iterable[str] | None = None) -> None:
        """Those of these tensors, or of all."""
        if not self.waiting:
            return
        with self._lock:
            names = list(self.waiting) if names is None else names
            woken = [wake for name in names for wake in self.waiting.pop(name, ())]
        for wake in woken:
            wake()
