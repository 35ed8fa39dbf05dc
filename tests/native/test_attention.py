"""Engine.attention against its definition, on shapes that reach both methods and every edge."""

import numpy as np
import pytest
import torch

from kernelwire.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS
from kernelwire_server._native import BufferPool, Cancel, Engine, OverBudget, Stopped
from kernelwire_server.devices.cpu import view_of
from native.arrays import (
    ENGINES,
    assert_same_bits,
    broadcast_operand,
    each,
    laid_out,
    pick,
    random_values,
    run,
    seeded,
    to_torch,
)
from support.tensors import assert_within

pytestmark = pytest.mark.slow

# (heads, queries, keys, key width, value width)
SHAPES = {
    "tiny": (37, 3, 5, 4, 2),
    "one query": (2, 1, 2100, 64, 64),
    "few queries": (2, 7, 1300, 19, 33),
    "few wide queries": (1, 5, 9, 2100, 2100),
    "one panel": (3, 13, 140, 8, 17),
    "several blocks": (2, 300, 300, 24, 7),
    "more queries than keys": (1, 700, 135, 5, 16),
}
each_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def operands(rng, shape, dtype):
    heads, queries, keys, width, value_width = shape
    sizes = [(queries, width), (keys, width), (keys, value_width)]
    return [random_values(rng, (heads, *size), dtype) for size in sizes]


def arguments(q, k, v, mask=True, scale=0.3):
    mask = np.broadcast_to(mask, (*q.shape[:-1], k.shape[-2]))
    scale = np.asarray(scale, FLOAT64 if q.dtype == FLOAT64 else FLOAT32)
    return [q, k, v, mask, np.broadcast_to(scale, q.shape[:-2])]


def attend(q, k, v, mask=True, scale=0.3, causal=False):
    output = ((*q.shape[:-1], v.shape[-1]), q.dtype)
    return run("attention", arguments(q, k, v, mask, scale), [output], causal)


def attend_on(engine, q, k, v, mask=True, causal=False, cancel=None):
    out = np.empty((*q.shape[:-1], v.shape[-1]), q.dtype)
    engine.attention(*map(view_of, [*arguments(q, k, v, mask), out]), causal, cancel or Cancel())
    return out


def check(q, k, v, mask=True, scale=0.3, causal=False):
    actual = attend(q, k, v, mask, scale, causal)
    *wide, mask, scale = map(to_torch, arguments(q, k, v, mask, scale))
    queries, keys, values = (tensor.double() for tensor in wide)
    keys = keys * scale[..., None, None]
    scores = queries @ keys.mT
    scores = scores.masked_fill(~mask, -np.inf) if mask.dtype == torch.bool else scores + mask
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1) > 0, -np.inf)
    weights = scores.softmax(-1).nan_to_num(0)
    # A score's error is a relative error of its weight.
    roundings = weights * (queries.abs() @ keys.abs().mT + 16) * 4
    slack = roundings @ values.abs() + roundings.sum(-1, True) * (weights @ values.abs())
    assert_within(actual, weights @ values, q.dtype.name, slack * torch.finfo(scale.dtype).eps / 2)


@each("dtype", FLOATS)
@each_shape
def test_with_and_without_causality(shape, dtype):
    q, k, v = operands(seeded(shape), shape, dtype)
    check(q, k, v)
    check(q, k, v, causal=True)


@each("dtype", FLOATS)
def test_random_shapes_layouts_and_masks(dtype):
    rng = seeded(dtype)
    for _ in range(60):
        shape = tuple(int(2 ** rng.uniform(0, most)) for most in (2.5, 7.5, 9.5, 6, 6))
        q, k, v = (laid_out(rng, array) for array in operands(rng, shape, dtype))
        kind = pick(rng, [BOOL, BOOL, *FLOATS])
        mask = broadcast_operand(rng, shape[:3], lambda s, kind=kind: random_values(rng, s, kind))
        check(q, k, v, mask, rng.standard_normal(shape[0]), bool(rng.integers(2)))


