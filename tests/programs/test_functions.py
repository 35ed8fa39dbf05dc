"""`kw.function`: traced once, sent once, and sent again whenever the server has lost it."""

import asyncio
import hashlib
import mmap
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire_server import local
from support.processes import ServerProcess, run_script
from support.stubs import raw, refused
from support.tensors import assert_same

MIB = 1 << 20
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@kw.function
def twice(p, x):
    """Doubles."""
    return x * 2


def lookup(table):
    return kw.function(lambda p, i: p.select_copy(table, 0, i))


def table_of(mib, rng):
    return rng.integers(0, 99, (mib * 256, 1024), np.int32)


def test_it_is_traced_once_for_every_runner_and_layout(k, s):
    traced = []

    @kw.function
    def function(p, x, scale=3):
        traced.append(scale)
        return {"scaled": x * scale, "parts": (x[0], None)}

    for runner in (k, s, local):
        for x in (X, X.T, X.astype("int8"), s.put(X) if runner is not local else X[:1]):
            out = runner.run(function, x)
            assert_same(out["scaled"], np.asarray(x) * 3)
            assert (out["parts"][0].tolist(), out["parts"][1]) == (np.asarray(x)[0].tolist(), None)
    assert traced == [3]
    assert_same(s.run(function, X, 5, keep=True)["scaled"].numpy(), X * 5)


def test_it_keeps_its_name_and_pickles_by_it():
    assert (twice.__name__, twice.__doc__, kw.function(twice)) == ("twice", "Doubles.", twice)
    script = """
        import pickle, kernelwire as kw
        @kw.function
        def same(p, x): return x
        print(pickle.loads(pickle.dumps(same)) is same)
    """
    assert run_script(script) == ["True"]


def test_a_method_is_a_function_for_each_instance(k):
    class Layer:
        def __init__(self, bias):
            self.bias = np.array(bias)

        @kw.function
        def forward(self, p, x):
            return x + self.bias

    first, second = Layer(10), Layer(20)
    assert [k.run(layer.forward, 1) for layer in (first, second, first)] == [11, 21, 11]
    assert first.forward is first.forward


def test_threads_trace_it_once(k):
    traced = []
    function = kw.function(lambda p, x: traced.append(k.info()) or x + 1)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda i: k.run(function, i), range(32))) == list(range(1, 33))
    assert len(traced) == 1


def test_aio(server):
    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            return await k.run(twice, 2), await (await s.run(twice, 3, keep=True)).item()

    assert asyncio.run(main()) == (4, 6)


@pytest.mark.parametrize("size", [3, MIB])
def test_captured_arrays_are_copied(k, size):
    bias = np.arange(2 * size, dtype=">i4")[::2]
    function, expected = kw.function(lambda p, x: (x + bias, bias)), bias.astype("i4")
    for runner in (k, local, k, local):
        sums, constant = runner.run(function, 1)
        assert_same(sums, expected + 1)
        assert_same(constant, expected)
        bias[:] = constant[:] = -1


def test_a_constant_that_is_stored_and_written_to_stays_as_it_was(s):
    @kw.function
    def function(p, value):
        p.put(np.int32([1, 2]), "t")
        before = p["t"] + 0
        p.copy_index("t", value, 0)
        return before

    assert [s.run(function, value).tolist() for value in (7, 8)] == [[1, 2]] * 2
    assert s["t"].numpy().tolist() == [8, 2]


def test_a_captured_handle_is_looked_up_at_each_call(k, s):
    table = s.put([1], "t")
    function = kw.function(lambda p: table + 1)
    assert k.run(function).tolist() == [2]
    s.copy_index("t", 5)
    assert s.run(function).tolist() == [2, 6]
    with k.session() as other, pytest.raises(kw.InvalidArgument, match=s.id):
        other.run(function)


def test_a_function_serves_each_session(k):
    count = kw.function(lambda p: p.copy_index("t", 1))
    with k.session() as first, k.session() as second:
        assert [s.run(count).item() for s in (first, first, second, first)] == [0, 1, 0, 2]
    with pytest.raises(kw.InvalidArgument, match="needs a session"):
        k.run(count)


def test_functions_nest_in_programs_maps_and_each_other(k, s):
    outer = kw.function(lambda p, x: p.map(lambda row: twice(p, row), p.run(twice, x)))
    for runner in (k, s, local):
        out = runner.run(lambda p, x: p.run(lambda p, y: p.run(outer, y) + y, x), X)
        assert_same(out, X * 5)


def test_a_nested_write_is_part_of_the_program(s):
    replace = kw.function(lambda p, row: p.copy_index("t", row, 0))
    s.put([1, 2], "t")
    before, _, after = s.run(lambda p: (p["t"], p.run(replace, 7), p["t"]))
    assert (before.tolist(), after.tolist()) == ([1, 2], [7, 2])
    with pytest.raises(kw.InvalidArgument, match=r"^step 1 \(run\): step 0 \(copy_index\): value"):
        s.run(lambda p: (p.run(replace, 8), p.run(replace, 0.5)))
    with pytest.raises(kw.InvalidArgument, match="can't write"):
        s.map(lambda row: s._record(lambda p: p.run(replace, row)), [1])
    assert s["t"].numpy().tolist() == [7, 2]


