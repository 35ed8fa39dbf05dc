"""The ops of Engine.elementwise that have one right answer, against NumPy and PyTorch."""

import numpy as np
import torch

from kernelwire import dtypes
from kernelwire.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS, INT64, UINT8
from kernelwire_server.devices.device import Node
from native.arrays import (
    assert_same_bits,
    assert_same_values,
    bits,
    broadcast_operand,
    each,
    from_torch,
    pick,
    random_bits,
    random_shape,
    random_values,
    run,
    seeded,
    to_torch,
    with_specials,
)

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
INTEGERS = (UINT8, *dtypes.SIGNED)


def compute(op, *operands):
    first = operands[op == "where"]
    dtype = BOOL if op in (*COMPARISONS, "isnan", "isinf") else first.dtype
    node = Node(op, dtype, *range(len(operands)))
    return run("elementwise", operands, [(first.shape, dtype)], (node,))


def wild(rng, dtype, count=3000):
    """Any bits, ordinary values, small whole and half numbers, and the ends of the range."""
    small = (rng.integers(-9, 10, count) / 2).astype(INT64 if dtype.kind in "iub" else float)
    parts = [random_bits(rng, (count,), dtype), random_values(rng, (count,), dtype)]
    if dtype in INTEGERS:
        parts.append(np.resize(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), count))
    return rng.permutation(with_specials(rng, np.concatenate([*parts, small.astype(dtype)])))


def check_where(condition, a, b):
    condition, a, b = np.broadcast_arrays(condition, a, b)
    expected = np.where(bits(condition) != 0, bits(a), bits(b)).view(a.dtype)
    assert_same_bits(compute("where", condition, a, b), expected)


@each("dtype", (BOOL, FLOAT16, FLOAT32, FLOAT64))
def test_where_passes_bits_through_any_broadcast(dtype):
    rng = seeded("where", dtype)
    for _ in range(100):
        shape = random_shape(rng)
        mask = broadcast_operand(rng, shape, lambda s: random_values(rng, s, BOOL))
        a, b = (broadcast_operand(rng, shape, lambda s: random_bits(rng, s, dtype)) for _ in "ab")
        check_where(mask.view(pick(rng, (BOOL, UINT8))), a, b)


@each(
    "case",
    [
        (FLOAT16, (1_000_003,), (1_000_003,), (1_000_003,)),
        (FLOAT32, (1, 301, 301), (7, 301, 301), ()),
        (UINT8, (701, 1051, 1), (701, 1051, 3), (3,)),
    ],
)
def test_where_on_many_threads(case):
    dtype, mask, a, b = case
    rng = seeded(case)
    check_where(random_values(rng, mask, BOOL), *(random_bits(rng, s, dtype) for s in (a, b)))


@each("dtype", (BOOL, UINT8, *dtypes.SIGNED, *FLOATS))
def test_binary_equals_pytorch(dtype):
    rng = seeded("binary", dtype)
    ops = ["add", "mul", *COMPARISONS] + ["sub"] * (dtype != BOOL) + ["div"] * (dtype in FLOATS)
    ops += ["bitwise_and", "bitwise_or", "bitwise_xor"] * (dtype not in FLOATS)
    for op in ops * 4:
        shape = random_shape(rng)
        pool = with_specials(rng, random_values(rng, (pick(rng, (3, 5000)),), dtype))
        a, b = (
            broadcast_operand(rng, shape, lambda s, pool=pool: np.asarray(rng.choice(pool, s)))
            for _ in "ab"
        )
        expected = from_torch(getattr(torch, op)(to_torch(a), to_torch(b)))
        assert_same_values(compute(op, a, b), expected)


@each("dtype", (FLOAT16, BFLOAT16))
@each("op", ("mul", "div"))
def test_a_half_is_scaled_by_a_float32_and_rounded_once(op, dtype):
    a = random_values(seeded(op, dtype), (37, 101), dtype)
    scale = np.broadcast_to(np.float32(1.0003), a.shape)
    expected = getattr(torch, op)(to_torch(a).float(), to_torch(scale)).to(to_torch(a).dtype)
    assert_same_values(compute(op, a, scale), from_torch(expected))


