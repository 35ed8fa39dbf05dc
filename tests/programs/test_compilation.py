"""A long compilation serves all who wait for it, and takes work in proportion to its steps."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelwire as kw
import kernelwire_server
from kernelwire_server import local
from kernelwire_server.compiler.assembly import Assembly
from kernelwire_server.compiler.compilations import Compilations
from support.processes import eventually, run_script
from support.tensors import assert_same

MIB = 1 << 20
X = np.arange(6.0).reshape(3, 2)


def long(count=40):
    def program(p, x):
        x = x[2]
        for _ in range(count):
            x = x + 1
        return x

    return program


class Gate:
    """Holds every compilation of this process at its start, until it is opened."""

    def __init__(self, monkeypatch):
        self.started, self.waiting, self.opened = [], set(), threading.Event()
        compile, wait = Assembly.compile, Compilations._wait

        def held(assembly, *arguments):
            if assembly._graph.steps > 16:
                self.started.append(assembly._graph.steps)
                assert self.opened.wait(60)
            return compile(assembly, *arguments)

        def counted(*arguments):
            self.waiting.add(threading.get_ident())
            wait(*arguments)

        monkeypatch.setattr(Assembly, "compile", held)
        monkeypatch.setattr(Compilations, "_wait", counted)


@pytest.fixture
def gate(monkeypatch):
    gate = Gate(monkeypatch)
    with (
        kernelwire_server.serve() as server,
        kw.connect(server.address) as gate.k,
        ThreadPoolExecutor(8) as gate.pool,
    ):
        yield gate
        gate.opened.set()


def test_a_write_that_is_compiling_holds_no_session(gate):
    s = gate.k.session()
    s.put(X, "t")
    slow = gate.pool.submit(s.run, lambda p: p.copy_index("t", long()(p, p["t"]), 0))
    eventually(lambda: gate.started)
    with kw.timeout(20):
        assert s.copy_index("t", X[0] - 1, 2) == 2
    gate.opened.set()
    assert slow.result() == 0
    assert_same(s["t"].numpy()[0], X[0] + 39)


def run_together(gate, calls):
    """The first call starts the compilation."""
    futures = []
    for call in calls:
        futures.append(gate.pool.submit(gate.k.run, *call))
        eventually(lambda: len(gate.waiting) == len(futures))
    return futures


def test_one_compilation_serves_all_who_wait(gate):
    futures = run_together(gate, [(long(), X + n) for n in range(6)])
    gate.opened.set()
    for n, future in enumerate(futures):
        assert_same(future.result(), X[2] + n + 40)
    assert len(gate.started) == 1


def test_other_shapes_share_the_next_one(gate):
    futures = run_together(gate, [(long(), np.zeros((n, 2))) for n in range(3, 9)])
    gate.opened.set()
    assert [future.result().tolist() for future in futures] == [[40, 40]] * 6
    assert len(gate.started) == 2


def test_an_error_is_its_caller_s_own(gate):
    short, shorter, right = run_together(gate, [(long(), x) for x in (X[:2], X[:1], X)])
    gate.opened.set()
    for future, size in (short, 2), (shorter, 1):
        with pytest.raises(kw.InvalidArgument, match=f"dimension of size {size}"):
            future.result()
    assert_same(right.result(), X[2] + 40)


def test_a_deadline_frees_the_caller_and_the_code_is_kept(gate):
    for _ in range(3):
        with pytest.raises(kw.DeadlineExceeded), kw.timeout(0.2):
            gate.k.run(long(), X)

    def threads_that_wait():
        frames, count = list(sys._current_frames().values()), 0
        while frames:
            count += (frame := frames.pop()).f_code.co_name == "executable_for"
            frames += filter(None, [frame.f_back])
        return count

    eventually(lambda: gate.started and not threads_that_wait())
    gate.opened.set()
    assert_same(gate.k.run(long(), X), X[2] + 40)
    assert len(gate.started) == 1


def test_only_a_few_run_at_once_and_short_ones_pass_them(gate):
    futures = run_together(gate, [(long(40 + n), X) for n in range(7)])
    assert_same(gate.k.neg(X), -X)
    eventually(lambda: len(gate.started) >= 4)
    assert len(gate.started) == 4
    gate.opened.set()
    assert [future.result()[0] for future in futures] == list(range(44, 51))


def test_it_holds_no_input_of_a_caller_who_left(gate, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Compilations, "_wait", interrupted)
    x = np.ones((5, 3))
    held = weakref.ref(x)
    with pytest.raises(KeyboardInterrupt):
        local.run(long(33), x)
    eventually(lambda: gate.started)
    del x
    gc.collect()
    assert held() is None


def test_it_needs_no_thread(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_same(local.run(long(34), X), X[2] + 34)
    with pytest.raises(kw.InvalidArgument, match="out of range"):
        local.run(long(34), X[:1])


FORKS_WHILE_COMPILING = """
import gc, os, threading, numpy as np
from kernelwire_server import local
from kernelwire_server.compiler.assembly import Assembly

def program(p, x):
    return sum([x] * 40)

def held(*arguments):
    if os.getpid() == parent:
        started.set()
        forked.wait()
    return compile(*arguments)

