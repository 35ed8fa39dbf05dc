"""Reductions, log_softmax and the norms against PyTorch."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import kernelwire as kw
from support.tensors import (
    ALL,
    COMMON,
    FLOATS,
    assert_same,
    assert_within,
    pick,
    random_array,
    random_shape,
    to_numpy,
    to_torch,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom", "ignore:Mismatch dtype")
ONE_DIM = ("prod", "max", "min", "argmax", "argmin")
INF, NAN = math.inf, math.nan


def roundoff(dtype):
    return 2.0 ** (-53 if dtype == "float64" else -24)


def cases(rng, name, dtypes, count=14):
    """An input, and the keywords that say which dimensions to reduce."""
    for number in range(max(count, len(dtypes))):
        x = random_array(rng, random_shape(rng), dtypes[number % len(dtypes)])
        rank = max(x.ndim, 1)
        dims = [int(d - pick(rng, (0, rank))) for d in rng.permutation(rank)]
        dim = dims[0] if name in ONE_DIM else tuple(dims[: rng.integers(1, rank + 1)])
        everything = name != "logsumexp" and rng.random() < 0.2
        yield x, {} if everything else {"dim": dim, "keepdim": bool(rng.integers(2))}


def assert_matches(ops, name, x, **options):
    """The same values as PyTorch, or an error where it has one."""
    try:
        expected = getattr(torch, name)(to_torch(x), **options)
    except (RuntimeError, IndexError):
        with pytest.raises(kw.InvalidArgument, match=name):
            getattr(ops, name)(x, **options)
        return
    actual = getattr(ops, name)(x, **options)
    pairs = (
        zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]
    )
    for pair in pairs:
        assert_same(*pair)


def assert_close(actual, exact, dtype, slack):
    """As `assert_within`, with the same NaNs and infinities as the rounded `exact`."""
    rounded = to_numpy(exact.to(getattr(torch, dtype)))
    finite = np.isfinite(rounded)
    zero = np.zeros((), actual.dtype)
    assert_same(np.where(finite, zero, actual), np.where(finite, zero, rounded))
    exact = torch.where(torch.from_numpy(np.asarray(finite)), exact, 0)
    assert_within(np.where(finite, actual, zero), exact, dtype, np.where(finite, slack, 0))


@pytest.mark.parametrize("name", ["amax", "amin", "max", "min", "argmax", "argmin"])
def test_extremes(ops, rng, name):
    for x, options in cases(rng, name, COMMON):
        if x.dtype.name in FLOATS:
            x = np.where(rng.random(x.shape) < 0.02, NAN, x.astype(float).round()).astype(x.dtype)
        assert_matches(ops, name, x, **options)


@pytest.mark.parametrize("name", ["any", "all"])
def test_any_and_all(ops, rng, name):
    for x, options in cases(rng, name, COMMON):
        rare = rng.random(x.shape) < 0.1
        x = np.where(rare == (name == "any"), x, np.zeros((), x.dtype))
        assert_matches(ops, name, x, **options)


@pytest.mark.parametrize("name", ["sum", "prod"])
def test_integer_totals_wrap(ops, rng, name):
    integers = [dtype for dtype in ALL if dtype not in FLOATS]
    for x, options in cases(rng, name, integers):
        assert_matches(ops, name, x, **options)
    x = random_array(rng, (5, 3), "int16")
    for dtype in ("bool", "uint8", "int32"):
        expected = getattr(torch, name)(to_torch(x), 1, dtype=getattr(torch, dtype))
        assert_same(getattr(ops, name)(x, 1, dtype=dtype), expected)


@pytest.mark.parametrize("name", ["sum", "mean"])
def test_float_sums(ops, rng, name):
    for x, options in cases(rng, name, FLOATS):
        wide, dtype = to_torch(x).double(), x.dtype.name
        slack = 64 * roundoff(dtype) * getattr(torch, name)(wide.abs(), **options)
        exact = getattr(torch, name)(wide, **options)
        assert_close(getattr(ops, name)(x, **options), exact, dtype, slack)


def test_float_products(ops, rng):
    for x, options in cases(rng, "prod", FLOATS, 8):
        x = np.asarray(np.copysign(1 + x.astype(float) / 900, x.astype(float))).astype(x.dtype)
        exact = torch.prod(to_torch(x).double(), **options)
        slack = 2 * x.size / max(exact.numel(), 1) * roundoff(x.dtype.name) * exact.abs()
        assert_close(ops.prod(x, **options), exact, x.dtype.name, slack)


def test_the_dtype_of_a_sum_or_a_mean(ops):
    x = np.array([2049, 2049, 2049, -2048], np.float32)
    for name, source, dtype in [
        ("sum", "float32", "float16"),
        ("mean", "float32", "float16"),
        ("sum", "float16", "float32"),
        ("mean", "int32", "float64"),
        ("sum", "float32", "int8"),
    ]:
        values = (x if dtype != "int8" else x / 100).astype(source)
        expected = getattr(torch, name)(to_torch(values), dtype=getattr(torch, dtype))
        assert_same(getattr(ops, name)(values, dtype=dtype), expected)
    assert_same(ops.mean(np.full(70_000, 2, np.float16)), np.array(2, np.float16))


def exact_spread(name, x, dim=None, correction=1, keepdim=False):
    """In float64, PyTorch's own error on a long line is past our bound."""
    theirs = getattr(torch, name)(to_torch(x).double(), dim, correction=correction, keepdim=keepdim)
    if not x.size:
        return theirs
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(np.atleast_1d(x).astype(np.longdouble), dim, ddof=correction)
    exact = torch.from_numpy(np.array(exact, np.float64)).reshape(theirs.shape)
    torch.testing.assert_close(exact, theirs, equal_nan=True)
    return exact


