"""Real servers, in processes of their own."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from support.forkserver import ForkedServer


class ServerProcess:
    """`kernelwire-server` with these flags, on a free loopback port unless they say otherwise.

    With an `env`, even an empty one, it starts from the command and not from a fork.
    """

    def __init__(self, *flags, env=None):
        flags = [str(flag) for flag in flags]
        if "--listen" not in flags and "KERNELWIRE_LISTEN" not in (env or {}):
            flags += ["--listen", "127.0.0.1:0"]
        self._stderr = tempfile.TemporaryFile("a+")  # noqa: SIM115
        if env is None:
            self.process = ForkedServer(flags, self._stderr)
        else:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "kernelwire_server", *flags],
                env=os.environ | env,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                text=True,
            )
        self.pid = self.process.pid
        line = self.read_line()
        if not line.startswith("listening on "):
            raise RuntimeError(f"the server exited with {self.process.wait()}: {self.log()}")
        self.address = line.removeprefix("listening on ")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.process.stdout.close()
        self._stderr.close()

    def read_line(self):
        return self.process.stdout.readline().strip()

    def log(self):
        self._stderr.seek(0)
        return self._stderr.read()

    def stop(self):
        """SIGTERM. Returns the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def freeze(self):
        os.kill(self.pid, signal.SIGSTOP)

        def has_stopped(thread):
            with contextlib.suppress(OSError):  # It has ended.
                return "(stopped)" in (thread / "status").read_text()
            return True

        eventually(lambda: all(map(has_stopped, Path(f"/proc/{self.pid}/task").iterdir())))

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()


def eventually(condition, seconds=30):
    """Wait for something that the server does in its own time."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def run_script(script, *arguments, python=sys.executable, seconds=120):
    """What a Python script prints, by line. It must succeed, and say nothing was ignored."""
    command = [python, "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout.splitlines()
