"""How tensors and receipts become the store's rows. A tensor is pages of its row-major bytes.

The bytes count from the first row ever written, so a ring's pages stay as they are while it turns.
"""

import base64
import itertools
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelwire import dtypes
from kernelwire.dtypes import Array
from kernelwire_server._native import Cancel, Pinned, Tensor
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.records import Receipt, TensorSpec
from kernelwire_server.sessions.store import erasure

# Part of the format. A write replaces whole pages; bytes that no page covers are zeros.
PAGE_BYTES = 16 << 10
_PAGES_PER_READ = 256
_ROWS_PER_STATEMENT = 16

ReceiptKey = tuple[int, str]


class SessionSpec(NamedTuple):
    owner: str
    id: str
    incarnation: int
    ttl: float | None
    durable: bool


class Commit(NamedTuple):
    session: SessionSpec
    changes: list[tuple[str, Pinned | None, bool, list[tuple[int, int]], list[int]]]
    """As `Transaction.changes`."""
    receipts: Sequence[Receipt]
    devices: Devices


def read_pages(
    reader: sqlite3.Cursor, session: SessionSpec, spec: TensorSpec, memory: Array, cancel: Cancel
) -> None:
    origin = spec.first_index * spec.row_bytes
    memory.fill(0)
    for page, crc, data in reader.execute(
        "SELECT page, pages.crc, data FROM tensors JOIN pages ON tensor = key "
        "WHERE session = ? AND name = ?",
        (session.incarnation, spec.name),
    ):
        raise_if_stopped(cancel)
        start = page * PAGE_BYTES - origin
        source = np.frombuffer(_checked(data, crc), np.uint8)[max(-start, 0) : PAGE_BYTES]
        target = memory[max(start, 0) :][: len(source)]
        target[:] = source[: len(target)]  # A truncation may have yet to commit.


def write(
    database: sqlite3.Connection,
    commits: list[Commit],
    forgotten: list[ReceiptKey],
    replyless: list[ReceiptKey],
) -> bool:
    """Says whether it has deleted tensors or rows."""
    match = "(session = ? AND request_id = ?)"
    _execute_for(database, "DELETE FROM receipts WHERE", match, " OR ", forgotten)
    no_reply = "UPDATE receipts SET crc = {}, outputs = '{}' WHERE".format(*_checksummed(None))
    _execute_for(database, no_reply, match, " OR ", replyless)
    deleted, pages = False, []
    for commit in commits:
        session = commit.session.incarnation
        for name, pinned, replaced, byte_ranges, cuts in commit.changes:
            if replaced:
                statement = "DELETE FROM tensors WHERE session = ? AND name = ?"
                deleted |= database.execute(statement, (session, name)).rowcount > 0
            if pinned:
                key = _write_tensor(database, session, pinned.tensor)
                deleted |= _delete_pages(database, key, pinned.tensor.spec, cuts)
                pages.append(_changed_pages(key, pinned, byte_ranges, commit.devices))
    _execute_for(
        database, "REPLACE INTO pages VALUES", "(?, ?, ?, ?)", ", ", itertools.chain(*pages)
    )
    receipts = (
        (commit.session.incarnation, receipt.request_id, *_receipt_to(receipt))
        for commit in commits
        for receipt in commit.receipts
    )
    _execute_for(database, "REPLACE INTO receipts VALUES", "(?, ?, ?, ?, ?)", ", ", receipts)
    return deleted


def _execute_for(
    database: sqlite3.Connection, start: str, term: str, joint: str, rows: Iterable[Sequence[Any]]
) -> None:
    """Many rows to a statement: `executemany` waits for the interpreter's lock twice a row."""
    rows = iter(rows)
    while batch := list(itertools.islice(rows, _ROWS_PER_STATEMENT)):
        values = [value for row in batch for value in row]
        database.execute(f"{start} {joint.join([term] * len(batch))}", values)


def _write_tensor(database: sqlite3.Connection, session: int, tensor: Tensor) -> int:
    """Gives its key."""
    [(key,)] = database.execute(
        "INSERT INTO tensors (session, name, crc, spec) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (session, name) "
        "DO UPDATE SET crc = excluded.crc, spec = excluded.spec RETURNING key",
        (session, tensor.spec.name, *_checksummed(_tensor_to(tensor))),
    )
    return int(key)


