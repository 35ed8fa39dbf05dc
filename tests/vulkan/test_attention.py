"""The shaders of attention against PyTorch."""

import numpy as np
import pytest
import torch

from kernelwire.errors import DeadlineExceeded
from kernelwire_server._native import Cancel
from kernelwire_server.devices.vulkan import attention
from support.layouts import put_anyhow
from support.tensors import assert_same, assert_within, to_torch

pytestmark = pytest.mark.slow

# Queries, keys, and the sizes of a key and of a value.
SIZES = [(1, 1, 1, 1), (9, 70, 8, 12), (70, 9, 67, 3), (1, 1500, 64, 64), (11, 130, 5, 261)]


def operands(rng, dtype, length, keys, depth, width, batch=(2, 3)):
    """The heads of the last batch dimension share their keys and values."""
    shared = (*batch[:-1], 1) if batch else ()
    shapes = (*batch, length, depth), (*shared, keys, depth), (*shared, keys, width)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def attend(gpu, q, k, v, mask=None, scale=0.3, causal=False, put=None, fallbacks=0):
    put, batch = put or gpu.put, q.shape[:-2]
    views = [put(x).broadcast(batch + x.shape[-2:]) for x in (q, k, v)]
    mask = np.array([True]) if mask is None else mask
    views.append(put(mask).broadcast((*q.shape[:-1], k.shape[-2])))
    views.append(gpu.put(np.array(scale, np.promote_types(q.dtype, "f4"))).broadcast(batch))
    dst = gpu.empty(q.dtype, (*q.shape[:-1], v.shape[-1]))
    return gpu.run("attention", views, [dst], causal, fallbacks=fallbacks)


def exactly(q, k, v, mask=None, scale=0.3, causal=False):
    q, k, v = (to_torch(x).double() for x in (q, k, v))
    bias = torch.zeros(q.shape[-2], k.shape[-2]).double()
    if causal:
        bias = torch.full_like(bias, -np.inf).triu(1)
    if mask is not None:
        bias = bias + (to_torch(mask).double().log() if mask.dtype == bool else to_torch(mask))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, bias, scale=scale)


def check(gpu, *arrays, put=None, **options):
    got = attend(gpu, *arrays, put=put, **options)
    assert_within(got, exactly(*arrays, **options), got.dtype.name, 1e-5)


@pytest.mark.parametrize(
    "dtype, mask_dtype, texture",
    [
        ("float32", "bool", False),
        ("float32", "float32", False),
        ("float16", "float32", True),
        ("bfloat16", "bfloat16", False),
    ],
)
def test_masks_and_layouts(gpu, rng, dtype, mask_dtype, texture):
    def put(x):  # Textures are slow to compile for, so only `q` is ever one.
        return put_anyhow(gpu, rng, x, texture and x is arrays[0])

    for sizes in SIZES:
        mask = rng.random((2, 1, *sizes[:2])) < 0.7
        mask[0, 0, 0] = False  # Nothing to attend to.
        if mask_dtype != "bool":
            mask = np.where(mask, rng.standard_normal(mask.shape), -np.inf).astype(mask_dtype)
        for causal in False, True:
            arrays = operands(rng, dtype, *sizes)
            check(gpu, *arrays, mask, causal=causal, put=put)


@pytest.mark.parametrize(
    "sizes",
    [(3, 0, 4, 5), (3, 7, 0, 5), (2, 300_000, 4, 4), (520, 4100, 4, 4), (2, 65, 5000, 2)],
    ids=str,
)
def test_empty_and_long_dimensions(gpu, rng, sizes):
    check(gpu, *operands(rng, "float32", *sizes, batch=()), scale=(1 + sizes[2]) ** -0.5)


def test_the_deepest_keys_stay_within_the_drivers_loop_limit(gpu, rng):
    q, k, v = operands(rng, "float32", 1, 3, attention.MOST_DEPTH, 2, batch=())
    check(gpu, np.sign(q), np.sign(k), v, scale=2.0**-8)


@pytest.mark.usefixtures("small_bindings")
@pytest.mark.parametrize("causal", [False, True])
def test_in_pieces(gpu, rng, monkeypatch, causal):
    monkeypatch.setattr(attention, "MOST_SHARES", 40 * attention.TILE)
    for sizes in (45, 50, 20, 24), (5, 9, 3, 2), (3, 300, 8, 4), (3, 5, 4, 300):
        mask = rng.random(sizes[:2]) < 0.8
        check(gpu, *operands(rng, "float32", *sizes), mask, causal=causal)


def test_each_matrix_has_its_own_scale_and_ignores_the_others(gpu, rng):
    q, k, v = operands(rng, "float32", 3, 700, 8, 8, batch=(3,))
    scales = [0.5, -1.0, 0.0]
    got = attend(gpu, q, k, v, scale=scales)
    for i, scale in enumerate(scales):
        assert_same(got[i], attend(gpu, q[i], k[0], v[0], scale=scale))
        assert_within(got[i], exactly(q[i], k[0], v[0], scale=scale), "float32", 1e-5)


def test_extreme_scores(gpu, rng):
    q, k, v = operands(rng, "float32", 6, 600, 4, 4, batch=())
    mask = np.zeros((6, 600), "float32")
    q[0] *= 1e12
    q[1, 2] = np.nan
    mask[2, 500], mask[3, :590], mask[4, 3:] = np.inf, -np.inf, np.finfo("float32").min
    got = to_torch(attend(gpu, q, k, v, mask)).double()
    torch.testing.assert_close(got, exactly(q, k, v, mask), rtol=0, atol=1e-5, equal_nan=True)

    k[7], hidden = np.nan, np.arange(600) != 7  # As in PyTorch, a mask doesn't hide a NaN.
    assert_same(np.isnan(attend(gpu, q, k, v, hidden)), exactly(q, k, v, hidden).isnan())


def test_float64_falls_back(gpu, rng):
    arrays = operands(rng, "float64", 3, 5, 4, 2)
    assert_within(attend(gpu, *arrays, fallbacks=1), exactly(*arrays), "float64", 1e-12)


def test_long_work_stops_at_its_deadline(gpu):
    one = gpu.put(np.float32([1]))
    q, k = one.broadcast((4096, 64)), one.broadcast((1 << 30, 64))  # Days of work.
    views = [q, k, k, one.broadcast((4096, 1 << 30)), one.selected(0, 0)]
    with pytest.raises(DeadlineExceeded):
        gpu.device.attention(*views, gpu.empty("float32", q.shape), False, Cancel(0.2))
    assert gpu.get(one).tolist() == [1]
