"""Steps between convolutions keep their layout, and give PyTorch's results in it."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import kernelwire as kw
from kernelwire_server import local
from support.tensors import assert_same, pick

CHANNELS = 32


class Torch:
    cat, where, clamp = torch.cat, torch.where, torch.clamp

    def __getattr__(self, name):
        return getattr(functional, name)

    def to(self, x, dtype):
        return x.to(getattr(torch, dtype))


STEPS = [
    lambda p, x, w: p.conv2d(x, w["dense"], w["bias"], padding=1),
    lambda p, x, w: p.conv2d(x, w["point"]) + x,
    lambda p, x, w: p.conv2d(x, w["point"], w["bias"]) + p.conv2d(x, w["point"], -w["bias"]),
    lambda p, x, w: p.conv2d(p.pad(x, (0, 2, 2, 1)), w["depthwise"], groups=CHANNELS),
    lambda p, x, w: p.conv2d(p.pad(x, (-1, 3, 1, 1)), w["dense"], stride=(1, 2), padding=1),
    lambda p, x, w: p.conv2d(p.pad(x, (1, 1, 1, 1), value=2.0), w["dense"]),
    lambda p, x, w: p.conv2d(p.pad(x[:, 2:], (0, 0, 0, 0, 1, 1)), w["point"]),
    lambda p, x, w: p.conv2d(p.pad(x, (1, 0)).transpose(2, 3), w["point"]),
    lambda p, x, w: p.conv2d(y := p.pad(x, (1, 1)), w["point"]) - y,
    lambda p, x, w: p.conv2d(p.pad(x[:, :, :0], (0, 0, 2, 2)), w["point"], w["bias"]),
    lambda p, x, w: p.conv2d(x[:, :3], w["stem"], padding=(1, 2)),
    lambda p, x, w: p.conv2d(x.transpose(1, 3)[:, :3], w["stem"], padding=1)[..., :9, :],
    lambda p, x, w: p.conv1d(x.flatten(2), w["point"][..., 0]).unsqueeze(2),
    lambda p, x, w: p.clamp(x * w["bias"][:, None, None], -3, 6),
    lambda p, x, w: p.where(x > x.amax((2, 3), keepdim=True) - 9, x, 1.0),
    lambda p, x, w: p.to(p.to(x, "float64").relu(), "float32") - x[0, 0],
    lambda p, x, w: p.cat([x[:, 7:], x[:, :7].abs()], 1),
    lambda p, x, w: p.max_pool2d(x, 3, (2, 1), 1),
    lambda p, x, w: p.avg_pool2d(x, 13, 1, 6, divisor_override=64),
    lambda p, x, w: p.linear(x.permute(0, 2, 3, 1), w["point"][..., 0, 0]).permute(0, 3, 1, 2) + x,
]
SHAPES = {
    "dense": (CHANNELS, CHANNELS, 3, 3),
    "point": (CHANNELS, CHANNELS, 1, 1),
    "depthwise": (CHANNELS, 1, 3, 3),
    "stem": (CHANNELS, 3, 3, 3),
    "bias": (CHANNELS,),
}


def network(steps, weights):
    def forward(p, x):
        for step in steps:
            x = step(p, x, weights)
        return x

    return forward


@pytest.mark.parametrize("seed", range(30))
def test_random_networks(k, rng, seed):
    weights = {name: rng.standard_normal(shape, np.float32) / 8 for name, shape in SHAPES.items()}
    steps = [STEPS[1], STEPS[seed % len(STEPS)], *(pick(rng, STEPS) for _ in range(3))]
    theirs = network(steps, {name: torch.from_numpy(each) for name, each in weights.items()})
    function = kw.function(network(steps, weights))
    mapped = kw.function(lambda p, xs: p.map(lambda x: network(steps, weights)(p, x), xs))
    for batch, height, width in (1, 8, 9), (2, 11, 14), (3, 5, 9):
        x = rng.standard_normal((batch, CHANNELS, height, width), np.float32)
        try:
            expected = theirs(Torch(), torch.from_numpy(x))
        except RuntimeError:
            with pytest.raises(kw.InvalidArgument):
                k.run(function, x)
            continue
        np.testing.assert_allclose(actual := k.run(function, x), expected, 1e-3, 1e-3)
        assert_same(k.run(mapped, np.stack([-x, x]))[1], actual)


def test_layers_with_constant_weights(k, rng):
    for _ in range(60):
        rank, kind = pick(rng, [1, 2, 2]), pick(rng, ["dense", "dense", "grouped", "depthwise"])
        channels, filters = pick(rng, [1, 3, 20, 33]), pick(rng, [8, 16, 35, 70])
        groups = {"dense": 1, "grouped": 2, "depthwise": filters}[kind]
        shape = (filters, 1) if kind == "depthwise" else (filters * groups, channels)
        weight = rng.integers(-4, 5, (*shape, *[pick(rng, [1, 3, 3, 4, 5, 7])] * rank)).astype("f")
        sizes = *pick(rng, [(), (2,)]), shape[1] * groups, *rng.integers(13, 20, rank)
        x, name = rng.integers(-4, 5, sizes).astype("f"), f"conv{rank}d"
        options = {name: pick(rng, [1, 1, 1, 2]) for name in ("stride", "dilation")}
        options |= {"padding": pick(rng, [0, 1, 3]), "groups": groups}
        layer = kw.function(lambda p, x, n=name, w=weight, o=options: getattr(p, n)(x, w, **o))
        expected = getattr(functional, name)(*map(torch.from_numpy, (x, weight)), **options)
        assert_same(k.run(layer, x), expected)


def test_a_block_runs_as_its_convolutions_alone(rng):
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}

    @kw.function
    def block(p, x):
        x = p.conv2d(x, weights["dense"], weights["bias"]).relu()
        y = p.conv2d(p.pad(x, (1, 1, 1, 1)), weights["depthwise"], groups=CHANNELS).clamp(0, 6)
        return p.silu(p.conv2d(y, weights["point"], weights["bias"]) + x)

    _, profile = local.run(block, np.ones((1, CHANNELS, 9, 9), np.float32), profile=True)
    assert [step.operator for step in profile.steps[:3]] == ["conv2d"] * 3
    assert len(profile.steps) <= 4


def test_a_broadcast_after_a_convolution_still_fuses_into_its_reduction(own):
    weight, x = np.ones((32, 32, 1, 1), np.float32), np.ones((1, 32, 40, 40), np.float32)
    codes = np.arange(1024, dtype=np.float32)[:, None].repeat(32, 1)

    @kw.function
    def nearest(p, x):
        pixels = p.conv2d(x, weight).permute(0, 2, 3, 1).unsqueeze(3)
        return ((pixels - codes) ** 2).sum(-1).argmin(-1)  # Unfused, it is past the memory limit.

    assert (own.run(nearest, x) == 32).all()


def test_a_padded_tensor_keeps_its_values_when_a_session_changes_its_source(s, rng):
    x = rng.integers(-3, 3, (2, 16, 4, 4)).astype(np.float32)
    weight = rng.integers(-3, 3, (16, 16, 3, 3)).astype(np.float32)

    @kw.function
    def program(p, x):
        padded = p.pad(doubled := x * 2, (1, 1, 1, 1))
        p.put(doubled, "kept")
        p.copy_index("kept", x[0] * 0, 0)
        return p.conv2d(padded, weight)

    expected = functional.conv2d(torch.from_numpy(x * 2), torch.from_numpy(weight), padding=1)
    assert_same(s.run(program, x), expected)


def test_an_error_shows_the_shapes_as_they_were_given(k):
    x, weight = np.ones((1, 16, 4, 5), np.float32), np.ones((16, 16, 1, 1), np.float32)
    for step, message in [
        (lambda p, y: y + weight[0, :, 0, 0], r"\[1, 16, 4, 5\].*\[16\]"),
        (lambda p, y: p.masked_fill(y, y > 0, weight[0, :, 0, 0]), r"value is \[16\]"),
    ]:
        with pytest.raises(kw.InvalidArgument, match=message):
            k.run(kw.function(lambda p, x, step=step: step(p, p.conv2d(x, weight))), x)
