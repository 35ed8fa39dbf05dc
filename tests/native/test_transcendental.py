"""The error bounds of docs/kernels.md, against the C library's long double functions."""

import ctypes
import ctypes.util

import numpy as np
import pytest

from kernelwire.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from kernelwire_server.devices.device import Node
from native.arrays import assert_same_values, each, random_bits, run, seeded

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LONG = np.longdouble
PI = np.arccos(LONG(-1))
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
COUNT = 4000
SPECIALS = np.array([0, 1, 2, 3, 0.5, 2.5, 1e30, np.inf, np.nan])


class LongDouble(ctypes.c_longdouble):
    """As a subclass, ctypes doesn't round it to a Python float."""


def from_libm(name, x):
    function = getattr(LIBM, name)
    function.restype = LongDouble
    results = [bytes(function(each)) for each in (LongDouble * len(x)).from_buffer_copy(x)]
    return np.frombuffer(b"".join(results), LONG)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu_tanh(x):
    return x * sigmoid(np.sqrt(8 / PI) * (x + LONG("0.044715") * x**3))


FUNCTIONS = {
    "exp": (np.exp, 1.5),
    "expm1": (np.expm1, 2.5),
    "log": (np.log, 1.5),
    "log1p": (np.log1p, 1.5),
    "log2": (np.log2, 2.5),
    "sin": (np.sin, 3),
    "cos": (np.cos, 3),
    "tanh": (np.tanh, 3),
    "erf": (lambda x: from_libm("erfl", x), 2.5),
    "sigmoid": (sigmoid, 3),
    "silu": (lambda x: x * sigmoid(x), 4),
    "gelu": (lambda x: x * from_libm("erfcl", -x / np.sqrt(LONG(2))) / 2, 6),
    "gelu_tanh": (gelu_tanh, 5),
}


def extra_in_the_tail(op, x):
    depth = -np.clip(np.nan_to_num(x.astype(float)), -1000, 0)
    underflows = np.exp(-depth) < np.finfo(x.dtype).tiny
    return {"gelu": 2 * depth**2, "gelu_tanh": depth**3, "silu": depth * underflows}.get(op, 0)


def compute(op, *operands):
    x = operands[0]
    node = Node(op, x.dtype, *range(len(operands)))
    return run("elementwise", operands, [(x.shape, x.dtype)], (node,))


def arguments(rng, dtype):
    limits = np.finfo(dtype)
    ends = np.array([limits.max, limits.tiny, limits.smallest_subnormal], float)
    edges = np.concatenate([SPECIALS, ends, np.log(ends)])
    parts = [
        *(rng.uniform(-reach, reach, COUNT) for reach in (1, 4, 40, 1.2 * np.log(ends[0]))),
        rng.uniform(0.5, 1.5, COUNT),
        rng.standard_normal(COUNT) * 2.0 ** rng.integers(-30, 24, COUNT),
        np.round(2 ** rng.uniform(0, 21, COUNT)) * (np.pi / 2),
        random_bits(rng, (COUNT,), dtype),
        np.outer(edges, [1, -1, 1 - float(limits.eps), 1 + float(limits.eps)]).ravel(),
    ]
    return rng.permutation(np.concatenate(parts).astype(dtype))


def assert_within_ulps(actual, exact, bound):
    if np.finfo(LONG).eps > np.finfo(actual.dtype).eps / 1000:
        pytest.skip("long double is too short for a reference")
    rounded = exact.astype(actual.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    assert_same_values(actual[special], rounded[special])
    assert (np.signbit(actual) == np.signbit(rounded))[~special].all()
    unit = np.spacing(np.minimum(abs(rounded), np.nextafter(np.finfo(actual.dtype).max, 0)))
    assert (abs(actual - exact) / unit / bound)[~special].max() <= 1


@each("dtype", (FLOAT32, FLOAT64))
@each("op", FUNCTIONS)
def test_the_error_is_within_its_bound(op, dtype):
    x = arguments(seeded(op, dtype), dtype)
    reference, bound = FUNCTIONS[op]
    assert_within_ulps(compute(op, x), reference(x.astype(LONG)), bound + extra_in_the_tail(op, x))


@each("dtype", (FLOAT32, FLOAT64))
def test_pow_is_within_one_ulp(dtype):
    rng = seeded("pow", dtype)
    x = arguments(rng, dtype)
    reach = 1.2 * np.log(np.finfo(dtype).max)
    spanning = (rng.uniform(-reach, reach, x.size) / np.log(abs(x))).astype(dtype)
    specials = np.concatenate([SPECIALS, -SPECIALS]).astype(dtype)
    pairs = [(abs(x), spanning), (x, np.round(spanning)), (x, rng.permutation(x))]
    for a, b in [*pairs, np.meshgrid(specials, specials)]:
        assert_within_ulps(compute("pow", a, b), a.astype(LONG) ** b.astype(LONG), 1)


@each("dtype", (FLOAT32, FLOAT64))
def test_results_that_a_float_can_hold_are_exact(dtype):
    digits = np.finfo(dtype).nmant + 1
    cases = [(x, n, x**n) for x in range(-200, 200) for n in range(54) if abs(x**n) <= 2**digits]
    bases, exponents, powers = np.array(cases).astype(dtype).T
    assert_same_values(compute("pow", bases, exponents), powers)
    exponents = np.arange(-149, 128).astype(dtype)
    assert_same_values(compute("log2", np.ldexp(dtype.type(1), np.arange(-149, 128))), exponents)
    for op, x, y in [("exp", 0, 1), ("cos", 0, 1), ("sigmoid", 0, 0.5), ("tanh", 50, 1)]:
        assert compute(op, np.array([x], dtype)) == y


@each("op", [*FUNCTIONS, "pow"])
def test_a_result_does_not_depend_on_its_neighbours(op):
    for dtype in (FLOAT32, FLOAT64):
        x = arguments(seeded(op, dtype), dtype)[:5000]
        operands, order = [x, x[::-1]][: 1 + (op == "pow")], np.argsort(abs(x))
        in_order = compute(op, *(each[order] for each in operands))
        assert_same_values(in_order, compute(op, *operands)[order])


@each("dtype", (FLOAT16, BFLOAT16))
@each("op", FUNCTIONS)
def test_every_half_goes_through_float32(op, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    assert_same_values(compute(op, x), compute(op, x.astype(FLOAT32)).astype(dtype))
