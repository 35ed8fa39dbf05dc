"""Durable sessions in SQLite. A tensor is stored as pages of its row-major bytes.

The bytes count from the first row ever written, so a ring's pages stay as they are while it turns.
"""

import base64
import collections
import contextlib
import itertools
import json
import os
import sqlite3
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kernelwire import dtypes
from kernelwire.errors import DataLoss, Error, ResourceExhausted
from kernelwire_server._native import Cancel
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import contiguous
from kernelwire_server.sessions.database import (
    FILE_NAME,
    check_sqlite,
    lock_folder,
    open_database,
    open_reader,
)
from kernelwire_server.sessions.locks import Batcher, holding
from kernelwire_server.sessions.records import (
    History,
    Named,
    Readers,
    Receipt,
    SessionSpec,
    TensorChange,
    TensorSpec,
)

T = TypeVar("T")

# Part of the format. A write replaces whole pages; bytes that no page covers are zeros.
PAGE_BYTES = 16 << 10
_PAGES_PER_READ = 256
_ROWS_PER_STATEMENT = 16
_GROWTH_BYTES = 256 << 10
# SQLite keeps the descriptor of a connection that is closed, so their number is fixed.
_READERS = 4

_ReceiptKey = tuple[int, str]


class Commit(NamedTuple):
    session: SessionSpec
    tensors: Mapping[str, Named | None]
    changes: Mapping[str, TensorChange]
    receipts: Mapping[str, Receipt]
    devices: Devices


