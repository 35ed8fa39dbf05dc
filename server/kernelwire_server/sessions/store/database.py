"""Opens the state folder's SQLite file, and refuses one that it can't trust."""

import contextlib
import fcntl
import os
import sqlite3
import zlib
from pathlib import Path

from kernelwire.errors import DataLoss, FailedPrecondition
from kernelwire_server.sessions.store.wal import loses_commits

FILE_NAME = "sessions.db"
FORMAT_VERSION = 4
_APPLICATION_ID = 0x4B574952  # "KWIR"
_MAGIC = b"SQLite format 3\0"

_SCHEMA = f"""
BEGIN;
CREATE TABLE sessions (
    incarnation INTEGER PRIMARY KEY, owner TEXT NOT NULL, id TEXT NOT NULL, ttl REAL,
    UNIQUE (owner, id)
);
CREATE TABLE tensors (
    key INTEGER PRIMARY KEY,
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    name TEXT NOT NULL, crc INTEGER NOT NULL, spec TEXT NOT NULL,
    UNIQUE (session, name)
);
CREATE TABLE pages (
    tensor INTEGER NOT NULL REFERENCES tensors ON DELETE CASCADE,
    page INTEGER NOT NULL, crc INTEGER NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (tensor, page)
);
CREATE TABLE receipts (
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    request_id TEXT NOT NULL, fingerprint INTEGER NOT NULL,
    crc INTEGER NOT NULL, outputs TEXT NOT NULL,
    PRIMARY KEY (session, request_id)
) WITHOUT ROWID;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_CHECKSUMMED = {"tensors": "spec", "pages": "data", "receipts": "outputs"}

_SETTINGS = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA foreign_keys = ON;
-- Without a limit, the log stays as large as the largest write ever made.
PRAGMA journal_size_limit = {16 << 20};
-- It zeroes only within the pages that it writes anyway. `erasure.py` does the rest.
PRAGMA secure_delete = FAST;
"""


def check_sqlite() -> None:
    if sqlite3.sqlite_version_info < (3, 35):  # For RETURNING.
        raise FailedPrecondition(
            "--state-dir needs SQLite 3.35 or later, and this Python has "
            f"{sqlite3.sqlite_version}; use a newer Python or libsqlite3"
        )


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
    try:
        if not path.exists() and not _log_of(path).exists():
            _create(path)
        if problem := _find_damage(path):
            raise DataLoss(
                f"{path} is damaged ({problem}); restore the folder from a backup, or move it away"
            )
        database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        database.executescript(_SETTINGS)
        if database.execute("PRAGMA user_version").fetchone()[0] < FORMAT_VERSION:
            # Each format only adds fields to a tensor's JSON, with defaults, so this one atomic
            # write is the whole migration. It keeps older servers from misreading them.
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    except sqlite3.Error as error:
        raise FailedPrecondition(
            f"can't open {path} ({error}); check the folder's permissions and free space"
        ) from None
    return database


def open_reader(folder: Path) -> sqlite3.Connection:
    reader = sqlite3.connect(folder / FILE_NAME, isolation_level=None, check_same_thread=False)
    # A load reads each page once, so a cache would only hold memory. The query opens the log.
    reader.executescript("PRAGMA cache_size = 16; SELECT 1 FROM sessions LIMIT 1;")
    return reader


def _log_of(path: Path) -> Path:
    return Path(f"{path}-wal")


def _create(path: Path) -> None:
    """Build the file under another name, so that a crash leaves a whole store or none."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = MEMORY;" + _SCHEMA)
    draft.rename(path)


def _find_damage(path: Path) -> str | None:
    """Reads the whole store, and changes no file."""
    log = _log_of(path)
    if not path.exists():
        return f"it is missing, and only {log.name} is left"
    with path.open("rb") as file:  # Beside a log, SQLite might never look at this.
        if file.read(len(_MAGIC)) != _MAGIC:
            return "it is not a SQLite file"
    logged = log.exists() and log.stat().st_size > 0
    if logged and loses_commits(log):
        return f"{log.name} has a bad checksum"
    # `immutable` ignores the log. Exclusive locking keeps the log's index in memory, not in a file,
    # and a reader can have it only from the VFS that takes no locks.
    mode = "mode=ro&vfs=unix-none" if logged else "immutable=1"
    uri = f"{path.resolve().as_uri()}?{mode}"
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
        try:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            return _check_contents(database, path)
        except (sqlite3.DatabaseError, UnicodeError) as error:
            return str(error)


def _check_contents(database: sqlite3.Connection, path: Path) -> str | None:
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        return "it is not a Kernelwire store"
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise FailedPrecondition(
            f"{path} has format version {version}, and this server reads up to {FORMAT_VERSION}; "
            "use a newer Kernelwire"
        )
    with contextlib.closing(sqlite3.connect(":memory:")) as fresh:
        fresh.executescript(_SCHEMA)
        if version < 1 or not _definitions(fresh) <= _definitions(database):
            return "its tables are not those of its format version"
    if (verdict := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        return str(verdict)
    if database.execute("PRAGMA foreign_key_check").fetchone():
        return "a row belongs to no session or tensor"
    database.create_function("crc32", 1, zlib.crc32, deterministic=True)
    for table, column in _CHECKSUMMED.items():
        query = f"SELECT 1 FROM {table} WHERE crc IS NOT crc32(CAST({column} AS BLOB)) LIMIT 1"
        if database.execute(query).fetchone():
            return f"a checksum in its {table} doesn't match"
    return None


def _definitions(database: sqlite3.Connection) -> set[str]:
    return set(database.execute("SELECT sql FROM sqlite_schema"))
