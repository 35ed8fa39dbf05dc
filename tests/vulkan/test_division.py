"""Quotients are right although a driver's own may be off by 2.5 units in the last place."""

import numpy as np
import pytest
import torch

import kernelwire as kw
import kernelwire_server
from kernelwire_server.devices.vulkan import shaders
from support.tensors import assert_same

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gpu")]


@pytest.fixture(params=["0.9999997", "1.0000003"], ids=["low", "high"])
def s(request, monkeypatch):
    """A session on a server whose shaders get a wrong result from each float division."""
    expand, skewed = shaders._expand, []

    def skew(line, file):
        if " / " in line and (file == "floats.wgsl" or "/ roughly" in line):
            skewed.append(line)
            return line.replace(" / ", f" * opaque({request.param}) / ")
        return line

    monkeypatch.setattr(
        shaders,
        "_expand",
        lambda file, flags=(): "\n".join(
            skew(each, file) for each in expand(file, flags).split("\n")
        ),
    )
    with kernelwire_server.serve() as server, kw.connect(server.address) as k:
        yield k.session()
        assert skewed and not k.info().devices[1].cpu_fallbacks


def test_quotients_equal_pytorch_s(s, rng):
    def check(compute, a, b):
        on_gpu = [s.put(each, device="vulkan") for each in (a, b)]
        expected = compute(torch.from_numpy(a), torch.from_numpy(b))
        for actual, each in zip(s.run(lambda p: compute(*on_gpu)), expected, strict=True):
            assert_same(actual, each)

    def whole(a, b):
        return (a / b).trunc(), (a / b).floor(), (a / b).long(), a // b, a % b

    divisors = rng.integers(1, 4000, 20_000) * rng.choice([-1, 1], 20_000)
    multiples = divisors * rng.integers(-4000, 4000, 20_000) + rng.integers(-1, 2, 20_000)
    check(whole, np.float32([41, *multiples]), np.float32([41, *divisors]))
    check(lambda a, b: (a // b, a % b), multiples << 35, divisors << rng.integers(0, 40, 20_000))

    # Any bits, which takes in subnormal values, and then each pair of the special ones.
    a, b = rng.integers(0, 2**32, (2, 100_000), np.uint32).view(np.float32)
    special = np.float32([0, -0.0, 1e-45, 3e-45, 1, -2, 3.4e38, np.inf, -np.inf, np.nan])
    a[:100], b[:100] = np.repeat(special, 10), np.tile(special, 10)
    check(lambda a, b: (a / b, b.reciprocal()), a, b)
