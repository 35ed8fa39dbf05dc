"""Worker processes count primes into a ring, while a reader follows it and takes its mean."""

import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import click
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import kernelwire as kw
from common import OUT, address_option, check, connect

WORKERS, ROWS, WINDOW = 3, 1000, 60
SPAN = 1000
"""Span i is this many numbers, from i * SPAN. A row has a span and its count of primes."""


class Reading(NamedTuple):
    spans: NDArray[np.int64]
    """Those that the ring held."""
    mean: float


def work(address: str, session: str, spans: range) -> None:
    with kw.connect(address) as k, k.attach(session).writer("counts") as counts:
        for span in spans:
            counts.append([span, sum(map(is_prime, range(span * SPAN, (span + 1) * SPAN)))])


def is_prime(n: int) -> bool:
    return n > 1 and all(n % divisor for divisor in range(2, math.isqrt(n) + 1))


@kw.function
def read(p: kw.Program) -> Reading:
    """One call sees one state of the ring, whatever the workers write meanwhile."""
    counts = p["counts"]
    return Reading(counts[:, 0], counts[:, 1].double().mean())


def sieved_counts() -> NDArray[np.int64]:
    prime = np.arange(ROWS * SPAN) > 1
    for n in range(2, math.isqrt(len(prime)) + 1):
        prime[n * n :: n] = False
    return prime.reshape(ROWS, SPAN).sum(1)


def agrees(reading: Reading, counts: NDArray[np.int64]) -> bool:
    return len(reading.spans) <= WINDOW and math.isclose(reading.mean, counts[reading.spans].mean())


def plot(rows: NDArray[np.int64], readings: list[Reading]) -> Figure:
    figure = Figure(figsize=(10, 5), layout="constrained")
    axes = figure.subplots()
    axes.set(title=f"Primes in every {SPAN} numbers", xlabel="n")
    axes.plot((rows[:, 0] + 0.5) * SPAN, rows[:, 1], ".", color="silver", label="rows followed")
    middles = [(reading.spans.mean() + 0.5) * SPAN for reading in readings]
    axes.plot(middles, [reading.mean for reading in readings], label=f"the ring's last {WINDOW}")
    n = np.arange(1, ROWS) * SPAN
    axes.plot(n, SPAN / np.log(n), "k--", linewidth=0.8, label=f"{SPAN} / ln n")
    axes.legend()
    return figure


@click.command(help=__doc__)
@address_option
def main(address: str | None) -> None:
    spawn = multiprocessing.get_context("spawn")  # A client doesn't survive a fork.
    blocks, readings = [], []

    with connect(address) as (k, address), k.session() as s:
        s.accumulator("counts", (2,), "int64", keep_last=WINDOW)
        with ProcessPoolExecutor(WORKERS, spawn) as pool, s.follow("counts") as follower:
            jobs = [
                pool.submit(work, address, s.id, range(n, ROWS, WORKERS)) for n in range(WORKERS)
            ]
            for job in jobs:
                job.add_done_callback(lambda job: job.exception() and follower.close())
            for index, block in follower:
                blocks.append(block)
                readings.append(s.run(read))
                if index + len(block) == ROWS:
                    break
        for job in jobs:
            job.result()

    rows, counts = np.concatenate(blocks), sieved_counts()
    check(
        np.array_equal(rows[:, 1], counts[rows[:, 0]]),
        f"the {len(rows)} rows that were followed, of {ROWS}, equal a sieve's",
    )
    check(
        all(agrees(reading, counts) for reading in readings),
        f"all {len(readings)} readings equal NumPy's means",
    )
    OUT.mkdir(exist_ok=True)
    plot(rows, readings).savefig(OUT / "rolling_mean.png")
    print(f"Wrote {(OUT / 'rolling_mean.png').resolve()}")


if __name__ == "__main__":
    main()
