"""Operators that take positions give PyTorch's result, or are refused where PyTorch refuses."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import kernelwire as kw
from support.tensors import (
    ALL,
    COMMON,
    assert_same,
    broadcastable,
    pick,
    random_array,
    random_shape,
    to_torch,
)

ROUNDS = 30
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
IDS = np.array([1, 0])


def agree(ops, operator, *arguments, reference=None, **options):
    try:
        expected = (reference or getattr(torch, operator))(*map(to_torch, arguments), **options)
    except (RuntimeError, IndexError):
        with pytest.raises(kw.InvalidArgument):
            getattr(ops, operator)(*arguments, **options)
    else:
        assert_same(getattr(ops, operator)(*arguments, **options), expected)


def any_dim(rng, x):
    return int(rng.integers(-max(x.ndim, 1), max(x.ndim, 1)))


def indices(rng, shape, length, from_end=False):
    """All in range, unless the length is 0."""
    index = random_array(rng, shape, pick(rng, ["int32", "int64"])).copy(order="K")
    index[...] = rng.integers(-length if from_end else 0, max(length, 1), shape)
    return index


def whole_numbers(rng, shape, dtype):
    """Their sums are exact in any order."""
    return np.asarray(rng.integers(0, 3, shape)).astype(dtype)


def corner(rng, x, dim):
    """A shape for the index of gather or scatter."""
    shape = [size if rng.random() < 0.8 else rng.integers(size + 1) for size in x.shape]
    if shape:
        shape[dim] = int(rng.integers(2 * shape[dim] + 2))
    return tuple(shape)


def summed_wide(operator):
    """PyTorch's result without its rounding of each partial sum of halves."""

    def reference(x, dim, index, src, **options):
        wide = torch.float64 if x.is_floating_point() else x.dtype
        return operator(x.to(wide), dim, index, src.to(wide), **options).to(x.dtype)

    return reference


def test_index_select_and_embedding(ops, rng):
    for _ in range(ROUNDS):
        x = random_array(rng, random_shape(rng), pick(rng, COMMON))
        dim = any_dim(rng, x)
        length = np.atleast_1d(x).shape[dim]
        shape = pick(rng, [(), (0,), (1,), (5,), (length + 3,), (2, 2)])
        agree(ops, "index_select", x, dim, indices(rng, shape, length))
        weight = random_array(rng, (7, pick(rng, [1, 2, 3, 16, 100, 3000])), pick(rng, ALL))
        ids = indices(rng, tuple(rng.integers(5, size=rng.integers(4))), 7)
        assert_same(ops.embedding(ids, weight), weight[ids])


def test_gather(ops, rng):
    for _ in range(ROUNDS):
        x = random_array(rng, random_shape(rng), pick(rng, COMMON))
        dim = any_dim(rng, x)
        agree(ops, "gather", x, dim, indices(rng, corner(rng, x, dim), np.atleast_1d(x).shape[dim]))


def test_scatter_and_scatter_add(ops, rng):
    for _ in range(ROUNDS):
        dtype = pick(rng, COMMON)
        x = whole_numbers(rng, random_shape(rng), dtype)
        dim = any_dim(rng, x)
        index = indices(rng, corner(rng, x, dim), np.atleast_1d(x).shape[dim])
        shape = tuple(size + (rng.random() < 0.2) for size in index.shape)
        agree(ops, "scatter", x, dim, index, random_array(rng, shape, dtype))
        agree(ops, "scatter", x, dim, index, pick(rng, [True, 0, 3, 2.5, 100]))
        src = whole_numbers(rng, shape, dtype)
        agree(ops, "scatter_add", x, dim, index, src, reference=summed_wide(torch.scatter_add))


def test_index_add(ops, rng):
    for _ in range(ROUNDS):
        dtype = pick(rng, COMMON)
        x = whole_numbers(rng, random_shape(rng, 1), dtype)
        dim = any_dim(rng, x)
        shape = list(x.shape)
        shape[dim] = int(rng.integers(2 * shape[dim] + 1))
        index, source = indices(rng, shape[dim], x.shape[dim]), whole_numbers(rng, shape, dtype)
        options = pick(rng, [{}, {}, {"alpha": 2}, {"alpha": 0}])
        reference = summed_wide(torch.index_add)
        agree(ops, "index_add", x, dim, index, source, reference=reference, **options)


def test_sums_are_in_index_order_and_halves_round_once(ops, on_gpu, rng):
    index = np.zeros(3000, np.int64)
    for dtype in ("float16", "bfloat16"):
        ones = np.ones(3000, dtype)
        assert_same(ops.index_add(ones[:1], 0, index, ones), np.array([3001]).astype(dtype))
    if not on_gpu:
        index, source = rng.integers(5, size=2000), rng.standard_normal((2000, 300), np.float32)
        expected = np.zeros((5, 300), np.float32)
        np.add.at(expected, index, source)
        assert_same(ops.index_add(np.zeros_like(expected), 0, index, source), expected)


