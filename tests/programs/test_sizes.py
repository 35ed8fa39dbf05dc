"""Lengths, positions and scalars arrive at run time, and traced shapes serve as sizes."""

import grpc
import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.sessions_pb2 import CopyIndexRequest
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from kernelwire_server import local
from support.processes import eventually
from support.stubs import raw, refused
from support.tensors import assert_same

X = np.arange(24, dtype=np.float32).reshape(4, 6)
MIB = 1 << 20


@kw.function
def decode(p, row, position):
    p.copy_index("t", row, position)
    return p["t"][position - 3 : position + 1].cumsum(0)[-1] / p["t"].shape[0]


def attend(p, row):
    p.copy_index("t", row)
    return (p["t"] @ row).softmax(0) @ p["t"]


CALLS = {
    "an append": lambda s, i: s.copy_index("t", X[0]),
    "an index": lambda s, i: s.copy_index("t", X[0], i * 7 % 23),
    "a name": lambda s, i: s.copy_index(f"t{i}", X[0]),
    "a length": lambda s, i: s.run(attend, X[0]),
    "a row": lambda s, i: s["t"][i % 5].numpy(),
    "a scalar": lambda s, i: s.run(lambda p: p.where(p["t"] > i, p["t"] * (i / 3), i)),
    "a result": lambda s, i: ((s["t"] + i) * 2).numpy(),
    "a wrapping integer": lambda s, i: s.run(lambda p, n: n * 2**62 + 1, i),
    "a position": lambda s, i: s.run(decode, X[0], i + 5),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_new_value_compiles_nothing(own, compilations, call):
    with own.session() as s:
        s.put(np.tile(X, (2, 1)), "t")
        call(s, 0)
        before = compilations()
        for i in range(1, 40):
            call(s, i)
        assert compilations() == before


def test_a_typed_method_compiles_once(watched, own, compilations):
    with own.session() as s, grpc.insecure_channel(watched.address) as channel:
        s.accumulator("t", 6, "float32")
        before = compilations()
        for i in range(9):
            request = CopyIndexRequest(session=s.id, name="t", value=raw(X[0] + i), index=i)
            assert SessionsStub(channel).CopyIndex(request).index == i
        assert compilations() <= before + 1
        assert_same(s["t"].numpy(), X[0] + np.arange(9, dtype=np.float32)[:, None])


@pytest.mark.slow
def test_the_cache_is_bounded_and_gives_way(own):
    def long(steps):
        return lambda p, x: [x := x + 1 for _ in range(steps)][-1]

    for steps in range(700, 730):
        assert own.run(long(steps), 0) == steps
    eventually(lambda: own.info().memory_in_use == 0)
    assert 4 * MIB < own.info().memory_pooled <= 16 * MIB
    with own.session() as s:
        s.copy_index("t", np.uint8(1), 127 * MIB)
        assert own.info().memory_pooled < MIB


EXPRESSIONS = [
    "x.reshape(x.shape[1], x.shape[0])",
    "x.reshape(x.shape[0] * x.shape[-1] // 2, -1)",
    "x[: x.shape[0] - 1, x.shape[1] % 4 :]",
    "x[-x.shape[0], 1 + n]",
    "x[n : n + 2, :: 5 - n]",
    "x[10 // n // 2 - 10 % n]",
    "x[abs(2 - x.shape[0]) - abs(-x.shape[1]) % n, -7 // x.shape[1] : x.shape[0] % -3 + 6]",
    "x.to(torch.float64) * x.shape[1] ** -1.0 + x.shape[0] // 1.5",
    "x.to(torch.int16) % x.shape[0] + x.shape[1] ** 2 // n",
    "x.cumsum(n - 2)",
    "x.permute(n - 1, 0)",
    "x / x.shape[1]",
    "x.to(torch.float64) * (1 / x.shape[1]) + -(x.shape[0] * 0.1)",
    "x[0, 0].to(torch.int32) + -x.shape[0]",
    "x.topk(x[:5].shape[0], 0)[0]",
    "x[n:] * (x[n:].shape[0] + 1)",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_sizes_stand_for_integers(k, s, expression):
    function = kw.function(lambda p, x, n: eval(expression, {"x": x, "n": n, "torch": torch}))
    for x in (X, X.T, np.tile(X, (2, 1))):
        expected = eval(expression, {"x": torch.from_numpy(x), "n": 2, "torch": torch})
        for runner, n in [(k, 2), (s, np.int8(2)), (local, np.array(2, np.uint8))]:
            assert_same(runner.run(function, x, n), expected)


def test_the_larger_and_smaller_of_sizes_are_sizes(k):
    rows = kw.function(lambda p, x, n: x[p.maximum(n - 2, 0) : p.minimum(n, x.shape[0] - 1)])
    for n in range(6):
        assert_same(k.run(rows, X, n), X[max(n - 2, 0) : min(n, 3)])


def test_a_size_is_a_weak_int64(s):
    s.put(np.int8([1, 2, 3]), "t")

    def program(p):
        n = p["t"].shape[0]
        at = p.copy_index("t", n * 2)
        return n, p["t"][0] * (n + 1), p["t"][at]

    assert [(y.dtype.name, y.item()) for y in s.run(program)] == [
        ("int64", 3),
        ("int8", 4),
        ("int8", 6),
    ]
    s.put(np.zeros(64, np.int8), "t")
    with pytest.raises(kw.InvalidArgument, match="128, which int8 can't hold"):
        s.run(program)


def test_a_size_reaches_an_array_s_operator(k):
    for runner in (k, local):
        assert_same(runner.run(lambda p, n, runner=runner: runner.select_copy(X, 0, n), 2), X[2])


def test_a_long_chain_of_arithmetic_is_a_size(k):
    def program(p, x, n):
        for _ in range(1500):
            n = n + 1 - 1
        return x[n]

    assert_same(k.run(program, X, np.int32(3)), X[3])


def test_sizes_at_the_ends_of_an_int64(s):
    s.put(X, "t")
    window = kw.function(lambda p, a, b, step: p["t"][a:b:step])
    ends = [0, 1, -1, 2**62, 2**63 - 1, -(2**63)]
    for a, b, step in [(a, b, step) for a in ends for b in ends for step in (1, 2**63 - 1)]:
        assert_same(s.run(window, a, b, step), X[a:b:step])
    write = kw.function(lambda p, index: p.copy_index("t", X[0], index))
    assert s.run(write, 1) == 1
    for index in (2**40, 2**62, 2**63 - 1):
        with pytest.raises(kw.ResourceExhausted, match="grown to index"):
            s.run(write, index)
    assert len(s["t"]) == 4


@pytest.mark.parametrize(
    ("program", "n", "message"),
    [
        (lambda p, x, n: x[n], 4, "index 4 is out of range"),
        (lambda p, x, n: x[n:], 1.0, r"float64 \[\]; it must be an integer of rank 0"),
        (lambda p, x, n: x[n:], True, "must be an integer of rank 0"),
        (lambda p, x, n: x[n:], [1], "must be an integer of rank 0"),
        (lambda p, x, n: x[n], 2**63, "out of range for an int64"),
        (lambda p, x, n: x[x[0, 0].to("int64") :], 0, "computed from a tensor's elements"),
        (lambda p, x, n: x[n + 255], np.uint8(1), "256, which uint8 can't hold"),
        (lambda p, x, n: x[4 // n], 0, "can't be divided"),
        (lambda p, x, n: x.shape[0] * n * n, 2**32, "overflows an int64"),
        (lambda p, x, n: x.shape[2], 0, "dim is 2"),
        (lambda p, x, n: x.reshape(*x.shape), 0, r"one size at a time"),
        (lambda p, x, n: x.shape == (4, 6), 0, r"one size at a time"),
        (lambda p, x, n: x.shape[0] % n, 0, "can't be divided"),
        (lambda p, x, n: [p.copy_index("t", v) for v in (1, x.shape[0] / 8)], 0, "one dtype"),
        (lambda p, x, n: x.shape[1:], 0, r"one size at a time"),
        (lambda p, x, n: range(x.shape[0]), 0, "has no values"),
        (lambda p, x, n: p.copy_index("t", x, n), -1, "can't be negative"),
    ],
)
def test_refused(s, program, n, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        s.run(program, X, n)
    assert s.names() == []


@pytest.mark.parametrize(
    "size",
    [
        {"field": "input"},
        {"field": "nothing"},
        {"field": "shape"},
        {"field": "shape", "item": 1},
        {"field": "shape", "item": 0, "bound": "end"},
    ],
    ids=str,
)
def test_a_size_needs_a_place(server, size):
    reshape = {"reshape": {"input": {"variable": "n"}, "shape": [0]}}
    step = {"sized": {"step": reshape, "sizes": [size]}}
    request = RunRequest(program={"parameters": ["n"], "steps": [step]}, inputs=[raw(np.array(1))])
    with grpc.insecure_channel(server.address) as channel, refused("INVALID_ARGUMENT", "sizes"):
        KernelsStub(channel).Run(request)


def test_one_name_twice_is_not_two_names(s):
    def run(first, second, third):
        def program(p, at_start):
            p.copy_index(first, 9, 0)
            return p[second], at_start

        s.put([1], "a"), s.put([2], "b")
        return [y.item() for y in s.run(program, s[third])]

    assert [run(*names) for names in ("aba", "aab", "abb", "bbb")] == [
        [2, 1],
        [9, 2],
        [2, 2],
        [9, 2],
    ]


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("keep", [False, True])
def test_reading_a_table_and_appending_twice_copies_none_of_it(own, index, keep):
    row = np.ones(1024, np.float32)

    def program(p, row):
        table = p["E"]
        for at in range(2):
            p.copy_index("E", row * 2, table.shape[0] + at if index else None)
        return table if keep else table @ row

    with own.session() as s:
        s.copy_index("E", row, 20 * 1024 - 1)  # 80 of the 128 MiB.
        for rows, last in [(20 * 1024, 1), (20 * 1024 + 2, 2)]:
            result = s.run(program, row, keep=keep)
            assert len(result) == rows
            assert np.sum(np.asarray(result[-1])) == last * 1024


def test_a_number_that_counts_as_a_float_is_no_size(server):
    n, total, cast = ({"variable": name} for name in ("n", "total", "cast"))
    select = {"select_copy": {"input": raw(X), "dim": 0}}
    steps = [
        {"results": ["total"], "add": {"input": n, "other": n}},
        {"results": ["cast"], "to": {"input": total, "dtype": "INT64"}},
        {"sized": {"step": select, "sizes": [{"field": "index", **cast}]}},
    ]
    number = {"dtype": "INT64", "ints": [1], "counts_as": "FLOAT32"}
    request = RunRequest(program={"parameters": ["n"], "steps": steps}, inputs=[number])
    with grpc.insecure_channel(server.address) as channel, refused("INVALID_ARGUMENT", "computed"):
        KernelsStub(channel).Run(request)
