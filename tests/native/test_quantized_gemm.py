"""The product with a quantized weight. test_isas.py repeats this on each instruction set."""

import numpy as np
import pytest

import kernelwire as kw
from kernelwire.dtypes import BFLOAT16
from kernelwire_server._native import BufferPool, Cancel, Engine
from kernelwire_server.devices.cpu import view_of
from support.quantized import FORMATS, assert_product

ENGINES = [Engine(threads, BufferPool(1 << 28)) for threads in (1, 3)]


def product(x, weight, engine=ENGINES[1]):
    out = np.full((*x.shape[:-1], weight.shape[0]), np.nan, np.float32)
    engine.quantized_gemm(*map(view_of, (x, weight.codes, weight.scales, out)), Cancel())
    return out


@pytest.mark.parametrize("format", FORMATS)
def test_any_size_is_within_the_bound(rng, format):
    sizes = [*np.exp(rng.uniform(0, 5.5, (60, 3))).astype(int), (600, 40, 300), (40, 9001, 70)]
    for m, k, n in sizes:
        weight = kw.quantize(rng.standard_normal((n, k)) * 10 ** rng.uniform(-9, 9, (n, 1)), format)
        x = (rng.standard_cauchy((m, k)) * 10 ** rng.uniform(-9, 9, (m, 1))).astype(np.float32)
        assert_product(product(x, weight), x, weight)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("codes", [[0], [255], range(256)])
@pytest.mark.parametrize("values", [[127], [-127], range(-127, 128)])
def test_whole_numbers_are_exact_and_no_sum_saturates(rng, bits, codes, values):
    codes = rng.choice(codes, (3, 8, bits, 16, 4)).astype(np.uint8)
    weight = kw.Quantized(codes, np.ones((3, 8, 16), BFLOAT16), (48, 256))
    x = rng.choice(values, (11, 256)).astype(np.float32)
    x[:, ::32] = values[0]
    np.testing.assert_array_equal(product(x, weight), x @ np.asarray(weight, np.float64).T)


@pytest.mark.parametrize("format", FORMATS)
def test_a_row_depends_on_neither_the_others_nor_the_threads(rng, format):
    weight = kw.quantize(rng.standard_normal((203, 333)), format)
    x = rng.standard_normal((3, 50, 340), np.float32)[::-1, ::2, 3:336]
    x[0, 3, 332], x[1, 4, 0], x[2, 5], x[2, 6], x[2, 7] = np.nan, -np.inf, 0, 1e30, 1e-44
    whole = product(x, weight)
    for at in np.ndindex(x.shape[:2]):
        np.testing.assert_array_equal(whole[at], product(x[at][None], weight, ENGINES[0])[0])
    assert np.argwhere(np.isnan(whole).all(-1)).tolist() == [[0, 3], [1, 4]]
    assert np.isfinite(whole).all(-1).sum() == 73 and not whole[2, 5].any()


def test_a_weight_that_does_not_fit_is_refused():
    weight, x = kw.quantize(np.ones((32, 64)), "int8"), np.ones((2, 64), np.float32)
    for codes, scales, shape, rows in [
        (weight.codes, weight.scales, (33, 64), x),
        (weight.codes, weight.scales, (32, 32), x[:, :32]),
        (weight.codes[::-1], weight.scales, (32, 64), x),
        (weight.codes[:, :, ::2], weight.scales, (32, 64), x),
        (weight.codes, np.broadcast_to(weight.scales[0], (2, 2, 16)), (32, 64), x),
        (weight.codes, weight.scales.astype(np.float16), (32, 64), x),
        (weight.codes, weight.scales, (32, 64), x[:, ::-1]),
    ]:
        with pytest.raises(ValueError, match="quantized_gemm"):
            product(rows, kw.Quantized(codes, scales, shape))
