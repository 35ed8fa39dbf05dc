"""The stages of an export, on standard error."""

import contextlib
import io
import logging
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from kernelwire_command.text import printable

_TICK_SECONDS = 0.5


class Progress:
    def __init__(self) -> None:
        self._stream = stream = sys.stderr

        class Bar(tqdm):  # type: ignore[type-arg]
            """Shows only on a terminal, and leaves nothing behind."""

            def __init__(self, *arguments: Any, **options: Any) -> None:
                options.pop("name", None)  # The hub's own bars take one.
                options.update(file=stream, leave=False, disable=not stream.isatty())
                super().__init__(*arguments, **options)

        self.bar = Bar

    @contextlib.contextmanager
    def stage(self, title: str) -> Iterator[None]:
        """A terminal gets a running clock. What libraries print meanwhile is dropped."""
        title, start, done = printable(title), time.monotonic(), threading.Event()
        if not self._stream.isatty():
            print(f"{title}...", file=self._stream, flush=True)
        with self.bar(desc=title, bar_format="{desc}... {elapsed}") as clock, _silence():

            def tick() -> None:
                while not done.wait(_TICK_SECONDS):
                    clock.refresh()

            (ticker := threading.Thread(target=tick, daemon=True)).start()
            try:
                yield
            finally:
                done.set()
                ticker.join()
        if self._stream.isatty():
            print(f"{title}: {time.monotonic() - start:.1f} s", file=self._stream)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    logging.disable()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)
