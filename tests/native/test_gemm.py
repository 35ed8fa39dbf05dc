"""Engine.gemm against NumPy, on shapes and layouts that reach every method and every edge."""

import ctypes
import itertools
import mmap

import ml_dtypes
import numpy as np
import pytest

from kernelwire import dtypes
from kernelwire.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS, INT8, INT32, INT64
from kernelwire_server._native import BufferPool, Cancel, Engine, OverBudget, Stopped
from kernelwire_server.devices.cpu import view_of
from native.arrays import torch_cast

DTYPES = (dtypes.UINT8, *dtypes.SIGNED, *FLOATS)
LAYOUTS = ("dense", "transposed", "padded", "stepped", "reversed", "unaligned")
ENGINES = {threads: Engine(threads, BufferPool(1 << 30)) for threads in (1, 2, 7)}

# (batch, m, k, n)
SHAPES = {
    "scalars": (70, 1, 1, 1),
    "tiny": (203, 3, 5, 2),
    "tiny, several squares": (41, 7, 9, 10),
    "small, in place": (9, 16, 16, 32),
    "small, with edges": (5, 13, 35, 19),
    "several blocks": (2, 53, 790, 205),
    "several tasks down": (1, 601, 20, 40),
    "tasks that share b": (1, 230, 790, 205),
    "tasks that share a": (1, 19, 400, 700),
    "tall": (2, 1100, 3, 3),
    "tall, with edges": (1, 700, 7, 5),
    "wide and shallow": (2, 7, 2, 4200),
    "wide, with a tiny a": (2, 3, 13, 450),
    "one shallow row": (2, 1, 13, 2100),
    "one row": (3, 1, 131, 2100),
    "few rows": (2, 3, 2077, 45),
    "one column": (2, 301, 70, 1),
    "few columns": (1, 2100, 33, 4),
    "dot product in slabs": (2, 1, 300_001, 1),
    "blocked in slabs": (2, 17, 14_000, 21),
}

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
each_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def gemm(a, b, engine=ENGINES[2], cancel=None, out=None):
    if out is None:
        out = np.full((*a.shape[:-1], b.shape[-1]), 77, a.dtype)
    engine.gemm(view_of(a), view_of(b), view_of(out), cancel or Cancel())
    return out


def random_array(rng, shape, dtype):
    if dtype in FLOATS:
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def factors(shape, dtype):
    *batch, m, k, n = shape
    rng = np.random.default_rng(shape)
    return random_array(rng, (*batch, m, k), dtype), random_array(rng, (*batch, k, n), dtype)


def laid_out(array, layout):
    """The same values in another layout. Gaps hold bytes that are NaN as any float."""
    *batch, rows, columns = array.shape

    def poisoned(*shape, offset=0):
        memory = np.full(np.prod([*batch, *shape]) * array.itemsize + offset, 0xFF, np.uint8)
        return memory[offset:].view(array.dtype).reshape(*batch, *shape)

    view = {
        "dense": lambda: poisoned(rows, columns),
        "transposed": lambda: poisoned(columns, rows).swapaxes(-1, -2),
        "padded": lambda: poisoned(rows + 1, columns + 3)[..., 1:, 1:-2],
        "stepped": lambda: poisoned(rows, 2 * columns)[..., ::2],
        "reversed": lambda: poisoned(rows, columns)[::-1, ..., ::-1, :],
        "unaligned": lambda: poisoned(rows, columns, offset=1),
    }[layout]()
    view[...] = array
    return view


def product(a, b):
    """`@` would start BLAS threads, which crawl on a busy machine."""
    return np.einsum("...mk,...kn->...mn", a, b)


def checker(a, b):
    """Asserts that a result is exact or, for floats, within the documented bound."""
    if a.dtype not in FLOATS:
        expected = product(a, b)
        return lambda result: np.testing.assert_array_equal(result, expected)
    wide_a, wide_b = a.astype(FLOAT64), b.astype(FLOAT64)
    exact, depth = product(wide_a, wide_b), a.shape[-1]
    # Rounding errors rarely line up, so random sums are held to a far smaller multiple.
    roundings = min(depth, 16)
    summing = roundings * np.finfo(FLOAT64 if a.dtype == FLOAT64 else FLOAT32).eps
    info = ml_dtypes.finfo(a.dtype)
    allowed = summing * product(abs(wide_a), abs(wide_b)) + float(info.eps) / 2 * abs(exact)
    allowed += float(info.smallest_subnormal)

    def check(result):
        assert (abs(result.astype(FLOAT64) - exact) <= allowed).all()

    return check


@each_dtype
@each_shape
def test_every_layout(shape, dtype):
    a, b = factors(shape, dtype)
    check = checker(a, b)
    pairs = [*zip(LAYOUTS, LAYOUTS, strict=True), ("dense", "transposed"), ("transposed", "dense")]
    for a_layout, b_layout in pairs:
        check(gemm(laid_out(a, a_layout), laid_out(b, b_layout)))


