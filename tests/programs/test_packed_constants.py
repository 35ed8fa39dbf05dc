"""A function's matrices are packed for their products, and held once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelwire as kw
from support.processes import ServerProcess
from support.tensors import assert_same, pick

MIB = 1 << 20


def whole_numbers(rng, *shape):
    return rng.integers(-4, 5, shape).astype(np.float32)


@pytest.fixture
def fresh():
    with ServerProcess("--memory-limit", "256MiB") as server, kw.connect(server.address) as k:
        yield k


def held(k):
    return round(k.info().memory["functions"] / MIB)


def test_products_of_any_size_and_orientation(k, rng):
    for _ in range(40):
        depth, count = pick(rng, [1, 7, 64, 700]), pick(rng, [1, 13, 16, 17, 47, 200])
        matrix, bias = whole_numbers(rng, count, depth), whole_numbers(rng, count)
        columns = np.ascontiguousarray(matrix.T)
        function = kw.function(
            pick(
                rng,
                [
                    lambda p, x, w=matrix, b=bias: p.linear(x, w, b),
                    lambda p, x, w=columns, b=bias: x @ w + b,
                    lambda p, x, w=matrix, b=bias: x @ p.transpose(w, 0, 1) + b,
                    lambda p, x, w=matrix, b=bias: p.linear(x, p.flip(w, [0]), b[::-1]).flip([-1]),
                    lambda p, x, w=matrix, b=bias: p.linear(x.flip([-1]), w[:, ::-1], b),
                ],
            )
        )
        for rows in (), (1,), (0,), (29,), (2, 3, 50):
            x = whole_numbers(rng, *rows, depth)
            assert_same(k.run(function, x), x @ matrix.T + bias)


def test_a_weight_is_held_once_whatever_calls_it(fresh, rng):
    matrix = whole_numbers(rng, 2048, 1024)
    layer = kw.function(lambda p, x: p.linear(x, matrix))
    other = kw.function(lambda p, x: p.linear(x, matrix).relu())

    def call(rows):
        x = np.ones((rows, 1024), np.float32)
        with fresh.session() as s:
            assert_same(s.run(layer, x), x @ matrix.T)
            assert_same(s.run(other, x), np.maximum(x @ matrix.T, 0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, [1, 2, 30, 7]))
    assert held(fresh) == 8 and fresh.info().memory_in_use < 9 * MIB


def test_a_tied_embedding_is_held_once(fresh, rng):
    words = whole_numbers(rng, 2048, 1024)
    tied = kw.function(lambda p, ids: p.linear(p.embedding(ids, words), words))
    assert_same(fresh.run(tied, [5, 9]), words[[5, 9]] @ words.T)
    assert held(fresh) == 8


def test_other_functions_get_a_packed_constant_in_the_layout_that_they_need(fresh, rng):
    matrix, x = whole_numbers(rng, 1000, 1000), whole_numbers(rng, 3, 1000)
    uses = [
        (lambda p, x: p.linear(x, matrix), x @ matrix.T),
        (lambda p, x: x @ matrix, x @ matrix),
        (lambda p, x: p.add(matrix, x[0]), matrix + x[0]),
        (lambda p, x: x[:, :500] @ matrix.reshape(500, -1), x[:, :500] @ matrix.reshape(500, -1)),
    ]
    functions = [(kw.function(use), expected) for use, expected in uses]
    for function, expected in functions * 2:
        assert_same(fresh.run(function, x), expected)
    assert fresh.info().owner_memory["functions"] // MIB == 3
    assert held(fresh) == 4 and fresh.info().memory_in_use < 5 * MIB


def test_a_function_with_several_uses_of_a_weight_holds_it_once(fresh, rng):
    matrix, x = whole_numbers(rng, 1024, 1024), whole_numbers(rng, 1, 1024, 3, 1)
    rows, columns = x[0, ..., 0].T, x[0, ..., 0]
    uses = [
        (lambda p, x: p.linear(x[0, ..., 0].T * 1, matrix) @ matrix, rows @ matrix.T @ matrix),
        (
            lambda p, x: (
                p.conv2d(x, p.reshape(-matrix, (1024, 1024, 1, 1)))[0, ..., 0]
                + p.sum(-matrix, 1, keepdim=True)
            ),
            -matrix @ columns - matrix.sum(1, keepdims=True),
        ),
    ]
    for count, (use, expected) in enumerate(uses, 1):
        function = kw.function(use)
        for _ in range(2):
            assert_same(fresh.run(function, x), expected)
        assert held(fresh) == 4 * count and fresh.info().memory_in_use < (4 * count + 1) * MIB


def test_an_owner_makes_no_copies_of_a_served_weight(rng, tmp_path):
    matrix = whole_numbers(rng, 1024, 1024)
    kw.function(lambda p, x: p.linear(x, matrix)).save(tmp_path / "layer.safetensors")
    with ServerProcess("--functions", tmp_path) as server, kw.connect(server.address) as k:
        for depth in 256, 512, 1024, 2048:
            x = whole_numbers(rng, 2, depth)
            other = kw.function(lambda p, x, d=depth: x @ p.reshape(matrix, (d, -1)))
            assert_same(k.run(other, x), x @ matrix.reshape(depth, -1))
            assert_same(k.run("layer", matrix[:2]), matrix[:2] @ matrix.T)
            assert k.info().memory_in_use < 5 * MIB


@pytest.mark.parametrize("limit", ["--memory-limit", "--owner-memory-limit"])
def test_a_weight_with_no_room_for_a_second_copy_still_runs(rng, limit):
    matrix = whole_numbers(rng, 8192, 1280)
    layer = kw.function(lambda p, x: p.linear(x, matrix))
    filters = matrix.reshape(8192, 1280, 1)
    convolution = kw.function(lambda p, x: p.conv1d(x.T, filters).T)
    with ServerProcess(limit, "72MiB") as server, kw.connect(server.address) as k:
        for rows in 1, 5, 9:
            x = whole_numbers(rng, rows, 1280)
            assert_same(k.run(layer, x), x @ matrix.T)
            assert_same(k.run(convolution, x), x @ matrix.T)
        assert held(k) == 40
