"""Engine.softmax against NumPy in higher precision, with NaN where PyTorch has it."""

import ml_dtypes
import numpy as np

from kernelwire.dtypes import FLOAT32, FLOAT64, FLOATS
from native.arrays import (
    assert_same_bits,
    broadcast_operand,
    each,
    laid_out,
    random_shape,
    random_values,
    run,
    seeded,
    to_torch,
)

# (slices, length, width), for each way of dividing the work.
SHAPES = [
    (9001, 3, 1),
    (1601, 517, 1),
    (3, 50_257, 1),
    (2, 150_001, 1),
    (5, 3001, 3),
    (2, 101, 2003),
    (1, 17_000, 9),
]


def softmax(src, axis):
    return run("softmax", [src], [(src.shape, src.dtype)], axis)


def check(src, axis):
    actual = softmax(src, axis).astype(FLOAT64)
    assert np.array_equal(np.isnan(actual), to_torch(src).softmax(axis).isnan().numpy())
    wide = src.astype(FLOAT64).astype(np.longdouble if src.dtype == FLOAT64 else FLOAT64)
    limits = ml_dtypes.finfo(src.dtype)
    roundoff = np.finfo(FLOAT64 if src.dtype == FLOAT64 else FLOAT32).eps / 2
    with np.errstate(invalid="ignore", over="ignore"):
        gap = wide.max(axis, keepdims=True, initial=-np.inf) - wide
        expected = np.exp(-gap) / np.exp(-gap).sum(axis, keepdims=True)
        relative = (np.minimum(gap, 1000) + 64) * roundoff + float(limits.eps) / 2
        bound = relative * expected + float(limits.smallest_subnormal)
        assert not (np.abs(actual - expected) > bound).any()


@each("dtype", FLOATS)
def test_any_shape_and_layout(dtype):
    rng = seeded("softmax", dtype)
    for _ in range(80):
        shape = random_shape(rng)
        src = broadcast_operand(rng, shape, lambda s: random_values(rng, s, dtype))
        check(src, -1 - int(rng.integers(max(len(shape), 1))))


@each("shape", SHAPES)
def test_every_division_of_the_work(shape):
    rng = seeded(shape)
    for dtype in FLOATS:
        check((rng.standard_normal(shape) * 4 - 100).astype(dtype), -2)


@each("shape", SHAPES)
def test_a_slice_has_the_same_bits_alone_and_in_any_layout(shape):
    rng = seeded(shape)
    src = random_values(rng, (max(shape[0], 2), *shape[1:]), FLOAT32)
    assert_same_bits(softmax(laid_out(rng, src[-1]), -2), softmax(src, -2)[-1])


@each("dtype", FLOATS)
@each("shape", [(5, 1), (77, 1), (70_000, 1), (77, 9)])
def test_nan_and_infinities(shape, dtype):
    src = random_values(seeded(shape), (6, *shape), dtype)
    src[0, -1] = np.nan
    src[1, 2] = np.inf
    src[2] = -np.inf
    src[3, :-2] = -np.inf
    src[4] = ml_dtypes.finfo(dtype).min
    src[5, 1] = ml_dtypes.finfo(dtype).max
    check(src, -2)
    assert (softmax(src, -2)[3, :-2] == 0).all()


@each("dtype", (FLOAT32, FLOAT64))
def test_the_exponential_over_its_whole_range(dtype):
    gaps = np.linspace(0, 110 if dtype == FLOAT32 else 750, 50_001)
    check(np.stack([np.zeros_like(gaps), -gaps], 1).astype(dtype), -1)


@each("shape", [(1001, 517, 1), (5, 150_001, 1)])
def test_rows_on_many_threads(shape):
    check(random_values(seeded(shape), shape, FLOAT32), -2)
