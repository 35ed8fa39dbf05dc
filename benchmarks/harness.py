"""Servers in processes of their own, their memory, and figures set against their targets."""

import contextlib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from timing import publish, table

PAGE = Path(__file__).parents[1] / "docs/performance.md"
MIB = 1 << 20
_VERDICTS = ("**missed**", "met")


class Process(NamedTuple):
    address: str
    pid: int


@contextlib.contextmanager
def started(*arguments: str | Path) -> Iterator[Process]:
    """A Python program whose first line of output ends with its address."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Process(process.stdout.readline().split()[-1], process.pid)
        finally:
            process.terminate()


def kernelwire_server(*flags: str) -> contextlib.AbstractContextManager[Process]:
    flags = ("--listen", "127.0.0.1:0", "--log-level", "error", *flags)
    return started("-m", "kernelwire_server", *flags)


def memory(pid: int, field: str = "VmRSS") -> int:
    """Bytes, from the process's status."""
    (kib,) = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) * 1024


def reset_peak_memory(pid: int) -> int:
    """Start `VmHWM` again from the present, which is returned."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return memory(pid)


class Figure(NamedTuple):
    work: str
    ours: str
    against: str
    ratio: float
    meaning: str
    """How the ratio reads, such as "faster" or "the time"."""
    at_least: float | None = None
    at_most: float | None = None

    def cells(self) -> list[str]:
        verdict = ""
        if self.at_least is not None:
            verdict = f"≥ {self.at_least:g}×, {_VERDICTS[self.ratio >= self.at_least]}"
        elif self.at_most is not None:
            verdict = f"≤ {self.at_most:g}×, {_VERDICTS[self.ratio <= self.at_most]}"
        return [self.work, self.ours, self.against, f"{self.ratio:.2f}× {self.meaning}", verdict]


def report(name: str, figures: list[Figure], update_docs: bool) -> None:
    header = ["Work", "Kernelwire", "Against", "Ratio", "Target"]
    text = table(header, [figure.cells() for figure in figures], text_columns=len(header))
    print(text, end="\n\n")
    if update_docs:
        publish(PAGE, name, text)
