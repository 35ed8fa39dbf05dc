"""Engine.scan and Engine.product_scan against NumPy in higher precision."""

import ml_dtypes
import numpy as np

from kernelwire import dtypes
from kernelwire.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS, INT8, INT64
from native.arrays import (
    assert_same_bits,
    assert_same_values,
    broadcast_operand,
    each,
    laid_out,
    pick,
    random_shape,
    random_values,
    run,
    seeded,
    torch_cast,
)

# (slices, rows, width), for each way of dividing the work.
SHAPES = [
    (3001, 5, 3),
    (1301, 64, 1),
    (17, 5003, 1),
    (3, 700, 37),
    (1, 800_003, 1),
    (2, 140_001, 1),
    (1, 70_001, 3),
    (2, 3001, 61),
    (1, 301, 512),
    (1, 301, 2707),
    (2, 67, 1027),
    (1, 203, 513),
    (1, 203, 514),
    (1, 59, 4099),
    (3, 9, 9001),
]


def scan(src, axis, dtype=None):
    return run("scan", [src], [(src.shape, dtype or src.dtype)], axis)


def check(src, axis, dtype):
    actual = scan(src, axis, dtype)
    terms = torch_cast(src, dtype).reshape(src.shape or (1,))
    actual = actual.reshape(terms.shape)
    if dtype == BOOL:
        assert_same_bits(actual, np.logical_or.accumulate(terms, axis))
    elif dtype not in FLOATS:
        assert_same_bits(actual, np.cumsum(terms, axis, dtype))
    else:
        terms = terms.astype(FLOAT64)
        exact = np.cumsum(terms, axis, np.longdouble if dtype == FLOAT64 else FLOAT64)
        # Rounding errors mostly cancel, so they stay far inside the documented worst case.
        summing = np.finfo(FLOAT32 if dtype.itemsize == 2 else FLOAT64).eps * 32
        rounding, tiny = float(ml_dtypes.finfo(dtype).eps) / 2, 2.0**-25 * (dtype == FLOAT16)
        bound = summing * np.cumsum(np.abs(terms), axis) + rounding * np.abs(exact) + tiny
        assert (np.abs(actual.astype(FLOAT64) - exact) <= bound).all()


@each("dtype", dtypes.ALL)
def test_any_shape_layout_and_source_dtype(dtype):
    rng = seeded("scan", dtype)
    for _ in range(40):
        shape, source = random_shape(rng), pick(rng, (dtype, dtype, BOOL, INT8, dtypes.UINT8))
        if dtype == FLOAT16 and source != BOOL:
            source = pick(rng, FLOATS)
        src = broadcast_operand(rng, shape, lambda s, d=source: random_values(rng, s, d))
        check(src, -1 - int(rng.integers(max(len(shape), 1))), dtype)


@each("shape", SHAPES)
def test_every_division_of_the_work(shape):
    rng = seeded(shape)
    for source, dtype in [*((d, d) for d in (*FLOATS, INT8, INT64)), (BOOL, INT64), (INT8, INT64)]:
        check(random_values(rng, shape, source), -2, dtype)
    check(rng.random(shape) < 2 / shape[1], -2, BOOL)


@each("shape", SHAPES)
def test_a_slice_has_the_same_bits_alone_and_in_any_layout(shape):
    rng = seeded(shape)
    src = random_values(rng, (max(shape[0], 2), *shape[1:]), FLOAT64)
    assert_same_bits(scan(laid_out(rng, src[-1]), -2), scan(src, -2)[-1])


@each("dtype", FLOATS)
@each("shape", [(40, 1), (40, 3), (40, 19), (150_000, 1)])
def test_infinity_and_nan_reach_only_later_sums(shape, dtype):
    src = np.zeros(shape, dtype)
    src[5, 0], src[-9, 0], src[-3, -1] = np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        assert_same_values(scan(src, -2), np.cumsum(src.astype(FLOAT64), 0).astype(dtype))


def test_sums_are_wider_than_their_terms():
    assert scan(np.float32([2**24, 1, 1]), -1).tolist() == [2**24, 2**24, 2**24 + 2]
    assert scan(np.ones(2050, FLOAT16), -1)[-1] == 2050
    assert scan(np.ones(258, BFLOAT16), -1)[-1] == 258


def test_the_cast_comes_before_the_sum():
    assert scan(np.float32([0.6, 0.6, -1.7]), -1, dtypes.INT32).tolist() == [0, 0, -1]


@each("value", (np.uint8(255), np.int8(-128), np.int8(127)))
def test_extreme_bytes_are_summed_exactly(value):
    assert_same_bits(scan(np.full(1500, value), -1, INT64), np.arange(1, 1501) * int(value))


@each("dtype", (*FLOATS, INT8, dtypes.INT16, dtypes.INT32, INT64, BOOL))
def test_rows_of_every_length_around_the_vector_loops(dtype):
    rng = seeded("lengths", dtype)
    for length in [*range(1, 140), *range(250, 650, 13)]:
        check(laid_out(rng, random_values(rng, (length,), dtype)), -1, dtype)


@each("dtype", FLOATS)
def test_zero_terms_leave_a_sum_as_it_is(dtype):
    rng = seeded("padding", dtype)
    src = np.zeros((200, 1000), dtype)
    src[:, :20] = rng.standard_normal((200, 20)) * 10.0 ** rng.integers(-4, 4, (200, 20))
    src[:, 20:40] = -src[:, :20]
    sums = scan(src, -1)
    assert (sums[:, 64:] == sums[:, -1:]).all()


def test_terms_that_cancel_leave_no_trace():
    src = np.float32([1e20, -1e20, *[1] * 998])
    assert scan(src, -1)[2:].tolist() == list(range(1, 999))


def check_products(src, axis, dtype):
    """They are taken in order, so they have NumPy's bits."""
    working = {FLOAT16: FLOAT32, BFLOAT16: FLOAT32, FLOAT32: FLOAT64}.get(dtype, dtype)
    with np.errstate(all="ignore"):
        expected = np.cumprod(torch_cast(src, dtype), axis, working).astype(dtype)
    assert_same_values(run("product_scan", [src], [(src.shape, dtype)], axis), expected)


@each("shape", SHAPES)
def test_products_in_every_division_of_the_work(shape):
    rng = seeded("products", shape)
    for dtype in FLOAT32, BFLOAT16:
        factors = np.exp(rng.normal(0, 0.01, shape)) * rng.choice([-1, 1], shape)
        check_products(factors.astype(dtype), -2, dtype)
    check_products(random_values(rng, shape, INT8) | 1, -2, INT64)
    check_products(rng.random(shape) > 2 / shape[1], -2, BOOL)


@each("dtype", dtypes.ALL)
def test_products_of_any_shape_and_layout(dtype):
    rng = seeded("products", dtype)
    for _ in range(20):
        shape = random_shape(rng) or (1,)
        src = broadcast_operand(rng, shape, lambda s: random_values(rng, s, dtype))
        check_products(src, -1 - int(rng.integers(len(shape))), dtype)


@each("shape", [(40, 1), (2000, 3), (40, 19), (150_000, 1)])
def test_a_zero_hides_factors_whose_own_product_overflows(shape):
    src = np.full(shape, 1e300)
    src[0] = 0
    assert not run("product_scan", [src], [(shape, FLOAT64)], -2).any()
