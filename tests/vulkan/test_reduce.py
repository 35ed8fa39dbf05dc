"""The shader of reductions against PyTorch."""

import math

import numpy as np
import pytest
import torch

from kernelwire.dtypes import FLOAT32, FLOAT64, FLOATS, INT64
from kernelwire_server.devices.device import Node
from support.layouts import put_anyhow
from support.tensors import assert_same, assert_within, random_array, to_torch

pytestmark = pytest.mark.slow

# Shapes, with how many of their dimensions are folded.
CASES = [
    ((), 0),
    ((5, 3), 0),
    ((1001, 3), 1),
    ((3, 70, 50), 1),
    ((9, 4100), 1),
    ((2, 37, 5, 64), 3),
    ((70_001,), 1),
]


def fold(gpu, op, view, count=1, fallbacks=0):
    dtype = INT64 if "arg" in op else view.dtype
    if op in ("sum", "prod", "deviations") and dtype in FLOATS and dtype != FLOAT64:
        dtype = FLOAT32
    dst = gpu.empty(dtype, view.shape[: len(view.shape) - count])
    return gpu.run("reduce", [view], [dst], (), op, count, fallbacks=fallbacks)


def lines_of(x, count):
    return to_torch(x).reshape(*x.shape[: x.ndim - count], -1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_float_sums(gpu, rng, dtype):
    for shape, count in CASES:
        x = random_array(rng, shape, dtype).astype(dtype)
        lines = lines_of(x, count).double()
        got = fold(gpu, "sum", put_anyhow(gpu, rng, x), count)
        assert_within(got, lines.sum(-1), "float32", 2.0**-34 * lines.abs().sum(-1))


def test_a_line_of_three_dispatches_keeps_its_accuracy(gpu):
    length = 4096 * 4096 + 5
    tenths = gpu.put(np.array(0.1, np.float32)).broadcast((length,))
    assert fold(gpu, "sum", tenths) == np.float32(float(np.float32(0.1)) * length)


@pytest.mark.parametrize(
    "op, dtype", [("sum", "int64"), ("sum", "int8"), ("prod", "int64"), ("prod", "uint8")]
)
def test_integers_wrap(gpu, rng, op, dtype):
    for shape, count in CASES:
        x = np.asarray(random_array(rng, shape, dtype) | 1, dtype)
        lines = lines_of(x, count)
        got = fold(gpu, op, put_anyhow(gpu, rng, x), count)
        assert_same(got, getattr(lines, op)(-1, dtype=lines.dtype))


def test_products(gpu, rng):
    for shape, count in CASES:
        x = np.asarray(np.exp(rng.normal(0, 0.01, shape)) * rng.choice([-1, 1], shape), np.float32)
        lines = lines_of(x, count).double()
        got = fold(gpu, "prod", put_anyhow(gpu, rng, x), count)
        exact = lines.prod(-1)
        assert_within(got, exact, "float32", lines.shape[-1] * 2.0**-24 * exact.abs())


@pytest.mark.parametrize("mean", [0, 1e6])
def test_deviations_survive_a_large_mean(gpu, rng, mean):
    for shape, count in CASES:
        x = np.asarray(rng.standard_normal(shape) + mean, np.float32)
        lines = lines_of(x, count).double()
        exact = lines.var(-1, correction=0) * lines.shape[-1]
        got = fold(gpu, "deviations", put_anyhow(gpu, rng, x), count)
        assert_within(got, exact, "float32", 2e-6 * exact)


def test_special_values(gpu):
    big, inf, nan = 2.0**100, np.inf, np.nan
    rows = [[inf, 1, 2], [inf, -inf, 1], [1, 2, nan], [big, big, 0], [0, 1, inf], [big, -big, 1]]
    x = np.float32(rows)
    assert_same(fold(gpu, "sum", gpu.put(x)), to_torch(x).double().sum(1).float())
    assert_same(fold(gpu, "prod", gpu.put(x)), to_torch(x).double().prod(1).float())
    assert_same(fold(gpu, "deviations", gpu.put(x)), to_torch(x).double().var(1).float())


@pytest.mark.parametrize(
    "op, dtype",
    [(op, dtype) for op in ("max", "min", "argmax", "argmin") for dtype in ("float32", "int64")]
    + [("max", "bool"), ("min", "bool"), ("argmin", "bfloat16"), ("max", "int8")],
)
def test_extremes_take_nan_and_the_first_of_ties(gpu, rng, op, dtype):
    pool = random_array(rng, (40,), dtype).astype(dtype)
    if "float" in dtype:
        pool[:4] = np.inf, -np.inf, 0.0, -0.0
    elif dtype != "bool":
        pool[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    for shape, count in CASES:
        x = np.asarray(rng.choice(pool, shape))
        if "float" in dtype:
            x.flat[rng.integers(x.size, size=3)] = np.nan
        expected = getattr(lines_of(x, count), op if "arg" in op else f"a{op}")(-1)
        assert_same(fold(gpu, op, put_anyhow(gpu, rng, x), count), expected)


@pytest.mark.parametrize("op", ["sum", "prod", "deviations"])
def test_a_lines_result_depends_on_nothing_else(gpu, rng, op):
    x = np.exp(rng.normal(0, 0.01, (11, 5000))).astype(np.float32)
    results = fold(gpu, op, gpu.put(x))
    assert_same(fold(gpu, op, gpu.put(x.T).permuted((1, 0))), results)
    alone = gpu.put(x[7].reshape(40, 125).T).permuted((1, 0))
    assert fold(gpu, op, alone, 2) == results[7]


@pytest.mark.parametrize("op", ["sum", "prod", "deviations"])
def test_empty_lines(gpu, op):
    got = fold(gpu, op, gpu.empty("float16", (3, 0, 2)), 2)
    assert got.tolist() == [op == "prod"] * 3


def test_a_chain_of_loops_is_not_cut_short(gpu, rng):
    """lavapipe silently leaves the loops of a thread that has made too many iterations."""
    x = rng.integers(1 << 62, 1 << 63, 4096) | 1
    for length in 4, 9:
        expression = tuple(Node("pow", INT64, i, 0) for i in range(length))
        expected = to_torch(x)
        for _ in range(length):
            expected = torch.pow(expected, to_torch(x))
        got = gpu.run("reduce", [gpu.put(x)], [gpu.empty(INT64, ())], expression, "sum", 1)
        assert_same(got, expected.sum())


@pytest.mark.usefixtures("small_bindings")
def test_only_float64_and_a_line_past_one_binding_fall_back(gpu, rng):
    for shape, count, fallbacks in ((700, 3, 30), 1, 0), ((3, 2000), 1, 1):
        x = rng.integers(-99, 99, shape).astype(np.float32)
        assert_same(fold(gpu, "sum", gpu.put(x), count, fallbacks), x.sum(-1))
    column = np.arange(300, dtype=np.float32)  # Its lines' summaries need more than one binding.
    spread = gpu.put(column[:, None]).broadcast((300, 5000))
    assert_same(fold(gpu, "sum", spread), column * 5000)
    assert fold(gpu, "prod", gpu.put(np.arange(1.0, 20)), fallbacks=1) == math.factorial(19)
