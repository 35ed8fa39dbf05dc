"""The shaders of gather and scatter against PyTorch."""

import numpy as np
import pytest
import torch

from kernelwire_server.devices.vulkan import indexing
from support.layouts import put_anyhow
from support.tensors import FLOATS, assert_same, pick, random_array, to_torch

pytestmark = pytest.mark.slow

# One of each width, between them with each kind of index and storage.
WIDTHS = pytest.mark.parametrize(
    "dtype, index_dtype, texture",
    [
        ("uint8", "int64", False),
        ("float16", "int32", True),
        ("float32", "int64", False),
        ("float64", "int64", True),
        ("float64", "int32", False),
    ],
)


@pytest.fixture(params=["whole", "in pieces"])
def cutting(request, monkeypatch):
    if request.param == "in pieces":
        request.getfixturevalue("small_bindings")
        monkeypatch.setattr(indexing, "MOST_SOURCES", 300)
        monkeypatch.setattr(indexing, "MOST_WINNERS", 700)


def bits(rng, shape, dtype):
    """Any bit patterns, signalling NaNs among them."""
    size = np.dtype(dtype).itemsize
    return rng.integers(0, 256, (*shape, size), np.uint8).view(dtype)[..., 0]


def as_integers(array):
    return to_torch(array.view(f"i{array.itemsize}"))


def cases(rng, index_dtype):
    """An indexed shape, a negative axis, an index that may need broadcasting, and its shape."""
    for _ in range(10):
        shape = [pick(rng, [1, 2, 3, 4, 7, 12]) for _ in range(rng.integers(1, 4))]
        axis = -1 - int(rng.integers(len(shape)))
        full = shape.copy()
        shape[axis], full[axis] = pick(rng, [1, 5, 150]), pick(rng, [1, 6, 45])
        own = [size if rng.random() < 0.6 else 1 for size in full]
        index = rng.integers(-shape[axis], shape[axis], own).astype(index_dtype)
        yield tuple(shape), axis, index, tuple(full)


def from_the_start(index, full, length):
    return to_torch(index).long().expand(full) % length


def scattered(gpu, dst, index, src, axis=-1, adds=True, fallbacks=0):
    sources = [gpu.put(index).broadcast(src.shape), gpu.put(src)]
    return gpu.run("scatter", sources, [gpu.put(dst)], axis, adds, fallbacks=fallbacks)


@WIDTHS
@pytest.mark.usefixtures("cutting")
def test_gather(gpu, rng, dtype, index_dtype, texture):
    for shape, axis, index, full in cases(rng, index_dtype):
        src = bits(rng, [size if rng.random() < 0.9 else 1 for size in shape], dtype)
        views = [put_anyhow(gpu, rng, x, texture) for x in (src, index)]
        views = [views[0].broadcast(shape), views[1].broadcast(full)]
        got = gpu.run("gather", views, [gpu.empty(dtype, full)], axis)
        places = from_the_start(index, full, shape[axis])
        assert torch.equal(as_integers(got), as_integers(src).expand(shape).gather(axis, places))


@WIDTHS
@pytest.mark.usefixtures("cutting")
def test_the_last_write_wins(gpu, rng, dtype, index_dtype, texture):
    for shape, axis, index, full in cases(rng, index_dtype):
        dst, src = bits(rng, shape, dtype), bits(rng, full, dtype)
        views = [put_anyhow(gpu, rng, x, texture).broadcast(full) for x in (index, src)]
        got = gpu.run("scatter", views, [gpu.put(dst)], axis, False)
        places = from_the_start(index, full, shape[axis])
        assert torch.equal(
            as_integers(got), as_integers(dst).scatter(axis, places, as_integers(src))
        )


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "int64", *FLOATS[:3]])
@pytest.mark.usefixtures("cutting")
def test_sums(gpu, rng, dtype):
    for shape, axis, index, full in cases(rng, "int64"):
        if dtype in FLOATS:  # Exact in any order.
            dst, src = ((rng.integers(-5, 6, s) / 4).astype(dtype) for s in (shape, full))
        else:
            dst, src = (random_array(rng, s, dtype).astype(dtype) for s in (shape, full))
        views = [put_anyhow(gpu, rng, x).broadcast(full) for x in (index, src)]
        got = gpu.run("scatter", views, [gpu.put(dst)], axis, True)
        places = from_the_start(index, full, shape[axis])
        assert_same(got, to_torch(dst).scatter_add(axis, places, to_torch(src)))


