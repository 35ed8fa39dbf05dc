"""Engine.copy against NumPy's indexing and PyTorch's casts."""

import itertools
import mmap

import numpy as np

from kernelwire import dtypes
from kernelwire.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS, INT64, UINT8
from kernelwire_server._native import Cancel
from kernelwire_server.devices.cpu import view_of
from native.arrays import (
    ENGINES,
    assert_same_bits,
    assert_same_values,
    bits,
    broadcast_operand,
    each,
    fenced,
    laid_out,
    pick,
    random_bits,
    random_shape,
    random_values,
    run,
    seeded,
    torch_cast,
    with_specials,
)

ONE_OF_EACH_SIZE = (BOOL, FLOAT16, FLOAT32, FLOAT64)


def copy(src, dtype=None):
    return run("copy", [src], [(src.shape, dtype or src.dtype)])


@each("dtype", ONE_OF_EACH_SIZE)
def test_gathers_any_layout_bit_for_bit(dtype):
    rng = seeded("gather", dtype)
    for _ in range(150):
        src = broadcast_operand(rng, random_shape(rng), lambda s: random_bits(rng, s, dtype))
        assert_same_bits(copy(src), src)


@each("dtype", ONE_OF_EACH_SIZE)
def test_scatters_to_any_layout_and_leaves_the_gaps_alone(dtype):
    rng = seeded("scatter", dtype)
    for _ in range(150):
        shape = random_shape(rng)
        src = broadcast_operand(rng, shape, lambda s: random_bits(rng, s, dtype))
        dst = laid_out(rng, np.zeros(shape, dtype))
        pick(rng, ENGINES).copy(view_of(src), view_of(dst), Cancel())
        assert_same_bits(dst, src)
        bits(dst)[...] = bits(fenced((), dtype))
        assert (dst.base[mmap.PAGESIZE : -mmap.PAGESIZE] == 0xAB).all()


@each("dtype", ONE_OF_EACH_SIZE)
def test_every_short_run_and_small_stride(dtype):
    rng = seeded("cells", dtype)
    for channels in range(1, 10):
        image = fenced((2053, channels), dtype)
        bits(image)[...] = bits(random_bits(rng, image.shape, dtype))
        views = [image[:, start:] for start in range(channels)]
        views += [image[:, -1], image[::-1, 0], image[:, ::-1], image[::-1], image[:, ::2], image.T]
        views += [np.broadcast_to(image[:, -1:], (2053, channels + 1))]
        views += [image.reshape(channels, -1).T]
        for view in views:
            assert_same_bits(copy(view), view)


LARGE_VIEWS = {
    "whole": lambda x: x,
    "window": lambda x: x[1:, 3:-2],
    "every second": lambda x: x[:, ::2],
    "three of four": lambda x: x.reshape(-1, 4)[:, :3],
    "transposed": lambda x: x[:, 1:].T,
    "permuted": lambda x: x.reshape(len(x), 4, -1).transpose(1, 2, 0),
}


@each("dtype", (UINT8, FLOAT32))
@each("name", LARGE_VIEWS)
def test_large_views_as_source_and_destination(name, dtype):
    whole = random_bits(seeded(name), (4401 // dtype.itemsize, 1028), dtype)
    view = LARGE_VIEWS[name](whole)
    assert_same_bits(copy(view), view)
    for engine in ENGINES[1:]:
        actual, expected = np.zeros_like(whole), np.zeros_like(whole)
        bits(LARGE_VIEWS[name](expected))[...] = bits(view)
        engine.copy(view_of(view.copy()), view_of(LARGE_VIEWS[name](actual)), Cancel())
        assert_same_bits(actual, expected)


@each("name", LARGE_VIEWS)
def test_large_casts(name):
    view = LARGE_VIEWS[name](random_bits(seeded(name), (801, 1028), UINT8))
    assert_same_bits(copy(view, INT64), view.astype(INT64))


@each("source", dtypes.ALL)
def test_casts_as_pytorch_does(source):
    rng = seeded("cast", source)
    for target, shape in itertools.product(dtypes.ALL, [(1031,), (37, 70), ()]):
        if target == source:
            continue
        values = random_values(rng, shape, source)
        if source in FLOATS and target in (*FLOATS, BOOL):
            values = with_specials(rng, values)
        elif source in FLOATS:
            values = in_range_of(target, rng, shape, source)
        assert_same_values(copy(laid_out(rng, values), target), torch_cast(values, target))


def in_range_of(integer, rng, shape, dtype):
    top = min(np.iinfo(integer).max, 60_000 if dtype == FLOAT16 else np.inf) * 0.99
    bottom = -top if integer in dtypes.SIGNED else 0
    return np.asarray(rng.uniform(bottom, top, shape) / top ** rng.random(shape) ** 4).astype(dtype)


@each("half", (FLOAT16, BFLOAT16))
def test_every_16_bit_float_and_every_rounding_boundary(half):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    wide = torch_cast(every, FLOAT32)
    assert_same_values(copy(every, FLOAT32), wide)
    tie = 1 << 12 if half == FLOAT16 else 1 << 15
    near = (bits(wide)[:, None] + np.uint32([1, tie - 1, tie, tie + 1])).view(FLOAT32)
    subnormal_ties = np.arange(4096, dtype=FLOAT32) * np.float32(2.0**-26)
    for values in (wide, near, subnormal_ties, random_bits(seeded(half), (50_000,), FLOAT32)):
        assert_same_values(copy(values, half), torch_cast(values, half))
    just_past_ties = np.nextafter(torch_cast(near, FLOAT64), np.inf)
    assert_same_values(copy(just_past_ties, half), torch_cast(just_past_ties, half))


@each("target", (*dtypes.SIGNED, *dtypes.UNSIGNED))
def test_a_float_out_of_range_spoils_only_itself(target):
    values = np.tile([np.nan, 7.9, np.inf, 7.9, -np.inf, 7.9, 1e30, 7.9, -1e30, 7.9], 20)
    for source in (BFLOAT16, FLOAT32, FLOAT64):
        assert (copy(values.astype(source), target)[1::2] == 7).all()


def test_long_runs_of_any_length_and_alignment():
    rng = seeded("long runs")
    for length in range(4090, 4600, 7):
        src = laid_out(rng, random_bits(rng, (3, length + 5), UINT8))[:, 5:]
        assert_same_bits(copy(src), src)
