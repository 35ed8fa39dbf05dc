"""A reduction and its chains that run on some rows at a time change no bit."""

import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server import _native, local
from support.tensors import assert_same


def layer_norm(p, x):
    gaps = x - x.mean(-1, keepdim=True)
    return gaps * p.rsqrt((gaps * gaps).mean(-1, keepdim=True) + 1e-5) * x.flatten(0, -2)[0]


def softmax(p, x):
    return (grown := (x - x.amax(-1, keepdim=True)).exp()) / grown.sum(-1, keepdim=True)


def with_residual(p, x):
    total = x + x.flip([0])
    return total, total * p.rsqrt((total * total).mean(-1, keepdim=True))


GROUPED = [
    layer_norm,
    softmax,
    with_residual,
    lambda p, x: (x / (most := x.abs().amax(-1, keepdim=True)), most),
    lambda p, x: p.map(lambda each: softmax(p, each), x.unsqueeze(0).expand([2, -1, -1, -1])),
]
# In these a row needs other rows.
APART = [
    lambda p, x: x - x.mean(0, keepdim=True),
    lambda p, x: x - x.sum(-1, keepdim=True).flip([1]),
    lambda p, x: x - x.sum(-1, keepdim=True)[:, :1],
    lambda p, x: x - x.sum(-1).unsqueeze(1)[..., :1],
    lambda p, x: x[0, :500, :500] - x[0, :500, :500].sum(-1),
    lambda p, x: (x[:, 1:] * 2) - x[:, :-1].sum(-1, keepdim=True).flip([0]),
]


def runner(monkeypatch, threads, cache_bytes, limit=None):
    engine, made = _native.Engine, local._Local()
    with monkeypatch.context() as patch:
        patch.setattr(_native, "Engine", lambda count, pool: engine(count, pool, cache_bytes))
        made.configure(threads, limit)
    return made


@pytest.mark.parametrize("compute", GROUPED + APART)
def test_against_a_cache_that_holds_everything(monkeypatch, rng, compute):
    whole, function = runner(monkeypatch, 1, 1 << 50), kw.function(compute)
    by_rows = [runner(monkeypatch, threads, 0) for threads in (1, 3)]
    for shape in (1, 777, 531), (3, 501, 600), (2, 2, 70_001), (900, 7, 61), (2, 3, 4):
        x = rng.standard_normal(shape, np.float32)
        try:
            expected = whole.run(function, x)
        except kw.InvalidArgument:
            assert compute in APART
            continue
        for each in by_rows:
            for pair in zip(
                *map(kw.tracing.nesting.leaves, (each.run(function, x), expected)), strict=True
            ):
                assert_same(*pair)


@pytest.mark.parametrize("compute", GROUPED[:4])
def test_a_group_takes_the_time_of_one_step(monkeypatch, compute):
    x = np.ones((2, 600, 500), np.float32)
    _, profile = runner(monkeypatch, 2, 0).run(compute, x, profile=True)
    assert not {"mean", "amax", "sum"} & {step.operator for step in profile.steps if step.seconds}


def test_a_group_needs_no_more_memory_than_its_steps(monkeypatch):
    x = np.ones((2048, 1024), np.float32)
    shares = runner(monkeypatch, 2, 0, "18MiB").run(lambda p, x: softmax(p, x.cumsum(0)), x)
    assert_same(shares, x / 1024)


def test_a_norm_past_the_cache(k, rng):
    x = rng.standard_normal((3, 2500, 1400), np.float32)
    gaps = x - x.mean(-1, keepdims=True)
    expected = gaps / np.sqrt(gaps.var(-1, keepdims=True) + 1e-5) * x[0, 0]
    np.testing.assert_allclose(k.run(layer_norm, x), expected, 1e-4, 1e-5)
