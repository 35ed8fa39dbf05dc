"""The shaders of matrix products against PyTorch."""

import numpy as np
import pytest
import torch

import kernelwire as kw
from support.layouts import put_anyhow
from support.quantized import FORMATS
from support.tensors import FLOATS, assert_same, random_array, to_torch

pytestmark = pytest.mark.slow


def numbers(rng, dtype, *shape):
    return random_array(rng, shape, dtype).astype(dtype, order="C")


def check(gpu, a, b, dtype, put):
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    views = [put(x).broadcast(batch + x.shape[-2:]) for x in (a, b)]
    got = gpu.run("gemm", views, [gpu.empty(dtype, (*batch, a.shape[-2], b.shape[-1]))])
    a, b = (to_torch(x).to(getattr(torch, dtype)) for x in (a, b))
    if dtype not in FLOATS:
        return assert_same(got, a @ b)
    # The bound in docs/gpu.md: float32 roundings while summing, and one to the result's dtype.
    last, exact = torch.finfo(a.dtype), a.double() @ b.double()
    bound = (a.shape[-1] + 1) * 2.0**-24 * (a.double().abs() @ b.double().abs())
    bound += last.eps * (exact.abs() + last.tiny) / 2
    assert ((to_torch(got).double() - exact).abs() <= bound).all()


def check_both_ways(gpu, a, b, dtype):
    def transposed(x):
        axes = (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
        return gpu.put(x.transpose(axes)).permuted(axes)

    check(gpu, a, b, dtype, gpu.put)
    check(gpu, a, b, dtype, transposed)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "int8"])
def test_products(gpu, rng, dtype):
    for m, k, n in (1, 1, 1), (3, 0, 5), (2, 9001, 3), (64, 16, 64), (130, 19, 67), (50, 4099, 47):
        batches = ((2, 1), (3,)) if k < 100 else ((), ())
        a, b = numbers(rng, dtype, *batches[0], m, k), numbers(rng, dtype, *batches[1], k, n)
        check_both_ways(gpu, a, b, dtype)


@pytest.mark.parametrize(
    "left, right, dtype",
    [
        ("float16", "int8", "float32"),
        ("float32", "int64", "bfloat16"),
        ("int8", "bool", "int32"),
    ],
)
def test_factors_are_cast_as_they_are_read(gpu, rng, left, right, dtype):
    for m, k, n in (3, 1, 2), (1, 4099, 5), (70, 21, 66), (64, 16, 64):
        a, b = numbers(rng, left, 2, m, k), numbers(rng, right, k, n)
        check_both_ways(gpu, a, b, dtype)
        check(gpu, a, b, dtype, lambda x: put_anyhow(gpu, rng, x))


def test_a_float64_factor_falls_back(gpu, rng):
    a, b = (rng.integers(-9, 9, (5, 5)).astype(dtype) for dtype in ("float64", "int8"))
    got = gpu.run("gemm", [gpu.put(a), gpu.put(b)], [gpu.empty("float32", a.shape)], fallbacks=1)
    assert_same(got, to_torch(a).float() @ to_torch(b).float())


@pytest.mark.parametrize("size", [3, 70])
def test_infinities_keep_to_their_own_sums(gpu, rng, size):
    a, b = (rng.integers(1, 5, (size, size)).astype(np.float32) for _ in range(2))
    a[1, 0], b[2, 2] = np.inf, np.nan
    got = gpu.run("gemm", [gpu.put(a), gpu.put(b)], [gpu.empty("float32", a.shape)])
    assert_same(got, to_torch(a) @ to_torch(b))


@pytest.mark.usefixtures("small_bindings")
def test_past_the_largest_binding(gpu, rng):
    check_both_ways(
        gpu, numbers(rng, "int32", 2, 35, 70), numbers(rng, "int32", 2, 70, 45), "int32"
    )
    a, b = numbers(rng, "float32", 9, 70), numbers(rng, "int64", 70, 45)
    check_both_ways(gpu, a, b, "bfloat16")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (5, 70, 37), (40, 33, 160), (2, 9001, 18)])
def test_a_quantized_weight(gpu, rng, request, format, m, k, n):
    if k < 100:
        request.getfixturevalue("small_bindings")
    weight = kw.quantize(rng.standard_normal((n, k)), format)
    x = rng.standard_normal((2, m, k), np.float32)
    sources = [gpu.put(each) for each in (x, weight.codes, weight.scales)]
    actual = gpu.run("quantized_gemm", sources, [gpu.empty(np.float32, (2, m, n))])
    np.testing.assert_allclose(actual, x @ np.asarray(weight, np.float64).T, atol=1e-5 * k)
