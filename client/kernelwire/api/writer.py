"""Appends rows in batches, from a thread of its own."""

import collections
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Self

from kernelwire.errors import Cancelled, DeadlineExceeded, Error, FailedPrecondition, Unavailable
from kernelwire.inputs.arrays import Input
from kernelwire.inputs.rows import Cell, Kind, copy_row, row_bytes, stacked
from kernelwire.process.patience import block_deadline
from kernelwire.tracing.operators import TensorLike
from kernelwire.transport.connection import Connection

_BATCH_BYTES, _BATCH_ROWS = 1 << 20, 8192
_MOST_BATCHES = 4
_DELAY_SECONDS = 0.002
# The thread is no daemon, so that Python's exit waits for the last rows. It ends once it is idle.
_IDLE_SECONDS = 0.1
# A signal that another thread received doesn't end the main thread's wait.
_WAKE_SECONDS = 0.1

_log = logging.getLogger(__name__)
_sending: set["Batching"] = set()
"""The writers that have a thread."""


class _Batch:
    """Rows of one kind. So a row of the wrong shape or dtype takes no earlier one with it."""

    def __init__(self, kinds: list[Kind], nbytes: int) -> None:
        self.kinds = kinds
        self.cells: list[Cell] = []
        self.most_cells = len(kinds) * min(max(_BATCH_BYTES // (nbytes or 1), 1), _BATCH_ROWS)
        self.due = time.monotonic() + _DELAY_SECONDS

    def __len__(self) -> int:
        return len(self.cells) // len(self.kinds)

    def columns(self) -> list[Input]:
        return [
            stacked(kind, self.cells[at :: len(self.kinds)]) for at, kind in enumerate(self.kinds)
        ]


class Batching:
    """What writers share. Rows land in order, and none lands after one that failed."""

    def __init__(self, connection: Connection, extend: Callable[..., object]) -> None:
        """`extend` takes a block of rows for each column."""
        self.landed = 0
        """How many rows the server has acknowledged."""
        self._connection = connection
        self._extend = extend
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._batches: collections.deque[_Batch] = collections.deque()
        self._open: _Batch | None = None
        self._sender: threading.Thread | None = None
        self._failure: Exception | None = None
        self._unreported: weakref.finalize[Any, Batching] | None = None
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: object, traceback: object) -> None:
        try:
            self.close()
        except Error as error:
            if not isinstance(failure, BaseException):
                raise
            failure.add_note(f"The writer failed too: {error}")

    def flush(self) -> None:
        """Wait until every row so far has landed."""
        if self._batches:
            self._connection.check_usable()
            self._drain()
        self._raise_if_failed()

    def close(self) -> None:
        """Flush, and take no more rows. An error that was raised before is not raised again."""
        closed, self._closed = self._closed, True
        reported = self._unreported and not self._unreported.alive
        if not (closed or reported):
            self.flush()

    def _drain(self) -> None:
        deadline = block_deadline()
        with self._lock:
            self._seal()
            last = self._batches[-1] if self._batches else None
            while last in self._batches:
                self._wait(deadline)

    def _add(self, kinds: list[Kind], cells: list[Cell]) -> bool:
        """False if the writer is too far ahead to take the row."""
        with self._lock:
            batch = self._open
            if batch is None or batch.kinds != kinds:
                return self._begin(kinds, cells)
            batch.cells += cells
            if len(batch.cells) >= batch.most_cells:
                self._seal()
        return True

    def _begin(self, kinds: list[Kind], cells: list[Cell]) -> bool:
        self._connection.check_usable()
        self._seal()
        if len(self._batches) >= _MOST_BATCHES:
            return False
        self._raise_if_failed()
        if self._closed:
            raise FailedPrecondition("the writer is closed")
        batch = _Batch(kinds, row_bytes(cells))
        batch.cells += cells
        self._batches.append(batch)
        self._open = batch if len(cells) < batch.most_cells else None
        self._rouse()
        main = threading.main_thread()
        if threading.current_thread() is main and not main.is_alive():
            # At exit, Python waits for no new thread.
            self._seal()
            while self._batches:
                self._wait(None)
            self._raise_if_failed()
        return True

    def _wait_for_room(self) -> None:
        deadline = block_deadline()
        with self._lock:
            while len(self._batches) >= _MOST_BATCHES:
                self._wait(deadline)

    def _seal(self) -> None:
        if self._open is not None:
            self._open = None
            self._changed.notify_all()

    def _wait(self, deadline: float | None) -> None:
        if deadline and time.monotonic() > deadline:
            raise DeadlineExceeded(
                f"the deadline passed with {self.landed} rows landed; the writer is still sending"
            )
        self._rouse()  # In case a Ctrl-C came between a batch and its thread.
        self._changed.wait(_WAKE_SECONDS)

    def _rouse(self) -> None:
        if self._sender is None:
            thread = threading.Thread(target=self._send, name="kernelwire-writer", daemon=False)
            thread.start()
            self._sender = thread
            _sending.add(self)
        self._changed.notify_all()

    def _send(self) -> None:
        while (batch := self._next_batch()) is not None:
            try:
                self._extend(*batch.columns())
            except Exception as error:
                with self._lock:
                    self._failure, self._open = _told(error, self.landed, len(batch)), None
                    message = "a writer lost rows, and nothing raised its error: %s"
                    self._unreported = weakref.finalize(self, _log.error, message, str(error))
                    self._batches.clear()
                    self._changed.notify_all()
            else:
                with self._lock:
                    self.landed += len(self._batches.popleft())
                    self._changed.notify_all()

    def _next_batch(self) -> _Batch | None:
        with self._lock:
            if self._sender is not threading.current_thread():  # A Ctrl-C came as it started.
                return None
            if not self._changed.wait_for(lambda: self._batches, _IDLE_SECONDS):
                self._sender = None
                _sending.discard(self)
                return None
            batch = self._batches[0]
            self._changed.wait_for(lambda: self._open is not batch, batch.due - time.monotonic())
            if self._open is batch:
                self._open = None
            return batch

    def _raise_if_failed(self) -> None:
        if self._failure and self._unreported:
            self._unreported.detach()
            raise self._failure


class Writer(Batching):
    """Appends to one accumulator. Threads may share it."""

    def append(self, row: TensorLike) -> None:
        """Copy the row, to be sent shortly. It blocks while the writer is too far ahead."""
        kinds, cells = self._copied(row)
        while not self._add(kinds, cells):
            self._wait_for_room()

    @staticmethod
    def _copied(row: TensorLike) -> tuple[list[Kind], list[Cell]]:
        kinds: list[Kind] = []
        cells: list[Cell] = []
        copy_row("row", row, kinds, cells)
        return kinds, cells


def drain_writers(connection: Connection) -> None:
    for writer in _sending.copy():
        if writer._connection is connection:
            writer._drain()


def _in_child() -> None:
    """So that an `append` gets as far as finding that the client is the parent's."""
    while _sending:
        writer = _sending.pop()
        writer._lock, writer._open = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)


def _told(error: Exception, landed: int, count: int) -> Exception:
    in_doubt = isinstance(error, Unavailable | DeadlineExceeded | Cancelled)
    doubt = f"the next {count} all did or none did, " if in_doubt else ""
    error.args = (f"{error} (the writer's first {landed} rows landed, {doubt}and no later ones)",)
    return error
