"""Indexing, attention and mixed products as a client of a real server sees them."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import kernelwire as kw
from support.tensors import assert_same, assert_within, to_torch

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gpu")]  # It checks for a driver.


def counters(k):
    return next(device for device in k.info().devices if device.name == "vulkan")


@pytest.fixture
def put(k, s):
    """Puts an array on the GPU. The test must run shaders, and nothing may fall back."""
    before = counters(k)
    yield lambda array, **options: s.put(array, device="vulkan", **options)
    after = counters(k)
    assert after.cpu_fallbacks == before.cpu_fallbacks
    assert after.shader_runs != before.shader_runs


@pytest.mark.parametrize("dtype, storage", [("float64", "buffer"), ("float16", "texture")])
def test_reading_by_index(s, put, rng, dtype, storage):
    x, ids = rng.standard_normal((9, 7)).astype(dtype), rng.integers(0, 7, (9, 3))
    table, t, i = put(x, storage=storage), to_torch(x), to_torch(ids)
    assert_same(s.embedding(put(ids), table).numpy(), t[i])
    assert_same(s.index_select(table, 1, ids[0]).numpy(), t[:, i[0]])
    assert_same(s.gather(table, 1, ids).numpy(), t.gather(1, i))
    assert_same(table[ids - 7, ids].numpy(), t[i - 7, i])
    assert_same(s.map(lambda row, at: row[at], table, ids).numpy(), t.gather(1, i))


def test_writing_by_index(s, put, rng):
    x, src = (rng.integers(-9, 9, (5, size)).astype("float32") for size in (4, 11))
    ids = rng.integers(0, 4, src.shape)
    table, t, i, values = put(x), to_torch(x), to_torch(ids), to_torch(src)
    assert_same(s.scatter(table, 1, ids, src).numpy(), t.scatter(1, i, values))
    assert_same(s.scatter(table, 1, ids[:2, :1], 7).numpy(), t.scatter(1, i[:2, :1], 7))
    assert_same(s.scatter_add(table, 1, ids, src).numpy(), t.scatter_add(1, i, values))
    assert_same(s.index_add(table, 1, ids[0], src).numpy(), t.index_add(1, i[0], values))
    rows = s.map(lambda row, at, v: row.scatter_add(0, at, v), table, ids, src)
    assert_same(rows.numpy(), t.scatter_add(1, i, values))
    assert_same(table.numpy(), x)


@pytest.mark.parametrize("bad", [4, -5, 1 << 32, -(1 << 40)])
def test_an_index_out_of_range_is_named_even_if_it_was_computed(s, put, bad):
    x = np.float32([1, 2, 3, 4])
    table, ids = put(x), put(np.int64([1, bad + 1, 2]))
    for body in (
        lambda p, t, i: t[i - 1],
        lambda p, t, i: p.gather(t, 0, i - 1),
        lambda p, t, i: p.scatter(t, 0, i - 1, 0),
        lambda p, t, i: p.index_add(t, 0, i - 1, t[:3]),
    ):
        with pytest.raises(kw.InvalidArgument, match=f"index {bad} "):
            s.run(body, table, ids)
    assert_same(table.numpy(), x)


def test_an_empty_table_has_no_index_in_range(s, put):
    with pytest.raises(kw.InvalidArgument, match="index 0 "):
        s.index_select(put(np.zeros((0, 3), "float32")), 0, put(np.int64([0])))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_attention(s, put, rng, dtype):
    for length, options in (1, {}), (9, {"is_causal": True}), (3, {"scale": 0.1}):
        shapes = (2, 4, length, 16), (2, 2, 70, 16), (2, 2, 70, 5)
        arrays = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
        mask = rng.random((length, 70)) < 0.5 if "scale" in options else None
        exact = functional.scaled_dot_product_attention(
            *(to_torch(x).double() for x in arrays), to_torch(mask), enable_gqa=True, **options
        )
        got = s.scaled_dot_product_attention(*map(put, arrays), mask, enable_gqa=True, **options)
        assert_within(got.numpy(), exact, dtype, 1e-5)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_narrow_table_is_multiplied_without_a_copy(k, s, put, rng, dtype):
    x, query = rng.integers(-9, 9, (300, 16)).astype(dtype), rng.integers(-9, 9, 16).astype("f4")
    table, before = put(x), counters(k).shader_runs
    scores = s.run(lambda p, t, q: t.to("float32") @ q, table, query)
    ran = {name for name, count in counters(k).shader_runs.items() if count != before.get(name)}
    assert {name.split("/")[0] for name in ran} == {"gemm"}
    assert_same(scores, to_torch(x).to(torch.float32) @ to_torch(query))
