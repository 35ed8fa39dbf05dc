"""Logs as one JSON object to a line, so that users' text in them stays text."""

import contextlib
import json
import logging
import os
import queue
import sys
import threading
import time
from datetime import UTC, datetime

_MOST_QUEUED = 10_000
_FLUSH_SECONDS = 1


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if dropped := getattr(record, "dropped", 0):
            entry["lines_dropped"] = dropped
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _BackgroundHandler(logging.Handler):
    """Drops lines rather than make calls wait, if standard error is a full pipe or a full disk."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[bytes] = queue.Queue(_MOST_QUEUED)
        self._dropped = 0
        threading.Thread(target=self._write_lines, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        record.dropped = self._dropped
        try:
            self._lines.put_nowait(f"{self.format(record)}\n".encode())
            self._dropped = 0
        except queue.Full:
            self._dropped += 1

    def flush(self) -> None:
        deadline = time.monotonic() + _FLUSH_SECONDS
        while self._lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)

    def _write_lines(self) -> None:
        while True:
            line = self._lines.get()
            # Not through `sys.stderr`, whose lock the interpreter needs in order to exit.
            with contextlib.suppress(OSError):
                while line:
                    line = line[os.write(sys.stderr.fileno(), line) :]
            self._lines.task_done()


def log_to_stderr(level: str) -> None:
    handler = _BackgroundHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("kernelwire_server").setLevel(level.upper())
