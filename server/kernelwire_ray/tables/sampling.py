"""Draws from a whole table in one round of calls.

Each part draws somewhat more rows than its share is likely to be, and its reply shows its weight.
Each draw of the sample then picks a part by those weights, and takes that part's next row.
"""

import functools
import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernelwire.api.tables.steps import Request, Steps
from kernelwire.api.tables.table import waited_for
from kernelwire.dtypes import INT64, Array
from kernelwire.errors import DeadlineExceeded, InvalidArgument, Reason
from kernelwire.tracing.program import Program
from kernelwire.tracing.runner import as_template
from kernelwire.tracing.trace import Trace
from kernelwire.tracing.traced import Traced
from kernelwire_ray.tables.operation import Operation
from kernelwire_ray.tables.parts import spine_of

# A part draws so many standard deviations more than its share. If that is too few, all draw again.
_MARGIN = 3
# So that its call keeps the same form while the shares drift.
_ROUNDING = 16
_MOST_DRAWS = 1 << 26
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.05
_EMPTY = Reason.NOTHING_TO_DRAW, Reason.NO_PRIORITY


class Sample(NamedTuple):
    draws: int
    prioritized: bool
    length: int | None
    min_rows: int

    @property
    def counts_rows(self) -> bool:
        return self.min_rows > 1


def draw(operation: Operation, sample: Sample, seed: int | None) -> list[Array]:
    """The keys, the probabilities and the rows. While it waits, it asks again and again."""
    _check(operation, sample)
    view, pause = None, _FIRST_PAUSE_SECONDS
    while True:
        if operation.view is not view:
            view = operation.view
            attempt = _Attempt(sample, seed, len(view.links))
        shares = view.router.sample_shares
        replies = operation.attempt(attempt.requests(view.steps, shares), tolerated=_EMPTY)
        errors = list(operation.skipped.values())
        rows = sum(map(attempt.length_in, replies.values())) if sample.counts_rows else 1
        has_enough = rows >= sample.min_rows
        if errors and not has_enough and operation.view is view:  # Their rows count too.
            has_enough = operation.length() >= sample.min_rows
        if operation.view is not view:
            continue
        if has_enough and replies:
            if merged := attempt.merged(replies, shares, view.router.bases):
                return merged
            continue
        for error in errors if has_enough else ():
            if error.reason is Reason.NO_PRIORITY:
                raise operation.named(error)
        if (left := operation.policy.remaining()) is not None and left < 2 * pause:
            time.sleep(left)
            raise operation.named(
                waited_for(DeadlineExceeded("the deadline passed"), sample.min_rows, sample.length)
            )
        operation.policy.raise_if_interrupted()
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _check(operation: Operation, sample: Sample) -> None:
    """What no part can judge alone."""
    capacity = operation.view.layout.capacity
    if not 1 <= sample.draws <= _MOST_DRAWS:
        raise operation.named(
            InvalidArgument(
                f"count is {sample.draws}; it must be at least 1, and at most {_MOST_DRAWS}"
            )
        )
    for argument, rows in ("min_rows", sample.min_rows), ("length", sample.length or 0):
        if capacity and rows > capacity:
            raise operation.named(
                InvalidArgument(f"{argument} is {rows}, past the capacity of {capacity}")
            )


class _Attempt:
    """One call's random numbers. They stay the same if it is repeated, or it would be biased."""

    def __init__(self, sample: Sample, seed: int | None, parts: int) -> None:
        self._sample, nbytes = sample, 8 * (sample.draws + parts)
        generate = os.urandom if seed is None else np.random.default_rng(seed % 2**64).bytes
        numbers = np.frombuffer(generate(nbytes), INT64) & (2**53 - 1)
        self._seeds, self._points = numbers[:parts], numbers[parts:] * 2.0**-53
        self._needed: Sequence[int] = [0] * parts

    def requests(self, steps: Steps, shares: Sequence[float]) -> dict[int, Request]:
        requests: dict[int, Request] = {}
        count = self._sample.draws
        for at, share in enumerate(shares):
            likely = count * share + _MARGIN * math.sqrt(count * share * max(1 - share, 0))
            asked = min(-(-int(max(likely + 1, self._needed[at])) // _ROUNDING) * _ROUNDING, count)
            template = _template(steps, Sample(asked, *self._sample[1:]))
            requests[at] = template, [self._seeds[at, ...]]
        return requests

    def merged(
        self, replies: Mapping[int, list[Array]], shares: list[float], bases: Sequence[int]
    ) -> list[Array] | None:
        """The keys, the probabilities and the rows. None if a part drew too few.

        It updates `shares`. `bases` are what each part's keys lack.
        """
        weights = np.zeros(len(shares), np.longdouble)  # Their sum may be past a float64.
        for at, reply in replies.items():
            weights[at] = np.longdouble(reply[-1] if self._sample.prioritized else 1) / reply[1][0]
        exact = (weights / weights.sum()).astype(np.float64)
        bounds, shares[:] = exact.cumsum(), exact.tolist()
        chosen = bounds.searchsorted(self._points * bounds[-1], "right")
        self._needed = np.bincount(chosen, minlength=len(shares)).tolist()
        if any(self._needed[at] > len(reply[0]) for at, reply in replies.items()):
            return None
        extras, blocks = self._sample.counts_rows + self._sample.prioritized, []
        for at, (keys, probabilities, *rest) in replies.items():
            tensors = keys + bases[at], probabilities * shares[at], *rest[: len(rest) - extras]
            blocks.append([each[: self._needed[at]] for each in tensors])
        # Where each draw's row lies among those that the parts give, end to end.
        places = chosen.argsort(kind="stable").argsort()
        return [np.concatenate(each).take(places, 0) for each in zip(*blocks, strict=True)]

    def length_in(self, reply: list[Array]) -> int:
        return int(reply[-1 - self._sample.prioritized])


@functools.lru_cache(256)
def _template(steps: Steps, sample: Sample) -> Trace:
    """Its outputs are the step's, and then perhaps the length and the first draw's priority."""
    options = {"count": sample.draws, "prioritized": sample.prioritized, "length": sample.length}

    def record(p: Program, seed: Traced) -> list[Traced]:
        outputs = steps.record(p, "sample", {"seed": seed}, options | {"no_wait": True})
        name = spine_of(steps)
        if sample.counts_rows:
            outputs.append(p[name].shape[0])
        if sample.prioritized:
            outputs.append(p[name][outputs[0][0] - p.first_index(name)])
        return outputs

    return as_template(Program.trace(record, [np.empty(0)]), ["seed"])
