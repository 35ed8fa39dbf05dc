"""Rings, followers and tables beside Redis and Reverb. `redis-server` must be on the path."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import redis

import kernelwire as kw
from call_suite.processes import redis_server
from harness import MIB, Figure, kernelwire_server, memory, report
from timing import medians, microseconds, seconds

SUITE = Path(__file__).with_name("ring_suite")
ROW = np.arange(100, dtype=np.float32)
ROWS, BATCH, ROUNDS = 1_000_000, 256, 7
TURNED_ROWS, TURNS = 100_000, 100
EVENTS, PAUSE_SECONDS = 200, 0.002


class Child:
    """A program that answers each line with a number of seconds."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        assert process.stdout.readline() == "ready\n"

    def order(self, *words: object) -> None:
        print(*words, file=self._process.stdin, flush=True)

    def answer(self) -> float:
        return float(self._process.stdout.readline())

    def ask(self, *words: object) -> float:
        self.order(*words)
        return self.answer()


@contextlib.contextmanager
def child(*command: object) -> Iterator[Child]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes) as process:
        yield Child(process)


def in_turns(*contenders: Callable[[], float]) -> list[float]:
    rounds = [[measure() for measure in contenders] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def per_row(writer: Callable[[], kw.Writer | kw.TableWriter], row: object) -> float:
    def write() -> None:
        with writer() as w:
            for _ in range(200_000):
                w.append(row)

    return seconds(write) / 200_000


def rate(title: str, ours: float, peer: str, theirs: float, target: float) -> Figure:
    """From the seconds that a row takes."""
    against = f"{peer}, {1 / theirs:,.0f}"
    return Figure(title, f"{1 / ours:,.0f} a second", against, theirs / ours, "as many", target)


def writing(s: kw.Session, peer: redis.Redis) -> Figure:
    def pipelined() -> None:
        for _ in range(20):
            with peer.pipeline(transaction=False) as pipe:
                for _ in range(1000):
                    pipe.xadd("ring", {"row": ROW.tobytes()}, maxlen=TURNED_ROWS)
                pipe.execute()

    ring = s.accumulator("ring", ROW.shape, ROW.dtype, keep_last=TURNED_ROWS)
    times = in_turns(
        lambda: per_row(lambda: s.writer("ring"), ROW), lambda: seconds(pipelined) / 20_000
    )
    assert (ring.numpy() == ROW).all()
    return rate("rows through a `writer`", times[0], "pipelined `XADD`", times[1], 5)


def appending(s: kw.Session) -> Figure:
    """Means over a whole cycle of the large ring, so that they include moving its rows."""

    def mean(name: str) -> float:
        return seconds(lambda: [s.extend(name, block) for _ in range(2600)]) / 2600

    block = np.tile(ROW, (50, 1))
    s.accumulator("small", ROW.shape, ROW.dtype, keep_last=1000)
    s.accumulator("large", ROW.shape, ROW.dtype, keep_last=ROWS)
    s.extend("large", np.broadcast_to(ROW, (ROWS, *ROW.shape)))
    large, small = in_turns(lambda: mean("large"), lambda: mean("small"))
    s.drop("large")
    title, against = (
        "50 rows into a full ring of a million, mean",
        f"of 1,000, {microseconds(small)}",
    )
    return Figure(title, microseconds(large), against, large / small, "the time", at_most=1.5)


def sampling(table: kw.Table, peer: redis.Redis) -> Figure:
    peer.set("x", ROW.tobytes())
    calls = {"ours": lambda: table.sample(BATCH), "GET": lambda: peer.get("x")}
    ours, get = medians(calls, rounds=31, turn=0.04).values()
    title, against = f"uniform sample of {BATCH} from a million rows", f"`GET`, {microseconds(get)}"
    return Figure(title, microseconds(ours), against, ours / get, "the time", at_most=5)


def beside_reverb(table: kw.Table, reverb: Child) -> list[Figure]:
    ours, theirs = in_turns(
        lambda: per_row(table.writer, {"row": ROW}), lambda: reverb.ask("insert", 5000)
    )
    figures = [rate("rows into a table, through its `writer`", ours, "Reverb", theirs, 20)]
    for way, target in (("uniform", 20), ("prioritized", 5)):

        def sample(way: str = way) -> float:
            return (
                seconds(lambda: [table.sample(BATCH, way != "uniform") for _ in range(200)]) / 200
            )

        ours, theirs = in_turns(sample, lambda way=way: reverb.ask(way, 100))
        title = f"rows in {way} samples of {BATCH}"
        figures.append(rate(title, ours / BATCH, "Reverb", theirs / BATCH, target))
    return figures


def following(s: kw.Session, peer: redis.Redis, address: str, redis_path: str) -> Figure:
    row = np.zeros(50)

    def delay(store: str, append: Callable[[], object]) -> float:
        follower.order(store, EVENTS)
        for _ in range(EVENTS):
            time.sleep(PAUSE_SECONDS)
            row[0] = time.monotonic()
            append()
        return follower.answer()

    s.accumulator("events", row.shape, row.dtype, keep_last=1000)
    with child(sys.executable, SUITE / "follower.py", address, redis_path) as follower:
        ours, theirs = in_turns(
            lambda: delay("ours", lambda: s.copy_index("events", row)),
            lambda: delay(
                "redis", lambda: peer.xadd("events", {"row": row.tobytes()}, maxlen=1000)
            ),
        )
    title, against = "from an append to its follower", f"`XREAD BLOCK`, {microseconds(theirs)}"
    return Figure(title, microseconds(ours), against, ours / theirs, "the time", at_most=2)


def footprint() -> list[Figure]:
    """The most after any block of the last turn. Memory is the process's growth, or its charge."""
    block, kept = np.tile(ROW, (1000, 1)), TURNED_ROWS * ROW.nbytes
    with (
        tempfile.TemporaryDirectory() as folder,
        kernelwire_server("--state-dir", folder) as server,
        kw.connect(server.address) as k,
    ):
        s = k.session("rings", durable=True)
        s.accumulator("warm", ROW.shape, ROW.dtype, keep_last=1)
        s.extend("warm", block)
        k.info()
        idle, resident, stored = memory(server.pid), 0, 0
        s.accumulator("ring", ROW.shape, ROW.dtype, keep_last=TURNED_ROWS)
        for _ in range(TURNS * TURNED_ROWS // len(block)):
            if s.extend("ring", block) >= (TURNS - 1) * TURNED_ROWS:
                resident = max(resident, memory(server.pid) - idle, k.info().memory_in_use)
                stored = max(stored, sum(path.stat().st_size for path in Path(folder).iterdir()))
    against = f"the rows kept, {kept / MIB:.0f} MiB"
    return [
        Figure(
            f"{what} after {TURNS} turns of a ring",
            f"{size / MIB:.0f} MiB",
            against,
            size / kept,
            "the size",
            at_most=target,
        )
        for what, size, target in (("memory", resident, 1.25), ("the state folder", stored, 3))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--publish", action="store_true", help="update docs/performance.md")
    parser.add_argument("--reverb", metavar="PYTHON", help="an environment that has dm-reverb")
    options = parser.parse_args()

    with kernelwire_server() as server, redis_server() as path, kw.connect(server.address) as k:
        s, peer = k.session("rings"), redis.Redis(unix_socket_path=path)
        figures = [writing(s, peer), appending(s), following(s, peer, server.address, path)]
        table = s.table("replay", {"row": (ROW.shape, ROW.dtype)}, capacity=ROWS)
        table.extend({"row": np.broadcast_to(ROW, (ROWS, *ROW.shape))}, 1.0 + np.arange(ROWS) % 7)
        figures.append(sampling(table, peer))
        if options.reverb:
            with child(options.reverb, SUITE / "reverb_peer.py", ROWS) as reverb:
                figures += beside_reverb(table, reverb)
        assert (table.sample(BATCH, prioritized=True).rows["row"] == ROW).all()
    report("rings", [*figures, *footprint()], options.publish)


if __name__ == "__main__":
    main()
