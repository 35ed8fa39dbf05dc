"""Copies a large array on several threads: one core can't keep the memory busy."""

import functools
import os

import numpy as np

from kernelwire.dtypes import Array
from kernelwire.process import threads

# Less than this is copied in the time that it takes to wake a thread.
_SHARE_BYTES = 2 << 20


def copy(target: Array, source: Array) -> None:
    """Between arrays of one shape. Shared memory is for Linux, and so is this."""
    count = source.nbytes // _SHARE_BYTES
    if count < 2:
        return np.copyto(target, source)
    count = min(count, threads.MOST_TOGETHER, len(os.sched_getaffinity(0)))
    # The outermost axis that divides evenly enough, since its parts are the most contiguous.
    sizes = source.shape
    axis = next((at for at, size in enumerate(sizes) if size >= 4 * count), np.argmax(sizes))
    parts = (np.array_split(each, count, axis) for each in (target, source))
    threads.together([functools.partial(np.copyto, *pair) for pair in zip(*parts, strict=True)])
