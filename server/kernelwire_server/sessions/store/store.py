"""Durable sessions in SQLite: its connections, its transactions and its files."""

import collections
import contextlib
import math
import os
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from kernelwire.errors import DataLoss, Error, ResourceExhausted
from kernelwire_server._native import Cancel, Pinned, ReceiptLedger, SessionState, Transaction
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.devices.records import Receipt, TensorSpec
from kernelwire_server.sessions.batcher import Batcher
from kernelwire_server.sessions.locks import holding
from kernelwire_server.sessions.store.database import (
    FILE_NAME,
    check_sqlite,
    lock_folder,
    open_database,
    open_reader,
)
from kernelwire_server.sessions.store.erasure import Eraser
from kernelwire_server.sessions.store.rows import (
    Commit,
    ReceiptKey,
    SessionSpec,
    read_pages,
    receipt_from,
    tensor_from,
    write,
)

T = TypeVar("T")

_GROWTH_BYTES = 256 << 10
# SQLite keeps the descriptor of a connection that is closed, so their number is fixed.
_READERS = 4
_BUSY_SECONDS = 5
# A write during an erasure may bring old bytes of its pages back, so a second one follows.
_ERASURES = 2
# Writers wait only for the start of an erasure, which covers the pages that they keep changing.
_EXCLUSIVE_SECONDS = 0.01
# An erasure reads all the free pages and a thirtieth of the rest, so it gets a tenth of the time.
ERASURE_PAUSE_SECONDS, _PAUSE_PER_ERASING_SECOND = 1.0, 9


