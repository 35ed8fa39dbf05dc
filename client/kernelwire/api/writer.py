"""Appends rows in batches, from a thread of its own."""

import collections
import threading
import time
from collections.abc import Callable
from typing import Self

from kernelwire.errors import Cancelled, DeadlineExceeded, Error, FailedPrecondition, Unavailable
from kernelwire.inputs.arrays import Input
from kernelwire.inputs.rows import Cell, Kind, copy_row, row_bytes, stacked
from kernelwire.tracing.operators import TensorLike
from kernelwire.transport.connection import Connection

_BATCH_BYTES, _BATCH_ROWS = 1 << 20, 8192
_MOST_BATCHES = 4
_DELAY_SECONDS = 0.002
# The thread is no daemon, so that Python's exit waits for the last rows. It ends once it is idle.
_IDLE_SECONDS = 0.1
# A signal that another thread received doesn't end the main thread's wait.
_WAKE_SECONDS = 0.1


class _Batch:
    """Rows of one kind. So a row that doesn't fit the tensor takes no earlier one with it."""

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
        self._reported = self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        try:
            self.close()
        except Error as error:
            if not isinstance(details[0], BaseException):
                raise
            details[0].add_note(f"The writer failed too: {error}")

    def flush(self) -> None:
        """Wait until every row so far has landed."""
        self._connection.check_usable()
        with self._lock:
            self._seal()
            last = self._batches[-1] if self._batches else None
            while last in self._batches:
                self._wait()
            self._raise_if_failed()

    def close(self) -> None:
        """Flush, and take no more rows. An error that was raised before is not raised again."""
        closed, self._closed = self._closed, True
        if not (closed or self._reported):
            self.flush()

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
        return True

    def _wait_for_room(self) -> None:
        with self._lock:
            while len(self._batches) >= _MOST_BATCHES:
                self._wait()

    def _seal(self) -> None:
        if self._open is not None:
            self._open = None
            self._changed.notify_all()

    def _wait(self) -> None:
        self._rouse()  # In case a Ctrl-C came between a batch and its thread.
        self._changed.wait(_WAKE_SECONDS)

    def _rouse(self) -> None:
        if self._sender is None:
            thread = threading.Thread(target=self._send, name="kernelwire-writer", daemon=False)
            thread.start()
            self._sender = thread
        self._changed.notify_all()

    def _send(self) -> None:
        while (batch := self._next_batch()) is not None:
            try:
                self._extend(*batch.columns())
            except Exception as error:
                with self._lock:
                    self._failure, self._open = _told(error, self.landed, len(batch)), None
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
                return None
            batch = self._batches[0]
            self._changed.wait_for(lambda: self._open is not batch, batch.due - time.monotonic())
            if self._open is batch:
                self._open = None
            return batch

    def _raise_if_failed(self) -> None:
        if self._failure:
            self._reported = True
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


def _told(error: Exception, landed: int, count: int) -> Exception:
    in_doubt = isinstance(error, Unavailable | DeadlineExceeded | Cancelled)
    doubt = f"the next {count} all did or none did, " if in_doubt else ""
    error.args = (f"{error} (the writer's first {landed} rows landed, {doubt}and no later ones)",)
    return error
