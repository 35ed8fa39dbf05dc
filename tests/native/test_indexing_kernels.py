"""What the operators' tests can't reach: stopping, scratch, and outputs that bypass the cache."""

import numpy as np
import pytest

from kernelwire.dtypes import FLOAT32, INT64
from kernelwire_server._native import BufferPool, Cancel, Engine, OverBudget, Stopped
from kernelwire_server.devices.cpu import view_of
from kernelwire_server.devices.view import contiguous

LENGTH = 2**27


def repeated(value, dtype, length=LENGTH):
    return view_of(np.broadcast_to(np.array(value, dtype), length))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("primitive", ["gather", "scatter", "sort", "search"])
def test_one_long_line_stops_before_its_end(primitive, threads):
    pool = BufferPool(1 << 34)
    floats = contiguous(pool.allocate(4 * LENGTH), FLOAT32, (LENGTH,))
    integers = contiguous(pool.allocate(8 * LENGTH), INT64, (LENGTH,))
    ones, last = repeated(1, FLOAT32), repeated(-1, INT64)
    arguments = {
        "gather": (ones, last, floats, 0),
        "scatter": (last, ones, floats, 0, True),
        "sort": (ones, floats, integers, 0, False),
        "search": (ones, ones, integers, True),
    }
    with pytest.raises(Stopped):
        getattr(Engine(threads, pool), primitive)(*arguments[primitive], Cancel(0.002))


def test_scratch_is_charged_before_anything_is_written():
    pool = BufferPool(10_000)
    halves, order = np.zeros(5000, np.float16), np.zeros(5000, INT64)
    ones = repeated(1, np.float16, 5000)
    with pytest.raises(OverBudget):
        Engine(2, pool).sort(ones, view_of(halves), view_of(order), 0, False, Cancel())
    with pytest.raises(OverBudget):
        Engine(2, pool).scatter(view_of(order), ones, view_of(halves), 0, True, Cancel())
    assert pool.in_use == 0 and not halves.any()


@pytest.mark.parametrize("width", [1, 3, 8, 100, 255, 256, 1001, 9000, 700_001])
def test_streamed_rows(rng, width):
    engine = Engine(3, BufferPool(1 << 20), cache_bytes=1)
    table = rng.integers(256, size=(5, width), dtype=np.uint8)
    ids = rng.integers(-5, 5, size=2 + 300_000 // width)
    padded = np.zeros(len(ids) * width + 2, np.uint8)
    out = padded[1:-1].reshape(-1, width)
    index = np.broadcast_to(ids[:, None], out.shape)
    engine.gather(view_of(table), view_of(index), view_of(out), 0, Cancel())
    np.testing.assert_array_equal(out, table[ids])
    assert padded[0] == padded[-1] == 0


@pytest.mark.parametrize("threads", [1, 7])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_line_past_the_cache_with_a_crowded_bucket(rng, dtype, threads):
    x = np.where(rng.random(300_000) < 0.6, 1 + rng.random(300_000) / 64, rng.normal(size=300_000))
    x = x.astype(dtype)
    values, order = np.empty_like(x), np.empty(x.shape, INT64)
    engine = Engine(threads, BufferPool(1 << 30))
    engine.sort(view_of(x), view_of(values), view_of(order), 0, False, Cancel())
    np.testing.assert_array_equal(order, np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(values, x[order])