@pytest.mark.parametrize("name", ["var", "std"])
def test_spread(ops, rng, name):
    for x, options in cases(rng, name, FLOATS):
        options |= pick(rng, [{}, {}, *({"correction": c} for c in (0, 2, 0.5, -1))])
        exact = exact_spread(name, x, **options)
        slack = 64 * roundoff(x.dtype.name) * exact
        assert_close(getattr(ops, name)(x, **options), exact, x.dtype.name, slack)


def test_var_survives_a_large_mean(ops, rng):
    x = (rng.standard_normal((3000, 5)) + 1e5).astype(np.float32)
    for dim in (0, 1, None):
        np.testing.assert_allclose(ops.var(x, dim), x.astype(float).var(dim, ddof=1), 1e-5)


@pytest.mark.parametrize("dtype", FLOATS)
def test_spread_has_the_whole_range_of_its_dtype(ops, rng, dtype):
    limits = torch.finfo(getattr(torch, dtype))
    # PyTorch has nothing wider to square a float64 in.
    ends = (1e-150, 1e150) if dtype == "float64" else (8 * limits.tiny, limits.max)
    for length, dim in (3, 1), (70, 0), (5000, 1):
        x = rng.uniform(-1, 1, (40, length)) * np.geomspace(*ends, 40)[:, None]
        x[7], x[8, 0], x[9, 1] = 0, INF, NAN
        x = torch.from_numpy(x if dim else x.T.copy()).to(getattr(torch, dtype))
        for name in "std", "var":
            expected = exact_spread(name, to_numpy(x), dim).to(x.dtype).double().numpy()
            actual = getattr(ops, name)(to_numpy(x), dim).astype(float)
            rtol = max(limits.eps, 64 * roundoff(dtype))
            np.testing.assert_allclose(actual, expected, rtol, limits.tiny)


def test_logsumexp(ops, rng):
    for x, options in cases(rng, "logsumexp", [*FLOATS, "bool", "int16"]):
        dtype = x.dtype.name if x.dtype.name in FLOATS else "float32"
        exact = torch.logsumexp(to_torch(x).double(), **options)
        assert_close(ops.logsumexp(x, **options), exact, dtype, 64 * roundoff(dtype))