def test_the_limits_count_nested_functions(k):
    def nest(depth, calls):
        inner = nest(depth - 1, calls) if depth > 1 else twice
        return kw.function(lambda p, x: [p.run(inner, x) for _ in range(calls)][-1])

    assert k.run(nest(8, 1), 1) == 2
    with pytest.raises(kw.InvalidArgument, match="functions nest past the limit of 8"):
        k.run(nest(9, 1), 1)
    with pytest.raises(kw.InvalidArgument, match="limit of 10000 steps"):
        k.run(nest(7, 30), 1)


def test_misuse_is_explained(k):
    endless = kw.function(lambda p, x: p.run(endless, x))
    for call, message in [
        (lambda: k.run(endless, 1), "runs itself"),
        (lambda: twice(X), r"k\.run"),
        (lambda: kw.function(3), "must be a function"),
        (lambda: k.run(lambda p, x: p.run(kw.function(lambda p: x)), 1), "outside its program"),
        (lambda: k.run(lambda p, x: k.run(twice, x), 1), "outside its program"),
        (lambda: k.run(kw.function(lambda p, x: (x + 1).cumsum(3)), X), r"^step 1 \(cumsum\)"),
    ]:
        with pytest.raises(kw.InvalidArgument, match=message):
            call()


def test_it_is_sent_once_and_its_constants_are_held_once(watched, own, received, rng):
    table = table_of(8, rng)
    before, in_use = received(), own.info().memory_in_use
    for i in range(4):  # Each client has traced its own.
        with kw.connect(watched.address) as k, k.session() as s:
            function = lookup(table)
            assert_same(k.run(function, i), table[i])
            assert_same(s.run(lambda p, f=function: p.run(f, 9) + 1), table[9] + 1)
            assert_same(s.run(kw.function(lambda p, f=function: -f(p, 5))), -table[5])
    assert_same(own.run(kw.function(lambda p: p.select_copy(table, 1, 0))), table[:, 0])
    assert table.nbytes < received() - before < table.nbytes + MIB
    assert table.nbytes <= own.info().memory_in_use - in_use < table.nbytes + MIB


def test_a_large_argument_that_is_given_twice_travels_once(own, received, rng):
    x, before = table_of(2, rng), received()
    assert_same(own.run(kw.function(lambda p, a, b: a[0] + b[1]), x, x), x[0] + x[1])
    assert received() - before < 3 * MIB


def test_it_is_sent_again_after_an_eviction(watched, own, rng):
    tables = [table_of(30, rng) for _ in range(5)]
    functions = [lookup(table) for table in tables]
    large = np.ones((MIB, 1), np.int8)  # Its chunks are on their way when the server misses.
    for i in range(2):
        for table, function in zip(tables, functions, strict=True):
            assert_same(own.run(lambda p, x, f=function, i=i: f(p, i) * x[-1], large), table[i])
    assert watched.metric("kernelwire_evictions_total", "function") >= 5
    with own.session() as s:
        s.copy_index("t", np.uint8(1), 126 * MIB)


def test_functions_that_share_most_of_the_memory_don_t_evict_each_other(own, received, rng):
    table = table_of(70, rng)
    row, column = lookup(table), kw.function(lambda p, i: p.select_copy(table, 1, i))
    before = received()
    for i in range(3):
        assert_same(own.run(row, i), table[i])
        assert_same(own.run(column, i), table[:, i])
    assert received() - before < 71 * MIB


@pytest.mark.slow
def test_a_running_function_displaces_durable_tensors_and_not_itself(tmp_path, rng):
    table = table_of(16, rng)
    function = kw.function(lambda p: p.add(table, 1))
    with (
        ServerProcess("--memory-limit", "64MiB", "--state-dir", tmp_path) as server,
        kw.connect(server.address, shared_memory=False) as k,
    ):
        s = k.session("s", durable=True)
        for name in "abcde":
            s.copy_index(name, np.uint8(1), 8 * MIB)
        for _ in range(2):
            assert_same(k.run(function), table + 1)
        assert [s[name][-1].item() for name in "abcde"] == [1] * 5


