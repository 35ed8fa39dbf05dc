"""A flip has negative strides, and an expansion or a constant has strides of 0. Both are views."""

import numpy as np
import pytest

from support.tensors import assert_same
from support.vulkan import require_device

# Large enough for a reply or a kept result to read a session's tensor in place.
SHAPE = (600, 512)

VIEWS = {
    "flip rows": (lambda p, x: p.flip(x, [0]), lambda x: x[::-1]),
    "flip both": (lambda p, x: p.flip(x, [0, 1]), lambda x: x[::-1, ::-1]),
    "flip twice": (lambda p, x: p.flip(p.flip(x, [0]), [0]), lambda x: x),
    "expand a row": (lambda p, x: p.expand(x[:1], SHAPE), lambda x: np.broadcast_to(x[:1], SHAPE)),
    "expand a flip": (
        lambda p, x: p.expand(p.flip(x[:, :1], [0]), SHAPE),
        lambda x: np.broadcast_to(x[::-1, :1], SHAPE),
    ),
    "full": (
        lambda p, x: p.full(SHAPE, x[-1, 0], dtype="int32"),
        lambda x: np.full(SHAPE, x[-1, 0]),
    ),
}


@pytest.fixture(params=["cpu", pytest.param("vulkan", marks=pytest.mark.slow)])
def device(request, k):
    require_device(k, request.param)
    return request.param


@pytest.fixture
def x(s, device, rng):
    array = rng.integers(-99, 99, SHAPE, np.int32)
    s.put(array, "x", device)
    return array


@pytest.fixture(params=VIEWS)
def view(request):
    return VIEWS[request.param]


@pytest.mark.parametrize("keep", [False, True])
def test_as_outputs_that_outlive_a_write(s, x, view, keep):
    ours, theirs = view
    results = s.run(lambda p: [ours(p, p["x"]), ours(p, p["x"] + 1)], keep=keep)
    s.copy_index("x", x[5], 0)
    s.copy_index("x", x[5], SHAPE[0] - 1)
    for result, expected in zip(results, [theirs(x), theirs(x + 1)], strict=True):
        assert_same(np.asarray(result), expected)
        assert_same(np.asarray(s.reshape(result, [-1])), expected.ravel())


def test_put_stores_every_element(s, x, view):
    ours, theirs = view
    s.run(lambda p: p.put(ours(p, p["x"] + 1), "y"))
    s.copy_index("y", x[5], 1)
    expected = theirs(x + 1).copy()
    expected[1] = x[5]
    assert_same(s["y"].numpy(), expected)


@pytest.mark.parametrize("index", [0, SHAPE[0] - 1])
def test_a_later_write_changes_no_view(s, x, view, index):
    ours, theirs = view

    def program(p):
        before = ours(p, p["x"])
        p.copy_index("x", before[7] + 1, index)
        return before

    assert_same(s.run(program, keep=False), theirs(x))


def test_a_row_is_replaced_by_its_own_flip(s, x):
    s.run(lambda p: p.copy_index("x", p.flip(p["x"][3], [0]), 3))
    assert_same(s["x"][3].numpy(), x[3, ::-1])


def test_as_the_rows_of_a_map_and_in_its_body(s, x, view):
    ours, theirs = view

    def body(p, row):
        backward = p.flip(row, [0])
        return (
            backward,
            p.expand(backward[:2], [3, 2]),
            p.cat([row.cumsum(0), p.ones(1, dtype="int8")]),
        )

    flipped, expanded, joined = s.run(
        lambda p: p.map(lambda row: body(p, row), ours(p, p["x"])), keep=False
    )
    rows = theirs(x)
    assert_same(flipped, rows[:, ::-1])
    assert_same(expanded, rows[:, None, :-3:-1].repeat(3, 1))
    assert_same(joined, np.pad(rows.cumsum(1), [(0, 0), (0, 1)], constant_values=1))


def test_every_primitive_reads_them(s, x, view):
    ours, theirs = view

    def program(p, t):
        square, ids = t[:40, :40], t[:40, :40] % 40
        real = p.flip(p.flip(square, [0, 1]).to("float32") / 64, [0, 1])
        return [
            *(t * t, t.sum(0), t.argmax(1), t.cumsum(0), t.T @ t[:, :3], square @ square),
            *(*t.topk(3), *square.sort(0), p.searchsorted(square.sort()[0], square)),
            *(p.gather(square, 0, ids), p.scatter_add(square, 1, ids, square), t[ids[0]]),
            *(p.softmax(real, 0), p.scaled_dot_product_attention(real, real, real)),
        ]

    actual = s.run(lambda p: program(p, ours(p, p["x"])), keep=False)
    for result, expected in zip(actual, s.run(program, theirs(x).copy(), keep=False), strict=True):
        np.testing.assert_allclose(result, expected, 0, 1e-4)
