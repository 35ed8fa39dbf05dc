"""Engine.reduce against NumPy in higher precision, and the order of its sums."""

import functools
import math

import ml_dtypes
import numpy as np
import pytest

from kernelwire.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT8, INT64, SIGNED, UINT8
from kernelwire_server._native import Cancel, Stopped
from kernelwire_server.devices.cpu import view_of
from kernelwire_server.devices.device import Node
from native.arrays import (
    ENGINES,
    assert_same_bits,
    broadcast_operand,
    each,
    laid_out,
    pick,
    random_shape,
    random_values,
    run,
    seeded,
)

# (planes, length, width), for each way of dividing the work.
SHAPES = [
    (20_001, 3, 1),
    (9001, 16, 1),
    (701, 100, 1),
    (67, 2100, 1),
    (1, 300_001, 1),
    (3001, 5, 3),
    (1, 70_001, 3),
    (2, 1030, 100),
    (2, 1100, 40),
    (3, 7, 9001),
    (1, 1100, 300),
]
ROUNDOFF = {FLOAT32: 2.0**-24, FLOAT64: 2.0**-53}


def working(dtype):
    return FLOAT32 if dtype in FLOATS and dtype != FLOAT64 else dtype


def reduce(op, src, count=1):
    dtype = INT64 if "arg" in op else src.dtype if op in ("max", "min") else working(src.dtype)
    return run("reduce", [src], [(src.shape[: src.ndim - count], dtype)], (), op, count)


def check(op, src, count=1):
    actual = reduce(op, src, count)
    lines = src.reshape(*actual.shape, math.prod(src.shape[src.ndim - count :]))
    if src.dtype not in FLOATS:
        lines = lines.view(UINT8) != 0 if src.dtype == BOOL else lines
        return assert_same_bits(actual, np.asarray(getattr(lines, op)(-1)).astype(actual.dtype))
    lines = lines.astype(FLOAT64)
    if op not in ("sum", "prod", "deviations"):
        return np.testing.assert_array_equal(actual.astype(FLOAT64), getattr(lines, op)(-1))
    lines = lines.astype(np.longdouble if src.dtype == FLOAT64 else FLOAT64, order="C")
    if op == "deviations":
        lines = lines - lines[..., :1]
        lines = (lines - lines.mean(-1, keepdims=True)) ** 2
    if op == "prod":
        exact, bound = lines.prod(-1), lines.shape[-1] * np.abs(lines).prod(-1)
    else:
        exact, bound = lines.sum(-1), (32 + math.log2(lines.shape[-1])) * np.abs(lines).sum(-1)
    assert (np.abs(actual - exact) <= bound * ROUNDOFF[actual.dtype]).all()


def values_for(rng, op, shape, dtype):
    values = random_values(rng, shape, dtype)
    if op == "prod":  # Floats that stay in range, and integers that never wrap to 0.
        return np.asarray(1 + values / 200 if dtype in FLOATS else values | 1).astype(dtype)
    if "arg" in op and dtype in FLOATS and rng.random() < 0.5:
        return np.asarray(values.astype(FLOAT64).round()).astype(dtype)  # Many ties.
    return values


def columns(array):
    return array.swapaxes(-1, -2)


@each("op", ["sum", "prod", "max", "min", "argmax", "argmin", "deviations"])
def test_any_shape_dtype_and_layout(op):
    rng = seeded("reduce", op)
    dtypes = [*FLOATS]
    if op != "deviations":
        dtypes += [UINT8, *SIGNED] + [BOOL] * (op not in ("sum", "prod"))
    for dtype in dtypes * 12:
        if 0 not in (shape := random_shape(rng, 10_000)):
            src = broadcast_operand(rng, shape, lambda s, d=dtype: values_for(rng, op, s, d))
            src = src.transpose(rng.permutation(src.ndim))
            check(op, src, int(rng.integers(src.ndim + 1)) if op != "prod" else min(src.ndim, 1))


@each("shape", SHAPES)
def test_every_division_of_the_work(shape):
    rng = seeded(shape)
    cases = [("sum", FLOAT64), ("argmax", FLOAT32), ("deviations", FLOAT32), ("min", UINT8)]
    for op, dtype in cases:
        check(op, columns(values_for(rng, op, shape, dtype)))


@each("shape", SHAPES)
def test_a_line_has_the_same_bits_alone_and_in_any_layout(shape):
    rng = seeded(shape)
    src = columns(random_values(rng, shape, pick(rng, (FLOAT32, FLOAT32, FLOAT64))))
    for op in ("sum", "deviations"):
        together = reduce(op, src)
        assert_same_bits(reduce(op, src[-1, -1].copy()), together[-1, -1, ...])
        for other in (src.copy("C"), src.copy("F"), laid_out(rng, src)):
            assert_same_bits(reduce(op, other), together)


@each("shape", SHAPES)
def test_a_chain_has_the_bits_of_its_stored_values(shape):
    rng = seeded(shape)
    a = columns(random_values(rng, shape, FLOAT32))
    b = np.broadcast_to(random_values(rng, a.shape[-1:], INT64), a.shape)
    chain = (Node("cast", FLOAT32, 1), Node("mul", FLOAT32, 0, 2))
    fused = run("reduce", [a, b], [(a.shape[:-1], FLOAT32)], chain, "sum", 1)
    assert_same_bits(fused, reduce("sum", a * b.astype(FLOAT32)))


