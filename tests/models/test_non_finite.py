"""NaN and infinity reach the outputs that they reach in PyTorch, and no others."""

import math

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as f

import kernelwire as kw
from support.models import assert_agrees, exported

pytestmark = pytest.mark.slow

ROWS, BAGS = torch.tensor([0, 1, 1, 0, 1]), torch.tensor([0, 2, 2])


def pools(x):
    return [
        *(f.adaptive_avg_pool2d(x, size) for size in ((3, 4), (5, 2))),
        f.adaptive_avg_pool3d(x, (1, 2, 8)),
        f.adaptive_max_pool2d(x, (3, 2), return_indices=True),
    ]


def resizes(x):
    return [
        f.interpolate(x, (5, 9), mode="bilinear"),
        f.interpolate(x, scale_factor=2, mode="bicubic"),
        f.interpolate(x[0], 4, mode="linear", align_corners=True),
        f.interpolate(x, scale_factor=(1.1, 2.1)),
    ]


def warps(x):
    grid = torch.linspace(-2.3, 2.4, 36).view(1, 3, 6, 2).flip(2) + x[:, 0, :3, :, None] / 4
    options = [("bilinear", "zeros", False), ("nearest", "zeros", True)]
    options += [("bilinear", "reflection", False), ("bicubic", "border", True)]
    return [f.grid_sample(x, grid, *each) for each in options]


def the_rest(x):
    a, b = x[0]
    places = (torch.arange(5) % 2)[:, None].expand(5, 6)
    return [
        [a.scatter_reduce(0, places, b, r, include_self=False) for r in ("amin", "amax", "mean")],
        [f.embedding_bag(ROWS, x[0].flatten(1), BAGS, mode=m) for m in ("sum", "max")],
        torch.addmm(a[:, :5], b, b.T, beta=0),
        torch.addmv(b[:, 0], a, b[0], alpha=0),
        torch.hypot(a, b * math.inf),
    ]


@pytest.mark.parametrize(
    ("model", "dynamic"),
    [(pools, False), (pools, True), (resizes, True), (warps, False), (the_rest, False)],
)
def test_they_stay_in_their_places(k, model, dynamic):
    sizes = {2: Dim.AUTO, 3: Dim.AUTO} if dynamic else None
    function = exported(model, torch.randn(1, 2, 5, 6), dynamic_shapes=[sizes])
    for shape in [(1, 2, 5, 6)] + [(1, 2, 9, 7)] * dynamic:
        for value in 0, math.nan, math.inf, -math.inf:
            x = torch.randn(shape)
            x[0, 0, 0, 0] = x[0, 0, 2, 3] = x[0, 1, 3, 1] = value
            assert_agrees(k.run(function, x), model(x))


def test_hyperbolic_functions_overflow_only_with_their_results(k):
    x = torch.tensor([-90, -89, -0.5, 0, 89, 90, math.inf])
    for function in torch.cosh, torch.sinh:
        ours = torch.from_numpy(k.run(exported(function, x), x))
        torch.testing.assert_close(ours, function(x.double()).float())


def test_a_deviation_whose_square_overflows_stays_finite(k):
    def model(x):
        return x.std(), x.std(1, False), x.std(0, correction=0), *torch.std_mean(x, 1, keepdim=True)

    x = torch.randn(3, 4) * 1e30
    for ours, theirs in zip(k.run(exported(model, x), x), model(x), strict=True):
        torch.testing.assert_close(torch.from_numpy(ours), theirs)


def test_what_would_spread_them_or_hide_an_error_is_refused(k):
    def model(weight, scores, chances, offsets):
        return (
            f.conv_transpose1d(torch.ones(1, 3), weight[None, None], stride=3),
            f.multi_margin_loss(scores, torch.tensor(0)),
            f.binary_cross_entropy(chances, chances),
            f.embedding_bag(ROWS, torch.eye(2), offsets),
        )

    good = [*torch.rand(3, 2), torch.tensor([0, 2])]
    function = exported(model, *(each.clone() for each in good))
    assert_agrees(k.run(function, *good), model(*good))
    for at, cause in enumerate(["weight must be finite", "margin loss", "from 0 to 1", "offsets"]):
        bad = [0, 9] if at == 3 else [0.5, math.nan]
        with pytest.raises(kw.InvalidArgument, match=cause):
            k.run(function, *good[:at], bad, *good[at + 1 :])
