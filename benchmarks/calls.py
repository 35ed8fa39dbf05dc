"""Small calls beside Redis, alone and from many processes. `redis-server` must be on the path."""

import argparse
import asyncio
import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import redis
import redis.asyncio
import torch

import kernelwire as kw
from call_suite import work
from call_suite.processes import Crowd, redis_server
from harness import MIB, Figure, kernelwire_server, report, started
from remote_suite import peers
from timing import Call, medians, microseconds, seconds

CROWDS = [1, 2, 4, 8, 16, 64]
ROUNDS = 7
IDLE_SECONDS = 10


def race(
    title: str, ours: Call, peer: str, theirs: Call, target: float = 1, calls_each: int = 1
) -> Figure:
    times = medians({"ours": ours, peer: theirs}, rounds=31, turn=0.04)
    our_time, their_time = (time / calls_each for time in times.values())
    against = f"{peer}, {microseconds(their_time)}"
    return Figure(title, microseconds(our_time), against, their_time / our_time, "as fast", target)


def alone(k: kw.Client, calls: dict[str, Call]) -> list[Figure]:
    x = np.random.default_rng(0).standard_normal(MIB // 4, np.float32)
    tensor = torch.from_numpy(x)
    figures = [
        race("`cumsum` of 16 elements", calls["cumsum"], "`GET`", calls["GET"], 1.2),
        race("append of 400 bytes", calls["append"], "`XADD`", calls["XADD"], 1.2),
        race(
            "`cumsum` of 1 MiB",
            lambda: k.cumsum(x, 0),
            "PyTorch in process",
            lambda: tensor.cumsum(0),
        ),
    ]
    assert np.array_equal(calls["cumsum"](), work.X.cumsum())
    np.testing.assert_allclose(k.cumsum(x, 0), tensor.cumsum(0), rtol=1e-6, atol=1e-6)
    return figures


def sizes(k: kw.Client) -> Figure:
    """The worst step down in time, from 64 bytes to 16 MiB, on both sides of each power of two."""
    counts = [count for shift in range(4, 23) for count in (2**shift - 1, 2**shift + 1)]
    arrays = {str(count): np.ones(count, np.float32) for count in counts}
    calls = {name: lambda x=x: k.cumsum(x, 0) for name, x in arrays.items()}
    times = list(zip(medians(calls, rounds=9).values(), arrays.values(), strict=True))
    (slow, small), (quick, large) = max(
        itertools.combinations(times, 2), key=lambda pair: pair[0][0] / pair[1][0]
    )
    return Figure(
        "the size of `cumsum` that is slowest beside a larger one",
        f"{small.nbytes:,} bytes, {microseconds(slow)}",
        f"{large.nbytes:,} bytes, {microseconds(quick)}",
        slow / quick,
        "the time",
        at_most=1.3,
    )


def many_tensors(k: kw.Client) -> Figure:
    """All of the call counts as time outside the kernels, its 60 small copies too."""
    names = [f"model/layers.{number}.cache" for number in range(60)]
    step = kw.function(lambda p, row: [p.copy_index(name, row) for name in names][-1])
    with k.session() as s:
        (ours,) = medians({"ours": lambda: s.run(step, work.ROW)}, rounds=15).values()
    title = "a call that appends to 60 tensors"
    return Figure(title, microseconds(ours), "200 µs", ours / 200e-6, "the time", at_most=1)


def durable() -> Figure:
    with (
        tempfile.TemporaryDirectory() as folder,
        kernelwire_server("--state-dir", folder) as server,
        redis_server("--appendonly", "yes", "--appendfsync", "always") as path,
        kw.connect(server.address) as k,
        Crowd(8, server.address, path, k.session("durable", durable=True).id) as crowd,
    ):
        ours, theirs = rates(crowd, [("append", 8), ("XADD", 8)])
    title, against = "durable append from 8 processes", f"`XADD`, synced, {theirs:,.0f}"
    return Figure(title, f"{ours:,.0f} a second", against, ours / theirs, "as many", at_least=1)


def awaited(address: str, redis_path: str) -> Figure:
    async def hundred(call: Call) -> None:
        for _ in range(100):
            await call()

    with asyncio.Runner() as loop:
        k, peer = kw.aio.connect(address), redis.asyncio.Redis(unix_socket_path=redis_path)
        figure = race(
            "`cumsum` of 16 elements, awaited",
            lambda: loop.run(hundred(lambda: k.cumsum(work.X, 0))),
            "`GET`, awaited",
            lambda: loop.run(hundred(lambda: peer.get("x"))),
            calls_each=100,
        )
        loop.run(k.close())
        loop.run(peer.aclose())
    return figure


def over_tcp(address: str) -> Figure:
    with (
        started(peers.__file__, "plain") as server,
        kw.connect(address, shared_memory=False) as tcp,
        tcp.session() as s,
    ):
        plain = peers.Plain(server.address)
        calls = {"ours": lambda: s.copy_index("rows", work.ROW), "empty": lambda: plain.empty(b"")}
        ours, empty = medians(calls, rounds=31, turn=0.05).values()
    against = f"empty grpcio call, {microseconds(empty)}"
    return Figure(
        "append over TCP", microseconds(ours), against, ours / empty, "the time", None, 1.3
    )


def rates(crowd: Crowd, entries: list[tuple[str, int]]) -> list[float]:
    rounds = [[crowd.rate(call, size, 0.5) for call, size in entries] for _ in range(ROUNDS)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def together(crowd: Crowd) -> list[Figure]:
    ours, theirs = rates(crowd, [("append", 8), ("XADD", 8)])
    title, against = "append from 8 processes", f"`XADD`, {theirs:,.0f}"
    return [
        Figure(title, f"{ours:,.0f} a second", against, ours / theirs, "as many", at_least=1.2),
        crowded(crowd),
    ]


def crowded(crowd: Crowd) -> Figure:
    """Redis's own fall shows how much of it is the clients' switching on too few cores."""
    both = rates(crowd, [(call, size) for size in CROWDS for call in ("cumsum", "GET")])
    ours, theirs = both[::2], both[1::2]
    best = max(ours[:-1])
    return Figure(
        f"`cumsum` of 16 elements from {CROWDS[-1]} processes",
        f"{ours[-1]:,.0f} a second",
        f"from {CROWDS[ours.index(best)]}, {best:,.0f}",
        ours[-1] / best,
        f"as many (`GET`: {theirs[-1] / max(theirs[:-1]):.2f}×)",
        at_least=0.9,
    )


def idle(server: int, call: Call) -> Figure:
    """From a tenth of a second after the last call, with the local socket still open."""

    def used() -> np.ndarray:
        tasks = Path(f"/proc/{server}/task").glob("*/schedstat")
        nanoseconds = sum(int(task.read_text().split()[0]) for task in tasks)
        return np.array([nanoseconds / 1e9, time.process_time()])

    call()
    time.sleep(0.1)
    before = used()
    time.sleep(IDLE_SECONDS)
    on_server, on_client = (used() - before) / IDLE_SECONDS
    ours = f"server {on_server:.1%}, client {on_client:.1%}"
    return Figure("CPU while idle", ours, "one core", on_server + on_client, "the time", None, 0.01)


def under_load(k: kw.Client, crowd: Crowd, call: Call) -> Figure:
    def median_time() -> float:
        times, end = [], time.monotonic() + 0.4
        while time.monotonic() < end:
            times.append(seconds(call))
        return statistics.median(times)

    k.session("calls").put(np.ones((1024, 1024), np.float32), "square")
    quiet, busy = [], []
    for _ in range(ROUNDS):
        quiet.append(median_time())
        with crowd.calling("product", min(2 * len(os.sched_getaffinity(0)), CROWDS[-1]), 0.5):
            busy.append(median_time())
    ours, theirs = statistics.median(busy), statistics.median(quiet)
    title = "`cumsum` of 16 elements, while products fill every core"
    against = f"its idle time, {microseconds(theirs)}"
    return Figure(title, microseconds(ours), against, ours / theirs, "the time", at_most=20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--publish", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    assert redis.utils.HIREDIS_AVAILABLE

    with kernelwire_server() as server, redis_server() as path, kw.connect(server.address) as k:
        calls = work.calls(k, redis.Redis(unix_socket_path=path))
        at_rest = idle(server.pid, calls["cumsum"])
        figures = [*alone(k, calls), sizes(k), many_tensors(k)]
        figures += [awaited(server.address, path), over_tcp(server.address)]
        with Crowd(CROWDS[-1], server.address, path) as crowd:
            figures += [*together(crowd), under_load(k, crowd, calls["cumsum"])]
        assert k.session("calls").run(lambda p: (p["rows"] == work.ROW).all())
    report("calls", [*figures, durable(), at_rest], options.publish)


if __name__ == "__main__":
    main()