def test_log_softmax(ops, rng):
    for x, options in cases(rng, "argmax", FLOATS):
        dim, dtype = options.get("dim", -1), x.dtype.name
        exact = torch.log_softmax(to_torch(x).double(), dim)
        assert_close(ops.log_softmax(x, dim), exact, dtype, 64 * roundoff(dtype))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_the_dtype_of_a_softmax(ops, name):
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    exact = getattr(torch, name)(to_torch(x), 1, dtype=torch.float64)
    assert_close(getattr(ops, name)(x, 1, dtype="float32"), exact, "float32", 1e-6)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_norms(ops, rng, name):
    for number, dtype in enumerate(FLOATS * 4):
        x = random_array(rng, random_shape(rng, 1) if number < 12 else (3, 7, 130), dtype)
        shape = x.shape[rng.integers(x.ndim) :]
        kind = pick(rng, [dtype, dtype if dtype == "float64" else "float32"])
        names = ["weight", "bias"][: 1 + (name == "layer_norm")]
        given = {key: random_array(rng, shape, kind) for key in names if rng.random() < 0.7}
        eps = pick(rng, (1e-5, 0.1))
        wide = {key: to_torch(value).double() for key, value in given.items()}
        exact = getattr(functional, name)(to_torch(x).double(), shape, eps=eps, **wide)
        # The mean's rounding error is divided by the spread, which may be as small as eps allows.
        axes = tuple(range(-len(shape), 0))
        spread = (to_torch(x).double().var(axes, correction=0, keepdim=True) + eps).sqrt()
        slack = 400 * roundoff(dtype) * (1 + 3 / spread)
        assert_close(getattr(ops, name)(x, shape, eps=eps, **given), exact, dtype, slack)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_default_eps(ops, dtype):
    x = (np.array([[1, 2, 4]]) * (1e-8 if dtype == "float64" else 1e-3)).astype(dtype)
    for name in ("layer_norm", "rms_norm"):
        expected = getattr(functional, name)(to_torch(x), (3,))
        torch.testing.assert_close(to_torch(getattr(ops, name)(x, (3,))), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_nan_infinities_and_signed_zeros(ops, dtype):
    rows = [[1, NAN, INF], [1, INF, 2], [-INF, 0, 1], [-INF] * 3, [INF, -INF, 0], [-0.0] * 3]
    x = np.array(rows, dtype)
    for name in [
        "sum",
        "mean",
        "prod",
        "amax",
        "amin",
        "argmax",
        "argmin",
        "any",
        "all",
        "var",
        "logsumexp",
        "log_softmax",
    ]:
        expected = getattr(torch, name)(to_torch(x), 1)
        torch.testing.assert_close(to_torch(getattr(ops, name)(x, 1)), expected, equal_nan=True)
    for name in ("layer_norm", "rms_norm"):
        for rows in (x, np.tile(x, 11)):
            expected = getattr(functional, name)(to_torch(rows), rows.shape[1:])
            actual = to_torch(getattr(ops, name)(rows, rows.shape[1:]))
            torch.testing.assert_close(actual, expected, equal_nan=True)
    assert not np.signbit(ops.sum(x, 1)[-1])


@pytest.mark.parametrize("shape", [(), (0,), (0, 2), (2, 0)])
def test_empty_and_rank_0(ops, shape):
    x = np.full(shape, 2, np.float32)
    for name in (*ONE_DIM, "sum", "mean", "amax", "any", "all", "std", "logsumexp"):
        assert_matches(ops, name, x, dim=-1, keepdim=True)
        if name != "logsumexp":
            assert_matches(ops, name, x)
    assert_matches(ops, "log_softmax", x, dim=0)
    assert_matches(ops, "var", x, correction=-1)


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("name", "arguments", "options", "message"),
    [
        ("sum", (X, 2), {}, "dim is 2 and input is .2, 3.; dim must be from -2 to 1"),
        ("var", (X, (1, -1)), {}, "at most once"),
        ("sum", (X,), {"dtype": "uint16"}, "dtype is uint16"),
        ("mean", (X.astype("int32"),), {}, "input is int32"),
        ("mean", (X,), {"dtype": "int32"}, "dtype is int32"),
        ("std", (X.astype("int64"),), {}, "input is int64"),
        ("log_softmax", (X.astype("int64"), 0), {}, "input is int64"),
        ("amax", (X.astype("uint32"),), {}, "input is uint32"),
        ("argmax", (X > 0,), {}, "input is bool"),
        ("min", (X[:0], 0), {}, "must hold at least one element"),
        ("layer_norm", (X, (2,)), {}, "normalized_shape is .2."),
        ("layer_norm", (X, ()), {}, "normalized_shape"),
        ("layer_norm", (X, (3,), X[0, :1]), {}, "weight is .1."),
        ("layer_norm", (X, (3,), X[0], X[0].astype("float16")), {}, "bias is float16"),
        ("rms_norm", (X, (1, 2, 3)), {}, "normalized_shape"),
        ("rms_norm", (X.astype("int8"), (3,)), {}, "input is int8"),
    ],
)
def test_bad_arguments(ops, name, arguments, options, message):
    with pytest.raises(kw.InvalidArgument, match=f"{name}.*{message}"):
        getattr(ops, name)(*arguments, **options)
