"""Pooling with indices, unpooling and resizing, on seeded options and at several sizes."""

import functools
import math
import random

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as f

import kernelwire as kw
from support.models import assert_agrees, exported, program_of

pytestmark = pytest.mark.slow


def check(k, layers, *inputs, tolerance=1e-4):
    """It is exported at the first input's size."""

    def model(x):
        return [layer(x) for layer in layers]

    sizes = dict.fromkeys([0, *range(2, inputs[0].ndim)], Dim.DYNAMIC)
    function = exported(model, inputs[0], dynamic_shapes=[sizes])
    for x in inputs:
        for layer, ours, theirs in zip(layers, k.run(function, x), model(x), strict=True):
            print(layer, x.shape)
            assert_agrees(ours, theirs, tolerance)


def with_ties(*shape):
    values = torch.tensor([-math.inf] * 6 + [0.0, 1.0, 2.0] * 4 + [math.nan, math.inf])
    return values[torch.randint(len(values), shape)]


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_max_pooling_gives_pytorchs_indices(k, rank):
    choose, pool = random.Random(rank).choices, getattr(f, f"max_pool{rank}d")
    layers = [functools.partial(pool, kernel_size=2, return_indices=True)]
    for ceil_mode in False, True:
        options = {name: choose([1, 2, 3], k=rank) for name in ("stride", "dilation")}
        options |= {"kernel_size": choose([2, 3], k=rank), "padding": choose([0, 1], k=rank)}
        layers.append(functools.partial(pool, **options, ceil_mode=ceil_mode, return_indices=True))
    check(k, layers, with_ties(2, 2, *[12, 13, 14][:rank]), with_ties(3, 2, *[18, 19, 20][:rank]))


def test_pooling_whose_indices_are_unread_is_one_step(k):
    x = torch.randn(1, 2, 6, 6)
    function = kw.from_torch(program_of(torch.nn.MaxPool2d(2), x).run_decompositions())
    assert list(k.run(function, x, profile=True)[1].by_operator()) == ["max_pool2d"]


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unpooling(k, rank):
    def down_and_up(x):
        pooled, places = getattr(f, f"max_pool{rank}d")(x, 3, 2, return_indices=True)
        return getattr(f, f"max_unpool{rank}d")(pooled, places, 3, 2, output_size=x.shape[2:])

    check(k, [down_and_up], torch.randn(2, 2, *[7, 8, 9][:rank]), torch.randn(3, 2, *[10] * rank))


@pytest.mark.parametrize("index", [-1, 4])
def test_unpooling_keeps_an_index_inside_its_plane(k, index):
    x, places = torch.ones(2, 1, 1), torch.zeros(2, 1, 1, dtype=torch.int64)
    function = exported(torch.nn.MaxUnpool2d(2), x, places)
    places[0] = index
    with pytest.raises(kw.InvalidArgument, match=f"index.* {index}"):
        k.run(function, x, places)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_uneven_adaptive_pooling(k, rank):
    counts = [5, 3, 11][:rank]
    maxima, means = (getattr(f, f"adaptive_{kind}_pool{rank}d") for kind in ("max", "avg"))
    layers = [lambda x: maxima(x, counts, True), lambda x: means(x.nan_to_num(3, 4, 5), counts)]
    check(k, layers, with_ties(2, 2, *[7, 8, 9][:rank]), with_ties(3, 2, *[13, 10, 4][:rank]))


@pytest.mark.parametrize("rank", [2, 3])
def test_fractional_pooling(k, rank):
    pool = getattr(f, f"fractional_max_pool{rank}d")
    x, samples = with_ties(2, 3, *[9, 12, 11][:rank]), torch.rand(2, 3, rank)

    def model(x, samples):
        options = {"output_size": [4, 7, 1][:rank], "return_indices": True}
        return [
            pool(each, [2, 3, 2][:rank], **options, _random_samples=drawn)
            for each, drawn in ((x, samples), (x[0], samples[:1]))
        ]

    assert_agrees(k.run(exported(model, x, samples), x, samples), model(x, samples))


def antialiased(mode, **options):
    return functools.partial(f.interpolate, mode=mode, antialias=True, **options)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
def test_antialiased_resizing(k, mode):
    layers = [
        antialiased(mode, size=(8, 17), align_corners=False),
        antialiased(mode, size=(1, 9), align_corners=mode != "lanczos"),
        antialiased(mode, scale_factor=(0.3, 1.04)),
    ]
    images = [torch.rand(2, 2, 21, 30), torch.rand(3, 2, 8, 9), torch.rand(2, 2, 90, 17)]
    images[0][0, 0, 10, 11] = images[1][0, 0, 2, 3] = math.nan
    check(k, layers, *images)


def test_antialiased_resizing_of_bytes(k):
    layers = [antialiased(mode, size=(7, 40)) for mode in ("bilinear", "bicubic")]
    images = (torch.randint(256, (2, 3, n, 30), dtype=torch.uint8) for n in (21, 64))
    check(k, layers, *images, tolerance=0)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear"])
def test_decimal_scale_factors(k, mode):
    factors = 0.7, 0.8, 1.1, 2.3, 1 / 3
    layers = [functools.partial(f.interpolate, scale_factor=each, mode=mode) for each in factors]
    check(k, layers, *(torch.randn(2, 2, n) for n in (23, 10, 50, 90, 100, 170)))