def _delete_pages(
    database: sqlite3.Connection, key: int, spec: TensorSpec, cuts: list[int]
) -> bool:
    """Those of forgotten and truncated rows, without their memory. Says if there were any."""
    pages, count = "pages WHERE tensor = ? AND page", 0
    if first := spec.first_index * spec.row_bytes // PAGE_BYTES:
        count = database.execute(f"DELETE FROM {pages} < ?", (key, first)).rowcount
    if cuts:
        last, kept = divmod(min(cuts) * spec.row_bytes, PAGE_BYTES)
        found = database.execute(f"SELECT data, crc FROM {pages} = ?", (key, last)).fetchone()
        count += database.execute(f"DELETE FROM {pages} >= ?", (key, last)).rowcount
        if found and kept and min(cuts) > spec.first_index:
            row = _page_row(key, last, _checked(*found)[:kept])
            database.execute("INSERT INTO pages VALUES (?, ?, ?, ?)", row)
    return count > 0


def _page_row(key: int, page: int, data: bytes) -> tuple[int, int, int, bytes]:
    data += bytes(erasure.padding(len(data), erasure.MOST_LOCAL_BYTES))
    return key, page, zlib.crc32(data), data


def _checked(data: bytes, crc: int) -> bytes:
    if zlib.crc32(data) != crc:
        raise sqlite3.DatabaseError("a checksum doesn't match")
    return data


def _changed_pages(
    key: int, pinned: Pinned, byte_ranges: list[tuple[int, int]], devices: Devices
) -> Iterator[tuple[int, int, int, bytes]]:
    spec, whole = pinned.tensor.spec, pinned.view
    itemsize, low = spec.dtype.itemsize, spec.first_index * spec.row_bytes
    high, next_page = low + spec.nbytes, 0
    for start, stop in sorted(byte_ranges):
        start, stop = max(start, low), min(stop, high)
        end_page = -(-stop // PAGE_BYTES) if stop > start else 0
        for first in range(max(next_page, start // PAGE_BYTES), end_page, _PAGES_PER_READ):
            next_page = min(end_page, first + _PAGES_PER_READ)
            begin, end = max(first * PAGE_BYTES, low), min(next_page * PAGE_BYTES, high)
            elements = (begin - low) // itemsize, (end - begin) // itemsize
            data = devices.read(whole, spec.device, *elements, Cancel())
            for page in range(first, next_page):
                # A ring's oldest page starts with zeros, in place of the rows that are forgotten.
                forgotten = max(begin - page * PAGE_BYTES, 0)
                kept = data[page * PAGE_BYTES + forgotten - begin : (page + 1) * PAGE_BYTES - begin]
                yield _page_row(key, page, bytes(forgotten) + kept.tobytes())


def _checksummed(value: object) -> tuple[int, str]:
    text = json.dumps(value)
    return zlib.crc32(text.encode()), text


def _spec_to(spec: TensorSpec) -> dict[str, Any]:
    return spec._asdict() | {"dtype": spec.dtype.name}


def _spec_from(fields: dict[str, Any]) -> TensorSpec:
    spec = TensorSpec(**fields)
    return spec._replace(dtype=dtypes.BY_NAME[fields["dtype"]], shape=tuple(spec.shape))


def _tensor_to(tensor: Tensor) -> dict[str, Any]:
    return _spec_to(tensor.spec) | {"history": (tensor.identity, tensor.cuts)}


def tensor_from(stored: str) -> tuple[TensorSpec, int, list[tuple[int, int]]]:
    """With its identity and its cuts."""
    fields = json.loads(stored)
    identity, cuts = fields.pop("history", (0, []))
    return _spec_from(fields), identity, cuts


def _receipt_to(receipt: Receipt) -> tuple[int, int, str]:
    if receipt.outputs is None:
        return receipt.fingerprint, *_checksummed(None)
    outputs = [(_spec_to(spec), base64.b64encode(data).decode()) for spec, data in receipt.outputs]
    text = json.dumps(outputs)
    nbytes = len(receipt.request_id.encode()) + len(text)
    text += " " * erasure.padding(nbytes, erasure.MOST_LOCAL_BYTES_WITHOUT_ROWID)
    return receipt.fingerprint, zlib.crc32(text.encode()), text


def receipt_from(request_id: str, fingerprint: int, stored: str) -> Receipt:
    outputs = json.loads(stored)
    outputs = outputs and [(_spec_from(spec), base64.b64decode(data)) for spec, data in outputs]
    return Receipt(request_id, fingerprint, outputs)
