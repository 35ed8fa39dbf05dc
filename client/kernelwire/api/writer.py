"""Appends rows in batches, from a thread of its own.

A caller takes no lock: it adds a row to a list in one step, and the sender removes rows once they
have landed. So a Ctrl-C may come anywhere, and a signal handler may use the writer too.
"""

import contextlib
import functools
import itertools
import logging
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn, Self

from kernelwire.api.link import Link
from kernelwire.errors import Cancelled, DeadlineExceeded, Error, FailedPrecondition, Unavailable
from kernelwire.inputs.arrays import Input
from kernelwire.inputs.rows import Cell, Kind, copy_row, row_bytes, stacked
from kernelwire.process import exiting, finalizers, forking, threads
from kernelwire.process.retry_policy import block_deadline, timeout
from kernelwire.tracing.operators import TensorLike
from kernelwire.transport.endpoint import Endpoint

_BATCH_BYTES, _BATCH_ROWS = 1 << 20, 8192
_MOST_BATCHES = 4
_DELAY_SECONDS = 0.002
_IDLE_SECONDS = 0.1
_TERMINATION_SECONDS = 10

_log = logging.getLogger(__name__)
_writers: "set[weakref.ref[Batching]]" = set()
"""No Python may run where one dies, as it would for a `WeakSet`."""
_unraised: dict[object, str] = {}
"""The losses that no caller has been told of, which outlive their writers."""


class _Layout(NamedTuple):
    """A batch has rows of one layout, so a row of a wrong one takes no earlier row with it."""

    kinds: list[Kind]
    batch_cells: int


