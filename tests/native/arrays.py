"""Random arrays in awkward layouts, and a way to run a primitive on several kinds of machine."""

import ctypes
import math
import mmap

import numpy as np
import pytest
import torch

from kernelwire.dtypes import BFLOAT16, BOOL, FLOATS, UINT8
from kernelwire_server._native import BufferPool, Cancel, Engine
from kernelwire_server.devices.cpu import view_of

# With no cache every output is streamed, and with a vast one none is.
ENGINES = [
    Engine(threads, BufferPool(1 << 30), cache_bytes)
    for threads, cache_bytes in [(1, None), (2, 0), (7, 1 << 40), (5, 0)]
]
LIBC = ctypes.CDLL(None)
PROT_NONE = 0


def each(name, values):
    return pytest.mark.parametrize(name, values, ids=str)


def seeded(*parts):
    return np.random.default_rng(list(repr(parts).encode()))


def pick(rng, options):
    return options[rng.integers(len(options))]


def fenced(shape, dtype, gap=0):
    """An array that ends `gap` bytes before a page that can't be touched, amid 0xAB bytes."""
    nbytes = math.prod(shape) * dtype.itemsize + gap
    pages = -(-nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), UINT8)
    for fence in (0, pages + 1):
        address = ctypes.c_void_p(memory.ctypes.data + fence * mmap.PAGESIZE)
        assert LIBC.mprotect(address, mmap.PAGESIZE, PROT_NONE) == 0
    inside = memory[mmap.PAGESIZE : -mmap.PAGESIZE]
    inside[:] = 0xAB
    return inside[inside.size - nbytes : inside.size - gap].view(dtype).reshape(shape)


def random_values(rng, shape, dtype):
    """Standard normal floats, integers of the whole range, and bools that are any byte."""
    if dtype in FLOATS:
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    if dtype == BOOL:
        return np.asarray(random_bits(rng, shape, UINT8) * (rng.random(shape) < 0.5)).view(BOOL)
    return random_bits(rng, shape, dtype)


def random_bits(rng, shape, dtype):
    count = math.prod(shape) * dtype.itemsize
    return np.frombuffer(bytearray(rng.bytes(count)), dtype).reshape(shape)


def with_specials(rng, array):
    """Floats with NaNs, infinities and both zeros among them."""
    if array.dtype in FLOATS:
        specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]).astype(array.dtype)
        return np.where(rng.random(array.shape) < 0.2, rng.choice(specials, array.shape), array)
    return array


def random_shape(rng, most=20_000):
    """Rank 0 to 5, with sizes on both sides of every vector width."""
    sizes = (1, 1, 2, 3, 3, 4, 5, 7, 8, 15, 16, 17, 31, 33, 64, 65, 130, 515, 1031, 4100)
    while True:
        shape = tuple(pick(rng, sizes) for _ in range(pick(rng, (0, 1, 2, 2, 2, 3, 3, 4, 5))))
        if math.prod(shape) <= most:
            return (*shape, 0) if rng.random() < 0.02 else shape


def laid_out(rng, array):
    """The same bits in a random layout: permuted, stepped, reversed, padded or unaligned."""
    rank = array.ndim
    order = rng.permutation(rank) if rng.random() < 0.3 else np.arange(rank)
    steps, pads = [1] * rank, [0] * rank
    if rank and rng.random() < 0.5:
        steps[pick(rng, (-1, rng.integers(rank)))] = pick(rng, (2, 3, 4, 9, -1, -1, -2))
    if rank and rng.random() < 0.4:
        pads[pick(rng, (-1, rng.integers(rank)))] = pick(rng, (1, 1, 2, 13))
    sizes = [array.shape[d] for d in order]
    stored = [size * abs(step) + pad for size, step, pad in zip(sizes, steps, pads, strict=True)]
    memory = fenced(stored, array.dtype, gap=pick(rng, (0, 0, 0, 1)))
    index = [slice(pad + max(step - 1, 0), None) for step, pad in zip(steps, pads, strict=True)]
    view = memory[(*index, ...)][(*(slice(None, None, step) for step in steps), ...)]
    view = view.transpose(np.argsort(order))
    bits(view)[...] = bits(array)
    return view


def broadcast_operand(rng, shape, make):
    """`make(some_shape)` in a random layout, broadcast to `shape` along random dimensions."""
    chance = pick(rng, (0, 0, 0.4, 1))
    stored = tuple(1 if rng.random() < chance else size for size in shape)
    return np.broadcast_to(laid_out(rng, make(stored)), shape)


def bits(array):
    return array.view(f"u{array.itemsize}")


def run(primitive, inputs, outputs, *options):
    """The outputs, given as (shape, dtype), which must have the same bits on every engine."""
    results = []
    for engine, gap in zip(ENGINES, (0, 24, 3, 1), strict=True):
        arrays = [fenced(shape, dtype, gap) for shape, dtype in outputs]
        getattr(engine, primitive)(*map(view_of, [*inputs, *arrays]), *options, Cancel())
        results.append(arrays)
    # Of two NaN operands, a streamed loop may pass on the other one.
    compare = (
        assert_same_values if primitive in ("elementwise", "convolve_then") else assert_same_bits
    )
    for others in results[1:]:
        for other, first in zip(others, results[0], strict=True):
            compare(other, first)
    return results[0] if len(outputs) > 1 else results[0][0]


def to_torch(array):
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(np.array(bits(array) != 0 if array.dtype == BOOL else array, order="C"))


def from_torch(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(BFLOAT16)
    return tensor.numpy()


def torch_cast(array, dtype):
    return from_torch(to_torch(array).to(getattr(torch, dtype.name)))


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if not np.array_equal(bits(actual), bits(expected)):
        np.testing.assert_array_equal(bits(actual), bits(expected))


def assert_same_values(actual, expected):
    """The same bits, except that any NaN will do for a NaN."""
    if expected.dtype in FLOATS:
        with np.errstate(invalid="ignore"):
            actual = np.where(np.isnan(actual) & np.isnan(expected), expected, actual)
    assert_same_bits(actual, expected)
