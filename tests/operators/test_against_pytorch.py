"""Random calls give PyTorch's result, or are refused where PyTorch refuses them."""

import numpy as np
import pytest
import torch

import kernelwire as kw
from support.tensors import (
    ALL,
    COMMON,
    FLOATS,
    NUMBERS,
    assert_same,
    assert_within,
    broadcastable,
    pick,
    random_array,
    random_shape,
    to_torch,
)

ROUNDS = 60
SCALARS = [True, False, 0, 1, -1, 3, 200, -300, 70000, 0.1, -2.5, 1e5]


def agree(ops, operator, *arguments, reference=None):
    try:
        expected = (reference or getattr(torch, operator))(*map(to_torch, arguments))
    except (RuntimeError, IndexError, ValueError):
        with pytest.raises(kw.InvalidArgument):
            getattr(ops, operator)(*arguments)
    else:
        assert_same(getattr(ops, operator)(*arguments), expected)


def any_dim(rng, x):
    """Now and then out of range."""
    return int(rng.integers(-x.ndim - 1, x.ndim + 1) if rng.random() < 0.2 else valid_dim(rng, x))


def valid_dim(rng, x):
    return int(rng.integers(-max(x.ndim, 1), max(x.ndim, 1)))


def any_position(rng):
    return int(pick(rng, [rng.integers(-9, 9), rng.integers(-3, 3), rng.integers(-2000, 2000)]))


def any_slice(rng):
    start, end = (pick(rng, [None, any_position(rng)]) for _ in range(2))
    return start, end, pick(rng, [1, 1, 1, 2, 3, 100])


def any_operand(rng, shape, dtypes):
    if rng.random() < 0.25:
        return pick(rng, SCALARS)
    return random_array(rng, broadcastable(rng, shape), pick(rng, dtypes))


def test_slices(ops, rng):
    for _ in range(ROUNDS):
        x = random_array(rng, random_shape(rng), pick(rng, ALL))
        dim = any_dim(rng, x)
        agree(ops, "slice_copy", x, dim, *any_slice(rng))
        agree(ops, "select_copy", x, dim, any_position(rng))
        length = int(rng.integers(-1, 4))
        agree(ops, "narrow_copy", x, dim, any_position(rng), length, reference=torch.narrow)


def test_slice_scatter(ops, rng):
    for _ in range(ROUNDS):
        x = random_array(rng, random_shape(rng, 1), pick(rng, ALL))
        dim, bounds = valid_dim(rng, x), any_slice(rng)
        shape = tuple(torch.slice_copy(torch.empty(x.shape), dim, *bounds).shape)
        if rng.random() < 0.1:
            shape = broadcastable(rng, shape)
        src = random_array(rng, shape, pick(rng, [x.dtype.name, "bool", "int16"]))
        agree(ops, "slice_scatter", x, src, dim, *bounds)


def test_index(ops, rng):
    for _ in range(ROUNDS):
        x = random_array(rng, random_shape(rng), pick(rng, ALL))
        items = [None, slice(*any_slice(rng)), slice(*any_slice(rng)), int(rng.integers(-3, 3))]
        key = [pick(rng, items) for _ in range(rng.integers(4))]
        if rng.random() < 0.4:
            key.insert(rng.integers(len(key) + 1), ...)
        agree(ops, "index", x, tuple(key), reference=lambda x, key: x[key])


def test_layouts(ops, rng):
    for _ in range(ROUNDS):
        x = random_array(rng, random_shape(rng), pick(rng, ALL))
        agree(ops, "permute", x, [int(d) - pick(rng, [0, x.ndim]) for d in rng.permutation(x.ndim)])
        agree(ops, "transpose", x, any_dim(rng, x), any_dim(rng, x))
        agree(ops, "reshape", x, pick(rng, [(-1,), x.shape[::-1], (*x.shape[1:], -1), (2, -1)]))


def test_every_cast(ops, rng):
    for source in ALL:
        x = random_array(rng, (67,), source)
        for target in ALL:
            # A float outside the integer's range has no specified result.
            values = np.abs(x) if source in FLOATS and target.startswith("u") else x
            assert_same(ops.to(values, target), to_torch(values).to(getattr(torch, target)))


def test_where(ops, rng):
    for _ in range(3 * ROUNDS):
        shape = random_shape(rng)
        condition = random_array(rng, broadcastable(rng, shape), "bool")
        dtypes = pick(rng, [ALL, [pick(rng, ALL)]])
        agree(ops, "where", condition, *(any_operand(rng, shape, dtypes) for _ in range(2)))


