"""The elementwise operators against PyTorch: dtypes, errors, special values and layouts."""

import ml_dtypes
import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire_server import local
from support.tensors import (
    ALL,
    COMMON,
    FLOATS,
    assert_same,
    broadcastable,
    pick,
    random_array,
    random_shape,
    to_numpy,
    to_torch,
)

EXACT = "abs neg sign square floor ceil round trunc relu isnan isinf logical_not bitwise_not"
ROUNDED = "reciprocal sqrt rsqrt exp expm1 log log1p log2 sin cos tanh erf sigmoid gelu silu"
WITH_SCALARS = ["pow", "remainder", "floor_divide", "bitwise_and", "bitwise_or", "bitwise_xor"]
OF_TENSORS = ["maximum", "minimum", "logical_and", "logical_or"]
SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 2.0, -3.0]
SCALARS = [0, 1, 2, 3, -1, -2, 7, 300, -300, 0.5, -0.5, 0.1, 2.0, -1.5, 1e6, np.inf, np.nan]


def seeded(name):
    return np.random.default_rng(list(name.encode()))


def dtypes_for(ops, rng, dtypes, repeats=1):
    """`local` tries them all. Elsewhere a few will do, since each may cost a shader."""
    return dtypes * repeats if ops is local else ["float32", *rng.choice(dtypes, 2 * repeats)]


def operand(rng, shape, dtype):
    array = random_array(rng, shape, dtype)
    if dtype in FLOATS and rng.random() < 0.6:
        specials = rng.choice(SPECIALS, shape).astype(dtype)
        return np.where(rng.random(shape) < 0.3, specials, array)
    if dtype not in FLOATS and rng.random() < 0.5:
        return np.asarray(rng.choice([-3, -1, 1, 2, 5], shape)).astype(dtype)
    return array


def check(ops, name, *arguments, exact=True, **options):
    """The same result as PyTorch's, or else both refuse."""
    reference = getattr(torch, name, None) or getattr(torch.nn.functional, name)
    try:
        # oneDNN's gelu of infinity is NaN.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            expected = to_numpy(reference(*map(to_torch, arguments), **options))
    except RuntimeError:
        with pytest.raises(kw.InvalidArgument, match=name):
            getattr(ops, name)(*arguments, **options)
        return
    actual = getattr(ops, name)(*arguments, **options)
    if exact or expected.dtype.name not in FLOATS:
        assert_same(actual, expected)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    limits = ml_dtypes.finfo(expected.dtype)
    relative = float(limits.eps) * (2 if expected.itemsize == 2 else 16)
    # PyTorch's gelu cancels in the negative tail.
    absolute = relative if name == "gelu" else 128 * float(limits.tiny)
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), relative, absolute)


@pytest.mark.parametrize("name", [*EXACT.split(), *ROUNDED.split()])
def test_unary(ops, name):
    rng = seeded(name)
    for dtype in dtypes_for(ops, rng, ALL):
        x = operand(rng, random_shape(rng) if dtype in FLOATS else (3, 5), dtype)
        check(ops, name, x, exact=name in EXACT.split())


@pytest.mark.parametrize("dtype", FLOATS)
def test_unary_options(ops, dtype):
    x = operand(seeded(dtype), (7, 33), dtype)
    check(ops, "gelu", x, exact=False, approximate="tanh")
    check(ops, "gelu", x, approximate="erf")
    for decimals in (2, -1, 400):
        check(ops, "round", x * x.dtype.type(9), exact=False, decimals=decimals)


def is_comparable(name, *arguments):
    """PyTorch rounds each step of a 16-bit floor_divide, unless the divisor is one number."""
    dtype = torch.result_type(*map(to_torch, arguments))
    return name != "floor_divide" or dtype.itemsize != 2 or np.size(arguments[1]) == 1


