"""The random operators' distributions, with fixed seeds."""

import math

import ml_dtypes
import numpy as np
import pytest
from scipy import stats

import kernelwire as kw
from kernelwire_server import local
from support.tensors import FLOATS, assert_same

UNLIKELY = 1e-4


def assert_drawn_from(values, probabilities):
    counts = np.bincount(np.ravel(values), minlength=len(probabilities))
    probabilities = np.asarray(probabilities, float)
    possible = probabilities > 0
    assert len(counts) == len(probabilities) and not counts[~possible].any()
    expected = probabilities[possible] / probabilities.sum() * counts.sum()
    assert stats.chisquare(counts[possible], expected).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", FLOATS)
def test_rand_is_uniform_and_below_one(ops, dtype):
    values = ops.rand(300, 333, dtype=dtype, seed=1)
    assert (values.dtype.name, values.shape) == (dtype, (300, 333))
    values = values.astype(float).ravel()
    assert 0 <= values.min() < values.max() < 1
    assert_drawn_from((values * 256).astype(int), [1] * 256)
    neighbours = (values[:-1:2] * 16).astype(int) * 16 + (values[1::2] * 16).astype(int)
    assert_drawn_from(neighbours, [1] * 256)
    finest = values * 2.0 ** (ml_dtypes.finfo(dtype).nmant + 1)
    assert_drawn_from((finest % 16).astype(int), [1] * 16)


