"""The benchmark's reports: what each measures, its table and its targets."""

import functools
import math
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from harness import VERDICTS
from kernel_suite.measure import OURS, Bench, Result, our_call
from kernel_suite.workloads import Workload
from kernelwire_server import _native, local
from timing import Call, cpu_load, medians, milliseconds, rest, seconds, table

CALLERS = 8
VARIANTS = {
    "odd": Workload.odd,
    "unaligned": Workload.unaligned,
    "0.1×": lambda row: row.scaled(0.1),
    "10×": lambda row: row.scaled(10),
}


class Target(NamedTuple):
    what: str
    goal: str
    measured: str
    met: bool

    def headline(self) -> list[str]:
        return [self.what, "", "", self.measured]


def at_least(what: str, goal: float, value: float, form: str = "{:.2f}×") -> Target:
    return Target(what, f"≥ {form.format(goal)}", form.format(value), value >= goal)


def at_most(what: str, goal: float, value: float, form: str = "{:.2f}×") -> Target:
    return Target(what, f"≤ {form.format(goal)}", form.format(value), value <= goal)


class Report(NamedTuple):
    text: str
    targets: list[Target]

    def markdown(self) -> str:
        if not self.targets:
            return self.text
        verdicts = [(*target[:3], VERDICTS[target.met]) for target in self.targets]
        return f"{self.text}\n\n{table(['Target', 'Goal', 'Measured', 'Verdict'], verdicts)}"

    def for_the_manual(self) -> str:
        """Without goals, which mean nothing to a user."""
        if not self.targets:
            return self.text
        rows = [(target.what, target.measured) for target in self.targets]
        return f"{self.text}\n\n{table(['Summary', 'Measured'], rows)}"

    def summary(self) -> str:
        """What the targets measure, with a line for each variant."""
        lines: dict[str, list[str]] = {}
        for each in self.targets:
            variant, _, what = each.what.rpartition(": ")
            lines.setdefault(variant or "Threads", []).append(f"{what} {each.measured}")
        return "\n".join(f"- **{name}:** {'; '.join(parts)}." for name, parts in lines.items())


def machine(bench: Bench) -> Report:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{peer.name} {version(peer.package)}" for peer in bench.peers)
    return Report(
        f"{model[1] if model else platform.machine()}, {_native.usable_cpus()} CPUs, "
        f"{bench.threads} threads, {_native.ISA} kernels, Python {platform.python_version()}.\n"
        f"{libraries}.",
        [],
    )


def rows(bench: Bench, chart_path: Path | None) -> Report:
    if chart_path:
        from kernel_suite import chart  # Only publishing needs matplotlib.

        chart.draw(bench.results, chart_path)
    return Report(_times_table(bench, bench.results), _speed_targets(bench.results))


def layouts(bench: Bench) -> Report:
    results = [bench.measure(row) for row in bench.select("layouts.json")]
    return Report(_times_table(bench, results), _slowest_row(results))


def chains(bench: Bench) -> Report:
    from kernel_suite import chains  # The other sections run without PyTorch.

    lines: dict[str, list[str]] = {}
    targets = []
    for size, arguments in chains.SIZES.items():
        speedups, distances = {}, {}
        for chain in chains.chains(*arguments):
            if not re.search(bench.only, chain.name):
                continue
            calls = chains.contenders(chain, bench.threads)
            if chain.one_pass:
                calls["one pass"] = functools.partial(chain.one_pass, *chain.inputs)
            times = medians(calls, bench.rounds)
            speedups[chain.name] = min(times["eager"], times["compiled"]) / times["ours"]
            if chain.one_pass:
                distances[chain.name] = times["ours"] / times["one pass"]
            listed = [f"`{chain.name}`", *map(milliseconds, list(times.values())[:3])]
            lines.setdefault(chain.name, listed).append(f"{speedups[chain.name]:.2f}×")
        for worst in sorted(speedups, key=speedups.__getitem__)[:1]:
            targets.append(
                at_least(
                    f"computations at {size} sizes, geometric mean",
                    2,
                    geometric_mean(speedups.values()),
                )
            )
            targets.append(at_least(f"{size}: worst row ({worst})", 0.95, speedups[worst]))
        targets += [
            at_most(f"{size}: `{n}` against one pass", 1.5, d) for n, d in distances.items()
        ]
    header = ["Row, ms", OURS, "PyTorch", "torch.compile", "Speed-up", "Odd", "Cached"]
    return Report(table(header, lines.values()), targets)


