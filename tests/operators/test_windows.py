"""Convolution and pooling against PyTorch, errors included."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import kernelwire as kw
from support.tensors import FLOATS, assert_same, assert_within, pick, random_array, to_torch

ROUNDS = 40


def numbers(rng, rank, options):
    return pick(rng, [pick(rng, options), tuple(pick(rng, options) for _ in range(rank))])


def image(rng, rank, channels, dtype):
    sizes = [pick(rng, [1, 2, 5, 8, 13, 60 // rank]) for _ in range(rank)]
    return random_array(rng, (*pick(rng, [(), (1,), (3,), (3,), (0,)]), channels, *sizes), dtype)


def both(ops, name, *arguments, **options):
    """Ours and PyTorch's in float64, or None if both refuse."""
    wide = [to_torch(each).double() if isinstance(each, np.ndarray) else each for each in arguments]
    try:
        theirs = getattr(functional, name)(*wide, **options)
    except RuntimeError:
        with pytest.raises(kw.InvalidArgument):
            getattr(ops, name)(*arguments, **options)
        return None
    return getattr(ops, name)(*arguments, **options), theirs


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolutions(ops, rng):
    for _ in range(ROUNDS):
        rank, dtype, groups = pick(rng, [1, 2, 2, 3]), pick(rng, FLOATS), pick(rng, [1, 1, 2, 3])
        channels, filters = pick(rng, [1, 2, 5]), groups * pick(rng, [1, 4, 9])
        x = image(rng, rank, channels * groups, dtype)
        kernel = [pick(rng, [1, 2, 3]) for _ in range(rank)]
        weight = random_array(rng, (filters, channels, *kernel), dtype)
        bias = pick(rng, [None, random_array(rng, (filters,), dtype)])
        padding = pick(rng, ["same", "valid", *[numbers(rng, rank, [0, 1, 4])] * 4])
        options = {"stride": numbers(rng, rank, [1, 1, 2, 3]), "padding": padding, "groups": groups}
        options["dilation"] = numbers(rng, rank, [1, 1, 2])
        if x.size and (results := both(ops, f"conv{rank}d", x, weight, bias, **options)):
            assert_within(*results, dtype, 1e-11 if dtype == "float64" else 1e-3)


def test_depthwise_convolutions(ops, rng):
    for _ in range(ROUNDS):
        rank, channels = pick(rng, [1, 2, 2]), pick(rng, [8, 16, 35])
        weight = random_array(rng, (channels, 1, *[pick(rng, [1, 3, 3, 4, 5])] * rank), "float32")
        x, bias = image(rng, rank, channels, "float32"), random_array(rng, (channels,), "float32")
        options = {name: numbers(rng, rank, [1, 1, 1, 2]) for name in ("stride", "dilation")}
        options |= {"padding": numbers(rng, rank, [0, 1, 1, 3]), "groups": channels}
        if x.size and (results := both(ops, f"conv{rank}d", x, weight, bias, **options)):
            assert_within(*results, "float32", 1e-3)


def test_a_large_layer_whose_weight_is_an_input(ops, rng):
    x, weight = (
        rng.integers(-4, 5, each).astype("f") for each in [(2, 37, 15, 16), (41, 37, 3, 3)]
    )
    for stride in 1, (1, 2):
        ours, theirs = both(ops, "conv2d", x, weight, None, stride=stride, padding=2)
        assert_same(ours, theirs.float())


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling(ops, rng, kind):
    for _ in range(2 * ROUNDS):
        rank, dtype = pick(rng, [2, 2, 3]), pick(rng, FLOATS + ["int16"] * (kind == "max"))
        x, kernel = image(rng, rank, 2, dtype), numbers(rng, rank, [1, 2, 2, 3, 3, 13])
        options = {"stride": pick(rng, [None, numbers(rng, rank, [1, 2, 3])])}
        options |= {"padding": numbers(rng, rank, [0, 0, 1]), "ceil_mode": pick(rng, [False, True])}
        if kind == "max":
            options["dilation"] = numbers(rng, rank, [1, 1, 2])
        else:
            options["count_include_pad"] = pick(rng, [False, True])
            options["divisor_override"] = pick(rng, [None, None, 3])
        # In three dimensions alone, PyTorch refuses an average over more than the unpadded input.
        if (kind, rank) == ("avg", 3) and np.any(np.array(x.shape[-3:]) < kernel):
            continue
        if results := both(ops, f"{kind}_pool{rank}d", x, kernel, **options):
            ours, theirs = results
            if kind == "avg":
                assert_within(ours, theirs, dtype, 1e-11 if dtype == "float64" else 1e-3)
            else:
                lowest = -np.inf if dtype in FLOATS else np.iinfo(dtype).min
                assert_same(ours, theirs.clamp(min=lowest).to(getattr(torch, dtype)))


def test_nan_wins_a_window(ops):
    x = np.array([[[1, np.nan, 2, 3]]], np.float32)
    assert_same(ops.max_pool2d(x, (1, 2)), np.array([[[np.nan, 3]]], np.float32))


X, W = np.ones((1, 4, 5, 5), np.float32), np.ones((2, 4, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ops: ops.conv2d(X[0, 0], W), "it must have 3 dimensions"),
        (lambda ops: ops.conv2d(X, W[:, :2]), "input must have 2 channels"),
        (lambda ops: ops.conv2d(X, W[:, :1], groups=4), "groups must divide"),
        (lambda ops: ops.conv2d(X, W, groups=0), "groups must be positive"),
        (lambda ops: ops.conv2d(X, W, W[0, 0, 0]), r"bias, which is \[3\]"),
        (lambda ops: ops.conv2d(X, W.astype("f2")), "they must have one dtype"),
        (lambda ops: ops.conv2d(X, W, stride=(1, 1, 1)), r"stride is \[1, 1, 1\]"),
        (lambda ops: ops.conv2d(X, W, dilation=2**62), "must fit in the padded input"),
        (lambda ops: ops.conv2d(X, W, padding=2**62), "overflows"),
        (lambda ops: ops.conv2d(X, W, padding="full"), "padding is 'full'"),
        (lambda ops: ops.max_pool2d(X, ()), r"kernel_size is \[\]"),
        (lambda ops: ops.max_pool2d(X, 2, padding=2), "at most half"),
        (lambda ops: ops.avg_pool2d(X, 2, divisor_override=0), "can't be 0"),
    ],
)
def test_refusals(ops, call, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        call(ops)
