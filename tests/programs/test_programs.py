import collections
import contextlib

import grpc
import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire_server import local
from support.stubs import refused
from support.tensors import assert_same

X = np.arange(24, dtype=np.float32).reshape(4, 6)
MIB = 1 << 20

EXPRESSIONS = [
    "x @ x.T",
    "x.mT @ x[:, 0]",
    "a.T @ x",
    "(1 + x) * 2 - x / 4",
    "-(3 - x)",
    "a * x",
    "x > 3",
    "3 >= x",
    "x == a",
    "x != 0",
    "x[:, 2:8:2]",
    "x[-3:]",
    "x[None]",
    "x[..., None, 1]",
    "x[1][2]",
    "x.reshape(-1, 2, 3).permute(2, 0, 1).reshape((-1,))",
    "x.to(torch.int16).cumsum(1)",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_python_syntax(k, s, expression):
    def evaluate(x, a=X):
        return eval(expression, {"x": x, "a": a, "torch": torch})

    expected = evaluate(torch.from_numpy(X), torch.from_numpy(X))
    assert_same(evaluate(s.put(X)).numpy(), expected)
    for runner in (k, s, local):
        assert_same(runner.run(lambda p, x: evaluate(x), X), expected)


def test_outputs_come_back_as_the_function_returned_them(k, s):
    assert k.run(lambda p: None) is None
    big = np.ones(MIB, np.float32)
    for runner in (k, local):
        same, first, second = runner.run(lambda p, x: (x, y := x + 1, y), big)
        first[:] = same[:] = 0
        assert (second == 2).all()
        assert (big == 1).all()
    values, ids = s.run(lambda p, x: p.topk(x, 1), X, keep=True)
    assert (values.shape, ids.dtype, ids.numpy().tolist()) == ((4, 1), np.int64, [[5]] * 4)


def test_a_client_call_can_read_a_resident_tensor(k, s):
    assert_same(k.cumsum(s.put(X), 1), X.cumsum(1))


def test_a_name_is_read_as_it_stands_at_its_step(s):
    table = s.put([[1], [2]], "t")

    def program(p, at_start):
        before = p["t"]
        index = p.copy_index("t", [7], 0)
        middle = p["t"]
        return at_start, before, index, middle, p.extend("t", before), p.add(table, 0)

    outputs = [output.ravel().tolist() for output in s.run(program, table)]
    assert outputs == [[1, 2], [1, 2], [0], [7, 2], [2], [7, 2, 1, 2]]


def test_an_error_names_its_step_and_nothing_has_run(s):
    with pytest.raises(kw.InvalidArgument, match=r"^step 2 \(bmm\): input is \[4, 6\]"):
        s.run(lambda p, x: (p.copy_index("t", x), p.bmm(x + 1, x)), X)
    assert s.names() == []


@pytest.mark.slow
def test_a_program_that_fails_midway_leaves_its_accumulators(counted):
    with counted.session() as s:
        s.put([[1, 2]], "t")
        s.put([0], "replaced")

        def program(p, column):
            p.copy_index("t", [8, 8], 0)
            p.copy_index("t", [9, 9], 2)
            p.copy_index("new", 1)
            p.put([5, 5], "replaced")
            return column + column.T, column - column.T  # Each fits, and both don't.

        with pytest.raises(kw.ResourceExhausted, match=r"^step 7 \(sub\)"):
            s.run(program, np.zeros((6000, 1), np.float32))
        assert s.names() == ["replaced", "t"]
        s.copy_index("t", [3, 4], 3)
        assert s["t"].numpy().tolist() == [[1, 2], [0, 0], [0, 0], [3, 4]]
        assert s["replaced"].numpy().tolist() == [0]


@pytest.mark.slow
def test_intermediates_are_freed_at_their_last_use(counted):
    def chain(p, x):
        for _ in range(40):
            x = x + 1
        return x[0]

    assert counted.run(chain, np.zeros(8 * MIB, np.float32)) == 40


@pytest.mark.slow
def test_windows_and_permutations_do_not_copy_the_tensor(counted):
    with counted.session() as s:
        s.copy_index("t", np.ones(1024, np.float32), 40 * 1024 - 1)  # 160 of the 256 MiB.
        query = np.ones((1, 1024), np.float32)
        assert s.run(lambda p, q: (q @ p["t"].T)[0, -1], query) == 1024
        assert (
            s.run(lambda p, q: p.bmm(q[None], p.permute(p["t"][None, 9:], (0, 2, 1))), query).max()
            == 1024
        )
        assert (s.put(query) @ s["t"].T)[0, -1].numpy() == 1024
        old_row, _ = s.run(
            lambda p, q: (p["t"][-1], p.copy_index("t", q[0] * 2, 40 * 1024 - 1)), query
        )
        assert (old_row == 1).all()


def test_a_traced_tensor_stays_in_its_program(k):
    leaked = []
    k.run(lambda p, x: leaked.append(x), X)
    (x,) = leaked
    uses = [lambda: x + 1, lambda: k.add(x, 1), lambda: k.run(lambda p, y: y + x, X)]
    for use in [*uses, lambda: k.run(lambda p, y: y, x), lambda: k.run(lambda p: x)]:
        with pytest.raises(kw.InvalidArgument, match="outside its program"):
            use()
    for python_needs_values in (bool, list, np.asarray):
        with pytest.raises(kw.InvalidArgument):
            k.run(lambda p, y, use=python_needs_values: use(y), X)


def test_deleted_and_foreign_tensors(k, s):
    gone = s.put(X, "gone")
    del s["gone"]
    with pytest.raises(kw.NotFound, match="no tensor named 'gone'"):
        s.run(lambda p: (p.copy_index("t", 1), p.add(gone, 1)))
    with k.session() as other, pytest.raises(kw.InvalidArgument, match=other.id):
        s.add(other.put(X), 1)
    with pytest.raises(kw.InvalidArgument, match="needs a session"):
        k.run(lambda p: p.copy_index("t", 1))
    assert s.names() == []


def test_the_step_limit(k):
    def count(p, x, steps):
        for _ in range(steps):
            x = p.add(x, 1)
        return x

    assert k.run(lambda p, x: count(p, x, 10_000), 0) == 10_000
    with pytest.raises(kw.InvalidArgument, match="limit of 10000 steps"):
        k.run(lambda p, x: count(p, x, 10**12), 0)
    with pytest.raises(kw.InvalidArgument, match="limit of 10000 steps"):
        k.run(lambda p, x: count(p, x, 10_001), 0)


def add(result, variable):
    return {
        "results": [result],
        "add": {"input": {"variable": variable}, "other": {"variable": "x"}},
    }


@pytest.mark.parametrize(
    ("steps", "outputs", "message"),
    [
        ([add("a", "b"), add("b", "x")], ["b"], "step 0 (add): variable 'b' is neither"),
        ([add("a", "a")], ["a"], "variable 'a' is neither"),
        ([add("a", "x")], ["z"], "variable 'z' is neither"),
        ([add("x", "x")], ["x"], "variable 'x' is defined twice"),
        ([{"results": ["a"]}], ["a"], "step 0 has no operator"),
        ([{"results": ["a"], "topk": {"input": {"variable": "x"}, "k": 1}}], [], "1 names for 2"),
    ],
)
def test_a_malformed_program(server, steps, outputs, message):
    request = RunRequest(
        program={"parameters": ["x"], "steps": steps, "outputs": outputs},
        inputs=[{"dtype": "INT32", "ints": [1]}],
    )
    with grpc.insecure_channel(server.address) as channel, refused("INVALID_ARGUMENT", message):
        KernelsStub(channel).Run(request)


def test_a_repeated_program_follows_its_inputs(k, rng):
    def program(p, x):
        return p.map(lambda row: row * 2 + 1, x), x

    for runner in (k, local):
        for shape, dtype in [
            ((3, 4), "i4"),
            ((3, 4), "f4"),
            ((4, 3), "f4"),
            ((3, 99_999), "i4"),
        ] * 3:
            x = rng.integers(0, 99, shape).astype(dtype, order=rng.choice(["C", "F"]))
            mapped, same = runner.run(program, x)
            assert_same(mapped, x * 2 + 1)
            assert_same(same, x)
        for fill, fits in [(200, True), (300, False)]:
            with contextlib.nullcontext() if fits else pytest.raises(kw.InvalidArgument):
                runner.run(lambda p, x, fill: p.where(x > 0, x, fill), np.zeros(2, "u1"), fill)


def test_a_handle_in_a_traced_function_sees_the_program_s_writes(s):
    table = s.put([[1]], "t")
    _, last, total = s.run(lambda p: (p.copy_index("t", [7]), table[-1], s.cumsum(table.T, 1)))
    assert (last.tolist(), total.tolist()) == ([7], [[1, 8]])


def test_a_buffer_may_be_reused_while_tracing(k):
    def program(p, x):
        sums, array, tensor = [], np.zeros(1, np.int64), torch.zeros(1, dtype=torch.int64)
        for _ in range(3):
            sums.append(x + array + tensor)
            array += 1
            tensor += 10
        return sums

    assert [y.item() for y in k.run(program, 0)] == [0, 11, 22]


def test_outputs_may_nest(s):
    Pair = collections.namedtuple("Pair", "best nothing")
    for keep in (False, True):
        out = s.run(lambda p, x: {"pair": Pair(p.topk(x, 1), None), "x": [x]}, [1, 5], keep=keep)
        assert [t.item() for t in out["pair"].best] == [5, 1]
        assert (out["pair"].nothing, out["x"][0].shape) == (None, (2,))


def test_a_large_buffer_may_be_reused_too(s):
    def rows():
        row = np.zeros(MIB)
        for i in range(3):
            row[1 + i], row[i] = 1, 0
            yield row

    s.run(lambda p: [p.copy_index("t", row) for row in rows()])
    assert s["t"].numpy()[:, :5].tolist() == np.eye(3, 5, 1).tolist()
    places = s.map(lambda x: tuple((x + row).argmax() for row in rows()), np.zeros(1))
    assert [each.item() for each in places] == [1, 2, 3]


def test_changing_a_large_argument_while_tracing_is_refused(k):
    array = np.ones(MIB)
    with pytest.raises(kw.InvalidArgument, match="changed an array that is its argument"):
        k.run(lambda p, x: (x.sum(), array.fill(2)), array)


def test_adding_in_place_to_a_parameter_that_is_a_named_tensor_is_refused(s):
    def bump(p, other, t):
        t += 1
        return t

    named, traced = s.put(1, "n"), kw.function(bump)
    for fn in bump, traced, kw.function(lambda p, t, other: p.run(traced, t, other)):
        for call in (
            lambda fn=fn: s.run(fn, 0, named),
            lambda fn=fn: s.run(lambda p: p.run(fn, 0, p["n"])),
        ):
            with pytest.raises(kw.InvalidArgument, match=r"named tensor 'n'.*t = t \+ x"):
                call()
        assert s.run(fn, named, named + 1) == s.run(fn, named, 2) == 3


def test_a_write_can_t_bypass_the_program(s):
    with pytest.raises(kw.InvalidArgument, match=r"use p\.put"):
        s.run(lambda p: s.copy_index("t", 1))
    assert s.names() == []


def test_a_kept_result_is_never_replaced(server, s):
    program = {"parameters": ["x"], "outputs": ["x"]}
    first, second = (
        RunRequest(
            session=s.id, program=program, inputs=[{"dtype": "INT32", "ints": [n]}], keep=["r"]
        )
        for n in (1, 2)
    )
    with grpc.insecure_channel(server.address) as channel:
        KernelsStub(channel).Run(first)
        with refused("INVALID_ARGUMENT", "a result already"):
            KernelsStub(channel).Run(second)
    assert s["r"].item() == 1