@pytest.mark.parametrize("name", WITH_SCALARS + OF_TENSORS)
def test_binary(ops, name):
    rng = seeded(name)
    for dtype in dtypes_for(ops, rng, COMMON, 3):
        shape = random_shape(rng)
        a = operand(rng, broadcastable(rng, shape), dtype)
        b = operand(rng, broadcastable(rng, shape), pick(rng, [dtype, pick(rng, COMMON)]))
        if is_comparable(name, a, b):
            check(ops, name, a, b, exact=name != "pow")


@pytest.mark.parametrize("name", WITH_SCALARS)
def test_a_python_number_adapts(ops, name):
    rng = seeded(name)
    for dtype in dtypes_for(ops, rng, COMMON, 4):
        x, number = operand(rng, (37,), dtype), pick(rng, SCALARS)
        arguments = (x, number) if rng.random() < 0.7 else (number, x)
        # Only for float16 does PyTorch take these powers by pow, whose special values differ.
        is_root = name == "pow" and dtype == "float16" and abs(number) == 0.5
        if is_comparable(name, *arguments) and not is_root:
            check(ops, name, *arguments, exact=name != "pow")


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_wide_unsigned_dtypes_have_bitwise_operators(ops, dtype):
    a, b = (random_array(seeded(name), (5, 9), dtype) for name in "ab")
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "maximum", "remainder"):
        check(ops, name, a, b)
    check(ops, "bitwise_and", a, 0xF00F)


def test_clamp(ops):
    rng = seeded("clamp")
    for dtype in dtypes_for(ops, rng, COMMON[1:], 6):
        shape = random_shape(rng)
        if rng.random() < 0.5:
            bounds = [pick(rng, SCALARS) for _ in "ab"]
        else:
            bounds = [operand(rng, broadcastable(rng, shape), pick(rng, COMMON)) for _ in "ab"]
        if rng.random() < 0.4:
            bounds[rng.integers(2)] = None
        # With a NaN bound, PyTorch doesn't look at the other.
        if not any(bound is np.nan for bound in bounds) or None in bounds:
            check(ops, "clamp", operand(rng, shape, dtype), *bounds)


def test_masked_fill(ops):
    rng = seeded("masked_fill")
    for dtype in dtypes_for(ops, rng, COMMON, 4):
        shape = random_shape(rng)
        x, mask = (operand(rng, broadcastable(rng, shape), each) for each in (dtype, "bool"))
        check(ops, "masked_fill", x, mask, pick(rng, [*SCALARS, np.array(2.5), np.array(3)]))


X = np.int8([3, -4, 0])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("remainder", (X, X), "other has a 0"),
        ("floor_divide", (X, 256), "other has a 0 as int8"),
        ("pow", (X, -1), "exponent is -1"),
        ("pow", (X, X[:2]), r"exponent is \[2\]"),
        ("clamp", (X,), "give at least one"),
        ("clamp", (X, 0, 300), "max is 300"),
        ("maximum", (X, 300), "other is 300"),
        ("masked_fill", (X, X, 1), "mask is int8"),
        ("masked_fill", (X, X > 0, X), "value is .* rank 0"),
        ("bitwise_or", (X, 0.5), "float32"),
    ],
)
def test_refused(ops, name, arguments, message):
    with pytest.raises(kw.InvalidArgument, match=f"{name}.*{message}"):
        getattr(ops, name)(*arguments)


def test_a_divisor_that_the_program_computes_is_checked():
    divide = kw.function(lambda p, x, n: x // (x - n))
    assert_same(local.run(divide, X, 1), X // (X - 1))
    with pytest.raises(kw.InvalidArgument, match="divided by 0"):
        local.run(divide, X, 3)


def test_each_row_of_a_map_has_its_own_exponent():
    xs, exponents = np.float32([[2, 3], [4, 9], [5, 2]]), np.float32([2, 0.5, 3])
    assert_same(local.map(lambda x, e: x**e, xs, exponents), np.float32([[4, 9], [2, 3], [125, 8]]))