class Store:
    """Each method that writes returns once the change is on disk, or raises having made none."""

    def __init__(self, folder: Path) -> None:
        check_sqlite()
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(os.close, lock_folder(folder))
            self._database = cleanup.enter_context(contextlib.closing(open_database(folder)))
            # Closing this descriptor would drop SQLite's locks, so it stays open to the end.
            self._file = os.open(folder / FILE_NAME, os.O_WRONLY)
            cleanup.callback(os.close, self._file)
            cleanup.callback(self._database.close)
            self._readers = [
                cleanup.enter_context(contextlib.closing(open_reader(folder)))
                for _ in range(_READERS)
            ]
            self._cleanup = cleanup.pop_all()
        [(self._database_page_bytes,)] = self._database.execute("PRAGMA page_size")
        self._lock = threading.Lock()
        """SQLite takes one writer at a time. Readers have connections of their own."""
        self._reader_turns = threading.Semaphore(_READERS)
        self._batcher = Batcher(self._commit_together)
        self._forgotten: collections.deque[_ReceiptKey] = collections.deque()
        self._replyless: collections.deque[_ReceiptKey] = collections.deque()

    def close(self) -> None:
        with self._lock:
            self._cleanup.close()

    def contents(
        self,
    ) -> Iterator[tuple[SessionSpec, list[Named], Iterator[tuple[str, Receipt]]]]:
        """Every session, without its elements. Receipts start their time again."""
        for key, owner, name, ttl in self._database.execute(
            "SELECT incarnation, owner, id, ttl FROM sessions"
        ):
            tensors = self._rows("spec FROM tensors", key, _named_from)
            receipts = self._rows(
                "request_id, fingerprint, outputs FROM receipts",
                key,
                lambda request_id, *columns: (request_id, _receipt_from(*columns)),
            )
            yield SessionSpec(owner, name, key, ttl, durable=True), list(tensors), receipts

    def create(self, session: SessionSpec, cancel: Cancel) -> None:
        row = (session.incarnation, session.owner, session.id, session.ttl)
        self._transact(
            lambda: self._database.execute("INSERT INTO sessions VALUES (?, ?, ?, ?)", row), cancel
        )

    def delete(self, session: SessionSpec, cancel: Cancel) -> None:
        key = (session.incarnation,)
        self._transact(
            lambda: self._database.execute("DELETE FROM sessions WHERE incarnation = ?", key),
            cancel,
        )

    def commit(self, commit: Commit) -> None:
        self._batcher.submit(commit, Cancel())

    def forget_later(self, session: SessionSpec, request_id: str) -> None:
        """Remove a receipt with the next commit."""
        self._forgotten.append((session.incarnation, request_id))

    def drop_reply_later(self, session: SessionSpec, request_id: str) -> None:
        self._replyless.append((session.incarnation, request_id))

    def load(self, session: SessionSpec, named: Named, devices: Devices, cancel: Cancel) -> object:
        """A tensor's storage, on its device, with its rows where they were."""
        spec, cpu, device = named.spec, devices.cpu, devices.get(named.spec.device)
        shape = (named.skipped + spec.shape[0], *spec.shape[1:]) if spec.shape else ()
        host = contiguous(cpu.allocate(spec.dtype, shape), spec.dtype, shape)
        memory, origin = host.storage.array(), (spec.first_index - named.skipped) * spec.row_bytes
        memory.fill(0)
        try:
            with self._reading(cancel) as reader:
                for page, crc, data in reader.execute(
                    "SELECT page, pages.crc, data FROM tensors JOIN pages ON tensor = key "
                    "WHERE session = ? AND name = ?",
                    (session.incarnation, spec.name),
                ):
                    raise_if_stopped(cancel)
                    if zlib.crc32(data) != crc:
                        raise ValueError("a checksum doesn't match")
                    start = page * PAGE_BYTES - origin
                    data = np.frombuffer(data, np.uint8)[max(-start, 0) :]
                    memory[max(start, 0) :][: len(data)] = data
        except (sqlite3.Error, ValueError) as error:
            raise DataLoss(f"the stored tensor can't be read ({error})") from None
        if device is cpu:
            return host.storage
        placed = host._replace(storage=device.allocate(spec.dtype, shape, spec.texture))
        device.upload(host, placed, Cancel())
        return placed.storage

    def _rows(self, columns: str, session: int, convert: Callable[..., T]) -> Iterator[T]:
        try:
            rows = self._database.execute(f"SELECT {columns} WHERE session = ?", (session,))
            yield from itertools.starmap(convert, rows)
        except (ValueError, KeyError, TypeError, sqlite3.Error) as error:
            raise DataLoss(f"the state folder's store is damaged ({error!r})") from None

    @contextlib.contextmanager
    def _reading(self, cancel: Cancel) -> Iterator[sqlite3.Cursor]:
        with holding(self._reader_turns, cancel):
            reader = self._readers.pop()
            try:
                with contextlib.closing(reader.cursor()) as cursor:
                    yield cursor
            finally:
                self._readers.append(reader)

    def _commit_together(self, commits: list[Commit]) -> None:
        forgotten, replyless = _taken(self._forgotten), _taken(self._replyless)
        try:
            self._transact(lambda: _write(self._database, commits, forgotten, replyless), Cancel())
        except Error:
            self._forgotten.extend(forgotten)
            self._replyless.extend(replyless)
            raise

    def _transact(self, write: Callable[[], object], cancel: Cancel) -> None:
        with holding(self._lock, cancel):
            for _ in range(2):  # The first failure may be for space that the log was holding.
                try:
                    with self._database:
                        self._database.execute("BEGIN IMMEDIATE")
                        write()
                        self._make_room()
                    return
                except (sqlite3.OperationalError, OSError) as error:
                    reason = str(error)
                    with contextlib.suppress(sqlite3.Error):
                        self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                except sqlite3.DatabaseError as error:
                    raise DataLoss(f"the state folder's store is damaged ({error})") from None
        raise ResourceExhausted(
            f"the write could not be stored ({reason}), and changed nothing; "
            "check the free space in --state-dir"
        )

    def _make_room(self) -> None:
        """Grow the file before the commit, so that the log can always be emptied into it.

        Otherwise a log that fills the disk would block every later write, deletes included.
        """
        if sys.platform != "linux":
            return
        [(pages,)] = self._database.execute("PRAGMA page_count")
        size = os.fstat(self._file).st_size
        if (missing := pages * self._database_page_bytes - size) > 0:
            try:
                os.posix_fallocate(self._file, size, missing + -missing % _GROWTH_BYTES)
            except OSError:
                os.ftruncate(self._file, size)
                raise


def _taken(queue: collections.deque[T]) -> list[T]:
    return [queue.popleft() for _ in range(len(queue))]


def _write(
    database: sqlite3.Connection,
    commits: list[Commit],
    forgotten: list[_ReceiptKey],
    replyless: list[_ReceiptKey],
) -> None:
    key = "(session = ? AND request_id = ?)"
    _execute_for(database, "DELETE FROM receipts WHERE", key, " OR ", forgotten)
    no_reply = "UPDATE receipts SET crc = {}, outputs = '{}' WHERE".format(*_checksummed(None))
    _execute_for(database, no_reply, key, " OR ", replyless)
    pages = (page for commit in commits for page in _write_tensors(database, commit))
    _execute_for(database, "REPLACE INTO pages VALUES", "(?, ?, ?, ?)", ", ", pages)
    receipts = (
        (commit.session.incarnation, request_id, *_receipt_to(receipt))
        for commit in commits
        for request_id, receipt in commit.receipts.items()
    )
    _execute_for(database, "REPLACE INTO receipts VALUES", "(?, ?, ?, ?, ?)", ", ", receipts)


def _execute_for(
    database: sqlite3.Connection, start: str, term: str, joint: str, rows: Iterable[Sequence[Any]]
) -> None:
    """Many rows to a statement: `executemany` waits for the interpreter's lock twice a row."""
    rows = iter(rows)
    while batch := list(itertools.islice(rows, _ROWS_PER_STATEMENT)):
        values = [value for row in batch for value in row]
        database.execute(f"{start} {joint.join([term] * len(batch))}", values)


