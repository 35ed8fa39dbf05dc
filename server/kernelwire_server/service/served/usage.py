"""How much a served function has been called, over all of its versions."""

import bisect
import math
import time
from collections import Counter

SECONDS_BUCKETS = [float(f"{digit}e{power}") for power in range(-4, 2) for digit in (1, 3)]
_BOUNDS = [*SECONDS_BUCKETS, math.inf]


class Usage:
    def __init__(self) -> None:
        self.calls = Counter[str]()
        """By status."""
        self.seconds = self.failed_seconds = self.last_call = 0.0
        self.by_seconds = Counter[float]()
        """The successes, by their buckets' bounds."""
        self.by_batch_size = Counter[int]()

    def add(self, status: str, seconds: float, batch_size: int) -> None:
        self.calls[status] += 1
        self.last_call = time.time()
        if status != "OK":
            self.failed_seconds += seconds
            return
        self.seconds += seconds
        self.by_seconds[_BOUNDS[bisect.bisect_left(_BOUNDS, seconds)]] += 1
        self.by_batch_size[batch_size] += 1
