"""Servers in processes of their own, their memory, and figures set against their targets."""

import contextlib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from timing import milliseconds, publish, table

PAGE = Path(__file__).parents[1] / "docs/performance.md"
MIB = 1 << 20
POOL_SECONDS = 11  # The server keeps the scratch of its last calls for 10.
VERDICTS = {False: "**missed**", True: "met"}
_HEADER = ["Work", "Kernelwire", "Against", "Ratio"]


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
            verdict = f"≥ {self.at_least:g}×, {VERDICTS[self.ratio >= self.at_least]}"
        elif self.at_most is not None:
            verdict = f"≤ {self.at_most:g}×, {VERDICTS[self.ratio <= self.at_most]}"
        return [self.work, self.ours, self.against, f"{self.ratio:.2f}× {self.meaning}", verdict]


def faster(work: str, ours: float, peer: str, theirs: float, target: float | None) -> Figure:
    """From the seconds that each takes."""
    against = f"{peer}, {milliseconds(theirs)} ms"
    return Figure(work, f"{milliseconds(ours)} ms", against, theirs / ours, "faster", target)


def report(name: str, figures: list[Figure], update_docs: bool) -> None:
    rows = [figure.cells() for figure in figures]
    print(table([*_HEADER, "Target"], rows, text_columns=5), end="\n\n")
    if update_docs:
        rows = [row[:-1] for row in rows]  # A target means nothing to a user.
        headlines = publish_headlines(rows)
        publish(PAGE, name, _table([row for row in rows if row[0] not in headlines]))


def publish_headlines(rows: list[list[str]]) -> set[str]:
    """Updates the rows that the page's first table has, and gives the names of all of its rows.

    An empty cell keeps what the page says.
    """
    block = PAGE.read_text("utf-8").split("<!-- headline -->")[1].split("<!--")[0]
    old = [[cell.strip() for cell in line.split("|")[1:-1]] for line in block.strip().splitlines()]
    fresh, merged = {row[0]: row for row in rows}, []
    for row in old[2:]:
        merged.append([new or kept for new, kept in zip(fresh.get(row[0], row), row, strict=True)])
    publish(PAGE, "headline", _table(merged))
    return {row[0] for row in merged}


def _table(rows: list[list[str]]) -> str:
    return table(_HEADER, rows, text_columns=4)