@pytest.mark.parametrize("nested", [False, True])
def test_what_a_cached_program_keeps_of_a_function_is_charged(watched, own, nested):
    def resident():
        with open(f"/proc/{watched.pid}/statm") as statm:
            return int(statm.read().split()[1]) * mmap.PAGESIZE

    with grpc.insecure_channel(watched.address) as channel:
        run, before = KernelsStub(channel).Run, resident()
        for i in range(120):
            step = {"select_copy": {"input": raw(np.full(MIB // 8, i)), "dim": 0, "index": 0}}
            program = {"steps": [{"results": ["y"], **step}], "outputs": ["y"]}
            (name,) = run(RunRequest(functions=[{"program": program}])).functions
            wrapper = {"steps": [{"run": {"function": name}}]}
            run(RunRequest(program=wrapper) if nested else RunRequest(function=name))
        assert resident() - before < 64 * MIB


def test_a_few_steps_can_t_ask_for_vast_work(server, k):
    many = kw.function(lambda p, x: [x] * 10_000)
    assert len(k.run(lambda p, x: p.run(many, x), 1)) == 10_000
    name = kw.Program.trace(many, [1]).function
    step = {"run": {"function": name, "inputs": [raw(X)]}}
    with grpc.insecure_channel(server.address) as channel, refused("INVALID_ARGUMENT", "the limit"):
        KernelsStub(channel).Run(RunRequest(program={"steps": [step] * 2000}))


def test_a_refused_call_evicts_no_function(own, received, rng):
    function = lookup(table_of(8, rng))
    own.run(function, 0)
    with own.session() as s, pytest.raises(kw.ResourceExhausted):
        s.run(lambda p: [p.copy_index(name, np.uint8(1), 70 * MIB) for name in "ab"])
    with own.session() as s:
        s.copy_index("a", np.uint8(1), 70 * MIB)
        own.run(function, 0)
        with pytest.raises(kw.ResourceExhausted):
            s.copy_index("b", np.uint8(1), 70 * MIB)
    before = received()
    own.run(function, 0)
    assert received() - before < MIB


@pytest.mark.slow
def test_it_is_sent_again_after_a_restart(tmp_path, rng):
    flags = ("--listen", f"unix:{tmp_path}/s", "--state-dir", tmp_path / "state")
    table = table_of(1, rng)
    inner = lookup(table)
    middle = kw.function(lambda p, i: twice(p, inner(p, i)))
    append = kw.function(lambda p, i: p.copy_index("t", middle(p, i)))
    with kw.connect(flags[1]) as k:
        for i in range(3):
            with ServerProcess(*flags):
                s = k.session("s", durable=True)
                assert s.run(append, i) == i
                assert_same(s["t"].numpy(), table[: i + 1] * 2)


def test_from_the_protos_alone_and_for_one_owner(tmp_path):
    (tmp_path / "tokens").write_text("ada:first-secret\nbob:second-secret\n")
    add = {"results": ["y"], "add": {"input": {"variable": "x"}, "other": {"variable": "c"}}}
    program = {"parameters": ["x", "c"], "steps": [add], "outputs": ["y"]}
    function = {"program": program, "constants": [{"dtype": "INT32", "ints": [10]}]}
    one = [{"dtype": "INT32", "ints": [1]}]
    with (
        ServerProcess("--token-file", tmp_path / "tokens") as server,
        grpc.insecure_channel(server.address) as channel,
    ):

        def run(token, **fields):
            metadata = [("authorization", f"Bearer {token}-secret")]
            return KernelsStub(channel).Run(RunRequest(**fields), metadata=metadata)

        (name,) = run("first", functions=[function]).functions
        nesting = {"steps": [{"run": {"function": name, "inputs": one}}]}
        assert run("first", function=name, inputs=one).outputs[0].ints == [11]
        run("first", program=nesting)
        for fields in ({"function": name, "inputs": one}, {"program": nesting}):
            with refused("NOT_FOUND", "is not on this server"):
                run("second", **fields)
        digest = hashlib.sha256(np.int32(10).tobytes()).digest()
        by_digest = {"program": program, "constants": [{"dtype": "INT32", "digest": digest}]}
        assert run("first", functions=[by_digest]).functions == [name]
        with refused("NOT_FOUND", "a constant is not on this server"):
            run("second", functions=[by_digest])
        carrying = run("second", function=name, inputs=one, functions=[function])
        assert carrying.outputs[0].ints == [11]

        foreign = {"steps": [{"neg": {"input": {"ref": {"session": "s", "name": "t"}}}}]}
        for fields, message in [
            ({"function": name}, "has 1 parameters and got 0"),
            ({"function": name, "inputs": [{"digest": b"?"}]}, "has a digest"),
            ({"functions": [{"constants": [raw(X)]}]}, "functions[0]: it has 1 constants"),
            ({"functions": [{"constants": [{"ref": {"name": "t"}}]}]}, "is a ref"),
            ({"functions": [{"program": foreign}]}, "names a session"),
        ]:
            with refused("INVALID_ARGUMENT", message):
                run("first", **fields)


def test_it_runs_from_a_finalizer(server):
    script = """
        import sys, numpy as np, kernelwire as kw
        table = np.arange(1 << 17)
        function = kw.function(lambda p, i: p.select_copy(table, 0, i))
        class Late:
            def __init__(self): self.cycle = self
            def __del__(self): print(k.run(function, 7))
        k = kw.connect(sys.argv[1])
        Late()
        import gc; gc.collect()
    """
    assert run_script(script, server.address) == ["7"]
