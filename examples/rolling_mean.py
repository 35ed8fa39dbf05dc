"""Worker processes count primes, out of order, while a reader follows the rolling mean."""

import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import click
import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import kernelwire as kw
from common import OUT, address_option, check, connect

WORKERS, ROWS, WINDOW = 3, 1000, 30
SPAN = 200
"""Row i counts the primes among this many numbers, from i * SPAN."""

Snapshot = tuple[NDArray[np.float64], NDArray[np.bool_]]
"""The rolling mean, and which rows were written when it was taken."""


def work(address: str, session: str, rows: list[int]) -> None:
    with kw.connect(address) as k:
        s = k.attach(session)
        for row in rows:
            primes = sum(map(is_prime, range(row * SPAN, (row + 1) * SPAN)))
            s.copy_index("counts", [primes, 1], row)  # The 1 tells it from a skipped row's zeros.


def is_prime(n: int) -> bool:
    return n > 1 and all(n % divisor for divisor in range(2, math.isqrt(n) + 1))


@kw.function
def rolling_mean(p: kw.Program) -> tuple[kw.Traced, kw.Traced]:
    """One call sees one state of the accumulator, whatever the workers write meanwhile."""
    counts = p["counts"]
    sums = p.cumsum(counts, 0)
    windows = sums[WINDOW:] - sums[:-WINDOW]
    primes, written = windows[:, 0], windows[:, 1]
    return p.where(written > 0, primes / written, math.nan), counts[:, 1] > 0


def sieved_counts() -> NDArray[np.int64]:
    prime = np.arange(ROWS * SPAN) > 1
    for n in range(2, math.isqrt(len(prime)) + 1):
        prime[n * n :: n] = False
    return prime.reshape(ROWS, SPAN).sum(1)


def agrees(snapshot: Snapshot, counts: NDArray[np.int64]) -> bool:
    means, written = snapshot
    rows, skipped = (sliding_window_view(x[1 : len(written)], WINDOW) for x in (counts, ~written))
    expected = np.ma.array(rows, mask=skipped).mean(1).filled(np.nan)
    return np.allclose(means, expected, equal_nan=True)


def plot(snapshots: list[Snapshot]) -> Figure:
    figure = Figure(figsize=(10, 7), layout="constrained")
    figure.suptitle(f"Primes in every {SPAN} numbers, averaged over {WINDOW} rows")
    figure.supxlabel("n")
    progress = np.array([written.sum() for _, written in snapshots]) / ROWS
    panels = figure.subplots(3, sharex=True, sharey=True)
    for axes, share in zip(panels, (0.05, 0.3, 1), strict=True):
        means, written = snapshots[abs(progress - share).argmin()]
        n = (np.arange(len(means)) + 1 + WINDOW / 2) * SPAN
        axes.plot(n, means, label=f"{written.sum()} of {ROWS} rows written")
        axes.plot(n, SPAN / np.log(n), "k--", linewidth=0.8, label=f"{SPAN} / ln n")
        axes.legend(loc="upper right")
    return figure


@click.command(help=__doc__)
@address_option
def main(address: str | None) -> None:
    shares = np.array_split(np.random.default_rng(0).permutation(ROWS), WORKERS)
    spawn = multiprocessing.get_context("spawn")  # A client doesn't survive a fork.
    snapshots: list[Snapshot] = []

    with connect(address) as (k, address), k.session() as s:
        s.accumulator("counts", (2,), "float64", max_rows=ROWS)
        with ProcessPoolExecutor(WORKERS, spawn) as pool:
            jobs = [pool.submit(work, address, s.id, rows.tolist()) for rows in shares]
            while not all(job.done() for job in jobs):
                means, written = s.run(rolling_mean)
                if len(means):
                    snapshots.append((means, written))
                time.sleep(0.05)
        for job in jobs:
            job.result()
        snapshots.append(s.run(rolling_mean))

    counts = sieved_counts()
    check(snapshots[-1][1].sum() == ROWS, f"{WORKERS} workers wrote all {ROWS} rows")
    check(
        all(agrees(snapshot, counts) for snapshot in snapshots),
        f"all {len(snapshots)} readings equal NumPy's means over a sieve",
    )
    OUT.mkdir(exist_ok=True)
    plot(snapshots).savefig(OUT / "rolling_mean.png")
    print(f"Wrote {(OUT / 'rolling_mean.png').resolve()}")


if __name__ == "__main__":
    main()