@each_shape
@each("kind", ["bool", "float"])
def test_masks_that_hide_whole_blocks_and_rows(shape, kind):
    q, k, v = operands(seeded(shape), shape, FLOAT32)
    query, key = np.ogrid[: shape[1], : shape[2]]
    window = (abs(key - 3 * query) < 40) & (query != 2)
    for visible in (window, key > shape[2] * 0.7, key < 3, query > 1, np.array(False)):
        check(q, k, v, visible if kind == "bool" else np.where(visible, 0, -np.inf))


@each_shape
def test_bits_depend_on_neither_batch_nor_layout(shape):
    rng = seeded(shape)
    q, k, v = operands(rng, shape, FLOAT32)
    last = attend(q, k, v)[-1]
    assert_same_bits(attend(q[-1], k[-1], v[-1]), last)
    assert_same_bits(attend(*(np.asfortranarray(array[-1]) for array in (q, k, v))), last)


@each_shape
def test_scores_far_apart_and_a_peak_that_keeps_rising(shape):
    q, k, v = operands(seeded(shape), shape, FLOAT32)
    check(q, k, v, scale=30)
    check(q, k, v, np.linspace(-20, 20, shape[2], dtype=FLOAT32))


@each_shape
def test_the_lowest_number_in_a_whole_row_of_the_mask_gives_the_mean(shape):
    q, k, v = operands(seeded(shape), shape, FLOAT32)
    out = attend(q, k, v, np.finfo(FLOAT32).min)
    np.testing.assert_allclose(out, np.broadcast_to(v.mean(1, keepdims=True), out.shape), atol=1e-6)


@each_shape
def test_nan_and_infinity_reach_their_own_results_only(shape):
    q, k, v = operands(seeded(shape), shape, FLOAT32)
    mask, spoilt = np.zeros(shape[:3], FLOAT32), np.zeros((*shape[:2], shape[4]), bool)
    q[0, 0, -1] = v[-1, -1, 1] = np.nan
    mask[0, -1, 0] = np.inf
    spoilt[0, 0] = spoilt[0, -1] = spoilt[-1, :, 1] = True
    assert (np.isnan(attend_on(ENGINES[1], q, k, v, mask)) == spoilt).all()


@each_shape
def test_a_key_is_not_seen_before_its_turn(shape):
    q, k, v = operands(seeded(shape), shape, FLOAT32)
    turn = min(shape[1:3]) // 2
    k[:, turn] = np.nan
    spoilt = np.isnan(attend_on(ENGINES[1], q, k, v, causal=True))
    assert spoilt[:, turn:].all() and not spoilt[:, :turn].any()


@each("queries", [2, 70])
@each("sizes", [(0, 4), (5, 0), (0, 0)])
def test_no_keys_or_empty_ones(queries, sizes):
    check(*operands(seeded(sizes), (2, queries, *sizes, 3), FLOAT16))


@each("queries", [1, 100])
@each("threads", [1, 2])
def test_endless_keys_stop_at_the_deadline(queries, threads):
    q, k = np.ones((queries, 8), FLOAT32), np.broadcast_to(np.ones(8, FLOAT32), (1 << 44, 8))
    with pytest.raises(Stopped):
        attend_on(Engine(threads, BufferPool(1 << 30)), q, k, k, cancel=Cancel(0.01))


@each("queries", [1, 100])
@each("width", [1 << 30, 1 << 53])
def test_a_key_too_wide_for_scratch_is_refused(queries, width):
    q = np.broadcast_to(np.float16(1), (queries, width))
    with pytest.raises(OverBudget):
        attend_on(ENGINES[0], q, q, np.ones((queries, 1), FLOAT16))


@each("shape", [(1, 2000, 2000, 16, 16), (1, 4, 300_000, 8, 8)])
def test_scratch_is_a_small_part_of_the_scores_and_is_returned(shape):
    q, k, v = operands(seeded(shape), shape, FLOAT32)
    pool = BufferPool(512 << 10)
    assert_same_bits(attend_on(Engine(7, pool), q, k, v), attend_on(ENGINES[0], q, k, v))
    assert pool.in_use == 0