def any_subscripts(rng, shape):
    common = tuple(rng.integers(1, 4, rng.integers(1, 3)))
    items = []
    for size in shape:
        tensor = indices(rng, broadcastable(rng, common), size, from_end=True)
        alone = indices(rng, (), size, from_end=True)
        others = [alone, alone.item(), slice(None), slice(1, None, 2)]
        items.append(pick(rng, [tensor, tensor, tensor.tolist(), *others]))
    start = rng.integers(len(items) + 1)
    items[start : start + rng.integers(3)] = [...]
    if rng.random() < 0.3:
        items.insert(rng.integers(len(items) + 1), None)
    return tuple(items)


def test_tensors_as_subscripts(ops, rng):
    for _ in range(3 * ROUNDS):
        shape = tuple(pick(rng, [1, 2, 3, 5, 17]) for _ in range(rng.integers(1, 5)))
        x, key = random_array(rng, shape, pick(rng, COMMON)), any_subscripts(rng, shape)
        assert_same(ops.index(x, key), to_torch(x)[tuple(map(to_torch, key))])


ONE, ZERO = np.array(1.5, np.float32), np.array(0)
NONE = np.zeros(0, np.int64)
EDGES = [
    ("index_select", ONE, 0, IDS[1:]),
    ("index_select", ONE, -1, NONE),
    ("index_select", X, 3, IDS),
    ("index_select", X, 0, IDS.astype(np.int16)),
    ("index_select", X[:, :, :0], 0, IDS + 1),
    ("index_select", X[:0], 0, NONE),
    ("gather", ONE, 0, IDS * 0),
    ("gather", X[0, 0], 0, ZERO),
    ("gather", X, 0, NONE.astype(np.uint8)),
    ("gather", X, 0, IDS),
    ("gather", X, 0, np.zeros((1, 4, 1), np.int64)),
    ("gather", X, 0, X * 0),
    ("scatter", ONE, 0, IDS * 0, X[0, 1]),
    ("scatter", X[0, 0], 0, ZERO, ONE),
    ("scatter", X[0, 0], 0, IDS, ONE),
    ("scatter", X[0, 0], 0, IDS, IDS),
    ("scatter", X, 0, NONE.astype(np.uint8), X),
    ("scatter", IDS.astype(np.uint8), 0, IDS, -1),
    ("scatter", IDS.astype(np.uint8), 0, IDS, 300),
    ("scatter", IDS.astype(np.float16), 0, IDS, 1e6),
    ("scatter_add", IDS.astype(np.uint16), 0, IDS, IDS.astype(np.uint16)),
    ("index_add", ONE, 0, ZERO, ONE),
    ("index_add", ONE, 0, IDS * 0, ONE),
    ("index_add", X[0, 0], 0, ZERO, ONE),
    ("index_add", X, 0, IDS, X[:, :1]),
    ("index_add", X, 1, IDS, X),
    ("index_add", X, 0, IDS, X.astype(np.float64)),
    ("embedding", IDS, X),
    ("embedding", IDS.astype(np.uint8), X[0]),
]


def test_edges(ops):
    for operator, *arguments in EDGES:
        reference = functional.embedding if operator == "embedding" else None
        agree(ops, operator, *arguments, reference=reference)
    assert_same(ops.index(X, []), X[:0])
    assert_same(ops.index(X[:0], (NONE, NONE)), X[0, :0])
    assert_same(ops.index(X[:0], (NONE[:, None], IDS)), X[:0, :2])
    assert_same(ops.index_select(X, 1, [2, 0]), X[:, [2, 0]])


OUT_OF_RANGE = {
    "index_select": lambda ops, i: ops.index_select(X, 1, i),
    "embedding": lambda ops, i: ops.embedding(i, X[0]),
    "gather": lambda ops, i: ops.gather(X[0, :, 0], 0, i),
    "scatter": lambda ops, i: ops.scatter(X[0, :, 0], 0, i, 1),
    "scatter_add": lambda ops, i: ops.scatter_add(X[0, :, 0], 0, i, X[0, 0]),
    "index_add": lambda ops, i: ops.index_add(X[0], 0, i, X[1, :2]),
    "index": lambda ops, i: ops.index(X, (IDS, i)),
}


def test_an_index_out_of_range_is_named(ops):
    for operator, call in OUT_OF_RANGE.items():
        for value in (3, -4 if operator == "index" else -1, 2**32, -(2**63)):
            with pytest.raises(kw.InvalidArgument, match=rf"^{operator}: .*index {value}\b"):
                call(ops, np.array([0, value]))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (X > 0, "mask.*where"),
        ([True, False], "mask.*where"),
        (IDS.astype(np.uint8), "mask.*where"),
        (IDS.astype(np.float32), "is float32"),
        ((IDS, [0, 1, 2]), r"\[2\].*\[3\]; they don't broadcast"),
        ((IDS,) * 4, "too many"),
    ],
)
def test_bad_subscripts(ops, key, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        ops.index(X, key)
