"""The convolution kernels. test_isas.py repeats this on each instruction set."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from kernelwire.dtypes import FLOAT32
from kernelwire_server.devices.device import Node
from native.arrays import assert_same_bits, assert_same_values, fenced, pick, run, with_specials

PLAIN = 1, 1, 1, 1, 0, 0
SAME = 1, 1, 1, 1, 1, 1


def held(array):
    copy = fenced(array.shape, FLOAT32)
    copy[...] = array
    return copy


def packed(weight, groups=1):
    """From `[filters, height, width, channels]`."""
    grouped = weight.reshape(groups, -1, *weight.shape[1:])
    grouped = np.pad(grouped, [(0, 0), (0, -grouped.shape[1] % 16), *[(0, 0)] * 3])
    return held(np.moveaxis(grouped.reshape(groups, -1, 16, *weight.shape[1:]), 2, -1))


def reference(x, weight, sweep, groups=1):
    x, weight = (torch.from_numpy(np.array(a, np.float64)).movedim(-1, 1) for a in (x, weight))
    out = functional.conv2d(x, weight, None, sweep[:2], sweep[4:], sweep[2:4], groups)
    return out.movedim(1, -1).numpy()


def convolved(x, weight, sweep, shape, groups=1):
    return run("convolve", [x, packed(weight, groups)], [(shape, FLOAT32)], *sweep)


def assert_exact(rng, image, filters, kernel, sweep, groups=1, depthwise=False):
    x = held(rng.integers(-4, 5, image))[::-1, :, :: pick(rng, [1, -1])]
    weight = rng.integers(-4, 5, (filters, *kernel, 1 if depthwise else image[-1] // groups))
    expected = reference(x, weight, sweep, filters if depthwise else groups)
    np.testing.assert_array_equal(convolved(x, weight, sweep, expected.shape, groups), expected)


def test_any_geometry_is_exact_on_whole_numbers(rng):
    for _ in range(150):
        kernel, gaps = rng.integers(1, 5, 2), rng.integers(1, 3, 2)
        sweep = tuple(map(int, (*rng.integers(1, 4, 2), *gaps, *rng.integers(0, 5, 2))))
        sizes = pick(rng, [1, 2]), *((kernel - 1) * gaps + rng.integers(1, 14, 2))
        groups, channels = pick(rng, [1, 1, 3]), pick(rng, [1, 3, 16, 37])
        filters = pick(rng, [1, 8, 17, 40, 64, 101])
        if rng.random() < 0.3:
            assert_exact(rng, (*sizes, filters), filters, kernel, sweep, depthwise=True)
        else:
            assert_exact(rng, (*sizes, channels * groups), filters * groups, kernel, sweep, groups)


@pytest.mark.parametrize(
    ("image", "filters", "kernel"),
    [
        ((1, 1, 500, 1100), 70, (1, 1)),
        ((2, 9, 9, 200), 20, (2, 3)),
        ((1, 4, 4, 600), 33, (2, 2)),
        ((1, 45, 45, 2), 9, (40, 40)),
        ((1, 1, 1, 300), 3000, (1, 1)),
    ],
)
def test_sizes_that_take_several_blocks_and_tasks(rng, image, filters, kernel):
    assert_exact(rng, image, filters, kernel, PLAIN)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)])
def test_usual_depthwise_kernels(rng, size, stride):
    for image in (2, 7, 7, 48), (1, 9, 14, 21), (2, 60, 45, 40):
        sweep = stride, stride, 1, 1, size // 2, pick(rng, [0, size // 2])
        assert_exact(rng, image, image[-1], (size, size), sweep, depthwise=True)


def test_winograd_is_exact_on_whole_numbers(rng):
    for _ in range(25):
        image = pick(rng, [1, 3]), *rng.integers(8, 24, 2), pick(rng, [32, 45, 64, 150])
        sweep = 1, 1, 1, 1, pick(rng, [0, 1, 3]), pick(rng, [0, 1])
        assert_exact(rng, image, pick(rng, [32, 50, 64, 137]), (3, 3), sweep)


def test_winograd_s_error_comes_only_from_an_output_s_own_window(rng):
    x = held(rng.standard_normal((1, 15, 18, 40)) * 10 ** rng.uniform(-12, 12, (1, 15, 18, 1)))
    weight = rng.standard_normal((33, 3, 3, 40), np.float32)
    expected = reference(x, weight, SAME)
    largest = np.broadcast_to(abs(weight).max((1, 2), keepdims=True), weight.shape)
    bound = 2.0**-24 * 40 * reference(abs(x), largest, SAME)
    assert (abs(convolved(x, weight, SAME, expected.shape) - expected) <= bound).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_nan_and_infinity_reach_what_they_reach_directly(rng, value):
    x = held(rng.standard_normal((3, 9, 10, 32)))
    weight = rng.uniform(-0.3, 0.3, (32, 3, 3, 32)).astype(np.float32)
    clean = convolved(x, weight, SAME, x.shape)
    x[1, 4, 5:7, 7] = x[1, 0, 0, 1] = value
    actual = convolved(x, weight, SAME, x.shape)
    np.testing.assert_allclose(actual, reference(x, weight, SAME), 1e-3, 1e-3)
    assert_same_bits(actual[::2], clean[::2])


def test_a_row_does_not_depend_on_the_others(rng):
    x, weight = held(rng.standard_normal((1, 61, 700))), rng.standard_normal((90, 1, 1, 700))
    whole = convolved(x, weight, PLAIN, (1, 61, 90))
    for rows in slice(1), slice(17, 20), slice(50, 61):
        assert_same_bits(convolved(x[:, rows], weight, PLAIN, whole[:, rows].shape), whole[:, rows])


def test_an_epilogue_has_a_chain_s_bits(rng):
    for _ in range(200):
        channels, size = pick(rng, [(5, 1), (40, 1), (40, 3), (1, 3)])
        shape = 2, 7, 6, pick(rng, [32, 37, 80])
        inputs = shape[-1] if channels == 1 else channels
        x = held(rng.standard_normal((2, 6 + size, 5 + size, inputs)))
        weight = rng.standard_normal((shape[-1], size, size, channels))
        kinds = [shape[-1:], shape, (), (), (2, 1, 1, shape[-1])]
        values = [with_specials(rng, rng.standard_normal(each, np.float32)) for each in kinds]
        sources = [np.broadcast_to(held(each), shape) for each in values]
        usual = [("add", 1), ("add", 2), ("relu", -1), ("maximum", 3), ("minimum", 4), ("silu", -1)]
        nodes = []
        for op, other in usual:
            if rng.random() < 0.6 or (op == "silu" and not nodes):
                last = len(sources) + len(nodes) if nodes else 0
                if other > 0 and rng.random() < 0.3:
                    op, other = pick(rng, [op, "mul"]), int(rng.integers(6 + len(nodes)))
                swaps = other >= 0 and rng.random() < 0.3
                nodes.append(Node(op, FLOAT32, *((other, last) if swaps else (last, other))))
        product, output = convolved(x, weight, PLAIN, shape), [(shape, FLOAT32)]
        expected = run("elementwise", [product, *sources], output, tuple(nodes))
        actual = run("convolve_then", [x, packed(weight), *sources], output, tuple(nodes), *PLAIN)
        assert_same_values(actual, expected)


def test_views_that_do_not_fit_are_refused():
    x, weight, shape = held(np.ones((1, 4, 4, 6))), packed(np.ones((20, 1, 1, 6))), (1, 4, 4, 20)
    for image, panels, out, sweep in [
        (x[..., :5], weight, shape, PLAIN),
        (x[..., ::-1], weight, shape, PLAIN),
        (x, weight[:, ::-1], shape, PLAIN),
        (x, weight[:, :1], shape, PLAIN),
        (x, weight, (2, 4, 4, 20), PLAIN),
        (x.astype(np.float16), weight, shape, PLAIN),
        (x, weight, shape, (0, *PLAIN[1:])),
        (x, weight, shape, (*PLAIN[:5], 2**40)),
    ]:
        with pytest.raises(ValueError, match="convolve"):
            run("convolve", [image, panels], [(out, FLOAT32)], *sweep)