@each_dtype
def test_random_shapes_and_layouts(dtype):
    rng = np.random.default_rng(dtypes.ALL.index(dtype))
    for _ in range(150):
        shape = tuple(int(2 ** rng.uniform(0, most)) for most in (4, 6.5, 9.5, 6.5))
        a, b = factors(shape, dtype)
        checker(a, b)(gemm(*(laid_out(array, rng.choice(LAYOUTS)) for array in (a, b))))


@pytest.mark.parametrize("dtype", [FLOAT32, INT64], ids=str)
def test_every_edge_of_a_tile(dtype):
    for m, n in itertools.product(range(1, 14), range(1, 67)):
        a, b = factors((2, m, 37, n), dtype)
        checker(a, b)(gemm(a, b))


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT64], ids=str)
def test_every_tiny_size(dtype):
    for sizes in itertools.product(range(1, 9), repeat=3):
        a, b = factors((19, *sizes), dtype)
        checker(a, b)(gemm(a, b))


@pytest.mark.parametrize("sizes", [(2, 3, 4), (1, 50, 60), (9, 20, 11), (1, 20_000, 30)])
@pytest.mark.parametrize(
    ("a_batch", "b_batch"),
    [((), ()), ((3, 1), (1, 4)), ((2, 1, 3), (2, 2, 1)), ((37, 1), (1, 2)), ((5,), (1,))],
)
def test_batch_dimensions_that_broadcast(a_batch, b_batch, sizes):
    m, k, n = sizes
    rng = np.random.default_rng(0)
    a = random_array(rng, (*a_batch, m, k), FLOAT32)
    b = random_array(rng, (*b_batch, k, n), FLOAT32)
    batch = np.broadcast_shapes(a_batch, b_batch)
    checker(a, b)(gemm(np.broadcast_to(a, (*batch, m, k)), np.broadcast_to(b, (*batch, k, n))))


@each_shape
@pytest.mark.parametrize("axis", [-1, -2])
def test_rows_and_columns_that_broadcast(shape, axis):
    a, b = (np.broadcast_to(x.take([0], axis), x.shape) for x in factors(shape, INT32))
    checker(a, b)(gemm(a, b))


@each_float
@each_shape
@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_bits_depend_on_neither_threads_nor_batch(shape, dtype, layout):
    a, b = factors(shape, dtype)
    b = laid_out(b, layout)
    together = gemm(a, b, ENGINES[1])
    for engine in ENGINES.values():
        assert gemm(a, b, engine).tobytes() == together.tobytes()
        assert gemm(a[-1], b[-1], engine).tobytes() == together[-1].tobytes()


@each_float
@each_shape
@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_nan_and_infinity_reach_their_own_results_only(shape, dtype, layout):
    a, b = factors(shape, dtype)
    a[0, -1, -1] = np.inf
    b[0, -1, 0] = 0
    b[-1, 0, -1] = np.nan
    result = gemm(a, laid_out(b, layout)).astype(FLOAT64)
    with np.errstate(invalid="ignore"):
        expected = product(a.astype(FLOAT64), b.astype(FLOAT64))
    for kind in (np.isnan, np.isposinf, np.isneginf):
        np.testing.assert_array_equal(kind(result), kind(expected))


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
@each_shape
def test_sixteen_bit_floats_round_once(shape, dtype):
    # Sums of small integers are exact in float32, in any order.
    a, b = ((x % 5 - 2).astype(FLOAT64) for x in factors(shape, INT8))
    expected = product(a, 8 * b + 1).astype(dtype)
    assert (gemm(a.astype(dtype), (8 * b + 1).astype(dtype)) == expected).all()


def check_casts(a, b, dtype, layouts):
    """A product of any dtypes has the bits that it has after casts that keep the layouts."""
    cast = [torch_cast(array, dtype) for array in (a, b)]
    expected = gemm(*map(laid_out, cast, layouts))
    actual = gemm(*map(laid_out, (a, b), layouts), out=np.empty_like(expected))
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("stored", [FLOAT16, BFLOAT16, INT8, dtypes.UINT8, FLOAT64], ids=str)
@each_shape
def test_a_table_is_cast_as_it_is_read(shape, stored):
    (a, b), (narrow_a, narrow_b) = factors(shape, FLOAT32), factors(shape, stored)
    for layouts in itertools.product(["dense", "transposed"], repeat=2):
        check_casts(a, narrow_b, FLOAT32, layouts)
        check_casts(narrow_a, b, FLOAT32, layouts)