def check_sums_of_products(a, b):
    def node(op, *operands):
        return Node(op, FLOAT32, *operands)

    two, one = (np.broadcast_to(np.float32(power), a.shape) for power in (2, 1))
    difference = a - b
    for chain, stored in [
        ((node("mul", 0, 1),), a * b),
        ((node("mul", 1, 1),), b * b),
        ((node("pow_scalar", 0, 2),), a * a),
        ((node("pow_scalar", 0, 3),), a),
        ((node("sub", 0, 1), node("mul", 4, 4)), difference * difference),
        ((node("sub", 1, 0), node("pow_scalar", 4, 2)), difference * difference),
        ((node("sub", 0, 1), node("pow_scalar", 4, 3)), difference),
        ((node("sub", 0, 1), node("mul", 4, 1)), difference * b),
        ((node("add", 0, 1), node("mul", 4, 4)), (a + b) * (a + b)),
    ]:
        fused = run("reduce", [a, b, two, one], [(a.shape[:-1], FLOAT32)], chain, "sum", 1)
        assert_same_bits(fused, reduce("sum", stored))


@each("shape", SHAPES)
def test_a_sum_of_products_has_the_bits_of_its_stored_values(shape):
    rng = seeded("products", shape)
    a, b = (columns(random_values(rng, shape, FLOAT32)) for _ in "ab")
    check_sums_of_products(a, b)
    check_sums_of_products(a, np.broadcast_to(b[0, 0], a.shape))


def test_a_sum_of_products_in_any_layout():
    rng = seeded("products")
    draw = functools.partial(random_values, rng, dtype=FLOAT32)
    for _ in range(40):
        shape = (*random_shape(rng, 50), int(rng.integers(1, 300)))[-4:]
        if 0 not in shape:
            check_sums_of_products(*(broadcast_operand(rng, shape, draw) for _ in "ab"))


@each("shape", [(70, 300), (5, 3, 17, 19), (3, 3000), (3000, 7)])
def test_a_line_of_several_dimensions_has_the_same_bits_in_any_layout(shape):
    rng = seeded(shape)
    for dtype in FLOATS:
        src = random_values(rng, (2, *shape), dtype)
        for op in ("sum", "min", "argmax", "deviations"):
            check(op, src, len(shape))
            alone = reduce(op, src[1].copy("F"), len(shape))
            assert_same_bits(alone, reduce(op, src, len(shape))[1, ...])


def test_every_short_length():
    rng = seeded("short")
    for length in [*range(1, 70), 255, 256, 257, 1023, 1024, 1025]:
        src = random_values(rng, (19, length), FLOAT32)
        for op in ("argmin", "deviations"):
            check(op, src)
            assert_same_bits(reduce(op, src.copy("F")), reduce(op, src))
        check("max", random_values(rng, src.shape, UINT8))


@each("dtype", FLOATS)
@each("length", [3, 77, 5000])
def test_nan_and_infinities(length, dtype):
    src = random_values(seeded(length), (6, length), dtype)
    src[0, [1, -1]] = np.nan
    src[1, 0], src[1, -1] = np.inf, np.nan
    src[2, [1, -1]] = np.inf
    src[3] = -np.inf
    src[4] = np.inf
    src[5, 0], src[5, -1] = -np.inf, np.inf
    for layout in (src, src.copy("F")):
        for op in ("max", "min", "argmax", "argmin"):
            check(op, layout)
        sums = [np.nan, np.nan, np.inf, -np.inf, np.inf, np.nan]
        np.testing.assert_array_equal(reduce("sum", layout), sums)
        assert np.isnan(reduce("deviations", layout)).all()


@each("dtype", [INT8, INT64])
def test_padding_never_wins_against_the_lowest_or_highest_integer(dtype):
    for value in (np.iinfo(dtype).min, np.iinfo(dtype).max):
        for op in ("max", "min", "argmax", "argmin"):
            check(op, np.full((2, 37), value, dtype))


@each("dtype", FLOATS)
def test_a_long_sum_keeps_its_accuracy(dtype):
    tenth, length = np.array(0.1, dtype), 20_000_003
    total = reduce("sum", np.broadcast_to(tenth, (length,)))
    assert abs(total / (np.longdouble(float(tenth)) * length) - 1) < 10 * ROUNDOFF[total.dtype]


@each("dtype", [FLOAT32, FLOAT64])
@each("length", [5, 1000, 100_000])
def test_deviations_survive_a_large_mean_and_an_outlier(length, dtype):
    src = random_values(seeded(length), (3, length), dtype)
    src[:2] += 0.1 / ml_dtypes.finfo(dtype).eps
    src[1, 0], src[2, 0] = 0, 1e4
    check("deviations", src)
    assert reduce("deviations", np.full(length, 1e30 / 3, dtype)) == 0


@each("shape", [(1, 1 << 44), (2000, 1 << 32)])
def test_a_vast_line_stops_at_the_deadline(shape):
    src = np.broadcast_to(np.ones((shape[0], 1), FLOAT32), shape)
    dst = np.empty(shape[:1], FLOAT32)
    for engine in ENGINES[:2]:
        with pytest.raises(Stopped):
            engine.reduce(view_of(src), view_of(dst), (), "sum", 1, Cancel(0.01))


@each("shape", [(3000, 5), (9, 300), (3, 400_000)])
def test_a_line_that_needs_float64_changes_no_other(shape):
    def deviations(src):
        return run("reduce", [src], [(shape[:1], FLOAT64)], (), "deviations", 1)

    src = np.random.default_rng(0).standard_normal(shape, FLOAT32)
    usual = reduce("deviations", src).astype(FLOAT64)
    src[0] *= 1e30
    src[-1] *= 1e-30
    for layout in src, np.asfortranarray(src):
        actual = deviations(layout)
        assert_same_bits(actual[1:-1], usual[1:-1])
        np.testing.assert_allclose(actual, src.astype(FLOAT64).var(1) * shape[1], 1e-5)
