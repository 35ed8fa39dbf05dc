"""Each primitive's shaders against NumPy and PyTorch."""

import numpy as np
import pytest
import torch

from kernelwire.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT8,
    INT32,
    INT64,
    SIGNED,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    UNSIGNED,
)

pytestmark = pytest.mark.slow

WIDTHS = [UINT8, FLOAT16, FLOAT32, FLOAT64]
SPECIAL = [0.0, -0.0, 1.0, -1.5, 3.0, 6e-8, 65504.0, 3e38, -3e38, np.inf, -np.inf, np.nan]


def each(*dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=str)


def noise(rng, dtype, *shape):
    """Any bit patterns, signalling NaNs among them."""
    if dtype == BOOL:
        return rng.random(shape) < 0.5
    return rng.integers(0, 256, (*shape[:-1], shape[-1] * dtype.itemsize), np.uint8).view(dtype)


def numbers(rng, dtype, *shape):
    return (
        rng.standard_normal(shape).astype(dtype) if dtype in FLOATS else noise(rng, dtype, *shape)
    )


def tensor(array):
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def assert_same_bits(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    bits = f"u{got.itemsize}"
    np.testing.assert_array_equal(got.view(bits), expected.view(bits))


def assert_equal(got, expected):
    torch.testing.assert_close(tensor(got), expected, rtol=0, atol=0, equal_nan=True)


def assert_sums(got, exact, magnitudes, roundings):
    """The bound in docs/gpu.md: float32 roundings while summing, and one to the result's dtype."""
    last = torch.finfo(tensor(got).dtype)
    bound = roundings * 2.0**-24 * magnitudes + last.eps * (np.abs(exact) + last.tiny) / 2
    assert (np.abs(got.astype(np.float64) - exact) <= bound).all()


@each(*WIDTHS)
@pytest.mark.parametrize("texture", [False, True], ids=["buffer", "texture"])
def test_copy_reads_and_writes_any_window(gpu, rng, dtype, texture):
    x = noise(rng, dtype, 7, 9, 13)
    source = gpu.put(x, texture)
    for _ in range(20):
        y = noise(rng, dtype, 13, 7, 9)
        target = gpu.put(y)
        src, dst, window = source, target.permuted((1, 2, 0)), []
        for axis, size in enumerate(x.shape):
            start, step = int(rng.integers(size // 2)), int(rng.integers(1, 3))
            window.append(slice(start, None, step))
            length = len(range(size)[window[-1]])
            src, dst = (view.sliced(axis, start, length, step) for view in (src, dst))
        assert_same_bits(gpu.run("copy", [src], [dst]), x[*window])
        y.transpose(1, 2, 0)[*window] = x[*window]
        assert_same_bits(gpu.get(target), y)


@each(UINT8, FLOAT16)
def test_copy_between_rows_of_one_buffer_leaves_the_others(gpu, rng, dtype):
    x = noise(rng, dtype, 5, 3)
    rows = gpu.put(x)
    for row in range(1, 5):
        assert_same_bits(gpu.run("copy", [rows.selected(0, 0)], [rows.selected(0, row)]), x[0])
        x[row] = x[0]
        assert_same_bits(gpu.get(rows), x)


def test_copy_with_many_dimensions(gpu, rng):
    x = noise(rng, FLOAT32, *[2] * 17)
    flipped = gpu.put(x).permuted(tuple(range(17))[::-1])
    for _ in range(15):
        flipped = flipped.unsqueezed(3)
    got = gpu.run("copy", [flipped], [gpu.empty(FLOAT32, flipped.shape)])
    assert_same_bits(got.squeeze(), x.T)


@each(*WIDTHS)
@pytest.mark.parametrize("texture", [False, True], ids=["buffer", "texture"])
def test_select_broadcasts_bit_for_bit(gpu, rng, dtype, texture):
    for shapes in (
        [(1027,)] * 3,
        [(5, 1, 7), (3, 1), (5, 3, 7)],
        [(5, 1, 8), (3, 8), (8,)],
        [(1,), (300, 1001), (1001,)],
    ):
        condition = noise(rng, UINT8, *shapes[0]) & 0x82
        arrays = [condition, noise(rng, dtype, *shapes[1]), noise(rng, dtype, *shapes[2])]
        expected = np.where(*arrays)
        views = [gpu.put(array, texture).broadcast(expected.shape) for array in arrays]
        got = gpu.node("where", views, gpu.empty(dtype, expected.shape, texture))
        assert_same_bits(got, expected)


@each(FLOAT16, BFLOAT16)
def test_every_16_bit_float_widens_and_every_tie_rounds_to_even(gpu, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    wide = gpu.run("copy", [gpu.put(x)], [gpu.empty(FLOAT32, x.shape)])
    assert_equal(wide, tensor(x).float())
    with np.errstate(all="ignore"):
        ties = wide[:-1] / 2 + wide[1:] / 2
        near = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    near = np.concatenate([near, np.float32([65519.996, 65520, 3.4e38, 1e-45])])
    narrow = gpu.run("copy", [gpu.put(near)], [gpu.empty(dtype, near.shape)])
    assert_equal(narrow, tensor(near).to(tensor(x).dtype))


@pytest.mark.parametrize(
    "dtype, other",
    [(dtype, FLOAT32) for dtype in (BOOL, *UNSIGNED, *SIGNED)]
    + [(dtype, INT64) for dtype in (BOOL, INT8, UINT32, FLOAT16, BFLOAT16)],
    ids=str,
)
def test_casts(gpu, rng, dtype, other):
    for source, target in (dtype, other), (other, dtype):
        x = noise(rng, source, 1001)
        if source in FLOATS and target == BOOL:
            x[: len(SPECIAL)] = SPECIAL
        elif source in FLOATS and target not in FLOATS:
            top = min(np.iinfo(target).max, torch.finfo(tensor(x).dtype).max) * 0.99
            x = (top ** rng.random(1001) * rng.choice([-(target.kind == "i"), 1], 1001)).astype(
                source
            )
        elif source.kind in "iu":
            x >>= rng.integers(0, 8 * source.itemsize, 1001).astype(source)
        got = gpu.run("copy", [gpu.put(x)], [gpu.empty(target, x.shape)])
        assert_equal(got, tensor(x).to(tensor(got).dtype))


LINES = [
    ((1,), -1),
    ((300, 3), -1),
    ((5, 2051), -1),
    ((2, 70_001), -1),
    ((3, 1100, 37), -2),
    ((9000, 3), -2),
    ((2, 3, 5, 7), -3),
]


@each(FLOAT32, FLOAT16, BFLOAT16)
def test_float_scan(gpu, rng, dtype):
    roundings = 150**2 * 2.0**-24 if dtype == FLOAT32 else 150
    for shape, axis in LINES:
        x = numbers(rng, dtype, *shape)
        got = gpu.run("scan", [gpu.put(x)], [gpu.empty(dtype, shape)], axis)
        wide = x.astype(np.float64)
        assert_sums(got, wide.cumsum(axis), np.abs(wide).cumsum(axis), roundings)


@pytest.mark.parametrize(
    "dtype, result",
    [(INT32, INT64), (INT32, INT32), (INT8, INT64), (BOOL, INT64), (UINT64, UINT16)],
    ids=str,
)
def test_integer_scan_wraps(gpu, rng, dtype, result):
    for shape, axis in LINES:
        x = noise(rng, dtype, *shape[::-1])
        source = gpu.put(x).permuted(tuple(range(x.ndim))[::-1])
        got = gpu.run("scan", [source], [gpu.empty(result, shape)], axis)
        assert_same_bits(got, x.T.cumsum(axis, dtype=result))


def test_scan_of_infinities_and_to_bool(gpu):
    x = np.zeros(40_000, np.float32)
    x[[9, 5000, 39_000]] = 0.5, np.inf, -np.inf
    got = gpu.run("scan", [gpu.put(x)], [gpu.empty(FLOAT32, x.shape)], -1)
    assert_equal(got, tensor(x).cumsum(0))
    got = gpu.run("scan", [gpu.put(x)], [gpu.empty(BOOL, x.shape)], -1)
    assert_same_bits(got, np.logical_or.accumulate(x != 0))


@each(FLOAT32, FLOAT16, BFLOAT16)
def test_softmax(gpu, rng, dtype):
    cases = [(numbers(rng, dtype, *shape) * dtype.type(4), axis) for shape, axis in LINES]
    odd = numbers(rng, dtype, 5, 40_000)
    odd[0, 7], odd[1, 39_000], odd[2], odd[3, :35_000] = np.nan, np.inf, -np.inf, -np.inf
    odd[4] += dtype.type(30_000)
    for x, axis in [*cases, (odd, -1), (odd[:, :9].copy(), -1)]:
        got = tensor(gpu.run("softmax", [gpu.put(x)], [gpu.empty(dtype, x.shape)], axis))
        info = torch.finfo(got.dtype)
        expected = tensor(x).double().softmax(axis)
        torch.testing.assert_close(
            got.double(), expected, rtol=2e-5 + info.eps, atol=info.tiny, equal_nan=True
        )


def check_topk(gpu, x, k, axis, largest, fallbacks=0):
    order = tensor(x).sort(dim=axis, descending=largest, stable=True).indices.narrow(axis, 0, k)
    outputs = [gpu.empty(x.dtype, order.shape), gpu.empty(INT64, order.shape)]
    values, indices = gpu.run("topk", [gpu.put(x)], outputs, axis, largest, fallbacks=fallbacks)
    assert_equal(indices, order)
    assert_same_bits(values, np.take_along_axis(x, indices, axis))


@each(FLOAT32, FLOAT16, INT32, UINT8)
@pytest.mark.parametrize("largest", [True, False])
def test_topk_breaks_ties_by_index(gpu, rng, dtype, largest):
    if dtype in FLOATS:
        pool = torch.tensor(SPECIAL).to(getattr(torch, dtype.name)).numpy()
    else:
        pool = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    pool = np.concatenate([pool, numbers(rng, dtype, 50)])
    for shape, axis, k in [
        ((1,), -1, 1),
        ((300, 3), -1, 2),
        ((3, 20_001), -1, 10),
        ((2, 1100, 5), -2, 70),
        ((2, 161), -1, 161),
    ]:
        check_topk(gpu, rng.choice(pool, shape), k, axis, largest)


def test_every_primitive_reads_textures(gpu, rng):
    x = rng.integers(-4, 5, (50, 50)).astype(np.float32)
    t = gpu.put(x, texture=True)
    assert_equal(gpu.run("gemm", [t, t], [gpu.empty(FLOAT32, x.shape)]), tensor(x @ x))
    assert_equal(gpu.run("scan", [t], [gpu.empty(FLOAT32, x.shape)], -2), tensor(x.cumsum(0)))
    assert_equal(gpu.node("add", [t, t], gpu.empty(FLOAT32, x.shape)), tensor(x + x))
    outputs = [gpu.empty(FLOAT32, (50, 1)), gpu.empty(INT64, (50, 1))]
    assert_same_bits(gpu.run("topk", [t], outputs, -1, True)[0], x.max(1, keepdims=True))


def test_float64_and_int64_fall_back_to_the_cpu(gpu, rng):
    x = rng.integers(-9, 9, (5, 5)).astype(np.float64)
    view, row = gpu.put(x), gpu.put(x[0]).broadcast((5, 5))
    got = gpu.node("mul", [view, row], gpu.empty(FLOAT64, x.shape), fallbacks=1)
    assert_same_bits(got, x * x[0])
    whole = gpu.put(x.astype(np.int64))
    got = gpu.run("gemm", [whole, whole], [gpu.empty(INT64, x.shape)], fallbacks=1)
    assert_same_bits(got, (x @ x).astype(np.int64))
    check_topk(gpu, x, 2, -2, True, fallbacks=1)

    y = noise(rng, INT8, 5, 11)
    target = gpu.put(y)
    gpu.run("copy", [view], [target.sliced(1, 1, 5, 2)], fallbacks=1)
    y[:, 1::2] = x
    assert_same_bits(gpu.get(target), y)


@pytest.mark.usefixtures("small_bindings")
class TestPastTheLargestBinding:
    @each(UINT8, FLOAT32)
    @pytest.mark.parametrize("texture", [False, True], ids=["buffer", "texture"])
    def test_select(self, gpu, rng, dtype, texture):
        condition, a, b = noise(rng, BOOL, 101, 1), *noise(rng, dtype, 2, 101, 101)
        views = [gpu.put(condition).broadcast(a.shape), gpu.put(a), gpu.put(b).permuted((1, 0))]
        got = gpu.node("where", views, gpu.empty(dtype, a.shape, texture))
        assert_same_bits(got, np.where(condition, a, b.T))

    @pytest.mark.parametrize("count", [3, 6, 21])
    def test_a_few_distant_elements_into_a_texture(self, gpu, rng, count):
        x = noise(rng, FLOAT32, count, 1001)
        column = gpu.put(x).selected(1, 5)
        got = gpu.run("copy", [column], [gpu.empty(FLOAT32, (count,), texture=True)])
        assert_same_bits(got, x[:, 5])

    def test_lines_are_never_cut(self, gpu, rng):
        x = noise(rng, UINT32, 50, 300)
        for axis, fallbacks in (-1, 0), (-2, 1):
            dst = gpu.empty(UINT32, x.shape)
            got = gpu.run("scan", [gpu.put(x)], [dst], axis, fallbacks=fallbacks)
            assert_same_bits(got, x.cumsum(axis, dtype=UINT32))
            check_topk(gpu, x.view(INT32), 3, axis, True, fallbacks)


def test_past_the_adapters_own_limits(gpu, rng):
    """More than 65,535 workgroups, and 128 MiB in an odd number of bytes."""
    x = np.resize(noise(rng, UINT8, 65_537), (1 << 27) + 4099)
    shifted = gpu.put(x).sliced(0, 4, x.size - 4)
    assert np.array_equal(gpu.run("copy", [shifted], [gpu.empty(UINT8, shifted.shape)]), x[4:])


@pytest.mark.parametrize("texture", [False, True], ids=["buffer", "texture"])
def test_strided_transfers_larger_than_the_staging_memory(gpu, rng, texture):
    x = noise(rng, UINT16, 2901, 2903).T
    view = gpu.put(x, texture)
    assert np.array_equal(gpu.get(view.sliced(0, 1, 2902)), x[1:])
