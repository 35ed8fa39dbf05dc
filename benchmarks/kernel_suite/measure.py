"""Check one row on every contender, then time it."""

import functools
import math
import re
from dataclasses import dataclass
from pathlib import Path

from kernel_suite import limits, peers, workloads
from kernel_suite.reference import Reference
from kernel_suite.workloads import Workload, warm_array
from kernelwire.dtypes import FLOAT32, Array
from kernelwire_server import _native, local
from timing import Call, medians, seconds

OURS = "Kernelwire"
# A peer this many times slower than the fastest decides nothing, and is timed only once.
OUT_OF_THE_RACE = 5
# From this size on, in every dimension, a product is limited by multiply-adds alone.
LARGE_PRODUCT = 700


@dataclass(frozen=True)
class Result:
    """Seconds per call."""

    row: Workload
    ours: float
    peers: dict[str, float]
    limit: float | None
    """A threaded copy of the same bytes or, for a large float32 product, its multiply-adds."""

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def speedup(self) -> float:
        return self.peers[self.fastest_peer] / self.ours


class Bench:
    def __init__(self, threads: int | None, rounds: int, only: str, only_peers: str) -> None:
        self.threads = threads or _native.usable_cpus()
        self.rounds = rounds
        self.only = only
        self.peers = [p for p in peers.installed() if re.search(only_peers, p.name, re.IGNORECASE)]
        if not self.peers:
            raise SystemExit(f"no installed peer matches {only_peers!r}")
        local.configure(threads=self.threads)

    def select(self, file_name: str) -> list[Workload]:
        return [row for row in workloads.load(file_name) if re.search(self.only, row.name)]

    @functools.cached_property
    def results(self) -> list[Result]:
        """The rows of workloads.json, measured once for all the sections that use them."""
        return [self.measure(row) for row in self.select("workloads.json")]

    def measure(self, row: Workload, among: list[str] | None = None) -> Result:
        inputs = row.make_inputs()
        reference = Reference(row, inputs)
        ours = our_call(row, inputs)
        if not reference.accepts(ours()):
            raise AssertionError(f"{OURS} is wrong on {row}")
        rivals = {}
        for peer in self.peers:
            if among is None or peer.name in among:
                out = warm_array(reference.result.shape, reference.result.dtype)
                if run := peer.prepare(row, inputs, out, self.threads):
                    if not reference.accepts(run(), narrow_sums=True):
                        raise AssertionError(f"{peer.name} is wrong on {row}")
                    rivals[peer.name] = run
        if not rivals:
            raise SystemExit(f"none of the chosen peers can run {row.name!r}")
        bounds = self._limits(row, inputs, reference.result)

        times = {name: seconds(run) for name, run in rivals.items()}
        # A first call can be late by a few scheduler ticks, whatever its length.
        cutoff = OUT_OF_THE_RACE * min(times.values()) + 0.02
        racing = {name: run for name, run in rivals.items() if times[name] < cutoff}
        times |= medians({OURS: ours, **racing, **bounds}, self.rounds)
        limit = min((times[name] for name in bounds), default=None)
        return Result(row, times[OURS], {name: times[name] for name in rivals}, limit)

    def _limits(self, row: Workload, inputs: list[Array], output: Array) -> dict[str, Call]:
        if row.op != "bmm":
            return limits.copies(row.bytes_moved(inputs, output), self.threads)
        if output.dtype == FLOAT32 and min(row.loop_sizes[1:]) >= LARGE_PRODUCT:
            return {"FMA": limits.multiply_adds(2 * math.prod(row.loop_sizes), self.threads)}
        return {}

    def memory_beyond_result(self, row: Workload) -> int:
        """How far a call on an empty pool raises the resident set, less its result's bytes."""
        call = our_call(row, row.make_inputs())
        local.configure(threads=self.threads)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = _peak_resident_bytes()
        result = call()
        return max(0, _peak_resident_bytes() - before - result.nbytes)


def our_call(row: Workload, inputs: list[Array]) -> peers.Run:
    return functools.partial(getattr(local, row.op), *inputs, **row.args)


def _peak_resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