@pytest.mark.parametrize("size", [1e-25, 1.0, 1e30])
def test_long_sums_are_accurate_and_ignore_the_order(gpu, rng, size):
    count = 200_000
    index = rng.integers(0, 3, count)
    src = (rng.standard_normal(count) * 2.0 ** rng.integers(-30, 1, count) * size).astype("f4")
    got = scattered(gpu, np.zeros(3, "f4"), index, src)
    exact = torch.zeros(3).double().scatter_add(0, to_torch(index), to_torch(src).double()).numpy()
    bound = count * 2.0**-38 * np.abs(src).max() + 2.0**-23 * np.abs(exact)
    assert (np.abs(got - exact) <= bound).all()
    order = rng.permutation(count)
    assert_same(scattered(gpu, np.zeros(3, "f4"), index[order], src[order]), got)


def test_a_single_term_is_added_exactly(gpu, rng):
    dst, src = (rng.standard_normal((2, 999)) * 10.0 ** rng.integers(-30, 37, 999)).astype("f4")
    assert_same(scattered(gpu, dst, np.arange(999), src), dst + src)


def test_sums_of_zeros_infinities_and_nan(gpu):
    values = np.float32([0.0, -0.0, 1.0, -1.0, 1e38, np.inf, -np.inf, np.nan])
    dst, *terms = (grid.reshape(-1, 1) for grid in np.meshgrid(values[:4], values, values))
    src = np.hstack(terms)
    index = np.zeros(src.shape, np.int64)
    got = scattered(gpu, dst, index, src)
    expected = to_torch(dst).scatter_add(-1, to_torch(index), to_torch(src))
    assert_same(got, expected)
    assert_same(np.signbit(got[got == 0]), expected[expected == 0].signbit())


def test_only_float64_sums_fall_back(gpu, rng):
    dst, src, index = rng.random(4), rng.random(9), rng.integers(0, 4, 9)
    expected = to_torch(dst).scatter_add(0, to_torch(index), to_torch(src))
    assert_same(scattered(gpu, dst, index, src, fallbacks=1), expected)


def test_indices_out_of_range_are_clamped(gpu):
    index = np.int64([-(1 << 63), -(1 << 32), -6, -5, -1, 5, 1 << 32, (1 << 63) - 1])
    x = np.float32([1, 2, 3, 4, 5])
    got = gpu.run("gather", [gpu.put(x), gpu.put(index)], [gpu.empty("f4", index.shape)], -1)
    assert got.tolist() == [1, 1, 1, 1, 5, 5, 5, 5]
    assert scattered(gpu, x, index, np.ones(8, "f4")).tolist() == [5, 2, 3, 4, 9]


def test_scatter_reads_its_own_buffer_first(gpu, rng):
    x = rng.integers(0, 9, 9)
    view = gpu.put(x)
    got = gpu.run("scatter", [view, view], [view], -1, True)
    assert_same(got, to_torch(x).scatter_add(0, to_torch(x), to_torch(x)))


def test_rows_of_a_table_past_the_adapters_largest_binding(gpu, rng):
    rows, width = 1_100_000, 32
    table = np.arange(rows * width, dtype=np.int32).reshape(rows, width)
    ids = np.append(rng.integers(0, rows, 99), rows - 1)
    view, index = gpu.put(table), gpu.put(ids[:, None]).broadcast((100, width))
    picked = gpu.empty("int32", index.shape)
    assert_same(gpu.run("gather", [view, index], [picked], -2), table[ids])
    got = gpu.run("scatter", [index, picked], [view], -2, True)
    torch.from_numpy(table).index_add_(0, to_torch(ids), to_torch(table[ids]))
    assert np.array_equal(got, table)
