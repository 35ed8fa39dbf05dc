"""What the machine can do at best: copy memory, and multiply and add."""

import ctypes
import functools
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from kernel_suite.workloads import warm_array
from kernelwire.dtypes import INT64
from timing import Call


def copies(bytes_moved: int, threads: int) -> dict[str, Call]:
    """Two threaded copies that read and write this many bytes in all. Either may be the faster."""
    source, target = (warm_array((bytes_moved // 16,), INT64) for _ in range(2))
    torch.set_num_threads(threads)
    parts = np.array_split(target, threads), np.array_split(source, threads)
    return {
        "vector copy": functools.partial(torch.from_numpy(target).copy_, torch.from_numpy(source)),
        "memcpy": lambda: list(_workers(threads).map(np.copyto, *parts)),
    }


def multiply_adds(flops: int, threads: int) -> Call:
    """A call that does this many float32 operations on registers, shared among the threads."""
    library = _fma_library()
    shares = [flops // library.flops_per_step() // threads] * threads
    return lambda: list(_workers(threads).map(library.multiply_add, shares, [0.0] * threads))


@functools.cache
def _workers(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


@functools.cache
def _fma_library() -> ctypes.CDLL:
    source = Path(__file__).with_name("fma_peak.cpp")
    flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/fma_peak.so"
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", path], check=True)
        library = ctypes.CDLL(path)
    library.multiply_add.argtypes = [ctypes.c_long, ctypes.c_float]
    return library
