"""Small random models with dynamic sizes give PyTorch's results at other sizes, or are refused."""

import math
import random

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as f

import kernelwire as kw
from support.models import assert_agrees, program_of, reloaded

pytestmark = pytest.mark.slow

# Each takes and gives [batch, 2, h, w]. `n` is from 1 to 3.
LAYERS = """
    x.tanh() * (h / w)
    x + math.trunc((h - 6) / n)
    x * torch.sym_max(1.0, w / 4)
    x + 1 if h % (n + 1) else x - 1
    x * 2 if h // w >= n else x
    x * 2 if math.ceil(w / 4) > n else -x
    torch.add(x, (x > 0).byte(), alpha=100 * n) / 100
    x + torch.arange(w) / w
    x - x.mean((0, 2), keepdim=True)
    x.softmax(n)
    x.cumsum(n).flip(n)
    x[:, :, :n]
    x[:, :, :, -n:]
    x[:, :, ::n]
    x[:, :, h // 2 :]
    x.mT
    x.roll(n, 3)
    x.flatten(2).unsqueeze(2)
    x.tril(n - 2)
    x @ x.mT / w
    torch.cat([x, x.sin()], 3)
    x.repeat_interleave(n, 2)
    x.mean(3, keepdim=True).squeeze(3)[..., None]
    f.pad(x, (n, 0, 1, 1), ("constant", "replicate", "circular")[n - 1])
    f.conv2d(x, WEIGHT, stride=n, padding=1)
    f.conv_transpose2d(x, WEIGHT, stride=n, padding=1)
    f.max_pool2d(x, 3, n, 1, ceil_mode=True)
    f.avg_pool2d(x, 2, n, 1)
    f.adaptive_avg_pool2d(x, (n, 4))
    f.adaptive_max_pool2d(x, (4, n))
    f.interpolate(x, scale_factor=(1, 1.5, 2)[n - 1], mode="bilinear", align_corners=True)
    f.interpolate(x, (w, n + 2), mode=("nearest", "bilinear", "bicubic")[n - 1])
    f.grid_sample(x, x.movedim(1, 3), "bilinear", ("zeros", "border", "reflection")[n - 1], n == 3)
    f.scaled_dot_product_attention(x, x, x, is_causal=n == 1)
    f.normalize(x + 5, dim=n)
"""
WEIGHT = torch.linspace(-0.4, 0.5, 36).view(2, 2, 3, 3)
NAMES = {"math": math, "torch": torch, "f": f, "WEIGHT": WEIGHT}


def outcome(model, x):
    try:
        return model(x)
    except (AssertionError, RuntimeError, ZeroDivisionError):
        return None


@pytest.mark.parametrize("seed", range(8))
def test_random_model(k, seed):
    draw = random.Random(seed)
    layers = [
        (line.strip(), draw.randint(1, 3)) for line in draw.sample(LAYERS.split("\n")[1:-1], 3)
    ]
    print(layers)

    def model(x):
        for line, n in layers:
            x = eval(line, NAMES | {"x": x, "n": n, "h": x.shape[2], "w": x.shape[3]})
        return x

    example = torch.randn(3, 2, draw.randint(6, 9), draw.randint(10, 13))
    way = draw.choice(["plain", "plain", "deferred", "reloaded"])
    program = program_of(
        model,
        example,
        dynamic_shapes=[dict.fromkeys((0, 2, 3), Dim.AUTO)],
        prefer_deferred_runtime_asserts_over_guards=way == "deferred",
    )
    module = program.module()
    function = kw.from_torch(reloaded(program) if way == "reloaded" else program)
    assert_agrees(k.run(function, example), model(example), 1e-3)
    for _ in range(12):
        batch, h, w = (draw.choice([1, 2, size, size, size + 3]) for size in example[:, 0].shape)
        print(shape := (batch, 2, h, w))
        x = torch.randn(shape)
        # At a size of 1 the export may differ from the model, and then we follow the export.
        theirs = outcome(module, x)
        try:
            ours = k.run(function, x)
        except kw.InvalidArgument as error:
            # With deferred assertions, the exported module misses some of its own conditions.
            assert theirs is None or (way == "deferred" and "assumes" in str(error)), error
            continue
        assert_agrees(ours, model(x) if theirs is None or 1 not in shape else theirs, 1e-3)
