"""Draw each row's speed against its fastest peer."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from kernel_suite.measure import Result

AHEAD, BEHIND = "#2b6cb0", "#c05621"


def draw(results: list[Result], path: Path) -> None:
    figure = Figure(figsize=(8, 0.26 * len(results) + 0.9), layout="constrained")
    axes = figure.subplots()
    speedups = [result.speedup for result in results]
    axes.barh(
        [result.row.name for result in results],
        [speedup - 1 for speedup in speedups],
        left=1,
        color=[AHEAD if speedup >= 1 else BEHIND for speedup in speedups],
    )
    for place, result in enumerate(results):
        label = f" {result.speedup:.2f}× {result.fastest_peer}"
        axes.text(max(result.speedup, 1), place, label, va="center", fontsize=8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(0.8, 0.9 * min(speedups)), 2.5 * max(speedups))
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Kernelwire's speed against the fastest peer on each row")
    axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "kernels"}):
        figure.savefig(path, metadata={"Date": None})
