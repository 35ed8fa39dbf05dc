"""The time of `cumsum` against its size, for each way of calling it."""

import json
import subprocess
from pathlib import Path

import matplotlib.figure
import numpy as np
import torch

import kernelwire as kw
from harness import MIB
from kernelwire.errors import show_bytes
from remote_suite.peers import Plain
from remote_suite.targets import shared_copy
from timing import medians, milliseconds, table

SIZES = [4**power for power in range(3, 16)]
# The unary services hold several copies of a tensor on each side.
_LARGEST_UNARY = 64 * MIB

Times = dict[str, dict[int, float]]


def measure(k: kw.Client, tcp: kw.Client, plain: Plain, triton_python: str | None) -> Times:
    times: Times = {}
    for size in SIZES:
        for way, time in _at_size(k, tcp, plain, size).items():
            times.setdefault(way, {})[size] = time
    if triton_python:
        sizes = [size for size in SIZES if size <= _LARGEST_UNARY]
        command = [triton_python, Path(__file__).with_name("triton_peer.py"), *map(str, sizes)]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        times["Triton"] = dict(zip(sizes, json.loads(output.splitlines()[-1]), strict=True))
    return times


def _at_size(k: kw.Client, tcp: kw.Client, plain: Plain, size: int) -> dict[str, float]:
    x = np.random.default_rng(0).standard_normal(size // 4, np.float32)
    shared, tensor, out = shared_copy(k, x), torch.from_numpy(x), torch.empty(x.shape)
    calls = {
        "same host": lambda: k.cumsum(x, 0),
        "same host, k.empty": lambda: k.cumsum(shared, 0),
        "TCP": lambda: tcp.cumsum(x, 0),
        "NumPy": lambda: x.cumsum(),
        "torch": lambda: tensor.cumsum(0),
        "torch, warm out=": lambda: torch.cumsum(tensor, 0, out=out),
    }
    if size <= _LARGEST_UNARY:
        calls["plain protobuf"] = lambda: plain.cumsum(x)
    return medians(calls, rounds=3 if size >= _LARGEST_UNARY else 5)


def as_table(times: Times) -> str:
    rows = [
        [show_bytes(size), *(milliseconds(by[size]) if size in by else "" for by in times.values())]
        for size in SIZES[::2]
    ]
    return table(["Size", *times], rows)


def as_line(times: Times) -> str:
    ours, peers = times["same host"], (times["NumPy"], times["torch"])
    wins = [size for size in SIZES if ours[size] < min(peer[size] for peer in peers)]
    first = show_bytes(wins[0]) if wins else "no size"
    largest = (f"{milliseconds(times[way][SIZES[-1]])} ms" for way in ("same host", "torch", "TCP"))
    return (
        "On one host the service first beats NumPy and torch in process at {}. "
        "At {} it takes {}, torch {}, and TCP {}."
    ).format(first, show_bytes(SIZES[-1]), *largest)


def draw(times: Times, path: Path) -> None:
    figure = matplotlib.figure.Figure((8, 4.8), layout="constrained")
    axes = figure.subplots()
    for way, by_size in times.items():
        ours, in_process = way.startswith(("same host", "TCP")), way.startswith(("NumPy", "torch"))
        axes.loglog(
            list(by_size),
            [time * 1e3 for time in by_size.values()],
            "o-" if ours else "--" if in_process else ":",
            label=f"Kernelwire, {way}" if ours else f"{way} (in process)" if in_process else way,
            markersize=4,
        )
    axes.set_xticks(SIZES[::2], [show_bytes(size) for size in SIZES[::2]])
    axes.set(title="One call of cumsum on float32", xlabel="tensor size", ylabel="milliseconds")
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
