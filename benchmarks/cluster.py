"""Sharded tables on three Ray nodes. Run it through tests/cluster/isolated.sh."""

import argparse
import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import ray

import kernelwire as kw
import kernelwire_ray
from cluster_kills import Writers, kill_at_random
from harness import MIB, Figure, faster, kernelwire_server, report
from ray_nodes import clients_of, pid_of, stored, three_nodes
from timing import medians, milliseconds, seconds

ROWS, WIDTH, BLOCK, TOP = 500_000, 384, 2000, 10
REPLAY_ROWS, BATCH, KILLS = 100_000, 256, 20
DOCS = {"vector": (WIDTH, "float32")}
TRANSITION = {
    "obs": (16, "float32"),
    "act": ((), "int64"),
    "rew": ((), "float32"),
    "next": (16, "float32"),
}
RNG = np.random.default_rng(0)


@contextlib.contextmanager
def started(shards: int, **flags: object) -> Iterator[kernelwire_ray.Cluster]:
    cluster = kernelwire_ray.start("benchmark", shards, **flags)
    try:
        yield cluster
    finally:
        cluster.stop()


def fill(tables: list[kw.Table], rows: int) -> None:
    for start in range(0, rows, BLOCK):
        keys = np.arange(start, min(start + BLOCK, rows))
        vectors = RNG.standard_normal((len(keys), WIDTH), np.float32)
        for table in tables:
            table.upsert(keys, {"vector": vectors})


def cpu_seconds(pid: int) -> float:
    """Of the whole process, Ray's threads included."""
    return time.clock_gettime((~pid << 3) | 2)  # Its CPU clock, as `clock_getcpuclockid` names it.


def capacity_and_resize() -> list[Figure]:
    with started(3, memory_limit="128MiB") as cluster:
        nbytes = 3 * 96 * MIB
        fill([docs := cluster.table("docs", DOCS, keyed=True)], rows := nbytes // (4 * WIDTH))
        held = [k.inspect_all()[0].tensor_bytes for k in clients_of(cluster)]
        work = f"{nbytes // MIB} MiB of vectors on 3 shards of 128 MiB: the fullest"
        mean = f"the mean, {np.mean(held) / MIB:.1f} MiB"
        balance = Figure(
            work,
            f"{max(held) / MIB:.1f} MiB",
            mean,
            max(held) / np.mean(held),
            "as much",
            at_most=1.15,
        )

        before = stored(cluster, "docs", ".key")
        took = seconds(lambda: cluster.resize(4))
        print(f"The resize took {took:.1f} s, with the start of the new shard.")
        pairs = itertools.zip_longest(stored(cluster, "docs", ".key"), before, fillvalue=[[]])
        moved = sum(len(np.setdiff1d(now, then)) for (now,), (then,) in pairs) * 4 * WIDTH
        assert len(docs) == rows
        whole = f"the table, {nbytes // MIB} MiB"
        work = "bytes moved in going from 3 shards to 4"
        return [
            balance,
            Figure(work, f"{moved / MIB:.1f} MiB", whole, moved / nbytes, "as much", at_most=0.3),
        ]


def search() -> list[Figure]:
    return [
        _search(f"top {TOP} of {ROWS:,} × {WIDTH}", None),
        _search("the same, on one thread", 1),
    ]


def _search(work: str, threads: int | None) -> Figure:
    with (
        started(4, threads=threads) as cluster,
        kernelwire_server(*(["--threads", str(threads)] if threads else [])) as server,
        kw.connect(server.address) as k,
    ):
        tables = [each.table("docs", DOCS, keyed=True) for each in (cluster, k.session())]
        fill(tables, ROWS)
        groups = [[pid_of(cluster, n) for n in range(4)], [server.pid]]
        spent: list[list[float]] = [[], []]
        for _ in range(9):
            queries, found = RNG.standard_normal((20, WIDTH), np.float32), []
            for table, pids, times in zip(tables, groups, spent, strict=True):
                before = np.array([*map(cpu_seconds, pids)])
                found.append([table.search("vector", query, TOP) for query in queries])
                times.append(max([*map(cpu_seconds, pids)] - before) / len(queries))
            np.testing.assert_equal(*found)
    ours, theirs = map(np.median, spent)
    against = f"one server with all of it, {milliseconds(theirs)} ms"
    time_taken = f"{milliseconds(ours)} ms"
    return Figure(
        f"CPU time on the busiest of 4 shards: {work}",
        time_taken,
        against,
        ours / theirs,
        "the time",
        at_most=0.3,
    )


@ray.remote
class PlainBuffer:
    """A uniform replay buffer in preallocated NumPy arrays."""

    def __init__(self, rows: dict[str, np.ndarray]) -> None:
        self.columns = {name: array.copy() for name, array in rows.items()}
        self.end, self.rng = REPLAY_ROWS, np.random.default_rng()

    def append(self, row: dict[str, np.ndarray]) -> int:
        for name, column in self.columns.items():
            column[self.end % REPLAY_ROWS] = row[name]
        self.end += 1
        return self.end - 1

    def sample(self, count: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        keys = self.rng.integers(REPLAY_ROWS, size=count)
        return keys, {name: column[keys] for name, column in self.columns.items()}


def replay() -> list[Figure]:
    rows = {
        name: RNG.integers(9, size=(REPLAY_ROWS, *np.atleast_1d(shape))).astype(dtype)
        for name, (shape, dtype) in TRANSITION.items()
    }
    row, actor = {name: column[0] for name, column in rows.items()}, PlainBuffer.remote(rows)
    with started(3) as cluster:
        table = cluster.table("replay", TRANSITION, REPLAY_ROWS)
        for start in range(0, 2 * REPLAY_ROWS, 100):
            table.extend(
                {name: column[start % REPLAY_ROWS :][:100] for name, column in rows.items()}
            )
        time.sleep(2)  # Until Ray has finished starting its spare workers.
        ours = [lambda: table.append(row), lambda: table.sample(BATCH)]
        theirs = [
            lambda: ray.get(actor.append.remote(row)),
            lambda: ray.get(actor.sample.remote(BATCH)),
        ]
        figures = []
        for work, steps in (
            (f"an append and a sample of {BATCH}, on 3 shards", slice(2)),
            ("the append alone", slice(1)),
            ("the sample alone", slice(1, 2)),
        ):
            calls = {
                name: lambda each=each[steps]: [call() for call in each]
                for name, each in (("ours", ours), ("theirs", theirs))
            }
            mine, peer = medians(calls, rounds=15, turn=0.1).values()
            figures.append(faster(work, mine, "a plain Ray actor", peer, None if figures else 3))
    ray.kill(actor)
    return figures


def kills() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder, started(3, state_dir=folder) as cluster:
        with Writers(cluster) as writers:
            during = kill_at_random(cluster, RNG, KILLS)
        print(
            f"{KILLS} kills, {during} of them during a resize; {writers.rows:,} rows acknowledged."
        )
        if faults := writers.faults():
            raise SystemExit(f"Rows were lost or doubled: {faults}")
        print("None was lost or doubled, and no call failed.")
    return []


def main() -> None:
    sections = {each.__name__: each for each in (capacity_and_resize, search, replay, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help=f"run only those of {[*sections]} with this text")
    parser.add_argument("--publish", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    with three_nodes():
        figures = [each for name, run in sections.items() if options.k in name for each in run()]
    report("cluster", figures, options.publish and not options.k)


if __name__ == "__main__":
    main()