parent, started, forked = os.getpid(), threading.Event(), threading.Event()
compile, Assembly.compile, thresholds = Assembly.compile, held, gc.get_threshold()
caller = threading.Thread(target=local.run, args=(program, np.ones(2)))
caller.start()
started.wait()
if not (child := os.fork()):
    is_right = gc.get_threshold() == thresholds and local.run(program, np.ones(2)).sum() == 80
    os._exit(0 if is_right else 1)
forked.set()
caller.join()
assert os.waitpid(child, 0)[1] == 0 and gc.get_threshold() == thresholds
"""


def test_a_forked_child_waits_for_none_of_its_parent_s():
    run_script(FORKS_WHILE_COMPILING)


def test_its_working_memory_counts_against_the_limit(counted):
    def shrink(p):
        for index in range(1500):
            p.truncate("log", 2000 - index)

    with counted.session() as s:
        s.put(np.arange(2000), "log")
        s.run(lambda p: p.put(p.zeros([250 * MIB], dtype="uint8"), "ballast"))
        with pytest.raises(kw.ResourceExhausted, match="compiling the program: this needs"):
            s.run(heavy, X)
        assert_same(s.run(long(), X), X[2] + 40)
        s.run(shrink)
        s.drop("ballast")
        assert s.run(heavy, X).shape == (3, 3)


def heavy(p, x):
    return [p.multinomial(x + 1, 3, True, seed=n) for n in range(150)][-1]


def recurrence(p, x, count):
    rows = []
    for at in range(count):
        rows.append(p["h"][at])
        p.copy_index("h", rows[-1].tanh(), at + 1)
    return p.stack(rows)


def overwritten_from_the_end(p, x, count):
    rows = [p["h"][at] for at in range(count)]
    for at in reversed(range(count)):
        p.copy_index("h", x[0], at)
    return p.stack(rows)


def layers(p, x, count):
    for _ in range(count):
        x = p.layer_norm(p.gelu(x @ p["h"][:2]) + x, [2])
    return x


def appends(p, x, count):
    return [p.extend(name, x) + p[name].sum() for name in ["h", "ring"] * (count // 2)]


def joins(p, x, count):
    return p.cat([x := p.cat([x, x[at:]])[:5] for at in range(count)])


def loops(p, x, count):
    return [x := p.map(lambda row: row + 1, x) for _ in range(count)]


def readers(p, x, count):
    wide = x.to("float32").to("float64")
    return [wide + at for at in range(count)]


@pytest.mark.parametrize(
    "program", [recurrence, overwritten_from_the_end, layers, appends, joins, loops, readers]
)
def test_the_work_is_in_proportion_to_the_steps(monkeypatch, program):
    compile, lines = Assembly.compile, []

    def traced(*arguments):
        def count_line(*event):
            lines[-1] += 1
            return count_line

        lines.append(0)
        previous = sys.gettrace()
        sys.settrace(count_line)
        try:
            return compile(*arguments)
        finally:
            sys.settrace(previous)

    with kernelwire_server.serve() as server, kw.connect(server.address) as k, k.session() as s:
        s.put(np.ones((300, 2)), "h")
        s.accumulator("ring", 2, "float64", keep_last=7)
        monkeypatch.setattr(Assembly, "compile", traced)
        for count in 30, 240:
            for x in X, X[1:]:  # Fixed sizes, and then dynamic ones.
                s.run(lambda p, x, count=count: program(p, x, count), x)
    few_fixed, few_dynamic, many_fixed, many_dynamic = lines
    assert many_fixed < 11 * few_fixed and many_dynamic < 11 * few_dynamic


def test_rows_that_were_read_keep_their_values(s, rng):
    """Whichever of many windows a write touches, at positions that change from call to call."""
    for _ in range(25):
        rows, moves = rng.integers(0, 99, (12, 2)), rng.integers(0, 12, (20, 3)).tolist()

        def shuffle(p, moves=moves):
            read = []
            for first, second, written in moves:
                read += p["h"][first], p["h"][second]
                p.copy_index("h", read[-1] + 1, written)
            return p.stack(read)

        s.put(rows, "h")
        actual, expected = s.run(shuffle), []
        for first, second, written in moves:
            expected += rows[first].copy(), rows[second].copy()
            rows[written] = expected[-1] + 1
        assert_same(actual, np.stack(expected))


def test_a_table_compiles_nothing_more_as_it_grows_or_waits(own, compilations):
    def use(turns):
        for n in turns:
            docs.upsert([n, n + 1], rows := {"v": np.ones((2, 3), np.float32)})
            docs.delete([n - 5]), docs.search("v", np.ones(3), n + 1, lambda r, n=n: r["v"][0] < n)
            (
                ring.extend(rows),
                ring.update_priorities(ring.sample(n + 2, True, length=2).keys[:2], 2),
            )
            with pytest.raises(kw.DeadlineExceeded), kw.timeout(0.02):
                queue.pop(n + 1)

    with own.session() as s:
        columns = {"v": (3, "float32")}
        docs, ring = s.table("docs", columns, keyed=True), s.table("ring", columns, 40)
        queue = s.table("queue", columns, 99, queue=True)
        use(range(25))
        before = compilations()
        use(range(25, 50))
        assert compilations() == before
