"""Whole calls, from an ordinary array to an ordinary array, against their targets."""

import os
import statistics
import threading
from collections.abc import Callable

import numpy as np
import torch

import kernelwire as kw
from harness import MIB, Figure, kernelwire_server, memory, reset_peak_memory
from remote_suite.peers import Flight, Plain
from timing import medians, milliseconds, seconds

ELEMENTS = 16 * MIB
rng = np.random.default_rng(0)


def _faster(work: str, ours: float, peer: str, theirs: float, at_least: float) -> Figure:
    against = f"{peer}, {milliseconds(theirs)} ms"
    return Figure(work, f"{milliseconds(ours)} ms", against, theirs / ours, "as fast", at_least)


def shared_copy(k: kw.Client, array: np.ndarray) -> np.ndarray:
    copy = k.empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def same_host(k: kw.Client) -> list[Figure]:
    x, y = rng.standard_normal((2, ELEMENTS), np.float32)
    mask = rng.random(ELEMENTS) < 0.5
    return [
        *_same_host(k, "cumsum", [x], [0], torch.from_numpy(x).cumsum(0)),
        *_same_host(k, "where", [mask, x, y], [], torch.from_numpy(np.where(mask, x, y))),
    ]


def _same_host(
    k: kw.Client, name: str, arrays: list[np.ndarray], options: list[int], expected: torch.Tensor
) -> list[Figure]:
    shared = [shared_copy(k, array) for array in arrays]
    tensors, out = [torch.from_numpy(array) for array in arrays], torch.empty_like(expected)
    calls = {
        "ordinary": lambda: getattr(k, name)(*arrays, *options),
        "shared": lambda: getattr(k, name)(*shared, *options),
        "NumPy": lambda: getattr(np, name)(*arrays, *options),
        "torch": lambda: getattr(torch, name)(*tensors, *options),
        "warm": lambda: getattr(torch, name)(*tensors, *options, out=out),
    }
    for way in ("ordinary", "shared"):
        np.testing.assert_allclose(calls[way](), expected, rtol=1e-6, atol=1e-6)
    times = medians(calls, turn=0.1)
    peer = min("NumPy", "torch", key=times.__getitem__)
    work = f"same host, `{name}` of 16M float32"
    return [
        _faster(work, times["ordinary"], f"{peer} in process", times[peer], 2),
        _faster(
            f"`{name}` of 16M from `k.empty`",
            times["shared"],
            "torch, warm `out=`",
            times["warm"],
            1.5,
        ),
    ]


def over_tcp(tcp: kw.Client, plain: Plain, flight: Flight) -> list[Figure]:
    x = rng.standard_normal(ELEMENTS, np.float32)
    with tcp.session() as s:
        calls = {
            "cumsum": lambda: tcp.cumsum(x, 0),
            "plain": lambda: plain.cumsum(x),
            "put": lambda: s.put(x, "x"),
            "flight put": lambda: flight.put(x),
            "get": s["x"].numpy,
            "flight get": flight.get,
        }
        times = medians(calls, turn=0.15)
        assert np.array_equal(s["x"].numpy(), x)
        assert np.array_equal(flight.get(), x)
        np.testing.assert_allclose(tcp.cumsum(x, 0), x.cumsum(dtype="f8"), rtol=1e-6, atol=1e-6)
    return [
        _faster(
            "TCP, `cumsum` of 16M float32", times["cumsum"], "plain protobuf", times["plain"], 7
        ),
        _faster("TCP, 64 MiB up", times["put"], "Arrow Flight", times["flight put"], 0.8),
        _faster("TCP, 64 MiB down", times["get"], "Arrow Flight", times["flight get"], 0.8),
    ]


def small_call(tcp: kw.Client, plain: Plain) -> list[Figure]:
    x = np.arange(16, dtype=np.float32)
    assert np.array_equal(tcp.cumsum(x, 0), x.cumsum())
    calls = {"ours": lambda: tcp.cumsum(x, 0), "empty": lambda: plain.empty(b"")}
    ours, empty = medians(calls, rounds=21, turn=0.05).values()
    against = f"empty grpcio unary call, {milliseconds(empty)} ms"
    work = "TCP, `cumsum` of 16 elements"
    return [
        Figure(work, f"{milliseconds(ours)} ms", against, ours / empty, "the time", at_most=1.25)
    ]


def large_transfer(shared_memory: bool) -> list[Figure]:
    """Memory beyond the tensor itself, and other calls' latency, while 1 GiB goes up and down."""
    x, small = np.ones(256 * MIB, np.float32), np.ones(16, np.float32)
    way = "same host" if shared_memory else "TCP"
    with (
        kernelwire_server() as server,
        kw.connect(server.address, shared_memory=shared_memory) as k,
        k.session() as s,
    ):
        idle = statistics.median(seconds(lambda: k.cumsum(small, 0)) for _ in range(1000))
        up = _extra_memory(lambda: s.put(x, "x"), server.pid, (0, x.nbytes))
        # A result in shared memory is one set of pages, which both processes map.
        down = _extra_memory(s["x"].numpy, server.pid, (x.nbytes, x.nbytes * shared_memory))

        transfer = threading.Thread(target=lambda: s.put(x, "x").numpy())
        transfer.start()
        latencies = []
        while transfer.is_alive():
            latencies.append(seconds(lambda: k.cumsum(small, 0)))
    client, server_side = np.maximum(up, down)
    p99 = float(np.percentile(latencies, 99))
    return [
        Figure(
            f"{way}, peak extra memory in a 1 GiB transfer",
            f"client {client / MIB:.0f} MiB, server {server_side / MIB:.0f} MiB",
            "the tensor",
            max(client, server_side) / x.nbytes,
            "the size",
            at_most=0.1,
        ),
        Figure(
            f"{way}, p99 of small calls meanwhile",
            f"{milliseconds(p99)} ms",
            f"their idle median, {milliseconds(idle)} ms",
            p99 / idle,
            "the time",
            at_most=20,
        ),
    ]


def _extra_memory(move: Callable[[], object], server: int, tensor: tuple[int, int]) -> np.ndarray:
    """Each side's peak growth, less the bytes of the tensor that arrive there."""
    pids = (os.getpid(), server)
    before = [reset_peak_memory(pid) for pid in pids]
    move()
    return np.array([memory(pid, "VmHWM") for pid in pids]) - before - tensor
