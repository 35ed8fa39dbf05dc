"""Small calls beside Redis, alone and from many processes. `redis-server` must be on the path."""

import argparse
import asyncio
import os
import statistics
import time

import numpy as np
import redis
import redis.asyncio
import torch

import kernelwire as kw
from call_suite import work
from call_suite.processes import Crowd, redis_server
from harness import MIB, Figure, kernelwire_server, report, started
from remote_suite import peers
from timing import Call, medians, seconds

CROWDS = [1, 2, 4, 8, 16, 64]
ROUNDS = 7


def microseconds(duration: float) -> str:
    return f"{duration * 1e6:,.0f} µs"


def race(title: str, ours: Call, peer: str, theirs: Call, calls_each: int = 1) -> Figure:
    times = medians({"ours": ours, peer: theirs}, rounds=31, turn=0.04)
    our_time, their_time = (time / calls_each for time in times.values())
    against = f"{peer}, {microseconds(their_time)}"
    return Figure(title, microseconds(our_time), against, their_time / our_time, "as fast", 1)


def alone(k: kw.Client, calls: dict[str, Call]) -> list[Figure]:
    x = np.random.default_rng(0).standard_normal(MIB // 4, np.float32)
    tensor = torch.from_numpy(x)
    figures = [
        race("`cumsum` of 16 elements", calls["cumsum"], "`GET`", calls["GET"]),
        race("append of 400 bytes", calls["append"], "`XADD`", calls["XADD"]),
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
    by_size = dict(zip(CROWDS, rates(crowd, [("cumsum", size) for size in CROWDS]), strict=True))
    best, most = max(CROWDS[:-1], key=by_size.__getitem__), CROWDS[-1]
    return [
        Figure(
            "append from 8 processes",
            f"{ours:,.0f} a second",
            f"`XADD`, {theirs:,.0f}",
            ours / theirs,
            "as many",
            at_least=1,
        ),
        Figure(
            f"`cumsum` of 16 elements from {most} processes",
            f"{by_size[most]:,.0f} a second",
            f"from {best}, the best count, {by_size[best]:,.0f}",
            by_size[most] / by_size[best],
            "as many",
            at_least=0.9,
        ),
    ]


def under_load(k: kw.Client, crowd: Crowd, call: Call) -> Figure:
    def median_time() -> float:
        times, end = [], time.monotonic() + 0.4
        while time.monotonic() < end:
            times.append(seconds(call))
        return statistics.median(times)

    k.session("calls").put(np.ones((1024, 1024), np.float32), "square")
    idle, busy = [], []
    for _ in range(ROUNDS):
        idle.append(median_time())
        with crowd.calling("product", min(2 * len(os.sched_getaffinity(0)), CROWDS[-1]), 0.5):
            busy.append(median_time())
    ours, theirs = statistics.median(busy), statistics.median(idle)
    title = "the same from one, while products fill every core"
    against = f"its idle time, {microseconds(theirs)}"
    return Figure(title, microseconds(ours), against, ours / theirs, "the time", at_most=20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--publish", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    assert redis.utils.HIREDIS_AVAILABLE

    with kernelwire_server() as server, redis_server() as path, kw.connect(server.address) as k:
        calls = work.calls(k, redis.Redis(unix_socket_path=path))
        figures = [*alone(k, calls), awaited(server.address, path), over_tcp(server.address)]
        with Crowd(CROWDS[-1], server.address, path) as crowd:
            figures += [*together(crowd), under_load(k, crowd, calls["cumsum"])]
        assert k.session("calls").run(lambda p: (p["rows"] == work.ROW).all())
    report("calls", figures, options.publish)


if __name__ == "__main__":
    main()