@each("other", ((8001, 1), (64,), (8001, 64)))
def test_binary_on_many_threads(other):
    rng = seeded(other)
    a, b = random_values(rng, (8001, 64), FLOAT32), random_values(rng, other, FLOAT32)
    assert_same_bits(compute("add", *np.broadcast_arrays(a, b)), a + b)


@each("dtype", (*INTEGERS, *FLOATS))
def test_unary_equals_pytorch(dtype):
    x = wild(seeded("unary", dtype), dtype)
    of_floats = ["floor", "ceil", "round", "trunc", "reciprocal", "isnan", "isinf"]
    for op in ["abs", "neg", "sign", "relu", *(of_floats if dtype in FLOATS else ["bitwise_not"])]:
        assert_same_values(compute(op, x), from_torch(getattr(torch, op)(to_torch(x))))


def test_any_byte_but_0_is_true():
    a, b = (wild(seeded(name), BOOL) for name in "ab")
    assert_same_bits(compute("bitwise_not", a), bits(a) == 0)
    assert_same_bits(compute("maximum", a, b), (bits(a) != 0) | (bits(b) != 0))
    assert_same_bits(compute("minimum", a, b), (bits(a) != 0) & (bits(b) != 0))


@each("dtype", (*INTEGERS, *FLOATS))
@np.errstate(invalid="ignore")
def test_nan_wins_an_extreme_and_otherwise_the_first_of_equals(dtype):
    a, b = (wild(seeded(name, dtype), dtype) for name in "ab")
    assert_same_values(compute("maximum", a, b), np.where((a >= b) | (a != a), a, b))
    assert_same_values(compute("minimum", a, b), np.where((a <= b) | (a != a), a, b))


@each("dtype", INTEGERS)
def test_integer_division_and_powers_equal_python_s(dtype):
    a, b = (wild(seeded(name, dtype), dtype, 500) for name in "ab")
    rules = {
        "floor_divide": lambda x, y: y and x // y,
        "remainder": lambda x, y: y and x % y,
        "pow": lambda x, y: pow(x, abs(y), 2**64) if y >= 0 or abs(x) == 1 else 0,
    }
    for op, rule in rules.items():
        expected = [rule(x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
        assert_same_bits(compute(op, a, b), np.array(expected, np.uint64).astype(dtype))


@each("dtype", FLOATS)
@np.errstate(all="ignore")
def test_float_division_is_exact_for_any_ratio(dtype):
    a, b = (wild(seeded(name, dtype), dtype, 10_000) for name in "ab")
    x, y = (each.astype(FLOAT64 if dtype == FLOAT64 else FLOAT32) for each in (a, b))
    assert_same_values(compute("floor_divide", a, b), (x // y).astype(dtype))
    # NumPy gives a zero the divisor's sign, and PyTorch the dividend's.
    rest = np.where(x % y == 0, np.fmod(x, y), x % y)
    assert_same_values(compute("remainder", a, b), rest.astype(dtype))


@each("dtype", FLOATS)
@np.errstate(all="ignore")
def test_roots_and_common_powers_are_plain_arithmetic(dtype):
    a = wild(seeded("powers", dtype), dtype)
    x = a.astype(FLOAT64 if dtype == FLOAT64 else FLOAT32)
    powers = {1: x, 2: x * x, 3: x * x * x, -1: 1 / x, -2: 1 / (x * x)}
    for exponent, expected in (powers | {0.5: np.sqrt(x), -0.5: 1 / np.sqrt(x)}).items():
        b = np.broadcast_to(x.dtype.type(exponent), a.shape)
        assert_same_values(compute("pow_scalar", a, b), expected.astype(dtype))
    assert_same_values(compute("sqrt", a), np.sqrt(x).astype(dtype))
    assert_same_values(compute("rsqrt", a), (1 / np.sqrt(x)).astype(dtype))
    b = np.broadcast_to(x.dtype.type(1.7), a.shape)
    assert_same_values(compute("pow_scalar", a, b), compute("pow", x, b).astype(dtype))


def test_random_gives_threefry_s_known_answers():
    keys, counters, expected = np.array(
        [
            (0, 0, 0x99BA4EFE_6B200159),
            (2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC),
            (0x03707344_13198A2E, 0x85A308D3_243F6A88, 0x483DF7A0_C4923A9C),
        ]
        * 50,
        np.uint64,
    ).T.view(INT64)
    assert_same_bits(compute("random", keys, counters), expected)