def sweep(bench: Bench) -> Report:
    """Each variant races the two peers that were fastest at the listed size."""
    lines, memory = [], []
    by_variant: dict[str, list[Result]] = {name: [] for name in VARIANTS}
    for listed in bench.results:
        rivals = sorted(listed.peers, key=listed.peers.__getitem__)[:2]
        cells = []
        for name, vary in VARIANTS.items():
            result = bench.measure(vary(listed.row), rivals)
            by_variant[name].append(result)
            cells.append(f"{result.speedup:.2f}× ({_cost(result) / _cost(listed):.1f})")
        memory.append(bench.memory_beyond_result(VARIANTS["10×"](listed.row)) / 2**20)
        lines.append([listed.row.name, *cells, f"{memory[-1]:.1f}"])
    targets = [
        target._replace(what=f"{name}: {target.what}")
        for name, results in by_variant.items()
        for target in _speed_targets(results)
    ]
    if memory:
        targets.append(at_most("10×: most memory beyond the result", 16, max(memory), "{:.1f} MiB"))
    return Report(table(["Row", *VARIANTS, "Extra MiB at 10×"], lines), targets)


def threads(bench: Bench) -> Report:
    counts = sorted({*(2**power for power in range(bench.threads.bit_length())), bench.threads})
    lines, shares, scaling = [], {}, []
    for row in bench.select("workloads.json"):
        call = our_call(row, row.make_inputs())
        alone, *shared = (_time_on(count, call, bench.rounds) for count in counts)
        shares[row.name] = _throughput_of_callers(call, bench.rounds)
        scaling.append(alone / [alone, *shared][-1])
        speedups = (f"{alone / time:.2f}×" for time in shared)
        lines.append([row.name, milliseconds(alone), *speedups, f"{shares[row.name]:.2f}×"])
    header = ["Row", "1 thread, ms", *(f"{n} threads" for n in counts[1:]), f"{CALLERS} callers"]

    targets = []
    if shares:
        mean = f"{geometric_mean(scaling):.2f}×"
        targets.append(
            Target(f"{bench.threads} threads against one, geometric mean", "", mean, True)
        )
        what, worst = f"{CALLERS} callers against one", min(shares, key=shares.__getitem__)
        targets.append(at_least(f"{what}, geometric mean", 0.9, geometric_mean(shares.values())))
        targets.append(at_least(f"{what}, worst row ({worst})", 0.9, shares[worst]))
    small = functools.partial(local.cumsum, np.ones((8, 128), np.float32), dim=1)
    alone, shared = (_time_on(count, small, bench.rounds) for count in (1, bench.threads))
    targets.append(at_most("a 4 KiB call, all threads against one", 1.2, shared / alone))
    rest()
    targets.append(at_most("CPU used while idle", 0.01, cpu_load(1), "{:.1%}"))
    return Report(table(header, lines), targets)


def _time_on(thread_count: int, call: Call, rounds: int) -> float:
    local.configure(threads=thread_count)
    return medians({OURS: call}, rounds)[OURS]


def _throughput_of_callers(call: Call, rounds: int) -> float:
    """Calls a second from many callers at once, against those from one."""
    each = math.ceil(0.05 / CALLERS / seconds(call))

    def repeat(count: int) -> None:
        for _ in range(count):
            call()

    with ThreadPoolExecutor(CALLERS) as callers:
        contenders = {
            "one": lambda: repeat(each * CALLERS),
            "many": lambda: list(callers.map(repeat, [each] * CALLERS)),
        }
        times = medians(contenders, rounds, turn=0)
    return times["one"] / times["many"]


def _cost(result: Result) -> float:
    return result.ours / math.prod(result.row.loop_sizes)


def _times_table(bench: Bench, results: list[Result]) -> str:
    names = [peer.name for peer in bench.peers if any(peer.name in r.peers for r in results)]
    lines = [
        [
            result.row.name,
            milliseconds(result.ours),
            *(milliseconds(result.peers[n]) if n in result.peers else "–" for n in names),
            f"{result.speedup:.2f}×",
            milliseconds(result.limit) if result.limit else "–",
        ]
        for result in results
    ]
    return table(["Row, ms", OURS, *names, "Speed-up", "Limit"], lines)


def _speed_targets(results: list[Result]) -> list[Target]:
    targets = []
    if bound := [result for result in results if result.row.op != "bmm"]:
        speedup = geometric_mean(result.speedup for result in bound)
        distance = geometric_mean(result.ours / result.limit for result in bound if result.limit)
        targets.append(at_least("memory-bound kernels, geometric mean", 3, speedup))
        targets.append(at_most("their time against a copy", 1.5, distance))
    if products := [result for result in results if result.row.op == "bmm"]:
        speedup = geometric_mean(result.speedup for result in products)
        targets.append(at_least("`bmm` kernels, geometric mean", 1.5, speedup))
        if shares := [result.limit / result.ours for result in products if result.limit]:
            targets.append(at_least("large float32 against FMA peak", 0.88, min(shares), "{:.0%}"))
    return targets + _slowest_row(results)


def _slowest_row(results: list[Result]) -> list[Target]:
    return [
        at_least(f"worst row ({result.row.name})", 0.95, result.speedup)
        for result in sorted(results, key=lambda result: result.speedup)[:1]
    ]
