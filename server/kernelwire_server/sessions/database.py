"""Opens the state folder's SQLite file, and refuses one that it can't trust."""

import contextlib
import fcntl
import os
import sqlite3
import zlib
from pathlib import Path

from kernelwire.errors import DataLoss, FailedPrecondition

FILE_NAME = "sessions.db"
FORMAT_VERSION = 1
_APPLICATION_ID = 0x4B574952  # "KWIR"

_SCHEMA = f"""
BEGIN;
CREATE TABLE sessions (
    incarnation INTEGER PRIMARY KEY, owner TEXT NOT NULL, id TEXT NOT NULL, ttl REAL,
    UNIQUE (owner, id)
);
CREATE TABLE tensors (
    key INTEGER PRIMARY KEY,
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    name TEXT NOT NULL, spec TEXT NOT NULL,
    UNIQUE (session, name)
);
CREATE TABLE pages (
    tensor INTEGER NOT NULL REFERENCES tensors ON DELETE CASCADE,
    page INTEGER NOT NULL, crc INTEGER NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (tensor, page)
);
CREATE TABLE receipts (
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    request_id TEXT NOT NULL, fingerprint INTEGER NOT NULL, outputs TEXT,
    PRIMARY KEY (session, request_id)
) WITHOUT ROWID;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def lock_folder(folder: Path) -> int:
    """Create the folder and lock it until the returned descriptor is closed."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise FailedPrecondition(
            f"another server is using the state folder {folder}; stop it, or use another folder"
        ) from None
    return descriptor


def open_database(folder: Path) -> sqlite3.Connection:
    path = folder / FILE_NAME
    if not path.exists():
        _create(path)
    _verify(path)
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
        # Without a limit, the log stays as large as the largest write ever made.
        f"PRAGMA journal_size_limit = {64 << 20};"
    )
    return database


def _create(path: Path) -> None:
    """Build the file under another name, so that a crash leaves a whole store or none."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = MEMORY;" + _SCHEMA)
    draft.rename(path)


def _verify(path: Path) -> None:
    # Either mode leaves the data untouched. Only `ro` sees a log, but it would also create one.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    uri = f"{path.resolve().as_uri()}?{mode}"
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            problem = _find_problem(database, path)
    except (sqlite3.DatabaseError, UnicodeError) as error:
        problem = str(error)
    if problem:
        raise DataLoss(f"{path} is damaged ({problem}); restore it from a backup, or move it away")


def _find_problem(database: sqlite3.Connection, path: Path) -> str | None:
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        return "it is not a Kernelwire store"
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise FailedPrecondition(
            f"{path} has format version {version}, and this server reads up to {FORMAT_VERSION}; "
            "use a newer Kernelwire"
        )
    if (verdict := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        return str(verdict)
    database.create_function("crc32", 1, zlib.crc32, deterministic=True)
    if database.execute("SELECT 1 FROM pages WHERE crc != crc32(data) LIMIT 1").fetchone():
        return "a tensor's checksum doesn't match"
    return None