@each_dtype
def test_any_dtypes_are_cast_as_they_are_read(dtype):
    rng = np.random.default_rng(dtypes.ALL.index(dtype))
    for _ in range(150):
        batch, m, k, n = (int(2 ** rng.uniform(0, most)) for most in (3, 6.5, 10, 7))
        first, second = (dtypes.ALL[i] for i in rng.integers(len(dtypes.ALL), size=2))
        if (first, second, dtype) == (BFLOAT16, BFLOAT16, FLOAT32):
            continue  # See the next test.
        a = (rng.random((batch, m, k)) * 3).astype(first)
        b = (rng.random((batch, k, n)) * 3).astype(second)
        check_casts(a, b, dtype, rng.choice(LAYOUTS, 2))


@each_shape
def test_bfloat16_factors_give_unrounded_float32_sums(shape):
    # The processor's dot product of pairs may sum them in an order of its own.
    a, b = factors(shape, BFLOAT16)
    out = np.empty((*a.shape[:-1], b.shape[-1]), FLOAT32)
    checker(a.astype(FLOAT32), b.astype(FLOAT32))(gemm(a, b, out=out))


@pytest.mark.parametrize("depth", [31, 32, 33, 385, 386, 801])
def test_an_infinity_at_the_end_of_bfloat16_factors_meets_no_padding(depth):
    for a_layout, b_layout in itertools.product(["padded", "transposed"], repeat=2):
        a, b = np.ones((1, 20, depth), BFLOAT16), np.ones((1, depth, 37), BFLOAT16)
        a[..., -1] = b[:, -1] = np.inf
        assert np.isposinf(gemm(laid_out(a, a_layout), laid_out(b, b_layout))).all()


@pytest.mark.parametrize("stored", [FLOAT16, INT8, INT32], ids=str)
@pytest.mark.parametrize("rows", [1, 40])
def test_a_cast_takes_no_copy(stored, rows):
    queries, table = np.ones((rows, 300), FLOAT32), np.ones((10_000, 300), stored)
    assert (gemm(queries, table.T, Engine(2, BufferPool(1 << 20))) == 300).all()


def test_a_long_sum_does_not_stall():
    # Term by term, a float32 sum of ones stops growing at 2^24.
    ones = np.broadcast_to(np.float32(1), (1, 1 << 25))
    assert gemm(ones, ones.T).item() == 1 << 25


@each_dtype
def test_no_depth_gives_zeros(dtype):
    result = gemm(np.empty((3, 700, 0), dtype), np.empty((3, 0, 600), dtype))
    assert result.shape == (3, 700, 600)
    assert not result.view(np.uint8).any()


def between_guard_pages(array, at_end):
    """A copy that touches a page which may be neither read nor written."""
    inner = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (0, mmap.PAGESIZE + inner):
        address = ctypes.c_void_p(memory.ctypes.data + guard)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (inner - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("dtype", [INT8, FLOAT16, FLOAT32, FLOAT64], ids=str)
@each_shape
def test_nothing_outside_the_operands_is_touched(shape, dtype):
    a, b = factors(shape, dtype)
    check = checker(a, b)
    for at_end, a_axis, b_axis in itertools.product([False, True], [1, 2], [1, 2]):
        left = between_guard_pages(a.swapaxes(1, a_axis), at_end).swapaxes(1, a_axis)
        right = between_guard_pages(b.swapaxes(1, b_axis), at_end).swapaxes(1, b_axis)
        out = between_guard_pages(np.zeros((*a.shape[:2], b.shape[2]), dtype), at_end)
        check(gemm(left, right, out=out))


@pytest.mark.parametrize("layout", ["dense", "transposed"])
@pytest.mark.parametrize(("m", "k", "n"), [(2, 3, 2), (1, 64, 64), (7, 20, 33), (70, 70, 70)])
def test_offsets_past_32_bits(m, k, n, layout):
    a, b = factors((3, m, k, n), INT8)
    # Only the pages that are written take memory.
    memory = np.frombuffer(mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE), INT8)
    line = (4 << 30) // max(k, n)
    strides = (4096, line, 1) if layout == "dense" else (4096, 1, line)
    spread = np.lib.stride_tricks.as_strided(memory, b.shape, strides)
    spread[...] = b
    checker(a, b)(gemm(a, spread))


@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 64), (50, 50), (1000, 1000)])
@pytest.mark.parametrize("threads", [1, 2])
def test_one_endless_product_stops_at_its_deadline(m, n, threads):
    depth = 1 << 44
    a = np.broadcast_to(np.ones((m, 1), FLOAT32), (m, depth))
    b = np.broadcast_to(np.ones(n, FLOAT32), (depth, n))
    with pytest.raises(Stopped):
        gemm(a, b, ENGINES[threads], Cancel(0.01))


def test_scratch_is_bounded_charged_and_returned():
    a, b = factors((1, 1200, 1100, 1300), FLOAT16)
    with pytest.raises(OverBudget):
        gemm(a, b, Engine(2, BufferPool(64 << 10)))
    pool = BufferPool(2 << 20)
    checker(a[:, ::99], b)(gemm(a, laid_out(b, "transposed"), Engine(2, pool))[:, ::99])
    assert pool.in_use == 0
