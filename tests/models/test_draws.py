"""Random operators have PyTorch's distributions, and draw afresh at each call."""

import math

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.nn import functional

import kernelwire as kw
from support.models import Module, exported
from support.tensors import to_numpy

pytestmark = pytest.mark.slow

COUNT = 20_000
# `x` is all 0.25, and `m.weight` all 0.5.
DRAWS = """
    torch.rand(x.shape), torch.rand_like(x), torch.randn_like(x.half()), torch.randn(COUNT)
    torch.randint(3, 9, x.shape), torch.randint_like(x, 5), torch.randint_like(x, -2, 2, dtype=int)
    torch.randperm(x.shape[0]), torch.randperm(COUNT, dtype=torch.int32)
    x.bernoulli(), x.bernoulli(0.1), x.long().bernoulli_(x), m.weight.bernoulli()
    torch.normal(x, 2), torch.normal(3, x), torch.normal(x, x[:1]), torch.normal(1, 2, x.shape)
    x.clone().normal_(4, 0.5), torch.empty(COUNT).normal_(), x.double().uniform_(-3, 5)
    torch.empty(COUNT).uniform_(), x.clone().exponential_(3), x.clone().log_normal_(0, 0.5)
    x.clone().cauchy_(1, 2), x.clone().geometric_(0.2), x.char().random_(), x.long().random_(7)
    x.clone().random_(), x.bool().random_()
    f.gumbel_softmax(x[:, None] * RISING, 0.7)[:, 0]
    f.gumbel_softmax(x[:, None] * RISING, hard=True)[:, 2]
    torch.multinomial(x[:, None] * RISING, 2)[:, 1], torch.multinomial(RISING, COUNT, True)
    torch.distributions.Normal(x, 2, validate_args=False).sample()
    torch.distributions.Categorical(x[:, None] * RISING, validate_args=False).sample()
"""
RISING = torch.tensor([1.0, 2, 5])


def distance(a, b):
    """Kolmogorov's, between two samples."""
    a, b = np.sort(a.astype(float)), np.sort(b.astype(float))
    points = np.concatenate([a, b])
    return np.abs(a.searchsorted(points, "right") - b.searchsorted(points, "right")).max() / len(a)


def test_distributions(k):
    def forward(m, x):
        lines, names = DRAWS.strip().splitlines(), globals() | {"f": functional, "m": m, "x": x}
        return [each for line in lines for each in eval(f"[{line}]", names)]

    model, x = Module(forward, weight=torch.full((COUNT,), 0.5)), torch.full((COUNT,), 0.25)
    function = exported(model, x[:7].clone(), dynamic_shapes=[{0: Dim.DYNAMIC}])
    first, second = k.run(function, x), k.run(function, x)
    for at, (ours, again, theirs) in enumerate(zip(first, second, model(x), strict=True)):
        theirs = to_numpy(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), at
        assert distance(ours, theirs) < 0.035, at  # Chance passes that once in 10¹⁰ times.
        assert (ours != again).mean() > 0.1, at
    assert (first[0] != first[1]).mean() > 0.9


def test_16_bit_draws_stay_inside_their_open_ends(k):
    def model(x):
        return x.clone().uniform_(1, 2), x.clone().exponential_(1e6)

    uniform, waits = k.run(exported(model, x := torch.ones(COUNT).half()), x)
    assert uniform.min() >= 1 and uniform.max() < 2 and waits.min() > 0


@pytest.mark.parametrize(
    ("draw", "bad", "cause"),
    [
        (torch.bernoulli, 1.5, "p must be from 0 to 1"),
        (lambda x: torch.normal(0, x), -1, "std must be 0 or more"),
        (lambda x: torch.multinomial(x, 1), math.nan, "weights must be finite"),
    ],
)
def test_what_pytorch_refuses_is_refused(k, draw, bad, cause):
    with pytest.raises(kw.InvalidArgument, match=cause):
        k.run(exported(draw, torch.ones(2)), torch.tensor([0.5, bad]))
