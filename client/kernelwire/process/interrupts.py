"""How one thread cancels the call that another is making."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterator


class Interrupt:
    """Cancels the blocking call that runs with it in `current_interrupt`."""

    def __init__(self) -> None:
        self.fired = False
        self.made_at = time.monotonic()
        self._lock = threading.Lock()
        self._cancel: Callable[[], object] | None = None

    def fire(self) -> None:
        with self._lock:
            self.fired = True
            if self._cancel:
                self._cancel()

    def aim_at(self, cancel: Callable[[], object] | None) -> None:
        with self._lock:
            self._cancel = cancel
            if cancel and self.fired:
                cancel()


current_interrupt = contextvars.ContextVar[Interrupt | None]("interrupt", default=None)


@contextlib.contextmanager
def on_failure(cancel: Callable[[], object]) -> Iterator[None]:
    """Call `cancel` if the block raises, or as soon as it is interrupted."""
    interrupt = current_interrupt.get()
    try:
        if interrupt:
            interrupt.aim_at(cancel)
        yield
    except BaseException:
        cancel()
        raise
    finally:
        if interrupt:
            interrupt.aim_at(None)
