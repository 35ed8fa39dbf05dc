import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server import local
from support.tensors import assert_same


def test_adding_one_tensor_to_each_row_of_another(k, s, rng):
    x, y = rng.standard_normal((4, 4), np.float32), rng.standard_normal(4, np.float32)
    for index in range(len(x)):
        s.copy_index("by hand", s.add(s.select_copy(x, 0, index), y), index)
    mapped = k.run(lambda p, x, y: p.map(lambda row: p.add(row, y), x), x, y)
    assert_same(mapped, x + y)
    assert_same(mapped, s["by hand"].numpy())
    assert_same(s.map(lambda row: s.add(row, y), s.put(x)).numpy(), mapped)
    assert_same(local.map(lambda row: local.add(row, y), x), mapped)


@pytest.mark.parametrize("shape", [(300, 20_000), (20_000, 3), (3, 1_500_000)])
def test_blocks_of_rows_equal_single_rows_bit_for_bit(k, rng, shape):
    def body(row):
        return (row * 1.1).softmax(0).cumsum(0)

    xs = rng.standard_normal(shape)
    mapped = k.map(body, xs)
    for index in {0, len(xs) - 1, *rng.integers(len(xs), size=10)}:
        assert_same(mapped[index], k.run(lambda p, row: body(row), xs[index]))


def test_several_inputs_and_outputs(k, rng):
    a, b = rng.integers(0, 99, (5, 7)), rng.integers(0, 99, 5)
    constant = np.arange(3)
    for xs in [(a, b), ((a, b),), ([a, b],)]:
        outputs = k.map(lambda x, y: (x * y, x.topk(2)[0], x[::3], y, constant), *xs)
        expected = a * b[:, None], -np.sort(-a)[:, :2], a[:, ::3], b, np.tile(constant, (5, 1))
        for actual, wanted in zip(outputs, expected, strict=True):
            assert_same(actual, wanted)


def test_a_list_of_rows_is_one_tensor(k):
    for rows in ([np.arange(2), np.arange(2)], [[0, 1], [0, 1]], ((0, 1), (0, 1))):
        assert k.map(lambda row: row + 1, rows).tolist() == [[1, 2], [1, 2]]


def test_nested_maps_capture_from_every_level(k, rng):
    xs, ys = rng.integers(0, 9, (40, 300, 200)), rng.integers(0, 9, (3, 200))

    def program(p, xs, ys):
        def outer(x):
            first = x[0] * 2
            shifted = p.map(
                lambda row: p.slice_scatter(row + first + (ys[1] + 1), row[:5], 0, -5), x
            )
            return shifted, p.map(lambda y: x @ y, ys)

        return p.map(outer, xs)

    shifted, products = k.run(program, xs, ys)
    expected = xs + 2 * xs[:, :1] + ys[1] + 1
    expected[..., -5:] = xs[..., :5]
    assert_same(shifted, expected)
    assert_same(products, np.einsum("brc,yc->byr", xs, ys))


def test_maps_nest_without_a_builder(k):
    xs, ys = np.arange(2), np.arange(3)
    for runner in (k, local):
        products = runner.map(lambda x, runner=runner: runner.map(lambda y: x * y, ys), xs)
        assert_same(products, np.outer(xs, ys))


def test_zero_rows_keep_the_body_s_shape_and_dtype(k):
    assert_same(
        k.map(lambda row: row.cumsum(0)[1:], np.zeros((0, 4), bool)), np.zeros((0, 3), "i8")
    )
    assert k.map(lambda row: row + 1, np.zeros((2**40, 0))).shape == (2**40, 0)


@pytest.mark.slow
def test_a_body_s_intermediates_exist_for_a_few_rows_at_a_time(counted):
    column = np.ones((1000, 1), np.float32)
    xs = np.arange(200, dtype=np.float32).reshape(20, 10)
    mapped = counted.run(
        lambda p, xs: p.map(lambda r: p.map(lambda x: (column * x * column.T)[5, 5], r), xs), xs
    )
    assert_same(mapped, xs)


def test_the_depth_limit(k):
    def nest(p, x, depth):
        return p.map(lambda row: nest(p, row, depth - 1), x) if depth else x + 1

    x = np.arange(2**16).reshape((2,) * 16)
    assert_same(k.run(lambda p, x: nest(p, x, 8), x), x + 1)
    with pytest.raises(kw.InvalidArgument, match="limit of 8"):
        k.run(lambda p, x: nest(p, x, 9), x)


def leak_a_row(p, x):
    rows = []
    p.map(lambda row: rows.append(row) or row, x)
    return rows[0]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda p, x: p.map(lambda row: row.cumsum(3), x), r"^map: step 0 \(cumsum\): dim is 3"),
        (lambda p, x: p.map(lambda a, b: a, x, x[:1]), "first sizes must be equal"),
        (lambda p, x: p.map(lambda row: row, x[0, 0]), "rank 0"),
        (lambda p, x: p.map(lambda row: None, x), "no outputs"),
        (lambda p, x: p.map(lambda row: p.copy_index("t", row), x), "can't write"),
        (leak_a_row, "outside its program, loop body or branch"),
    ],
)
def test_refused(s, program, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        s.run(program, np.zeros((2, 3)))
    assert s.names() == []