def _write_tensors(database: sqlite3.Connection, commit: Commit) -> Iterator[Sequence[Any]]:
    """Writes each tensor's row, and yields the rows of its changed pages."""
    session = commit.session.incarnation
    for name, named in commit.tensors.items():
        change = commit.changes[name]
        if change.replaced:
            database.execute("DELETE FROM tensors WHERE session = ? AND name = ?", (session, name))
        if named:
            [(key,)] = database.execute(
                "INSERT INTO tensors (session, name, crc, spec) VALUES (?, ?, ?, ?) "
                "ON CONFLICT (session, name) "
                "DO UPDATE SET crc = excluded.crc, spec = excluded.spec RETURNING key",
                (session, name, *_checksummed(_named_to(named))),
            )
            ranges = [*change.byte_ranges, *_delete_pages(database, key, named.spec, change)]
            for page, data in _changed_pages(named, ranges, commit.devices):
                yield key, page, zlib.crc32(data), data


def _delete_pages(
    database: sqlite3.Connection, key: int, spec: TensorSpec, change: TensorChange
) -> Iterator[tuple[int, int]]:
    """Those of forgotten and truncated rows. Yields the bytes that must then be written again."""
    if first := spec.first_index * spec.row_bytes // PAGE_BYTES:
        database.execute("DELETE FROM pages WHERE tensor = ? AND page < ?", (key, first))
    if change.cuts:
        end = min(change.cuts) * spec.row_bytes
        last = end // PAGE_BYTES
        database.execute("DELETE FROM pages WHERE tensor = ? AND page >= ?", (key, last))
        yield last * PAGE_BYTES, end


def _changed_pages(
    named: Named, byte_ranges: list[tuple[int, int]], devices: Devices
) -> Iterator[tuple[int, memoryview]]:
    spec, device = named.spec, devices.get(named.spec.device)
    itemsize, low = spec.dtype.itemsize, spec.first_index * spec.row_bytes
    high, origin = low + spec.nbytes, low - named.skipped * spec.row_bytes
    next_page = 0
    for start, stop in sorted(byte_ranges):
        start, stop = max(start, low), min(stop, high)
        end_page = -(-stop // PAGE_BYTES) if stop > start else 0
        for first in range(max(next_page, start // PAGE_BYTES), end_page, _PAGES_PER_READ):
            next_page = min(end_page, first + _PAGES_PER_READ)
            begin, end = max(first * PAGE_BYTES, low), min(next_page * PAGE_BYTES, high)
            shape = ((end - begin) // itemsize,)
            view = contiguous(named.storage, spec.dtype, shape, (begin - origin) // itemsize)
            # A ring's oldest page starts with zeros, in place of the rows that are forgotten.
            data, forgotten = np.zeros(end - first * PAGE_BYTES, np.uint8), begin % PAGE_BYTES
            device.download(view, contiguous(data[forgotten:], spec.dtype, shape), Cancel())
            for offset in range(0, len(data), PAGE_BYTES):
                yield first + offset // PAGE_BYTES, data[offset : offset + PAGE_BYTES].data


def _checksummed(value: object) -> tuple[int, str]:
    text = json.dumps(value)
    return zlib.crc32(text.encode()), text


def _spec_to(spec: TensorSpec) -> dict[str, Any]:
    return spec._asdict() | {"dtype": spec.dtype.name}


def _spec_from(fields: dict[str, Any]) -> TensorSpec:
    spec = TensorSpec(**fields)
    return spec._replace(dtype=dtypes.BY_NAME[fields["dtype"]], shape=tuple(spec.shape))


def _named_to(named: Named) -> dict[str, Any]:
    return _spec_to(named.spec) | {"history": named.history}


def _named_from(stored: str) -> Named:
    fields = json.loads(stored)
    identity, cuts = fields.pop("history", History())
    history = History(identity, tuple((number, index) for number, index in cuts))
    return Named(_spec_from(fields), None, Readers(), None, history)


def _receipt_to(receipt: Receipt) -> tuple[int, int, str]:
    if receipt.outputs is None:
        return receipt.fingerprint, *_checksummed(None)
    outputs = [(_spec_to(spec), base64.b64encode(data).decode()) for spec, data in receipt.outputs]
    return receipt.fingerprint, *_checksummed(outputs)


def _receipt_from(fingerprint: int, stored: str) -> Receipt:
    outputs = json.loads(stored)
    outputs = outputs and [(_spec_from(spec), base64.b64decode(data)) for spec, data in outputs]
    return Receipt(fingerprint, outputs, time.monotonic())
