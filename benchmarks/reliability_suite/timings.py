"""The two figures that are times: durable appends, and how soon stopped work stops."""

import contextlib
import json
import multiprocessing
import os
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import numpy as np

import kernelwire as kw
from kernelwire.process.interrupts import Interrupt, current_interrupt
from support.processes import ServerProcess, eventually

WRITERS = 8
ROW_BYTES = 4096


def append_rates(folder: Path | None, rounds: int = 5, turn: float = 0.6) -> dict[str, float]:
    """Median rows per second, in turns. Each writer is a process, with one call in flight."""
    rates: dict[str, list[float]] = {}
    with (
        tempfile.TemporaryDirectory(dir=folder) as state,
        ServerProcess("--state-dir", state) as server,
        multiprocessing.get_context("spawn").Pool(WRITERS) as pool,
    ):
        for number in range(-1, rounds):  # The first round warms up.
            for sessions in (1, WRITERS):
                for durable in (False, True):
                    name = f"{sessions} {'durable' if durable else 'plain'}"
                    start = time.time() + 0.15
                    jobs = [
                        (server.address, f"{name} {number} {i % sessions}", durable, start, turn)
                        for i in range(WRITERS)
                    ]
                    rate = sum(pool.starmap(_append, jobs, chunksize=1)) / turn
                    rates.setdefault(name, []).append(rate)
            rates.setdefault("syncs", []).append(_sync_rate(Path(state, "probe"), turn / 3))
    return {name: statistics.median(values[1:]) for name, values in rates.items()}


def _append(address: str, session_id: str, durable: bool, start: float, seconds: float) -> int:
    row, count = np.random.default_rng(0).random(ROW_BYTES // 4, np.float32), 0
    with kw.connect(address) as k:
        session = k.session(session_id, durable=durable)
        session.copy_index("rows", row)
        time.sleep(max(start - time.time(), 0))
        while time.time() < start + seconds:
            session.copy_index("rows", row)
            count += 1
    return count


def _sync_rate(path: Path, seconds: float) -> float:
    count, end = 0, time.monotonic() + seconds
    with open(path, "wb", buffering=0) as file:
        while time.monotonic() < end:
            file.write(bytes(ROW_BYTES))
            os.fdatasync(file.fileno())
            count += 1
    return count / seconds


def long_calls(k: kw.Client) -> dict[str, Callable[[], object]]:
    """Small requests for many seconds of work."""
    column, row = np.ones((1, 6144, 1), "float64"), np.ones(6144, "float64")
    xs = np.ones((60_000, 1), "float32")

    def bmm(p: kw.Program, column: kw.Traced, row: kw.Traced) -> kw.Traced:
        square = column + row
        return p.bmm(square, square)[0, 0, 0]

    def loop(p: kw.Program, xs: kw.Traced, row: kw.Traced) -> kw.Traced:
        return p.map(lambda x: p.softmax(p.reshape(row, (-1, 1)) + row[:64] + x, 0)[0, 0], xs)

    return {"bmm": lambda: k.run(bmm, column, row), "map": lambda: k.run(loop, xs, row)}


def stop_delays(trials: int = 5) -> dict[tuple[str, str], list[float]]:
    """Seconds from a deadline or a cancellation until the server has ended the call and freed it.

    The end is the time on the call's log line.
    """
    delays: dict[tuple[str, str], list[float]] = {}
    moments = random.Random(0)
    with ServerProcess() as server, kw.connect(server.address, shared_memory=False) as k:
        for name, call in long_calls(k).items():
            for how in ("deadline", "cancellation"):
                for _ in range(trials):
                    lines, seconds = server.log().count("\n"), moments.uniform(0.3, 0.8)
                    stopped_at = time.time() + seconds
                    (time_out if how == "deadline" else cancel_after)(seconds, call)
                    eventually(lambda lines=lines: server.log().count("\n") > lines)
                    entry = json.loads(server.log().splitlines()[lines])
                    ended_at = datetime.fromisoformat(entry["time"]).timestamp()
                    delays.setdefault((name, how), []).append(ended_at - stopped_at)
    return delays


def time_out(seconds: float, call: Callable[[], object]) -> None:
    with contextlib.suppress(kw.DeadlineExceeded), kw.timeout(seconds):
        call()
        raise AssertionError("the call finished before its deadline")


def cancel_after(seconds: float, call: Callable[[], object]) -> None:
    """Cancels as `kw.aio` does when its task is cancelled."""
    interrupt = Interrupt()
    token = current_interrupt.set(interrupt)
    threading.Timer(seconds, interrupt.fire).start()
    try:
        with contextlib.suppress(kw.Cancelled):
            call()
            raise AssertionError("the call finished before it was cancelled")
    finally:
        current_interrupt.reset(token)
