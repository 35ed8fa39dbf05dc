"""`batch=True`. A slow first call holds the function while the others arrive."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelwire as kw
import kernelwire_server
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire_server.service import batches
from kernelwire_server.sessions import transaction
from support.processes import eventually

TABLE = np.random.default_rng(0).integers(-9, 9, (70_000, 24)).astype(np.float32)


@kw.function(batch=True)
def search(p, query, row, count):
    scores = p["table"] @ query
    return scores.topk(count)[0], p["table"][row] + p["table"].shape[0], scores


def check(outputs, query, row, count, table=TABLE):
    scores = table @ query
    expected = np.sort(scores)[::-1][:count], table[row] + len(table), scores
    for ours, theirs in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


class Rig:
    """Each run of `search` waits at a gate, and notes how many calls it is for."""

    def __init__(self, monkeypatch):
        self.sizes, self.gate, self.queues = [], threading.Semaphore(0), []
        run, wait = transaction.run, batches._Queue.wait

        def gated(session, call):
            if call.graph.batches:
                self.sizes.append(len_of(call))
                while not (self.gate.acquire(timeout=0.01) or call.cancel.stopped):
                    pass
            run(session, call)

        def noted(queue, ticket):
            self.queues.append(queue)
            return wait(queue, ticket)

        monkeypatch.setattr(transaction, "run", gated)
        monkeypatch.setattr(batches._Queue, "wait", noted)
        self.pool = ThreadPoolExecutor(16)

    def start(self, s, query, row=(0,), count=3, timeout=None):
        """Returns once the server has the call."""
        arguments, arrived = (query, np.array(row), count), len(self.queues)

        def call():
            with kw.timeout(timeout or 60):
                return s.run(search, *arguments)

        future = self.pool.submit(call)
        future.arguments = arguments
        eventually(lambda: len(self.queues) > arrived and self.sizes)
        time.sleep(0.02)  # From there to its place in the queue.
        return future

    def open(self):
        self.gate.release(100)


def len_of(call):
    return call.inputs[0].view.shape[0] if call.graph.is_batch else 1


@pytest.fixture
def rig(monkeypatch, way):
    rig = Rig(monkeypatch)
    with kernelwire_server.serve() as server, kw.connect(server.address) as rig.k:
        rig.s = rig.k.session()
        rig.s.put(TABLE, "table")
        yield rig
        rig.open()


def test_calls_that_arrive_during_a_run_form_the_next(rig):
    calls = [rig.start(rig.s, TABLE[n], [n]) for n in range(7)]
    rig.open()
    for call in calls:
        check(call.result(), *call.arguments)
    assert rig.sizes[:2] == [1, 6]


def test_prepared_calls_with_small_replies_run_once(rig):
    best = kw.function(lambda p, query: (p["table"] @ query).argmax(), batch=True)
    rig.gate.release()
    rig.s.run(best, TABLE[0])
    calls = [rig.pool.submit(rig.s.run, best, TABLE[n]) for n in range(4)]
    eventually(lambda: len(rig.queues) == 5)
    rig.open()
    assert [call.result() for call in calls] == [(TABLE @ TABLE[n]).argmax() for n in range(4)]
    assert sum(rig.sizes) == 5


def test_other_layouts_numbers_and_sessions_go_apart(rig):
    other = rig.k.session()
    other.put(TABLE[:50], "table")
    kinds = [(rig.s, [0], 3), (rig.s, [0, 1], 3), (rig.s, [0], 4), (other, [0], 3)]
    calls = [(s, rig.start(s, TABLE[n], *rest)) for n in range(3) for s, *rest in kinds]
    assert rig.sizes == [1] * 4
    rig.open()
    for s, call in calls:
        check(call.result(), *call.arguments, TABLE[:50] if s is other else TABLE)
    assert rig.sizes.count(2) >= 4


def test_an_error_is_its_caller_s_own(rig):
    calls = [rig.start(rig.s, TABLE[n], [10**6 if n == 2 else n]) for n in range(4)]
    rig.open()
    with pytest.raises(kw.InvalidArgument, match=r"^step \d+ \(index\): index 1000000 is out of"):
        calls.pop(2).result()
    for call in calls:
        check(call.result(), *call.arguments)


def test_a_deadline_is_its_caller_s_own_whoever_runs_the_batch(rig):
    first = rig.start(rig.s, TABLE[0])
    with pytest.raises(kw.DeadlineExceeded):
        rig.start(rig.s, TABLE[1], timeout=0.3).result()
    hurried = [rig.start(rig.s, TABLE[n], timeout=1.5) for n in range(6)]
    patient = rig.start(rig.s, TABLE[9])
    rig.gate.release()
    for call in hurried:
        with pytest.raises(kw.DeadlineExceeded):
            call.result()
    rig.open()
    for call in first, patient:
        check(call.result(), *call.arguments)


def test_under_real_load(server, rng):
    @kw.function(batch=True)
    def project(p, x):
        return p.linear(x, TABLE[:5000]).relu().sum(-1), p.rand(2)

    def ask(x):
        total, draw = k.run(project, x)
        np.testing.assert_array_equal(total, np.maximum(x @ TABLE[:5000].T, 0).sum(-1))
        return tuple(draw)

    with kw.connect(server.address) as k, ThreadPoolExecutor(12) as pool:
        assert len(set(pool.map(ask, TABLE[:900].reshape(300, 3, 24)))) == 300


def test_a_function_that_writes_is_refused(s):
    with pytest.raises(kw.InvalidArgument, match="can't have batch=True"):
        s.run(kw.function(lambda p, x: p.extend("log", x), batch=True), TABLE[:1])
    program = kw.Program.trace(lambda p: p.put(1, "x"), ()).program
    program.batch, endpoint = True, s._link.endpoint
    request = RunRequest(functions=[{"program": program}])
    with pytest.raises(kw.InvalidArgument, match="can't have batch=True"):
        endpoint.call(endpoint.stubs.run, request)