class Store:
    """Each method that writes returns once the change is on disk, or raises having made none."""

    def __init__(self, folder: Path) -> None:
        check_sqlite()
        # An earlier run may have ended just after a deletion.
        self._erasures_due = _ERASURES if (folder / FILE_NAME).exists() else 0
        self._deleted_at = -math.inf
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(os.close, lock_folder(folder))
            self._database = cleanup.enter_context(contextlib.closing(open_database(folder)))
            # Closing this descriptor would drop SQLite's locks, so it stays open to the end.
            self._file = os.open(folder / FILE_NAME, os.O_RDWR)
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
        self._erasing = Cancel()
        self._ledger = ReceiptLedger(0)
        self._batcher = Batcher(self._commit_together)
        self._forgotten: collections.deque[ReceiptKey] = collections.deque()
        self._replyless: collections.deque[ReceiptKey] = collections.deque()

    def close(self) -> None:
        with contextlib.suppress(sqlite3.Error, OSError):  # The next start does it again.
            self.erase()
        with self._lock:
            self._cleanup.close()

    def erase(self) -> float:
        """Get what was deleted out of the files. Gives the seconds to wait before the next try."""
        began = time.monotonic()
        self._note_retired_receipts()
        if self._erasures_due:
            if self._forgotten or self._replyless:
                with contextlib.suppress(Error):  # The disk is full, and they stay in line.
                    self._commit_together([])
            with self._reading(Cancel()) as reader, reader.connection:
                self._erase(reader)
        return max((time.monotonic() - began) * _PAUSE_PER_ERASING_SECOND, ERASURE_PAUSE_SECONDS)

    def open_with(self, ledger: ReceiptLedger, add: Callable[[SessionSpec], SessionState]) -> None:
        """Add every session, without its elements. Receipts start their time again."""
        self._ledger, select = ledger, self._database.execute
        try:
            for key, owner, name, ttl in select("SELECT incarnation, owner, id, ttl FROM sessions"):
                state = add(SessionSpec(owner, name, key, ttl, durable=True))
                for (stored,) in select("SELECT spec FROM tensors WHERE session = ?", (key,)):
                    state.add_stored(*tensor_from(stored))
                columns = "request_id, fingerprint, outputs"
                for row in select(f"SELECT {columns} FROM receipts WHERE session = ?", (key,)):
                    state.add_receipt(receipt_from(*row))
        except (ValueError, KeyError, TypeError, RuntimeError, sqlite3.Error) as error:
            raise DataLoss(f"the state folder's store is damaged ({error!r})") from None
        self._deleted_at = time.monotonic()  # Any of those receipts may have seen a deletion.

    def create(self, session: SessionSpec, cancel: Cancel) -> None:
        row = (session.incarnation, session.owner, session.id, session.ttl)

        def insert() -> bool:
            self._database.execute("INSERT INTO sessions VALUES (?, ?, ?, ?)", row)
            return False

        self._transact(insert, cancel)

    def delete(self, session: SessionSpec, cancel: Cancel) -> None:
        statement, key = "DELETE FROM sessions WHERE incarnation = ?", (session.incarnation,)
        self._transact(lambda: self._database.execute(statement, key).rowcount > 0, cancel)

    def commit(self, session: SessionSpec, transaction: Transaction, devices: Devices) -> None:
        self._submit(Commit(session, transaction.changes(), transaction.receipts(), devices))

    def add(
        self,
        session: SessionSpec,
        tensors: Sequence[Pinned],
        receipts: Sequence[Receipt],
        devices: Devices,
    ) -> None:
        """What a session brings from another server."""
        commit = Commit(session, [], receipts, devices)
        for pinned in tensors:
            spec = pinned.tensor.spec
            start = spec.first_index * spec.row_bytes
            commit.changes.append((spec.name, pinned, True, [(start, start + spec.nbytes)], []))
        self._submit(commit)

    def load(
        self, session: SessionSpec, spec: TensorSpec, devices: Devices, cancel: Cancel
    ) -> object:
        """A tensor's storage, on its device."""
        devices.get(spec.device)  # If it is missing, nothing need be read.
        host = devices.cpu.allocate(spec.dtype, spec.shape)
        try:
            with self._reading(cancel) as reader:
                read_pages(reader, session, spec, host.array(), cancel)
        except sqlite3.Error as error:
            raise DataLoss(f"the stored tensor can't be read ({error})") from None
        return devices.placed(spec, host)

    def _submit(self, commit: Commit) -> None:
        try:
            if commit.changes or commit.receipts:
                self._batcher.submit(commit, Cancel())
        finally:
            commit.changes.clear()  # Their pins would keep the tensors from being tidied.

    def _note_retired_receipts(self) -> None:
        """They leave the store, or lose their replies there, with the next commit or erasure."""
        for session, request_id, whole, had_outputs, written_at in self._ledger.take_retired():
            (self._forgotten if whole else self._replyless).append((session, request_id))
            if had_outputs and written_at <= self._deleted_at:  # They may have the rows that went.
                self._erasures_due = _ERASURES

    @contextlib.contextmanager
    def _reading(self, cancel: Cancel) -> Iterator[sqlite3.Cursor]:
        with holding(self._reader_turns, cancel):
            reader = self._readers.pop()
            try:
                with contextlib.closing(reader.cursor()) as cursor:
                    yield cursor
            finally:
                self._readers.append(reader)

    def _erase(self, reader: sqlite3.Cursor) -> None:
        """While a read that began on an empty log is open, SQLite leaves the file as it is."""
        with self._lock:
            if not self._empty_log(wait_seconds=0):
                return
            reader.execute("BEGIN")
            roots = reader.execute("SELECT rootpage FROM sqlite_schema WHERE rootpage").fetchall()
            steps = Eraser(self._file, self._database_page_bytes).steps([root for (root,) in roots])
            self._erasing, exclusive = Cancel(), Cancel(_EXCLUSIVE_SECONDS)
            self._erasures_due -= 1
            any(exclusive.stopped for _ in steps)
            self._database.execute("PRAGMA shrink_memory")  # Its cache has the old bytes.
        if any(self._erasing.stopped for _ in steps):
            self._erasures_due = _ERASURES

    def _empty_log(self, wait_seconds: int) -> bool:
        """Says whether it could. Readers may be in the way."""
        self._database.execute(f"PRAGMA busy_timeout = {wait_seconds * 1000}")
        try:
            return not self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        finally:
            self._database.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")

    def _commit_together(self, commits: list[Commit]) -> None:
        self._note_retired_receipts()
        forgotten, replyless = _taken(self._forgotten), _taken(self._replyless)
        try:
            self._transact(lambda: write(self._database, commits, forgotten, replyless), Cancel())
        except Error:
            self._forgotten.extend(forgotten)
            self._replyless.extend(replyless)
            raise

    def _transact(self, change: Callable[[], bool], cancel: Cancel) -> None:
        """`change` says whether it has deleted tensors or rows."""
        with holding(self._lock, cancel):
            for _ in range(2):  # The first failure may be for space that the log was holding.
                try:
                    with self._database:
                        self._database.execute("BEGIN IMMEDIATE")
                        if change():
                            self._erasures_due, self._deleted_at = _ERASURES, time.monotonic()
                        self._make_room()
                    return
                except (sqlite3.OperationalError, OSError) as error:
                    reason = str(error)
                    self._erasing.cancel()
                    with contextlib.suppress(sqlite3.Error):
                        self._empty_log(_BUSY_SECONDS)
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
    taken = []
    with contextlib.suppress(IndexError):  # An erasure and a commit may both be at it.
        for _ in range(len(queue)):
            taken.append(queue.popleft())
    return taken
