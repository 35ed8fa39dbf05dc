"""Engine.normalize against NumPy in float64."""

import ml_dtypes
import numpy as np

from kernelwire.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from native.arrays import (
    assert_same_bits,
    broadcast_operand,
    each,
    laid_out,
    random_shape,
    random_values,
    run,
    seeded,
)

EPS = np.float32(1e-3)


def normalize(src, weight, bias, count, centred):
    sources = [np.broadcast_to(operand, src.shape) for operand in (src, weight, bias, EPS)]
    return run("normalize", sources, [(src.shape, src.dtype)], count, centred)


def check(src, weight, bias, count, centred):
    actual = normalize(src, weight, bias, count, centred).astype(FLOAT64)
    x, weight, bias = (np.asarray(operand, FLOAT64) for operand in (src, weight, bias))
    axes = tuple(range(-count, 0))
    x = x - centred * x.mean(axes, keepdims=True)
    x = x / np.sqrt((x * x).mean(axes, keepdims=True) + EPS)
    expected = x * weight + bias
    limits = ml_dtypes.finfo(src.dtype)
    bound = 32 * 2.0**-24 * (np.abs(x) + 1) * np.abs(weight) + float(limits.smallest_subnormal)
    assert (np.abs(actual - expected) <= bound + float(limits.eps) * np.abs(expected)).all()


@each("dtype", [FLOAT16, BFLOAT16, FLOAT32])
@each("centred", [True, False])
def test_any_shape_and_layout(dtype, centred):
    rng = seeded("normalize", dtype, centred)
    for shape in [(301, 771), (9, 16_384), *(random_shape(rng, 10_000) for _ in range(40))]:
        if 0 not in shape:
            operands = [
                broadcast_operand(rng, shape, lambda s: random_values(rng, s, dtype))
                for _ in range(3)
            ]
            check(*operands, min(len(shape), 1 + (len(shape) > 2)), centred)


@each("length", [33, 1000, 16_001])
def test_a_large_mean_costs_no_digits(length):
    src = random_values(seeded(length), (3, length), FLOAT32) + np.float32(1e4)
    src[0] = 1000.1
    check(src, np.float32(1), np.float32(0), 1, True)


@each("mean", [0.5, 1, 3, 1e19])
def test_means_on_both_sides_of_the_second_pass(mean):
    noise = random_values(seeded(mean), (40, 777), FLOAT32) * np.float32(max(1, mean / 100))
    check(noise + np.float32(mean), np.float32(1), np.float32(0), 1, True)


def test_a_row_has_the_same_bits_alone_and_in_any_layout():
    rng = seeded("rows")
    src, weight, bias = (random_values(rng, (50, 1031), FLOAT32) for _ in range(3))
    together = normalize(src.copy("F"), weight[0], bias, 1, True)
    assert_same_bits(normalize(laid_out(rng, src[7]), weight[0], bias[7], 1, True), together[7])
