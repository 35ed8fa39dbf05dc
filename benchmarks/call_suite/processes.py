"""Redis, and a crowd of clients, in processes of their own."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from call_suite import work

_NOTICE_SECONDS = 0.15


@contextlib.contextmanager
def redis_server(*flags: str) -> Iterator[str]:
    """Gives the path of its socket. Without flags, it keeps nothing on disk."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "redis")
        command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
        command += ["--dir", folder, *flags]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                while not path.exists() and process.poll() is None:
                    time.sleep(0.01)
                yield str(path)
            finally:
                process.terminate()


class Crowd(contextlib.ExitStack):
    def __init__(self, size: int, address: str, redis_path: str, session: str = "calls") -> None:
        super().__init__()
        command = [sys.executable, work.__file__, address, redis_path, session]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._members = [
            self.enter_context(subprocess.Popen(command, **pipes)) for _ in range(size)
        ]
        self.rate("cumsum", size, 0)

    def rate(self, call: str, size: int, seconds: float) -> float:
        """Calls a second, from so many members together."""
        with self.calling(call, size, seconds) as counts:
            pass
        return sum(counts) / seconds if seconds else 0

    @contextlib.contextmanager
    def calling(self, call: str, size: int, seconds: float) -> Iterator[list[int]]:
        """The block starts when they do, and the list is filled once they have stopped."""
        start, counts = time.monotonic() + _NOTICE_SECONDS, []
        for member in self._members[:size]:
            print(call, start, start + seconds, file=member.stdin, flush=True)
        time.sleep(max(start - time.monotonic(), 0))
        yield counts
        counts += [int(member.stdout.readline()) for member in self._members[:size]]
