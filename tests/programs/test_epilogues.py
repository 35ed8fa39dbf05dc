"""A chain that moves into a product changes no bit."""

import numpy as np
import pytest

from kernelwire_server import local
from support.tensors import assert_same, broadcastable, pick, random_array

CHAINS = [
    lambda p, y, a, b: y + a,
    lambda p, y, a, b: p.gelu(a - y) * b,
    lambda p, y, a, b: p.where(a > b, y, 2) * y,
    lambda p, y, a, b: (y.flatten() * 3).reshape(-1, 1).relu(),
    lambda p, y, a, b: y.transpose(-1, -2) + 1,
    lambda p, y, a, b: y[..., :1] + a,
]
# One for each method of the product, either way round.
SHAPES = [(1, 70, 900), (900, 70, 1), (3, 9000, 90), (1100, 3, 3), (16, 40, 500), (500, 40, 16)]
SHAPES += [(130, 400, 200), (17, 14_000, 21), (700, 64, 128)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_against_steps_that_run_apart(k, rng, shape):
    rows, depth, columns = shape
    for chain in CHAINS * 2:
        batch, dtype = (
            pick(rng, [(), (), (2,), (2, 1, 2)]),
            pick(rng, ["float32", "float32", "float64"]),
        )
        x = random_array(rng, (*batch, rows, depth), dtype)
        w = random_array(rng, (*pick(rng, [(), batch]), columns, depth), dtype)
        a, b = (random_array(rng, broadcastable(rng, (*batch, rows, columns)), dtype) for _ in "ab")

        def joined(p, x, w, a, b, chain=chain):
            return chain(p, x @ w.transpose(-1, -2), a, b)

        def apart(p, x, w, a, b, chain=chain):
            return chain(p, y := x @ w.transpose(-1, -2), a, b), y

        assert_same(k.run(joined, x, w, a, b), k.run(apart, x, w, a, b)[0])


def test_a_bias_and_an_activation_are_part_of_the_product(rng):
    x, w = rng.integers(-3, 3, (2, 3, 40, 40)).astype(np.float32)

    def layer(p, x, w):
        return p.map(lambda each: p.linear(each, w, w[0]).relu() + each, x)

    outputs, profile = local.run(layer, x, w[0], profile=True)
    assert_same(outputs, np.maximum(x @ w[0].T + w[0, 0], 0) + x)
    assert set(profile.by_operator()) == {"linear", "map"}
