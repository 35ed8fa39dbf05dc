"""Engine.topk against NumPy's stable sort."""

import numpy as np

from kernelwire import dtypes
from kernelwire.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, UINT8
from native.arrays import (
    assert_same_bits,
    broadcast_operand,
    each,
    pick,
    random_shape,
    random_values,
    run,
    seeded,
    with_specials,
)


def ranking(src, axis, largest):
    """Indices from best to worst. Ranks stand for values, since negating one could overflow."""
    ranks = np.unique(src.astype(FLOAT64 if src.dtype in FLOATS else INT64), return_inverse=True)[1]
    return np.argsort((-ranks if largest else ranks).reshape(src.shape), axis, kind="stable")


def check(src, ks, axis, largest):
    order = ranking(src, axis, largest)
    for k in ks:
        expected = order.take(np.arange(k), axis)
        outputs = [(expected.shape, src.dtype), (expected.shape, INT64)]
        values, indices = run("topk", [src], outputs, axis, largest)
        assert_same_bits(indices, expected)
        assert_same_bits(values, np.take_along_axis(src, expected, axis))


@each("dtype", (UINT8, *dtypes.SIGNED, *FLOATS))
def test_any_shape_and_layout_with_ties_and_nans(dtype):
    rng = seeded("topk", dtype)
    for _ in range(40):
        shape = random_shape(rng, 10_000) or (1,)
        src = broadcast_operand(
            rng, shape, lambda s: with_specials(rng, random_values(rng, s, dtype))
        )
        axis = -1 - int(rng.integers(len(shape)))
        length = shape[axis]
        k = pick(rng, (min(length, 3), length, int(rng.integers(length + 1))))
        check(src, [k], axis, pick(rng, (True, False)))


@each("largest", (True, False))
@each("kind", ("random", "ascending", "equal", "few values"))
def test_long_rows(kind, largest):
    rng = seeded(kind)
    row = {
        "random": lambda: random_values(rng, (200_003,), FLOAT32),
        "ascending": lambda: np.arange(200_003, dtype=FLOAT32),
        "equal": lambda: np.full(200_003, np.iinfo(INT64).min),
        "few values": lambda: rng.integers(5, size=200_003).astype(UINT8),
    }[kind]()
    check(row, [1, 10, 33, 5000, len(row)], -1, largest)
    check(row[3:].reshape(4, -1), [10, 100], -1, largest)


def test_rank_0():
    values, indices = run("topk", [np.array(2.5)], [((), FLOAT64), ((), INT64)], -1, True)
    assert (values, indices) == (2.5, 0)
