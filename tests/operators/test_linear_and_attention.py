"""`linear` and `scaled_dot_product_attention` against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import kernelwire as kw
from support.tensors import (
    FLOATS,
    NUMBERS,
    assert_same,
    assert_within,
    broadcastable,
    pick,
    random_array,
    to_torch,
)

ROUNDS = 40


def widened(array):
    if array is None or array.dtype.name not in FLOATS:
        return to_torch(array)
    return to_torch(array).double()


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def test_linear(ops, rng):
    for _ in range(ROUNDS):
        dtype, batch = pick(rng, NUMBERS), (2, 3, 7)[rng.integers(4) :]
        inner, outer = (pick(rng, [0, 1, 2, 5, 19, 40, 130]) for _ in range(2))
        x = random_array(rng, (*batch, inner), dtype)
        weight = random_array(rng, pick(rng, [(inner,), *[(outer, inner)] * 4]), dtype)
        has_bias = weight.ndim == 2 and rng.random() < 0.7
        bias = random_array(rng, broadcastable(rng, (outer,)), dtype) if has_bias else None
        actual, wide = ops.linear(x, weight, bias), [widened(a) for a in (x, weight, bias)]
        if dtype in FLOATS:
            size = functional.linear(*(None if t is None else t.abs() for t in wide))
            slack = size * (1e-14 if dtype == "float64" else 1e-5)
            assert_within(actual, functional.linear(*wide), dtype, slack)
        else:
            assert_same(actual, functional.linear(*wide))


@pytest.mark.parametrize(("dtype", "terms"), [("float16", 2049), ("bfloat16", 257)])
def test_linear_rounds_a_half_once(ops, dtype, terms):
    x, bias = ones(9, terms, dtype=dtype), np.full(9, 1 - terms).astype(dtype)
    assert_same(ops.linear(x, x, bias), ones(9, 9, dtype=dtype))


def test_masks_for_padding_and_for_a_cache_that_is_mostly_empty(ops, rng):
    q, k, v = (random_array(rng, (2, 2, 700, 8), "float32") / 3 for _ in range(3))
    padding = (np.arange(700) < np.array([[33], [600]]))[:, None, None].repeat(130, 2)
    check_attention(ops, q[:, :, :130], k, v, padding)
    padding[0, 0, 77, 650] = True
    check_attention(ops, q[:, :, :130], k, v, padding)
    for rows in slice(0, 1), slice(76, 79):
        check_attention(ops, q[:, :, rows], k, v, padding[:, :, rows])


def check_attention(ops, q, k, v, mask=None, **options):
    actual = ops.scaled_dot_product_attention(q, k, v, mask, **options)
    exact = functional.scaled_dot_product_attention(*map(widened, (q, k, v, mask)), **options)
    assert_within(actual, exact, q.dtype.name, 1e-11 if q.itemsize == 8 else 5e-4)


def random_mask(rng, shape, dtype):
    shape = (*broadcastable(rng, shape[:-2]), *(pick(rng, [1, size, size]) for size in shape[-2:]))
    return random_array(rng, shape, pick(rng, ["bool", "bool", dtype]))


def test_attention(ops, rng):
    for _ in range(ROUNDS):
        dtype, batch = pick(rng, FLOATS), (2, 3)[rng.integers(3) :]
        queries, keys = (pick(rng, [1, 1, 2, 7, 33, 150]) for _ in range(2))
        width, value_width = (pick(rng, [1, 3, 16, 40]) for _ in range(2))
        q = random_array(rng, (*batch, queries, width), dtype)
        k = random_array(rng, (*broadcastable(rng, batch), keys, width), dtype)
        v = random_array(rng, (*broadcastable(rng, batch), keys, value_width), dtype)
        kind, scale = pick(rng, ["plain", "masked", "causal"]), pick(rng, [None, None, 0.25, -0.5])
        mask = random_mask(rng, (*batch, queries, keys), dtype) if kind == "masked" else None
        if kind == "causal" and scale:  # PyTorch's fused kernel scales the -inf of later keys.
            scale = abs(scale)
        check_attention(ops, q, k, v, mask, is_causal=kind == "causal", scale=scale)


@pytest.mark.parametrize("heads", [(6, 2, 2), (6, 6, 6), (12, 1, 1), (6, 1, 3), (12, 2, 3)])
def test_attention_of_groups_of_heads(ops, rng, heads):
    for queries in (1, 11):
        q = random_array(rng, (2, heads[0], queries, 8), "float32")
        k, v = (random_array(rng, (2, count, 21, 8), "float32") for count in heads[1:])
        mask = random_array(rng, (heads[0], queries, 21), "bool")[None]
        check_attention(ops, q, k, v, mask, enable_gqa=True)
        check_attention(ops, q, k, v, is_causal=True, enable_gqa=True)


def test_attention_with_a_mask_and_causality(ops, rng):
    q, k, v = (random_array(rng, (2, 2, 20, 8), "float32") for _ in range(3))
    q, k, v = (np.ascontiguousarray(array) for array in (q, k, v))
    check_attention(ops, q, k, v, rng.random((2, 1, 1, 20)) < 0.7, is_causal=True)


def test_attention_on_halves_takes_a_float32_mask(ops, rng):
    q, k, v = (random_array(rng, (12, 8), "float16") for _ in range(3))
    check_attention(ops, q, k, v, random_array(rng, (12, 12), "float32"))


@pytest.mark.parametrize("empty", range(5))
def test_attention_with_an_empty_dimension(ops, rng, empty):
    heads, queries, keys, width, value_width = (0 if i == empty else 3 for i in range(5))
    sizes = [(queries, width), (keys, width), (keys, value_width)]
    check_attention(ops, *(random_array(rng, (heads, *size), "float32") for size in sizes))


def test_attention_to_nothing_gives_zeros_and_to_infinity_nan(ops):
    mask = np.array([[-np.inf, -np.inf], [0, np.inf], [np.nan, 0], [-np.inf, 0]], "float32")
    arrays = ones(4, 3), ones(2, 3), ones(2, 1), mask
    expected = functional.scaled_dot_product_attention(*map(torch.from_numpy, arrays))
    assert_same(ops.scaled_dot_product_attention(*arrays), expected)


X, HEADS = ones(2, 3), ones(4, 2, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ones(), X), "input must have at least one dimension"),
        ((X, HEADS), "weight one or two"),
        ((X, X.T), r"input is \[2, 3\] and weight is \[3, 2\]; their last sizes"),
        ((X, X.astype("f8")), "weight is float64"),
        ((X, X, ones(2, dtype="f8")), "bias is float64"),
        ((X, X, ones(3)), r"bias is \[3\]; it must broadcast"),
        ((X, X, ones(5, 2, 2)), "it must broadcast"),
        ((X > 0, X > 0), "input is bool"),
    ],
)
def test_linear_refuses(ops, arguments, message):
    with pytest.raises(RuntimeError):
        functional.linear(*map(to_torch, arguments))
    with pytest.raises(kw.InvalidArgument, match=message):
        ops.linear(*arguments)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X[0], X, X), {}, "at least 2 dimensions"),
        ((X, X.T, X.T), {}, "the same last size"),
        ((X, X, X.T), {}, "as many rows"),
        ((X, X, X.astype("f8")), {}, "value is float64"),
        ((X.astype("i4"),) * 3, {}, "query is int32"),
        ((HEADS, HEADS[:2], HEADS[:2]), {}, "don't broadcast"),
        ((HEADS, HEADS[:3], HEADS[:3]), {"enable_gqa": True}, "must divide query's"),
        ((HEADS, X, X), {"enable_gqa": True}, "at least 3 dimensions"),
        ((X, X, X, ones(2, 2, dtype="f8")), {}, "attn_mask is float64"),
        ((X, X, X, ones(5, 2, 2)), {}, r"attn_mask is \[5, 2, 2\]; it must broadcast"),
        ((X, X, X, ones(2, 2)), {"is_causal": True}, "only one of them"),
    ],
)
def test_attention_refuses(ops, arguments, options, message):
    with pytest.raises((RuntimeError, IndexError)):
        functional.scaled_dot_product_attention(*map(to_torch, arguments), **options)
    with pytest.raises(kw.InvalidArgument, match=message):
        ops.scaled_dot_product_attention(*arguments, **options)