class Batching:
    """What writers share. Rows land in order, and none lands after one that failed."""

    _in_doubt = "all did or none did"

    def __init__(self, link: Link, extend: Callable[..., int], columns: int) -> None:
        """`extend` takes a block of rows for each column, and says how many of the rows landed."""
        self.landed = 0
        """How many rows the server has acknowledged."""
        self._endpoint, self._session_id = link.endpoint, link.info.id
        self._origin = forking.Origin()
        self._extend = extend
        self._cells: list[Cell] = []
        """For each row that has yet to land, its cells and then its layout."""
        self._width = columns + 1
        self._layout = _Layout([], 0)
        self._most_rows = _BATCH_ROWS
        """For the next batch. A queue that takes few at a time isn't sent many more."""
        self._flowing = False
        """The writer is in order and its sender is awake, so an append need only add its row."""
        self._sending = threading.Lock()
        self._wake_sender = threads.new_queue()
        self._wake_callers: list[queue.SimpleQueue[None]] = []
        self._failure: Exception | None = None
        self._key = object()
        self._closed = False
        _writers.add(weakref.ref(self, _writers.discard))
        exiting.after_threads(_drain_at_exit, _check_at_exit)
        exiting.before_termination(_drain_briefly)

    def __reduce__(self) -> NoReturn:
        raise FailedPrecondition("a writer can't be pickled; pass its session or its table")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: object, traceback: object) -> None:
        with noted_on(failure):
            self.close()

    def flush(self) -> None:
        """Wait until every row so far has landed."""
        self._drain()
        self._raise_if_failed()

    def close(self) -> None:
        """Flush, and take no more rows. An error that was raised before is not raised again."""
        self._shut()
        self._raise_if_failed(again=False)

    def _add(self, kinds: list[Kind], cells: list[Cell], wait: bool = True) -> bool:
        """Without `wait`, gives False if the writer is too far ahead to take the row."""
        layout = self._layout
        if kinds != layout.kinds:
            rows = min(max(_BATCH_BYTES // (row_bytes(cells) or 1), 1), _BATCH_ROWS)
            self._layout = layout = _Layout(kinds, rows * self._width)
        if not self._flowing:
            self._start_flow()
        while len(self._cells) >= _MOST_BATCHES * self._layout.batch_cells:
            if not wait:
                return False
            self._wait_for_room()
            self._start_flow()  # It may have failed or been closed meanwhile.
        cells.append(layout)
        self._cells += cells
        if not self._flowing:  # The sender may have looked for the last time.
            self._rouse()
            if exiting.too_late():
                self.flush()
        return True

    def _check_usable(self) -> None:
        self._origin.check("writer")
        self._endpoint.check_usable()

    def _start_flow(self) -> None:
        self._check_usable()
        self._raise_if_failed()
        if self._closed:
            raise FailedPrecondition("the writer is closed")
        if not exiting.too_late():
            try:
                self._flowing = True
                self._rouse()
            except BaseException:
                self._flowing = False
                raise

    def _wait_for_room(self) -> None:
        self._wait_until(lambda: len(self._cells) < _MOST_BATCHES * self._layout.batch_cells)

    def _drain(self) -> None:
        # Read in this order, the sum is never too low.
        target = len(self._cells) // self._width + self.landed
        self._wait_until(lambda: self.landed >= target or not self._cells)

    def _shut(self) -> None:
        self._drain()  # If this is interrupted, the writer stays open.
        self._closed, self._flowing = True, False
        self._drain()

    def _wait_until(self, done: Callable[[], bool]) -> None:
        deadline, wake = block_deadline(), threads.new_queue()
        while not done():
            self._check_usable()
            if deadline and time.monotonic() > deadline:
                raise DeadlineExceeded(
                    f"the deadline passed with {self.landed} rows landed; "
                    "the writer is still sending"
                )
            if wake not in self._wake_callers:
                self._wake_callers.append(wake)
            self._rouse()
            if not done():
                _wait_for(wake, threads.WAKE_SECONDS)

    def _rouse(self) -> None:
        self._wake_sender.put(None)
        if sys.is_finalizing():  # Other threads have stopped for good.
            self._send_batch()
        elif not (self._sending.locked() or threads.start(self._send, "writer")):
            self._send(idle_seconds=0)

    def _send(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        """Until it is idle. A caller that found the lock held counts on one more look."""
        wake = self._wake_sender
        while not wake.empty() and self._sending.acquire(blocking=False):
            try:
                while _wait_for(wake, 0 if self._cells else idle_seconds) or self._cells:
                    if not self._wake_callers and len(self._cells) < self._layout.batch_cells:
                        _wait_for(wake, _DELAY_SECONDS)
                    self._send_batch()
            finally:
                self._sending.release()

    def _send_batch(self) -> None:
        cells, width = self._cells, self._width
        if cells and not self._failure:
            kinds, most = cells[width - 1]
            most = min(most, self._most_rows * width)
            _, alike = next(itertools.groupby(cells[width - 1 : most : width]))
            end = (count := len(list(alike))) * width
            try:
                blocks = (stacked(kind, cells[at:end:width]) for at, kind in enumerate(kinds))
                landed = self._extend(*blocks)
            except Exception as error:
                self._fail(error, count)
            else:
                self.landed += landed
                del cells[: landed * width]
                self._most_rows = max(2 * landed, self._most_rows if landed == count else 0)
        if self._failure or not cells:
            self._flowing = False
        if self._failure:
            cells.clear()
        while self._wake_callers:
            self._wake_callers.pop().put(None)

    def _fail(self, error: Exception, count: int) -> None:
        in_doubt = isinstance(error, Unavailable | DeadlineExceeded | Cancelled)
        doubt = f"the next {count} {self._in_doubt}, " if in_doubt else ""
        landed = f"the writer's first {self.landed} rows landed, {doubt}and no later ones"
        error.args = (f"{error} ({landed})",)
        _unraised[self._key] = f"{type(error).__name__}: {error}"
        self._failure = error
        finalizers.when_dropped(self, functools.partial(_log_if_unraised, self._key))

    def _raise_if_failed(self, again: bool = True) -> None:
        if self._failure:
            cause = _unraised.pop(self._key, None)
            if cause and exiting.in_handler():
                _fail_process([cause])
            if cause or again:
                raise self._failure


class Writer(Batching):
    """Appends to one accumulator. Threads may share it."""

    def __init__(self, link: Link, extend: Callable[..., object]) -> None:
        def extend_whole(block: Input) -> int:
            extend(block)
            return len(block.array)

        super().__init__(link, extend_whole, 1)

    def append(self, row: TensorLike) -> None:
        """Copy the row, to be sent shortly. It blocks while the writer is too far ahead."""
        self._add(*self._copied(row))

    @staticmethod
    def _copied(row: TensorLike) -> tuple[list[Kind], list[Cell]]:
        kinds: list[Kind] = []
        cells: list[Cell] = []
        copy_row("row", row, kinds, cells)
        return kinds, cells


@contextlib.contextmanager
def noted_on(failure: object) -> Iterator[None]:
    """A writer's error must not hide one that is already leaving its `with` block."""
    try:
        yield
    except Error as error:
        if not isinstance(failure, BaseException):
            raise
        failure.add_note(f"The writer failed too: {error}")


def drain_writers(endpoint: Endpoint, session_id: str | None = None) -> None:
    """Before their client closes or their session is deleted, which would count as a loss."""
    for writer in () if endpoint.closed or threads.alone() else _all_writers():
        if writer._endpoint is endpoint and session_id in (None, writer._session_id):
            writer._drain()
            writer._flowing = False


def _all_writers() -> list[Batching]:
    return [writer for reference in _writers.copy() if (writer := reference())]


def _wait_for(signals: "queue.SimpleQueue[None]", seconds: float) -> bool:
    """Whether any came. It takes them all."""
    try:
        signals.get(timeout=seconds)
    except queue.Empty:
        return False
    while not signals.empty():
        signals.get()
    return True


def _log_if_unraised(key: object) -> None:
    if cause := _unraised.get(key):
        _log.error("a writer lost rows, and nothing raised its error: %s", cause)


def _drain_at_exit() -> None:
    for writer in _all_writers():
        writer._flowing = False  # From here on, each append waits for its row.
        try:
            writer._drain()
        except FailedPrecondition as error:  # Its client was closed with rows on their way.
            _unraised.setdefault(writer._key, str(error))


def _drain_briefly() -> None:
    with contextlib.suppress(DeadlineExceeded), timeout(_TERMINATION_SECONDS):
        _drain_at_exit()
    _check_at_exit(interrupted=True)


def _check_at_exit(interrupted: bool) -> None:
    for writer in _all_writers() if interrupted else ():
        if writer._cells:
            cause = f"the exit was interrupted with {writer.landed} rows landed"
            _unraised.setdefault(writer._key, cause)
    if causes := [_unraised.pop(key) for key in list(_unraised)]:
        _fail_process(causes)


def _fail_process(causes: list[str]) -> None:
    exiting.fail("\n".join(f"kernelwire: a writer lost rows: {cause}" for cause in causes))


def _in_child() -> None:
    """The rows and the losses are the parent's. An `append` must get as far as finding that out."""
    for writer in _all_writers():
        writer._flowing = False
    _writers.clear()
    _unraised.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
