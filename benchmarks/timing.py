"""What every benchmark shares: interleaved timing, Markdown tables and publishing them."""

import os
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

Call = Callable[[], object]


def medians(calls: Mapping[str, Call], rounds: int = 7, turn: float = 0.02) -> dict[str, float]:
    """Median seconds per call. In each round, every call gets a turn of about `turn` seconds.

    Taking turns spreads a machine's slow spells over all the contenders.
    """
    turns: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            rest()
            turns[name].append(_take_turn(call, turn))
    return {name: statistics.median(times) for name, times in turns.items()}


def _take_turn(call: Call, turn: float) -> float:
    call()  # Wakes the contender's threads and refills the caches.
    end = time.perf_counter() + turn
    times = [seconds(call)]
    while time.perf_counter() < end:
        times.append(seconds(call))
    return statistics.median(times)


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def rest(at_most: float = 0.5) -> None:
    """Wait until this process is idle: thread pools spin for a while after their last job."""
    end = time.perf_counter() + at_most
    # The nap spans a scheduler tick, as a running thread's CPU time may be booked only then.
    while cpu_load(0.01) > 0.1 and time.perf_counter() < end:
        pass


def cpu_load(nap: float) -> float:
    """How many CPUs this process keeps busy while the calling thread sleeps `nap` seconds."""
    before = time.process_time()
    time.sleep(nap)
    return (time.process_time() - before) / nap


def cpu_seconds_elsewhere() -> float:
    """The CPU time that other processes have used, and the hypervisor has withheld, since boot."""
    user, nice, system, _, _, _, _, steal = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + steal) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def milliseconds(duration: float) -> str:
    """Seconds as a number of milliseconds, to three digits or so."""
    ms = duration * 1e3
    return f"{ms:,.0f}" if ms >= 100 else f"{ms:#.3g}".rstrip(".")


def microseconds(duration: float) -> str:
    return f"{duration * 1e6:,.0f} µs"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """A Markdown table that also lines up in a terminal. Figures follow the text columns."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]

    def line(cells: Iterable[str]) -> str:
        padded = (
            cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i])
            for i, cell in enumerate(cells)
        )
        return f"| {' | '.join(padded)} |"

    rule = ("-" * (w - 1) + ("-" if i < text_columns else ":") for i, w in enumerate(widths))
    return "\n".join([line(header), line(rule), *map(line, lines[1:])])


def publish(page: Path, name: str, text: str) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- /name -->` in a Markdown page."""
    begin, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    pattern = re.compile(f"{re.escape(begin)}.*?{re.escape(end)}", re.DOTALL)
    updated, count = pattern.subn(lambda _: f"{begin}\n\n{text}\n\n{end}", page.read_text("utf-8"))
    if count != 1:
        raise ValueError(f"{page} must hold {begin} and {end} once, and has {count} such pairs")
    page.write_text(updated, "utf-8")
