"""Attention and `linear` in programs: on a cache that grows, in `map`, and with little memory."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from kernelwire_server import local
from support.tensors import assert_same, assert_within

pytestmark = pytest.mark.slow

MIB = 1 << 20


def check_attention(actual, *arrays, **options):
    wide = (torch.from_numpy(np.array(array, "f8")) for array in arrays)
    exact = functional.scaled_dot_product_attention(*wide, **options)
    assert_within(np.asarray(actual), exact, "float32", 1e-5)


@pytest.mark.parametrize("masked", [False, True])
def test_a_cache_that_grows_compiles_nothing(own, compilations, rng, masked):
    def step(p, q):
        keys, values = (p["cache"][:, i].permute(1, 0, 2) for i in range(2))
        mask = p["cache"][:, 0, 0, 0] < 99 if masked else None
        return p.scaled_dot_product_attention(q, keys, values, mask, enable_gqa=True)

    cache, q = rng.standard_normal((30, 2, 2, 8), "f4"), rng.standard_normal((6, 1, 8), "f4")
    with own.session() as s:
        s.put(cache[:2], "cache")
        counts = set()
        for rows in range(3, 30):
            s.copy_index("cache", cache[rows - 1])
            keys, values = cache[:rows].transpose(1, 2, 0, 3)
            check_attention(s.run(step, q), q, keys, values, enable_gqa=True)
            counts.add(compilations())
        assert len(counts) == 1


def test_the_scores_are_never_held(own, rng):
    """They would take twice the server's memory."""
    q, k, v = rng.standard_normal((3, 8192, 4), "f4")
    out = own.scaled_dot_product_attention(q, k, v, is_causal=True)
    check_attention(out[-1:], q[-1:], k, v)


def test_heads_share_keys_without_a_copy(own, rng):
    """Repeated for each head, they would take twice the server's memory."""
    q, k = rng.standard_normal((128, 2, 64), "f4"), rng.standard_normal((2, 8192, 64), "f4")
    out = own.scaled_dot_product_attention(q, k, k, enable_gqa=True)
    check_attention(out[-1], q[-1], k[-1], k[-1])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
def test_a_narrow_table_is_multiplied_without_a_copy(own, rng, dtype):
    """As float32 it would take all of the server's memory."""

    def search(p, queries):
        return (
            p["table"].to("float32") @ queries[0],
            queries[0] @ p["table"].to("float32").T,
            p.linear(queries, p["table"].to("float32"))[0].sum(),
        )

    rows = rng.integers(-3, 4, (128, 512)).astype(dtype)
    queries = rng.integers(0, 2, (9, 512)).astype("f4")
    scores = np.tile((rows.astype("f4") * queries[0]).sum(1), 128 * MIB // 4 // rows.size)
    with own.session() as s:
        s.put(np.tile(rows, (len(scores) // len(rows), 1)), "table")
        for actual, expected in zip(
            s.run(search, queries), [scores, scores, scores.sum()], strict=True
        ):
            assert_same(np.asarray(actual), expected)


@pytest.mark.parametrize("queries", [1, 20])
def test_a_map_gives_each_row_what_it_gets_alone(rng, queries):
    xs, cache = rng.standard_normal((5, 4, queries, 8), "f4"), rng.standard_normal((2, 30, 8), "f4")

    def layer(p, x, cache):
        attended = p.scaled_dot_product_attention(x, cache, cache, enable_gqa=True)
        return p.linear(attended, cache[0], cache[1, :, 0])

    mapped = local.run(lambda p, xs, cache: p.map(lambda x: layer(p, x, cache), xs), xs, cache)
    assert_same(mapped, np.stack([local.run(layer, x, cache) for x in xs]))
