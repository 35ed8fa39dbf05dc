"""`Sessions.Iterate`, through the plain stubs."""

import itertools
import time

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire import wire
from kernelwire.transport.functions import carry
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.sessions_pb2 import IterateRequest
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from support.processes import ServerProcess, eventually
from support.stubs import array_of, raw, refused


@pytest.fixture
def k(server):
    with kw.connect(server.address) as client:
        yield client


def start(address, s, steps, *inputs, **fields):
    """Defines a function that has no constants, and starts its loop."""
    channel, request = grpc.insecure_channel(address), RunRequest()
    carry(request, kw.function(steps)._recorded(len(inputs)), ())
    (name,) = KernelsStub(channel).Run(request).functions
    tensors = [raw(np.asarray(each)) for each in inputs]
    fields = {"function": name, "max_turns": wire.LOOP_TURNS, "raw": True} | fields
    return SessionsStub(channel).Iterate(IterateRequest(session=s.id, inputs=tensors, **fields))


@pytest.fixture
def loop(server, s):
    return lambda *arguments, **fields: start(server.address, s, *arguments, **fields)


def sent(turns):
    return [[array_of(each).tolist() for each in turn.outputs] for turn in turns]


def collatz(p, n, last):
    following = p.where(n % 2 == 0, n // 2, 3 * n + 1)
    return following != last, following, p.copy_index("path", following), following


def count(p, n):
    p.copy_index("counts", n)
    return n >= 0, n + 1, n


def settles(s, name):
    """Its length, once that has stopped growing."""
    lengths = [-1]
    while lengths[-1] != (length := len(s[name])):
        lengths.append(length)
        time.sleep(0.3)
    return length


def test_it_feeds_outputs_back_until_the_function_says_stop(loop, s):
    path = [3, 10, 5, 16, 8, 4, 2, 1]
    assert sent(loop(collatz, 6, 1, carried=1)) == [list(each) for each in enumerate(path)]
    assert s["path"].numpy().tolist() == path


def test_it_ends_after_max_turns(loop, s):
    assert sent(loop(count, 5, carried=1, max_turns=3)) == [[5], [6], [7]]
    assert len(s["counts"]) == 3


def test_each_turn_commits_before_it_is_sent(loop, s):
    for seen, _ in enumerate(loop(count, 0, carried=1, max_turns=200), 1):
        assert len(s["counts"]) >= seen


def test_what_is_carried_may_change_its_shape_and_view_what_the_next_turn_replaces(loop, s):
    def rotate(p, rest, old):
        p.copy_index("row", old[0] * 10 + rest[0], 0)
        return rest.shape[0] > 1, rest[1:], p["row"], old

    turns = loop(rotate, [1, 2, 3], [0], carried=2)
    assert sent(turns) == [[[0]], [[1]], [[12]]] and s["row"].item() == 123


def test_a_turn_that_fails_changes_nothing_and_ends_the_stream(loop, s):
    def look_up(p, n, table):
        p.copy_index("counts", n)
        return n >= 0, n + 1, table[n.reshape(1)]

    turns = loop(look_up, 0, [7, 8], carried=1)
    assert sent(itertools.islice(turns, 2)) == [[[7]], [[8]]]
    with refused("INVALID_ARGUMENT", "index 2 is out of"):
        next(turns)
    assert len(s["counts"]) == 2


@pytest.mark.parametrize(
    ("steps", "fields", "code", "message"),
    [
        (count, {"max_turns": None}, "INVALID_ARGUMENT", "max_turns is required"),
        (count, {"max_turns": 0}, "INVALID_ARGUMENT", "from 1 to 1048576"),
        (count, {"max_turns": wire.LOOP_TURNS + 1}, "INVALID_ARGUMENT", "from 1 to 1048576"),
        (count, {"carried": 2}, "INVALID_ARGUMENT", "only 1 inputs"),
        (count, {"function": ""}, "INVALID_ARGUMENT", "function is required"),
        (count, {"function": "nothing"}, "NOT_FOUND", "not on this server"),
        (count, {"incarnation": 2}, "NOT_FOUND", "does not exist"),
        (lambda p, n: count(p, n)[0], {"carried": 1}, "INVALID_ARGUMENT", "has 1 outputs"),
        (lambda p, n: count(p, n)[1:], {}, "INVALID_ARGUMENT", "first output is int64 []"),
        (lambda p, n: count(p, n)[0].expand(2), {}, "INVALID_ARGUMENT", "is bool [2]"),
        (lambda p, n: (*count(p, n), n.expand(10**7)), {}, "RESOURCE_EXHAUSTED", "one message"),
    ],
)
def test_refusals_change_nothing(loop, s, steps, fields, code, message):
    with refused(code, message):
        list(loop(steps, 0, **fields))
    assert s.names() == []


def test_a_caller_that_leaves_stops_its_loop(loop, s):
    turns = loop(count, 0, carried=1)
    next(turns)
    turns.cancel()
    assert settles(s, "counts") < wire.LOOP_TURNS // 10


def test_a_loop_waits_for_a_slow_reader(loop, s):
    turns = loop(lambda p, n: (*count(p, n), n.expand(1 << 17)), 0, carried=1)
    next(turns)
    assert (ahead := settles(s, "counts")) < 32  # Of 1 MiB each.
    assert [array_of(next(turns).outputs[0]) for _ in range(ahead + 9)] == [*range(1, ahead + 10)]
    turns.cancel()


def test_a_loop_that_waits_for_a_queue_goes_on(loop, s):
    queue = s.table("jobs", {"x": ((), "int64")}, capacity=8, queue=True)
    pop = {"table": "jobs", "columns": ("x",), "count": 1}
    turns = loop(lambda p: (p.full((), True), p._step("table_pop", {}, 2, pop)[1]), max_turns=3)
    for x in range(3):
        queue.append({"x": x})
        assert sent([next(turns)]) == [[[x]]]
    assert list(turns) == []


def test_deleting_the_session_ends_its_loop(server, k):
    turns = start(server.address, s := k.session(), count, 0, carried=1)
    next(turns)
    s.delete()
    with refused("NOT_FOUND", "does not exist"):
        list(turns)


def test_a_shutdown_ends_loops_between_turns():
    with ServerProcess("--shutdown-grace", 60) as server, kw.connect(server.address) as k:
        turns = start(server.address, k.session(), count, 0, carried=1)
        next(turns)
        server.process.terminate()
        with refused("UNAVAILABLE", "shutting down"):
            list(turns)
        eventually(lambda: server.process.poll() == 0)
