"""Engine.select against NumPy, and Engine.binary against PyTorch."""

import numpy as np
import torch

from kernelwire import dtypes
from kernelwire.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS, UINT8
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


def check_select(condition, a, b):
    condition, a, b = np.broadcast_arrays(condition, a, b)
    expected = np.where(bits(condition) != 0, bits(a), bits(b)).view(a.dtype)
    assert_same_bits(run("select", [condition, a, b], [(a.shape, a.dtype)]), expected)


@each("dtype", (BOOL, FLOAT16, FLOAT32, FLOAT64))
def test_select_passes_bits_through_any_broadcast(dtype):
    rng = seeded("select", dtype)
    for _ in range(100):
        shape = random_shape(rng)
        mask = broadcast_operand(rng, shape, lambda s: random_values(rng, s, BOOL))
        a, b = (broadcast_operand(rng, shape, lambda s: random_bits(rng, s, dtype)) for _ in "ab")
        check_select(mask.view(pick(rng, (BOOL, UINT8))), a, b)


@each(
    "case",
    [
        (FLOAT16, (1_000_003,), (1_000_003,), (1_000_003,)),
        (FLOAT32, (1, 301, 301), (7, 301, 301), ()),
        (UINT8, (701, 1051, 1), (701, 1051, 3), (3,)),
    ],
)
def test_select_on_many_threads(case):
    dtype, mask, a, b = case
    rng = seeded(case)
    check_select(random_values(rng, mask, BOOL), *(random_bits(rng, s, dtype) for s in (a, b)))


def binary(op, a, b):
    return run("binary", [a, b], [(a.shape, BOOL if op in COMPARISONS else a.dtype)], op)


@each("dtype", (BOOL, UINT8, *dtypes.SIGNED, *FLOATS))
def test_binary_equals_pytorch(dtype):
    rng = seeded("binary", dtype)
    ops = ["add", "mul", *COMPARISONS] + ["sub"] * (dtype != BOOL) + ["div"] * (dtype in FLOATS)
    for op in ops * 6:
        shape = random_shape(rng)
        pool = with_specials(rng, random_values(rng, (pick(rng, (3, 5000)),), dtype))
        a, b = (
            broadcast_operand(rng, shape, lambda s, pool=pool: np.asarray(rng.choice(pool, s)))
            for _ in "ab"
        )
        expected = from_torch(getattr(torch, op)(to_torch(a), to_torch(b)))
        assert_same_values(binary(op, a, b), expected)


@each("dtype", (FLOAT16, BFLOAT16))
@each("op", ("mul", "div"))
def test_a_half_is_scaled_by_a_float32_and_rounded_once(op, dtype):
    a = random_values(seeded(op, dtype), (37, 101), dtype)
    scale = np.broadcast_to(np.float32(1.0003), a.shape)
    expected = getattr(torch, op)(to_torch(a).float(), to_torch(scale)).to(to_torch(a).dtype)
    assert_same_values(binary(op, a, scale), from_torch(expected))


@each("other", ((8001, 1), (64,), (8001, 64)))
def test_binary_on_many_threads(other):
    rng = seeded(other)
    a, b = random_values(rng, (8001, 64), FLOAT32), random_values(rng, other, FLOAT32)
    assert_same_bits(binary("add", *np.broadcast_arrays(a, b)), a + b)