@pytest.mark.parametrize(
    "operator", ["add", "sub", "mul", "div", "eq", "ne", "lt", "le", "gt", "ge"]
)
def test_binary(ops, rng, operator):
    for _ in range(ROUNDS):
        shape, dtypes = random_shape(rng), pick(rng, [COMMON, [pick(rng, COMMON)]])
        input = random_array(rng, broadcastable(rng, shape), pick(rng, dtypes))
        agree(ops, operator, input, any_operand(rng, shape, dtypes))


def test_neg(ops, rng):
    for dtype in ALL * 2:
        agree(ops, "neg", random_array(rng, random_shape(rng), dtype))
    assert np.signbit(ops.neg(np.array([0.0, -0.0], np.float32))).tolist() == [True, False]


def test_cumsum(ops, on_gpu, rng):
    for _ in range(2 * ROUNDS):
        x = random_array(rng, random_shape(rng), pick(rng, ALL))
        if x.dtype.name not in FLOATS:
            agree(ops, "cumsum", x, any_dim(rng, x))
            continue
        dim, wide = valid_dim(rng, x), to_torch(x).double()
        in_float64 = x.itemsize == 8 or (x.itemsize == 4 and not on_gpu)
        slack = wide.abs().cumsum(dim) * (1e-13 if in_float64 else 1e-5)
        assert_within(ops.cumsum(x, dim), wide.cumsum(dim), x.dtype.name, slack)


def check_product(ops, operator, a, b):
    if a.dtype.name not in FLOATS:
        return agree(ops, operator, a, b)
    left, right = to_torch(a).double(), to_torch(b).double()
    slack = left.abs() @ right.abs() * (1e-14 if a.itemsize == 8 else 1e-5)
    assert_within(getattr(ops, operator)(a, b), left @ right, a.dtype.name, slack)


def test_bmm(ops, rng):
    for _ in range(ROUNDS):
        batch, dtype = pick(rng, [0, 1, 1, 2, 5]), pick(rng, NUMBERS)
        m, k, n = (pick(rng, [0, *[1, 2, 4, 7, 16, 33, 130, 300] * 2]) for _ in range(3))
        a, b = random_array(rng, (batch, m, k), dtype), random_array(rng, (batch, k, n), dtype)
        check_product(ops, "bmm", a, b)


def test_matmul(ops, rng):
    for _ in range(ROUNDS):
        batch, dtype = (2, 3)[rng.integers(3) :], pick(rng, NUMBERS)
        m, k, n = (pick(rng, [0, 1, 2, 5, 19, 40]) for _ in range(3))
        left = pick(rng, [(k,), (*broadcastable(rng, batch), m, k), (*batch, m, k)])
        right = pick(rng, [(k,), (k, n), (*broadcastable(rng, batch), k, n)])
        check_product(
            ops, "matmul", random_array(rng, left, dtype), random_array(rng, right, dtype)
        )


def test_softmax(ops, rng):
    for _ in range(ROUNDS):
        x = random_array(rng, random_shape(rng), pick(rng, FLOATS))
        dim = valid_dim(rng, x)
        exact = to_torch(x).double().softmax(dim)
        slack = exact * (1e-12 if x.itemsize == 8 else 2e-5)
        assert_within(ops.softmax(x, dim), exact, x.dtype.name, slack)


def test_topk_with_ties_to_the_lowest_index(ops, rng):
    for _ in range(ROUNDS):
        x = random_array(rng, random_shape(rng, 1), pick(rng, NUMBERS))
        dim, largest = valid_dim(rng, x), bool(rng.integers(2))
        k = int(rng.integers(min(x.shape[dim], 40) + 1))
        ranked = to_torch(x).sort(dim=dim, descending=largest, stable=True)
        for actual, expected in zip(ops.topk(x, k, dim, largest), ranked, strict=True):
            assert_same(actual, expected.narrow(dim, 0, k))


def test_map_equals_the_loop_over_rows(ops, rng):
    def body(row, weights):
        return ((row @ weights).softmax(-1) * 3).cumsum(0)

    for rows in (0, 1, 9):
        xs = random_array(rng, (rows, 5, 33), "float32")
        weights = random_array(rng, (33, 20), "float32")
        mapped = ops.map(lambda row, w=weights: body(row, w), xs)
        assert mapped.shape == (rows, 5, 20)
        for row, result in zip(xs, mapped, strict=True):
            assert_same(result, ops.map(lambda row, w=weights: body(row, w), row[None])[0])
            expected = body(to_torch(row), to_torch(weights))
            np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-5)
