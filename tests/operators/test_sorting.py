"""`sort`, `argsort` and `searchsorted` against PyTorch."""

import ml_dtypes
import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire_server import local
from support.tensors import (
    ALL,
    FLOATS,
    NUMBERS,
    assert_same,
    pick,
    random_array,
    random_shape,
    to_torch,
)

ROUNDS = 30


def with_specials(rng, x):
    if x.dtype.name not in FLOATS:
        return x
    tiny = ml_dtypes.finfo(x.dtype.name).smallest_subnormal
    specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, tiny, -tiny], x.dtype.name)
    return np.where(rng.random(x.shape) < 0.2, rng.choice(specials, x.shape), x)


def check_sort(ops, x, dim, descending):
    # PyTorch can't sort a long vector of uint32, but it can a row.
    expected = torch.argsort(
        to_torch(x)[None], dim=dim + (dim >= 0 and x.ndim > 0), descending=descending, stable=True
    )[0]
    values, order = ops.sort(x, dim, descending)
    assert_same(order, expected)
    moved = np.take_along_axis(x, order, dim) if x.ndim else x
    assert (values.dtype.name, values.shape) == (x.dtype.name, x.shape)
    assert values.tobytes() == moved.astype(x.dtype.name).tobytes()
    return order


def test_sort_is_stable_and_keeps_bits(ops, rng):
    for _ in range(ROUNDS):
        x = random_array(rng, random_shape(rng), pick(rng, ALL))
        x = with_specials(rng, x) if rng.random() < 0.5 else x
        dim, descending = int(rng.integers(-max(x.ndim, 1), max(x.ndim, 1))), rng.random() < 0.5
        assert_same(ops.argsort(x, dim, descending), check_sort(ops, x, dim, descending))


SPREADS = {
    "normal": lambda rng, n: rng.standard_normal(n).astype(np.float32),
    "small integers": lambda rng, n: rng.integers(-50, 50, n),
    "equal": lambda rng, n: np.full(n, 7, np.int16),
    "an outlier": lambda rng, n: np.append(rng.integers(0, 1 << 20, n - 1), -(2**63)),
    "clusters": lambda rng, n: rng.integers(-n // 3, n, n) + rng.random(n) * 1e-9,
    "every magnitude": lambda rng, n: rng.integers(0, 2**63, n) >> rng.integers(0, 63, n),
}


@pytest.mark.parametrize("spread", SPREADS.values(), ids=SPREADS)
def test_one_long_line(ops, rng, spread):
    check_sort(ops, spread(rng, 100_003), 0, rng.random() < 0.5)


@pytest.mark.parametrize("spread", SPREADS.values(), ids=SPREADS)
def test_lengths_where_the_method_changes(rng, spread):
    for length in [2, 9, *(2**bits + more for bits in (5, 6, 7, 9, 10, 15) for more in (0, 1))]:
        check_sort(local, spread(rng, 3 * length).reshape(3, -1), -1, rng.random() < 0.5)


def test_searchsorted(ops, rng):
    for _ in range(2 * ROUNDS):
        dtype, shape = pick(rng, NUMBERS), random_shape(rng, 1, 3)
        lines = with_specials(rng, random_array(rng, shape, dtype))
        lines = np.take_along_axis(lines, np.argsort(lines.astype(np.float64)), -1)
        wanted = (*shape[:-1], rng.integers(4)) if len(shape) > 1 else random_shape(rng, 0, 2)
        values = with_specials(rng, random_array(rng, wanted, pick(rng, [dtype, *NUMBERS])))
        if lines.size and rng.random() < 0.5:
            values = np.asarray(rng.choice(lines.reshape(-1), wanted))
        elif len(shape) == 1 and rng.random() < 0.5:
            values = pick(rng, [0, 3, 2.5, float("nan")])
        options = {"right": rng.random() < 0.5, "out_int32": rng.random() < 0.3}
        expected = torch.searchsorted(to_torch(lines), to_torch(values), **options)
        assert_same(ops.searchsorted(lines, values, **options), expected)


@pytest.mark.parametrize(
    ("lines", "values", "message"),
    [
        (np.array(1.0), np.ones(2), "rank 0"),
        (np.ones((2, 3)), 1.0, "only in their last size"),
        (np.ones((2, 3)), np.ones((1, 3)), r"\[2, 3\] and values is \[1, 3\]"),
        (np.ones(2, bool), np.ones(2, bool), "is bool"),
    ],
)
def test_bad_searches(ops, lines, values, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        ops.searchsorted(lines, values)