@pytest.mark.parametrize("dtype", FLOATS)
def test_randn_is_normal(ops, dtype):
    values = ops.randn(200_000, dtype=dtype, seed=2)
    assert values.dtype.name == dtype
    values = values.astype(float)
    assert stats.kstest(values, "norm").statistic < 0.005
    assert 3.9 < np.abs(values).max() < 6 and abs(values.var() - 1) < 0.015
    assert abs(np.corrcoef(values[:-1], values[1:])[0, 1]) < 0.01


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (-3, 9),
        (0, 3 << 30),
        (5, (3 << 31) + 5),
        (0, 3 << 61),
        (-(2**63), 2**62),
        (-(2**63), 2**63 - 1),
    ],
)
def test_randint_is_unbiased_in_its_high_and_low_digits(ops, low, high):
    values = ops.randint(low, high, [30_000], seed=3)
    assert values.dtype == np.int64
    offsets = [value - low for value in values.tolist()]
    assert_drawn_from([offset * 12 // (high - low) for offset in offsets], [1] * 12)
    assert_drawn_from([offset % 12 for offset in offsets], [1] * 12)


def test_randint_fills_a_dtype_and_no_more(ops):
    for dtype, low, high in ("bool", 0, 2), ("int8", -128, 128), ("bfloat16", -256, 257):
        values = ops.randint(low, high, [20_000], dtype=dtype, seed=4)
        assert values.dtype.name == dtype
        assert_drawn_from(values.astype(int) - low, [1] * (high - low))
        for bounds in (low - 1, high), (low, high + 1), (low, low):
            with pytest.raises(kw.InvalidArgument, match=r"^randint: low is "):
                ops.randint(*bounds, [1], dtype=dtype)


def test_a_seed_gives_the_same_numbers_everywhere(ops, rng):
    weights = rng.random((3, 20_000), np.float32) ** 8
    for name, *arguments in [
        ("rand", [50_001]),
        ("randint", 1000, [7, 5000]),
        ("multinomial", weights, 1),
        ("multinomial", weights, 300, True),
        ("multinomial", weights, 20),
    ]:
        draw, expected = getattr(ops, name), getattr(local, name)(*arguments, seed=5)
        assert_same(draw(*arguments, seed=np.array(5, np.int16)), expected)
        assert (draw(*arguments, seed=5 + 2**32) != expected).any()
        assert (draw(*arguments) != draw(*arguments)).any()
    # Instruction sets may round a logarithm differently.
    np.testing.assert_allclose(ops.randn(9999, seed=5), local.randn(9999, seed=5), 1e-6, 1e-6)


def test_a_number_depends_only_on_its_position(ops):
    values = ops.rand(10_000, seed=2**64 - 1)
    for shape in (), (0, 3), (2048,), (3, 683), (2, 2, 1024):
        assert_same(ops.rand(shape, seed=-1), values[: math.prod(shape)].reshape(shape))


@pytest.mark.parametrize("dtype", FLOATS)
def test_multinomial_with_replacement(ops, dtype):
    weights = np.array([[0, 1, 2, 0, 5, 0], [8, 0, 0.25, 1, 0, 3]], dtype)
    picked = ops.multinomial(weights, 20_000, True, seed=6)
    assert (picked.dtype, picked.shape) == (np.int64, (2, 20_000))
    for row, each in zip(picked, weights, strict=True):
        assert_drawn_from(row, each)
    assert_drawn_from(ops.multinomial(weights[0], 20_000, True, seed=7), weights[0])
    assert_drawn_from(ops.multinomial(np.tile(weights[1], (9000, 1)), 1, seed=8), weights[1])


@pytest.mark.parametrize("length", [1, 31, 1024, 9001])
def test_multinomial_inverts_the_running_sums_at_rands_numbers(ops, rng, length):
    weights = rng.integers(0, 3, (2, 2 * length)).astype(np.float32)
    weights[:, -2] = [length / 4, 1]
    weights = weights[:, ::2]
    sums = weights.cumsum(1, float)
    for count in 1, 13, 200:
        drawn = ops.rand(2, count, dtype="float64", seed=count) * sums[:, -1:]
        expected = (sums[:, None] <= drawn[..., None]).sum(2)
        assert_same(ops.multinomial(weights, count, True, seed=count), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_multinomial_without_replacement(ops, dtype):
    weights = np.array([0, 1, 2, 0, 5, 0.5])
    picked = ops.multinomial(np.tile(weights.astype(dtype), (9000, 1)), 4, seed=9)
    assert (np.sort(picked) == [1, 2, 4, 5]).all()
    pairs = np.outer(weights / (weights.sum() - weights), weights) * (1 - np.eye(6))
    assert_drawn_from(picked[:, 0] * 6 + picked[:, 1], pairs.ravel())
    assert ops.multinomial(weights.astype(dtype), 2, seed=9).tolist() == picked[0, :2].tolist()


def test_small_weights_count_late_in_a_long_row(ops):
    """Each is a fraction of a float32's last bit, next to the sum before it."""
    weights = np.tile(np.float32([0, 1, 2, 0, 3]), 200_000)
    weights[0] = 2**26
    picked = ops.multinomial(weights, 200_000, True, seed=10)
    assert_drawn_from(picked > 0, [2**26, 1_200_000])
    assert_drawn_from(picked[picked > 0] % 5, [0, 1, 2, 0, 3])
    assert_drawn_from(picked[picked > 0] // 100_000, [1] * 10)
    picked = ops.multinomial(weights, 600, seed=10)
    assert picked[0] == 0 and len(set(picked)) == 600
    assert_drawn_from(picked[1:] % 5, [0, 1, 2, 0, 3])


@pytest.mark.parametrize("dtype", FLOATS)
def test_weights_of_any_magnitude(ops, on_gpu, dtype):
    limits = ml_dtypes.finfo(dtype)
    least = limits.tiny if on_gpu else limits.smallest_subnormal  # A GPU may flush subnormals.
    for unit in float(least), float(limits.max) / 2:
        weights = np.array([unit, 0, 2 * unit, 2 * unit], dtype)
        assert_drawn_from(ops.multinomial(weights, 3000, True, seed=11), [1, 0, 2, 2])
        picked = ops.multinomial(np.tile(weights, (3000, 1)), 2, seed=11)
        assert_drawn_from(picked[:, 0], [1, 0, 2, 2])
    assert ops.multinomial(np.array([0, least, limits.max], dtype), 2).tolist() == [2, 1]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1, -1e-9, 1], "a negative weight"),
        ([1, math.nan, 1], "a NaN"),
        ([1, math.inf, 1], "an infinite weight"),
        ([0, -0.0, 0], "a row of zeros|a row with 0 positive"),
    ],
)
def test_multinomial_refuses_bad_weights(ops, row, message, count):
    with pytest.raises(kw.InvalidArgument, match=f"^multinomial: input has .*({message})"):
        ops.multinomial(np.float32([[1, 2, 3], row]), count)


def test_bad_arguments(ops):
    weights = np.float32([1, 0, 1])
    for message, call in {
        r"2 positive weights.*num_samples \(3\)": lambda: ops.multinomial(weights, 3),
        "num_samples can be 3 at most": lambda: ops.multinomial(weights, 4),
        "num_samples is 0": lambda: ops.multinomial(weights, 0, True),
        "a vector or a matrix": lambda: ops.multinomial(weights[:0], 1, True),
        "input is int32": lambda: ops.multinomial(np.int32([1]), 1),
        "dtype is int64": lambda: ops.rand(1, dtype="int64"),
        "dtype is bool": lambda: ops.randn(1, dtype="bool"),
        "seed is float": lambda: ops.rand(1, seed=0.5),
        r"seed is int64 \[2\]": lambda: ops.rand(1, seed=[1, 2]),
    }.items():
        with pytest.raises(kw.InvalidArgument, match=message):
            call()
    for replacement in False, True:
        assert ops.multinomial(np.ones((0, 3), np.float32), 2, replacement).shape == (0, 2)
