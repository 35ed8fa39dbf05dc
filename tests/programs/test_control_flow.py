"""`cond` and `scan`, against Python's `if` and `for` on PyTorch's tensors."""

import asyncio
import random

import grpc
import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire.tracing.nesting import leaves
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import CondRequest, ScanRequest
from kernelwire_server import local
from support.tensors import assert_same
from support.vulkan import require_device

X = np.arange(12).reshape(4, 3)


class Eager:
    def cond(self, pred, true_fn, false_fn, operands=()):
        return (true_fn if pred else false_fn)(*operands)

    def map(self, body, xs):
        return torch.stack([body(row) for row in xs])

    def scan(self, combine_fn, state, xs, reverse=False):
        ys = [None] * len(xs)
        for at in sorted(range(len(xs)), reverse=reverse):
            state, ys[at] = combine_fn(state, xs[at])
        return state, torch.stack(ys)


def random_steps(p, seed, depth, table, known):
    """A vector of 3 integers, from those in `known`. Some branches would fail if they ran."""
    draw = random.Random(seed)

    def inner(*more):
        seed = draw.random()
        return lambda *own: random_steps(p, seed, depth - 1, table, [*known, *more, *own, *own])

    def step(a, b):
        kind = draw.choice(["cond", "cond", "map", "scan"]) if depth else None
        match kind or draw.choice(["mix", "view", "divide", "pick", "row", "product"]):
            case "cond":
                pred = draw.choice([a.sum() % 2, b[0] > a[1], table.shape[0] > 2])
                return p.cond(pred, inner(), inner(), (a,))
            case "map":
                return p.map(inner(), table + a).sum(0)
            case "scan":
                body = inner()
                (u, v), ys = p.scan(
                    lambda state, row: ((state[1].flip(0), body(state[0], row)), state[0]),
                    (a, b),
                    table,
                    reverse=draw.random() < 0.5,
                )
                return u + 2 * v + ys[0] - ys[-1]
            case "divide":
                return p.cond(b[0] != 0, lambda: a // b[0], lambda: a)
            case "pick":
                return p.cond(a[0] < table.shape[0], lambda: table[a[:1]][0], lambda: b)
            case "row":
                return p.cond(table.shape[0] > 3, lambda: table[3] + a, lambda: b)
            case "product":
                return (table @ a)[0] + b
            case "view":
                return a.flip(0)
        return a * 3 + b

    known = list(known)
    for _ in range(2):
        known.append(step(draw.choice(known), draw.choice(known)) % 7)
    return known[-1] + known[-2]


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.slow)])
def test_random_nests(s, k, rng, device):
    if device == "vulkan":
        require_device(k, device)
    for seed in range(24 if device == "cpu" else 3):

        def program(p, table, x, seed=seed):
            return random_steps(p, seed, seed % 4 if device == "cpu" else 2, table, [x, table[0]])

        function = kw.function(program)
        for rows in (2, 5, 3, 4, 1) if device == "cpu" else (2, 4):
            table, x = rng.integers(0, 7, (rows, 3)), rng.integers(0, 7, 3)
            expected = program(Eager(), torch.from_numpy(table), torch.from_numpy(x))
            placed = table if device == "cpu" else s.put(table, device=device)
            assert_same(np.asarray(s.run(function, placed, x)), expected.numpy())


