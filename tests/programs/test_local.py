"""`local` goes straight to the job of a call that it has seen, and only for such a call."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server import local


@pytest.fixture
def small_memory():
    local.configure(threads=2, memory_limit="1MiB")
    yield
    local.configure()


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def test_a_repeated_call_follows_its_values_layout_and_options(rng):
    for _ in range(3):
        x = rng.integers(0, 100, (6, 6), np.int32)
        packed = np.zeros((6, 6), [("value", np.int32), ("flag", np.uint8)])
        packed["value"] = x
        variants = [x, x.T, x[::-1], x[:, ::2], x[:3], x[:0], np.broadcast_to(x[0], (6, 6))]
        variants += [x.astype(">i4"), x.astype(np.uint32), unaligned(x), packed["value"]]
        for variant in [*variants, x.tolist()]:
            for dim in (0, 1):
                assert local.cumsum(x, dim).tolist() == x.cumsum(dim).tolist()
                assert local.cumsum(variant, dim).tolist() == np.cumsum(variant, dim).tolist()


def test_a_masked_array_is_not_taken_for_a_plain_one():
    x = np.arange(4.0)
    local.cumsum(x, 0)
    with pytest.raises(kw.InvalidArgument, match="masked"):
        local.cumsum(np.ma.masked_greater(x, 2), 0)


def test_one_array_as_two_operands_then_two_arrays():
    x, y = np.arange(3), np.full(3, 10)
    assert local.add(x, x).tolist() == [0, 2, 4]
    assert local.add(x, y).tolist() == [10, 11, 12]


def test_results_are_separate_ordinary_arrays_that_outlive_the_engine():
    x = np.arange(40_000, dtype=np.float32)
    first, second = local.reshape(x, -1), local.reshape(x, -1)
    local.configure()
    gc.collect()
    first.flags.writeable = False
    first.flags.writeable = True
    first[:] = -1
    assert x.tolist() == second.tolist() == list(range(40_000))


def test_a_repeated_call_is_refused_only_while_memory_is_short(small_memory):
    x = np.ones(100_000, np.float32)
    held = [local.cumsum(x, 0), local.cumsum(x, 0)]
    with pytest.raises(kw.ResourceExhausted, match=r"cumsum: .*memory limit"):
        local.cumsum(x, 0)
    held.pop()
    assert local.cumsum(x, 0)[-1] == held[0][-1] == 100_000


def test_many_threads_with_more_calls_than_are_remembered():
    x = np.arange(600 * 5000, dtype=np.int32).reshape(600, 5000)
    with ThreadPoolExecutor(8) as callers:
        rows = list(callers.map(lambda i: local.select_copy(x, 0, i % 600), range(1200)))
    assert np.array_equal(rows, np.tile(x, (2, 1)))


def test_a_slice_of_a_vast_broadcast_array():
    assert local.slice_copy(np.broadcast_to(np.int8(1), (2**61,)), 0, 0, 3).tolist() == [1, 1, 1]


EXIT_AMID_CALLS = """
import threading, time
import numpy as np
from kernelwire_server import local

def work(x):
    while True:
        local.cumsum(x, 0)

for _ in range(6):
    threading.Thread(target=work, args=(np.ones(20_000, np.float32),), daemon=True).start()
time.sleep(0.1)
"""


@pytest.mark.slow
def test_python_exits_cleanly_while_daemon_threads_call():
    for _ in range(3):
        subprocess.run([sys.executable, "-c", EXIT_AMID_CALLS], check=True, timeout=60)


def test_an_earlier_call_s_blocks_take_no_room_from_a_later_one():
    own, x = local._Local(), np.ones(20_000, np.float32)
    own.configure(2, "64MiB")
    own.cumsum(np.ones(1 << 19, np.float32), dim=0)
    full = own.run(lambda p, x: x[0].expand([63 * 2**18 - 20_000]) + x.cumsum(0)[-1], x)
    assert full.min() == full.max() == 20_001


def test_many_threads_convolve_in_little_memory():
    own = local._Local()
    own.configure(32, "4MiB")
    x, weight = np.ones((1, 64, 32, 32), np.float32), np.ones((64, 64, 3, 3), np.float32)
    for _ in range(3):
        assert (own.conv2d(x, weight) == 9 * 64).all()
