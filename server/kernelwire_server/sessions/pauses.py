"""Lets a call wait with no thread.

The code of a call is a generator, which yields a `Pause` wherever it would wait. Its connection
then lets the thread go, and runs the rest on another once the pause has ended.
"""

import threading
from collections.abc import Callable, Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")


class Pause:
    def __init__(self, is_long: bool, nbytes: int = 0) -> None:
        self.is_long = is_long
        """It waits for other callers, and so must also end when its own gives up."""
        self.nbytes = nbytes
        """What the call holds meanwhile."""
        self.is_quick = False
        """What is left of the call is so quick that any thread may run it."""
        self._lock = threading.Lock()
        self._ended = False
        self._resume: Callable[[], object] | None = None

    def end(self) -> None:
        """From any thread, and any number of times."""
        with self._lock:
            resume, self._resume, self._ended = self._resume, None, True
        if resume:
            resume()

    def then(self, resume: Callable[[], object]) -> None:
        """`resume` is called once, on the thread that ends the pause, so it must not wait."""
        with self._lock:
            if not self._ended:
                self._resume = resume
                return
        resume()


Steps: TypeAlias = Generator[Pause, None, T]