FAILURES = {
    "a computed index": (lambda p, x: x[x[1] * 2][0], kw.InvalidArgument, "index"),
    "a fixed index": (lambda p, x: x[9], kw.InvalidArgument, "index"),
    "a division": (lambda p, x: x[1] // x[0], kw.InvalidArgument, "floor_divide"),
    "a size": (lambda p, x: x[x.shape[0] // (x.shape[1] - 3)], kw.InvalidArgument, "divided"),
    "an assertion": (lambda p, x: p._require(x > 0, "no") or x[0], kw.InvalidArgument, "no$"),
    "in a loop": (lambda p, x: p.map(lambda r: r[5], x[:3]), kw.InvalidArgument, "map"),
    "in a function": (kw.function(lambda p, x: x[9]), kw.InvalidArgument, "run"),
    "a missing name": (lambda p, x: p["absent"], kw.NotFound, "no tensor"),
}


@pytest.mark.parametrize(("fails", "kind", "message"), FAILURES.values(), ids=FAILURES)
def test_only_the_branch_taken_can_fail(s, fails, kind, message):
    def choose(p, flag, x):
        return p.cond(flag, lambda: p.run(fails, x), lambda: x[2]) + 1

    def choose_by_row(p, flags, x):
        return p.map(lambda flag: choose(p, flag, x), flags)

    assert_same(s.run(choose, False, X), X[2] + 1)
    assert_same(s.run(choose_by_row, [False, False], X), X[[2, 2]] + 1)
    for program, flags in (choose, True), (choose_by_row, [False, True]):
        with pytest.raises(kind, match=rf"\(cond\): true_branch: .*{message}"):
            s.run(program, flags, X)


def test_a_branch_s_error_never_has_another_call_s_sizes(k):
    ninth = kw.function(lambda p, flag, x: p.cond(flag, lambda: x[9], lambda: x[0]))
    for rows in 3, 4:
        with pytest.raises(kw.InvalidArgument, match=f"size {rows}$"):
            k.run(ninth, True, np.ones(rows))
    with pytest.raises(kw.InvalidArgument, match=r"size N$"):
        k.run(ninth, True, np.ones(5))
    assert k.run(ninth, True, np.arange(10.0)) == 9


def test_a_branch_that_is_not_taken_takes_no_time(k):
    def program(p, flag, x):
        return p.cond(flag, lambda: (x @ x).log(), lambda: x.exp())

    for flag, idle, busy in (True, "false", "true"), (False, "true", "false"):
        _, profile = k.run(program, flag, np.ones((64, 64)), profile=True)
        spent = {name for name, seconds in profile.steps if seconds}
        assert any(busy in name for name in spent)
        assert not any(idle in name for name in spent)


def test_neither_predicates_nor_lengths_compile_again(own, compilations):
    @kw.function
    def sums(p, x):
        total, running = p.scan(lambda total, row: (total + row, total), x[0] * 0, x)
        return p.cond(x.shape[0] % 2, lambda: running + total, lambda: -running)

    def check(rows):
        x = np.arange(rows * 3).reshape(rows, 3)
        assert_same(own.run(sums, x), x.cumsum(0) - x + x.sum(0) if rows % 2 else x - x.cumsum(0))

    check(2), check(3)
    before = compilations()
    check(4), check(7), check(500)
    assert compilations() == before


def test_nests_of_tensors_on_every_runner(server, k):
    def calls(ops):
        def fibonacci(state, row):
            return {"b": state["a"] + state["b"], "a": state["b"]}, [row[0] * row[1], None]

        return (
            ops.scan(fibonacci, {"a": 0, "b": 1}, (X, [1, 0, 1, 2])),
            ops.cond([2.5], lambda x: {"u": x, "v": 1}, lambda x: {"v": 2, "u": -x}, ([1, 2],)),
            ops.cond(0, lambda: {"u": X, "v": 1}, lambda: {"v": 2, "u": -X}),
        )

    async def awaited():
        async with kw.aio.connect(server.address) as client:
            return [await each for each in calls(client)]

    for results in calls(k), calls(local), asyncio.run(awaited()):
        (state, (ys, nothing)), first, second = results
        assert (state, nothing) == ({"a": 3, "b": 5}, None)
        assert_same(ys, X * [[1], [0], [1], [2]])
        assert [x.tolist() for x in leaves([first, second])] == [[1, 2], 1, (-X).tolist(), 2]


def test_a_scan_of_no_rows_gives_its_first_state(k):
    state, ys = k.scan(lambda state, row: (state + row, row > 0), X[0], X[:0])
    assert_same(state, X[0])
    assert_same(ys, X[:0] > 0)


def test_draws_are_fresh_in_each_row(k):
    def draw(p, flag):
        return p.cond(flag, lambda: p.rand(2), lambda: p.zeros(2))

    flags = np.arange(40) % 2
    _, drawn = k.run(lambda p, flags: p.scan(lambda n, f: (n + 1, draw(p, f)), 0, flags), flags)
    assert not drawn[::2].any()
    assert len(np.unique(drawn[1::2])) == 40


def test_a_deadline_stops_a_scan(small_server, counted):
    def count(p, one):
        return p.scan(lambda total, x: (total + x, None), 0, p.expand(one, [2**24]))[0]

    with kw.connect(small_server.address, timeout=0.05) as k, pytest.raises(kw.DeadlineExceeded):
        k.run(count, [1])


def test_a_run_needs_the_memory_of_one_branch_and_one_row(counted):
    def large(x):
        return (x + counted.zeros(25 << 20)).cumsum(0)[-1]  # Twice 100 MiB, of 256.

    def step(total, x):
        return counted.cond(x > 0, lambda: large(x), lambda: large(-x)) + total, None

    assert counted.scan(step, 0.0, [1.0, -2.0, 1.0])[0] == 100 << 20


def test_the_depth_limit_counts_every_kind_of_body(k):
    @kw.function
    def four(p, x):
        return nest(p, x, 4, lambda x: x + 1)

    def nest(p, x, depth, last):
        def deeper(x):
            return nest(p, x, depth - 1, last)

        if depth % 2:
            return p.cond(False, deeper, lambda x: x + 1, (x,))
        return p.scan(lambda x, _: (deeper(x), None), x, [0])[0] if depth else last(x)

    assert k.run(lambda p, x: nest(p, x, 4, lambda x: four(p, x)), 1) == 2
    for depth, last in (9, lambda p, x: x), (5, four):
        with pytest.raises(kw.InvalidArgument, match="limit of 8"):
            k.run(lambda p, x, depth=depth, f=last: nest(p, x, depth, lambda x: f(p, x)), 1)


def test_as_typed_methods(server):
    def ints(*values):
        return {"dtype": "INT64", "shape": [len(values)], "ints": values}

    add = {"results": ["t"], "add": {"input": {"variable": "s"}, "other": {"variable": "x"}}}
    body = {"parameters": ["s", "x"], "steps": [add], "outputs": ["t", "s"]}
    same = {"parameters": ["s", "x"], "outputs": ["x", "s"]}
    with grpc.insecure_channel(server.address) as channel:
        stub = KernelsStub(channel)
        scanned = stub.Scan(ScanRequest(body=body, init=[ints(10)], xs=[ints(1, 2, 3)]))
        assert [each.ints for each in scanned.outputs] == [[16], [10, 11, 13]]
        request = CondRequest(true_branch=body, false_branch=same, operands=[ints(1), ints(2)])
        for pred, first in (7, 3), (0, 2):
            request.pred.CopyFrom(type(request.pred)(**ints(pred)))
            assert [each.ints for each in stub.Cond(request).outputs] == [[first], [1]]
        request.true_branch.outputs[0] = "unknown"
        with pytest.raises(grpc.RpcError, match="neither a parameter"):
            stub.Cond(request)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (
            lambda p, x: p.cond(True, lambda: x, lambda: x[1:]),
            r"output 0 is int64 \[4, 3\] in the true branch and int64 \[3, 3\] in the false",
        ),
        (lambda p, x: p.cond(True, lambda: x, lambda: x / 2), "int64 .* and float32"),
        (lambda p, x: p.cond(True, lambda: (x, x), lambda: x), "nested alike"),
        (lambda p, x: p.cond(True, lambda: x, lambda: (x, x)), "nested alike"),
        (lambda p, x: p.cond(True, lambda: None, lambda: None), "no outputs"),
        (lambda p, x: p.cond(x[0] > 0, lambda: x, lambda: x), r"pred is \[3\]; it must have one"),
        (lambda p, x: p.cond(True, abs, abs, x), "operands is of type Traced"),
        (lambda p, x: p.cond(True, lambda: x[8], lambda: x[9]), "both branches fail.* 8 .* 9 "),
        (lambda p, x: p.cond(False, lambda: p.extend("t", x), lambda: 0), "a branch can't write"),
        (lambda p, x: p.scan(lambda s, r: (p.extend("t", r), r), 0, x), "a scan body can't write"),
        (
            lambda p, x: p.scan(lambda s, row: (s + row, s), 0, x),
            r"init\[0\] is int64 \[\] and the body's output 0 is int64 \[3\]",
        ),
        (lambda p, x: p.scan(lambda s, row: (row / 2, s), x[0], x), "is float32"),
        (lambda p, x: p.scan(lambda s, row: s + row, x[0], x), "must return a pair"),
        (lambda p, x: p.scan(lambda s, row: ((s, s), s), x[0], x), "nested alike"),
        (lambda p, x: p.scan(lambda s, row: (s, s), x[0], (x, x.T)), "first sizes must be equal"),
        (lambda p, x: p.scan(lambda s, row: (s + 1, None), 0, p.zeros(2**40, 0)), "empty rows"),
    ],
)
def test_refused(s, program, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        s.run(program, X)
    assert s.names() == []
