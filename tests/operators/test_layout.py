"""Rearranging, joining and padding, against PyTorch. Wrong arguments must fail in both."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map

import kernelwire as kw
from support.tensors import ALL, COMMON, assert_same, pick, random_array, random_shape, to_torch


def agree(ops, name, reference, *arguments):
    """Whether PyTorch took the arguments."""
    try:
        expected = reference(*tree_map(to_torch, arguments))
    except (RuntimeError, IndexError, ValueError):
        with pytest.raises(kw.InvalidArgument, match=f"^{name}: "):
            getattr(ops, name)(*arguments)
        return False
    assert_same(getattr(ops, name)(*arguments), expected.contiguous())
    return True


def some_dim(rng, x):
    return int(
        rng.integers(-x.ndim - 1, x.ndim + 1) if rng.random() < 0.2 else rng.integers(x.ndim or 1)
    )


def some_dims(rng, x):
    return [some_dim(rng, x) for _ in range(rng.integers(1, 3))]


def expanded_size(rng, x):
    kept = [
        pick(rng, [size, size, -1, 3 if size == 1 or rng.random() < 0.1 else size])
        for size in x.shape
    ]
    return [*pick(rng, [[], [], [2], [0, 1]]), *kept]


def widths(rng, x):
    return rng.integers(-2, 4, 2 * rng.integers(x.ndim + 1) + (rng.random() < 0.1)).tolist()


CASES = {
    "squeeze": (torch.squeeze, lambda rng, x: pick(rng, [[], [some_dims(rng, x)]])),
    "unsqueeze": (torch.unsqueeze, lambda rng, x: [int(rng.integers(-x.ndim - 2, x.ndim + 2))]),
    "flatten": (torch.flatten, lambda rng, x: some_dims(rng, x)[: rng.integers(3)]),
    "expand": (torch.Tensor.expand, lambda rng, x: [expanded_size(rng, x)]),
    "flip": (torch.flip, lambda rng, x: [some_dims(rng, x)]),
    "tril": (torch.tril, lambda rng, x: [pick(rng, [0, 1, -1, 4, -6, 2**62, -(2**62)])]),
    "triu": (torch.triu, lambda rng, x: [pick(rng, [0, 1, -1, 4, -6, 2**62, -(2**62)])]),
    "pad": (F.pad, lambda rng, x: [widths(rng, x), "constant", pick(rng, [None, 1, 2.5])]),
}


@pytest.mark.parametrize("name", CASES)
def test_one_tensor(ops, on_gpu, rng, name):
    reference, arguments = CASES[name]
    taken = 0
    for _ in range(50):
        x = random_array(
            rng, random_shape(rng), pick(rng, ["int8", "float32"] if on_gpu else COMMON)
        )
        taken += agree(ops, name, reference, x, *arguments(rng, x))
    assert taken > 15


@pytest.mark.parametrize("name", ["cat", "stack"])
def test_joins_promote(ops, on_gpu, rng, name):
    taken = 0
    for _ in range(60):
        shape, tensors = random_shape(rng), []
        dim = some_dim(rng, np.empty(shape, bool))
        dtypes = [pick(rng, ["int8", "float32"] if on_gpu else ALL) for _ in range(2)]
        for _ in range(pick(rng, [0, *[1, 2, 3, 5] * 4])):
            sizes = list(shape)
            if name == "cat" and -len(shape) <= dim < len(shape):
                sizes[dim] = rng.integers(4)
            sizes = pick(rng, [[0], [*sizes, 1], *[sizes] * 20])
            tensors.append(random_array(rng, sizes, pick(rng, dtypes)))
        taken += agree(ops, name, getattr(torch, name), tensors, dim)
    assert taken > 20


def test_an_empty_vector_joins_anything_and_still_promotes(ops):
    empty, x = np.zeros(0, np.float32), np.ones((2, 3), np.int8)
    assert agree(ops, "cat", torch.cat, [empty, x, empty, x], 1)
    assert agree(ops, "cat", torch.cat, [empty, empty], 5)


def test_values_pass_bit_for_bit(ops, rng):
    for dtype in set(ALL) - {"bool"}:
        x = np.frombuffer(rng.bytes(1600), dtype).reshape(10, -1)
        bits = x.view(f"u{x.itemsize}")
        assert_same(ops.tril(x, 2).view(bits.dtype), np.tril(bits, 2))
        assert_same(ops.flip(x, [0, 1]).view(bits.dtype), bits[::-1, ::-1])
        assert_same(ops.pad(x, [1, 2]).view(bits.dtype), np.pad(bits, [(0, 0), (1, 2)]))
        assert_same(ops.cat([x, x], 1).view(bits.dtype), np.hstack([bits, bits]))


def test_pad_refuses_a_value_that_does_not_fit(ops):
    for dtype, value in [("uint8", 256), ("float16", 1e9), ("int32", np.nan), ("int8", [1, 2])]:
        with pytest.raises(kw.InvalidArgument, match=r"^pad: value is "):
            ops.pad(np.ones(2, dtype), [1, 1], value=value)


def test_an_empty_tensor_may_have_huge_sizes(ops):
    x = np.zeros((0, 2**40), np.float32)
    assert ops.tril(x).shape == ops.flip(x, [0, 1]).shape == ops.cat([x, x]).shape == x.shape


def test_a_result_past_the_limit_is_refused(ops):
    x = np.ones((1, 1), np.float32)
    with pytest.raises(kw.ResourceExhausted, match=r"^expand: the result is float32"):
        ops.expand(x, [2**25, 2**25])
    with pytest.raises(kw.ResourceExhausted, match=r"^pad: the result is float32"):
        ops.pad(x, [0, 2**50])
    with pytest.raises(kw.InvalidArgument, match="overflows an int64"):
        ops.pad(x, [2**63 - 1, 2**63 - 1])
