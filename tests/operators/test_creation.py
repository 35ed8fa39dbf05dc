"""`arange`, `full`, `zeros` and `ones`, against PyTorch."""

import math

import numpy as np
import pytest
import torch

import kernelwire as kw
from support.tensors import ALL, COMMON, assert_same, assert_within, pick, random_shape


def test_constants(ops, rng):
    for dtype in [None, *ALL]:
        shape, theirs = random_shape(rng), dtype and getattr(torch, dtype)
        assert_same(ops.zeros(shape, dtype=dtype), torch.zeros(shape, dtype=theirs))
        assert_same(ops.ones(shape, dtype=dtype), torch.ones(shape, dtype=theirs))


@pytest.mark.parametrize("dtype", [None, *COMMON])
def test_full_converts_as_pytorch_does(ops, dtype):
    for value in [True, 7, -1, -1.0, 2.7, 255.5, 256, 2**40 + 1, 1e9, 1e39, -math.inf, math.nan]:
        try:
            expected = torch.full((2, 3), value, dtype=dtype and getattr(torch, dtype))
        except RuntimeError:
            with pytest.raises(kw.InvalidArgument, match=r"^full: fill_value is .* can't hold"):
                ops.full((2, 3), value, dtype=dtype)
        else:
            assert_same(ops.full((2, 3), value, dtype=dtype), expected)


def test_full_takes_a_tensor_as_a_number(ops):
    assert_same(ops.full([2], np.array(3, np.int8)), torch.full([2], torch.tensor(3).char()))
    assert_same(ops.full([2], np.array(0.5, np.float16)), torch.full([2], torch.tensor(0.5).half()))


def test_arange(ops, rng):
    numbers = [0, 1, -1, 3, -7, 100, 5000, 0.5, -2.5, 1.0, 40.25]
    taken = 0
    for _ in range(150):
        bounds = [pick(rng, numbers) for _ in range(rng.integers(1, 4))]
        dtype = pick(rng, [None, None, "bool", "uint8", "int32", "int64", "float32", "float64"])
        try:
            expected = torch.arange(*bounds, dtype=dtype and getattr(torch, dtype))
        except (RuntimeError, ValueError):
            with pytest.raises(kw.InvalidArgument, match=r"^arange: "):
                ops.arange(*bounds, dtype=dtype)
        else:
            assert_same(ops.arange(*bounds, dtype=dtype), expected)
            taken += 1
    assert taken > 50


@pytest.mark.parametrize("count", [2047, 2048, 2049, 4096, 100_003])
def test_arange_rounds_once_however_long(ops, count):
    assert_same(ops.arange(count), np.arange(count))
    exact = 0.1 + torch.arange(count, dtype=torch.float64) * 0.3
    for dtype in "float16", "bfloat16", "float32":
        assert_within(ops.arange(0.1, 0.3 * count, 0.3, dtype=dtype), exact, dtype, 0)


def test_arange_spans_all_of_int64(ops):
    assert ops.arange(-(2**63), 2**63 - 1, 2**62).tolist() == [-(2**63), -(2**62), 0, 2**62]


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("zeros", [[2, -1]], kw.InvalidArgument),
        ("ones", [[1] * 17], kw.InvalidArgument),
        ("full", [[0, 2**62, 2**62], 1], kw.InvalidArgument),
        ("arange", [math.nan], kw.InvalidArgument),
        ("arange", [-1e308, 1e308, 1e-300], kw.InvalidArgument),
        ("rand", [[-1, -1]], kw.InvalidArgument),
        ("zeros", [[2**50]], kw.ResourceExhausted),
        ("arange", [2**50], kw.ResourceExhausted),
        ("randn", [[2**25, 2**25]], kw.ResourceExhausted),
        ("multinomial", [[1.0], 2**50, True], kw.ResourceExhausted),
    ],
    ids=str,
)
def test_impossible_sizes_are_refused(ops, name, arguments, error):
    with pytest.raises(error, match=f"^{name}: "):
        getattr(ops, name)(*arguments)
