"""Draws tokens a second against the number of conversations."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

Curves = dict[str, tuple[str, Sequence[int], Sequence[float], Sequence[float]]]
"""By our weights: the peer's name, the counts, our rates and the peer's."""

OURS, THEIRS = "#2b6cb0", "#c05621"


def draw(curves: Curves, path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True)
    for axes, (title, (rival, counts, ours, theirs)) in zip(panels, curves.items(), strict=True):
        axes.plot(counts, ours, "o-", color=OURS, label=f"Kernelwire's {title}")
        axes.plot(counts, theirs, "s--", color=THEIRS, label=rival)
        axes.set_xscale("log", base=2)
        axes.set_xticks(counts, map(str, counts))
        axes.set_xlabel("conversations at once")
        axes.legend(frameon=False, loc="upper left")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylim(0, 1.3 * panels[0].get_ylim()[1])
    panels[0].set_ylabel("tokens a second, in all")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "conversations"}):
        figure.savefig(path, metadata={"Date": None})
