"""Random operators in functions and maps."""

import numpy as np
import pytest

import kernelwire as kw
from support.tensors import assert_same
from support.vulkan import require_device

pytestmark = pytest.mark.slow

DRAWS = {
    "rand": lambda p, seed: p.rand(8, seed=seed),
    "long randn": lambda p, seed: p.randn(2500, seed=seed),
    "randint": lambda p, seed: p.randint(2**40, [8], seed=seed),
    "by sums": lambda p, seed: p.multinomial(p.ones(999), 8, True, seed=seed),
    "by race": lambda p, seed: p.multinomial(p.ones(999), 8, seed=seed),
}


def distinct(rows):
    return len(np.unique(np.reshape(rows, (-1, np.shape(rows)[-1])), axis=0))


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
class TestEachOperator:
    def test_without_a_seed_each_call_and_step_draws_afresh(self, k, draw):
        twice = kw.function(lambda p: [draw(p, None), draw(p, None)])
        assert distinct([k.run(twice) for _ in range(3)]) == 6

    def test_without_a_seed_each_row_of_a_map_draws_afresh(self, k, draw):
        @kw.function
        def nested(p, xs):
            return p.map(lambda _: p.map(lambda _: draw(p, None), xs[:3]), xs)

        assert distinct([k.run(nested, np.zeros(150)) for _ in range(2)]) == 900

    def test_a_seed_may_be_an_argument_or_a_row(self, own, compilations, draw):
        function = kw.function(draw)
        expected = np.stack([draw(own, seed) for seed in range(4)])
        own.run(function, 9)
        before = compilations()
        assert_same(np.stack([own.run(function, seed) for seed in range(4)]), expected)
        assert compilations() == before
        assert_same(own.run(lambda p: p.map(lambda s: draw(p, s), np.arange(4))), expected)


def test_a_growing_table_is_sampled_without_compiling(own, compilations):
    @kw.function
    def sample(p):
        weights = p["weights"]
        count = weights.shape[0]
        return (
            p.multinomial(weights, 4, True),
            p.randint(count, [4]),
            p.arange(count),
            p.rand(count),
        )

    with own.session() as s:
        s.put(np.ones(3000, np.float32), "weights")
        s.run(sample)
        before = compilations()
        for count in range(3700, 9000, 700):
            s.put(np.eye(1, count, count - 1, np.float32)[0], "weights")
            puts = compilations() - before
            picked, uniform, numbers, noise = s.run(sample, keep=False)
            assert compilations() == before + puts
            assert (picked == count - 1).all() and (uniform < count).all()
            assert_same(numbers, np.arange(count))
            assert noise.shape == (count,) and len(np.unique(noise)) > count - 20


def test_a_range_of_floats_follows_a_size_without_compiling(own, compilations):
    steps = kw.function(lambda p, n: (p.arange(0.0, n), p.arange(n, 0.25, -1.5)))
    own.run(steps, 5)
    before = compilations()
    for n in range(6, 12):
        up, down = own.run(steps, n)
        assert_same(up, np.arange(0, n, dtype=np.float32))
        assert_same(down, np.arange(n, 0.25, -1.5, np.float32))
    assert compilations() == before


def test_a_refused_draw_changes_nothing(s):
    def program(p):
        p.copy_index("log", 2)
        return p.multinomial(p["log"] * -1.0, 1)

    s.copy_index("log", 1)
    with pytest.raises(kw.InvalidArgument, match="a negative weight"):
        s.run(program)
    assert s["log"].numpy().tolist() == [1]


@pytest.mark.slow
def test_on_vulkan_only_the_search_falls_back(k, s, rng):
    def fallbacks():
        return dict(next(d for d in k.info().devices if d.name == "vulkan").cpu_fallbacks)

    require_device(k, "vulkan")
    before = fallbacks()
    for dtype in "float16", "float32":
        weights = s.put(rng.random((4, 5000)).astype(dtype), device="vulkan")
        for count, replacement in (1, False), (9, True), (9, False):
            assert s.multinomial(weights, count, replacement).device == "vulkan"
    used = {key for key, count in fallbacks().items() if count > before.get(key, 0)}
    assert used == {"search/int64"}


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.slow)])
@pytest.mark.parametrize("replacement", [False, True])
def test_a_map_samples_each_row_of_resident_weights(k, s, rng, device, replacement):
    require_device(k, device)
    weights = (rng.random((5, 700)) < 0.3).astype(np.float32)
    s.put(weights, "weights", device)

    def program(p):
        def body(row):
            return [p.multinomial(row, 6, replacement, seed=seed) for seed in (3, None)]

        return p.map(body, p["weights"])

    seeded, fresh = s.run(program, keep=False)
    assert_same(seeded, np.stack([k.multinomial(row, 6, replacement, seed=3) for row in weights]))
    assert np.take_along_axis(weights, fresh, 1).all() and distinct(fresh) == 5
