"""Seeded tensors in the layouts that users hold, and comparisons with PyTorch."""

import ml_dtypes
import numpy as np
import torch

FLOATS = ["float16", "bfloat16", "float32", "float64"]
NUMBERS = ["uint8", "int8", "int16", "int32", "int64", *FLOATS]
COMMON = ["bool", *NUMBERS]
ALL = [*COMMON, "uint16", "uint32", "uint64"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_shape(rng, least_rank=0, most_rank=4):
    """Mostly small and odd, sometimes empty, sometimes large enough for several threads."""
    rank = rng.integers(least_rank, most_rank + 1)
    shape = [pick(rng, [0, *[1, 2, 3, 5, 7, 8, 17] * 3]) for _ in range(rank)]
    if rank and rng.random() < 0.2:
        shape[rng.integers(rank)] = 1
        shape[rng.integers(rank)] = int(rng.integers(30, 31 + 300_000 // max(np.prod(shape), 1)))
    return tuple(shape)


def broadcastable(rng, shape):
    tail = shape[rng.integers(len(shape) + 1) :] if rng.random() < 0.4 else shape
    return tuple(1 if rng.random() < 0.25 else size for size in tail)


def random_array(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.name in FLOATS:
        values = rng.standard_normal(shape) * 3
    elif dtype.name == "bool":
        values = rng.random(shape) < 0.5
    else:
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
    return _laid_out(rng, np.asarray(values).astype(dtype))


def _laid_out(rng, array):
    layout = rng.integers(8)
    if layout == 0:
        return array.copy(order="F")
    if layout == 1 and array.ndim:
        return np.repeat(array[..., ::-1], 2, axis=-1)[..., ::-2]
    if layout == 2:
        unaligned = np.frombuffer(b"\0" + array.tobytes(), np.uint8)[1:]
        return unaligned.view(array.dtype).reshape(array.shape)
    if layout == 3 and array.dtype.name != "bfloat16":
        return array.astype(array.dtype.newbyteorder())
    return array


def to_torch(value):
    if not isinstance(value, np.ndarray):
        return value
    array = np.array(value, value.dtype.name, order="C")
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def assert_same(actual, expected):
    """Equal in dtype, shape and values. NaN equals NaN."""
    expected = to_numpy(expected) if torch.is_tensor(expected) else np.asarray(expected)
    assert isinstance(actual, np.ndarray)
    assert (actual.dtype.name, actual.shape) == (expected.dtype.name, expected.shape)
    if actual.dtype.name == "bfloat16":
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)


def assert_within(actual, exact, dtype, slack):
    """`actual` is the float64 tensor `exact`, give or take `slack`, rounded to `dtype`."""
    assert (actual.dtype.name, actual.shape) == (dtype, tuple(exact.shape))
    limits = ml_dtypes.finfo(dtype)
    exact = exact.numpy()
    allowed = np.asarray(slack) + float(limits.eps) * np.abs(exact) + float(limits.tiny)
    assert (np.abs(actual.astype(np.float64) - exact) <= allowed).all()
