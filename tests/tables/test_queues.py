"""Queues: each row goes to one pop, and calls wait with no thread."""

import asyncio
import contextlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.transport.call import Call
from kernelwire.v1.table_steps_pb2 import TableExtendRequest, TablePopRequest
from kernelwire.v1.tables_pb2_grpc import TablesStub
from support.processes import ServerProcess, eventually
from support.stubs import array_of, raw, refused

COLUMNS = {"n": ((), "int64")}


@pytest.fixture
def queue(s):
    return s.table("q", COLUMNS, capacity=4, queue=True)


def test_rows_leave_in_order(s, queue):
    assert (queue.extend({"n": [10, 11, 12]}), queue.append({"n": 13})) == (0, 3)
    np.testing.assert_equal(queue.pop(3), ([0, 1, 2], [1, 1, 1], {"n": [10, 11, 12]}))
    assert queue.extend({"n": [14, 15, 16]}) == 4
    assert (len(queue), s["q/n"].numpy().tolist()) == (4, [13, 14, 15, 16])
    assert set(queue.sample(99, prioritized=True).keys) == {3, 4, 5, 6}
    for call, message in [
        (lambda: queue.pop(5), "count is 5, past the capacity of 4"),
        (lambda: queue.pop(0), "count is 0"),
        (lambda: queue.extend({"n": range(5)}), "can never fit"),
        (lambda: queue.append({"n": np.float32(1)}), "column 'n' is float32"),
        (lambda: queue.sample(1, length=2), "it is a queue"),
    ]:
        with pytest.raises(kw.InvalidArgument, match=message):
            call()
    assert queue.pop(4).rows["n"].tolist() == [13, 14, 15, 16]


def test_a_wait_ends_at_its_timeout_and_changes_nothing(queue):
    queue.extend({"n": [0, 1, 2]})
    for call in lambda: queue.pop(4), lambda: queue.extend({"n": [3, 4]}):
        with pytest.raises(kw.DeadlineExceeded), kw.timeout(0.1):
            call()
    queue.append({"n": 5})
    assert queue.pop(4).rows["n"].tolist() == [0, 1, 2, 5]


@pytest.mark.parametrize("shared_memory", [True, False])
def test_large_rows_wait_too(server, shared_memory):
    """Those in segments or in chunks have arrived, and must last through the wait."""
    with (
        kw.connect(server.address, shared_memory=shared_memory) as k,
        k.session() as s,
        ThreadPoolExecutor(1) as pool,
    ):
        queue = s.table("q", {"x": (1 << 20, "uint8")}, capacity=4, queue=True)
        blocks = ({"x": np.full((3, 1 << 20), n, np.uint8)} for n in range(6))
        written = pool.map(queue.extend, blocks)
        for n in range(6):
            time.sleep(0.03)
            assert (queue.pop(3).rows["x"] == n).all()
        assert list(written) == list(range(0, 18, 3))


def test_a_writer_sends_what_fits(s):
    """Were it to wait for room for a whole batch, the last pop would wait for ever."""
    queue = s.table("q", COLUMNS, capacity=40, queue=True)
    with ThreadPoolExecutor(1) as pool, queue.writer() as w:
        popped = pool.map(lambda _: queue.pop(32).rows["n"], range(50))
        for n in range(1600):
            w.append({"n": n})
        assert np.concatenate(list(popped)).tolist() == list(range(1600))


@pytest.mark.parametrize("end", ["drop", "delete"])
def test_a_wait_ends_with_its_table_or_session(s, queue, end):
    (later := threading.Timer(0.1, queue.drop if end == "drop" else s.delete)).start()
    with pytest.raises(kw.NotFound):
        queue.pop(1)
    later.join()


@pytest.mark.parametrize("width", [1, 3 << 20])
def test_a_pop_whose_reply_is_lost_gives_its_rows_to_the_next(s, monkeypatch, width):
    queue = s.table("q", {"x": (width, "uint8")}, capacity=4, queue=True)
    queue.extend({"x": np.arange(4, dtype=np.uint8).repeat(width).reshape(4, -1)})
    assert queue.pop(1).keys == [0]
    run = Call.run

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Call, "run", interrupted)
        queue.pop(1)
    assert len(queue) == 2
    assert [queue.pop(1).rows["x"][0, -1] for _ in range(3)] == [1, 2, 3]


def test_an_attempt_that_arrives_after_its_retry_takes_nothing(s, queue, monkeypatch):
    queue.extend({"n": [0, 1, 2, 3]})
    attempt, late = Call._attempt, []

    def delayed(call, peer):
        if late:
            return attempt(call, peer)
        late.append((call, peer))
        raise kw.Unavailable("the connection broke")

    monkeypatch.setattr(Call, "begin", lambda call: None)
    monkeypatch.setattr(Call, "_attempt", delayed)
    assert [queue.pop(1).keys[0] for _ in range(2)] == [0, 1]
    with pytest.raises(kw.FailedPrecondition, match="applied already"):
        attempt(*late[0])
    assert queue.pop(2).keys.tolist() == [2, 3]


def test_a_retry_needs_no_more_rows_than_its_first_attempt(server, s, queue):
    def pop(id):
        request = TablePopRequest(session=s.id, table="q", count=1, request_id=id)
        call = tables.Pop.future(request, timeout=30)
        time.sleep(0.1)
        return call

    with grpc.insecure_channel(server.address) as channel:
        tables = TablesStub(channel)
        first, other, retry = map(pop, "aba")
        queue.append({"n": 7})
        assert first.result() == retry.result() and not other.done()
        queue.append({"n": 8})
        assert other.result().rows[0].ints == [8]


def test_a_small_pop_passes_a_large_one(s, queue):
    with ThreadPoolExecutor(2) as pool:
        large, small = (pool.submit(queue.pop, count) for count in (3, 1))
        time.sleep(0.1)
        queue.append({"n": 0})
        assert small.result(30).keys == [0]
        queue.extend({"n": [1, 2, 3]})
        assert large.result(30).keys.tolist() == [1, 2, 3]


def test_appends_that_never_fit_together_are_refused(s, queue):
    def twice(p, rows):
        queue.extend({"n": rows}), queue.extend({"n": rows})

    with pytest.raises(kw.InvalidArgument, match="6 rows can never fit"):
        s.run(twice, [1, 2, 3])
    s.run(twice, [1, 2])
    assert queue.pop(4).rows["n"].tolist() == [1, 2, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("shared_memory", [True, False])
def test_waiting_writers_leave_memory_for_the_pop(shared_memory):
    with (
        ServerProcess("--memory-limit", "64MiB") as server,
        kw.connect(server.address, shared_memory=shared_memory, timeout=60) as k,
        k.session() as s,
        ThreadPoolExecutor(24) as pool,
    ):
        queue = s.table("q", {"x": (1 << 20, "uint8")}, capacity=40, queue=True)
        rows = [{"x": np.full(1 << 20, n, np.uint8)} for n in range(64)]
        for row in rows[:40]:
            queue.append(row)
        waiting = [(pool.submit(queue.append, row), time.sleep(0.03))[0] for row in rows[40:]]
        with pytest.raises(kw.DeadlineExceeded), kw.timeout(0.3):
            queue.append(rows[0])
        assert sorted(queue.pop(1).rows["x"][0, -1] for _ in rows) == [*range(64)]
        assert sorted(each.result() for each in waiting) == [*range(40, 64)]


def test_cancelled_pops_lose_nothing(server, rng):
    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            queue, popped = await s.table("q", COLUMNS, capacity=300, queue=True), []
            await queue.extend({"n": range(300)})
            for seconds in rng.random(1000) * 0.001:
                with contextlib.suppress(TimeoutError):
                    popped += [*(await asyncio.wait_for(queue.pop(1), seconds)).rows["n"]]
            async with asyncio.timeout(30):
                while len(popped) < 300:
                    popped += [*(await queue.pop(1)).rows["n"]]
            assert sorted(popped) == list(range(300))

    asyncio.run(main())


def test_replies_stay_until_they_are_settled(counted, small_server):
    """Together they pass the share of memory at which other replies give way."""
    with counted.session() as s, grpc.insecure_channel(small_server.address) as channel:
        queue, tables = s.table("q", {"x": (3 << 20, "uint8")}, 8, queue=True), TablesStub(channel)

        def pop(id, settled=()):
            request = TablePopRequest(session=s.id, table="q", count=1, request_id=id, raw=True)
            request.settled.extend(settled)
            return array_of(tables.Pop(request, timeout=30).rows[0])[0, 0]

        for n in range(8):
            queue.append({"x": np.full(3 << 20, n, np.uint8)})
        ids = list("abcdefgh")
        assert [pop(id) for id in ids * 2] == [*range(8)] * 2
        assert pop("h", settled=ids[:7]) == 7
        eventually(lambda: counted.info().memory_in_use < 8 << 20)


@pytest.mark.slow
def test_waiting_calls_take_no_thread_no_time_and_no_place():
    """There are more of them than the server has calls in progress."""

    def threads_and_ticks():
        with open(f"/proc/{server.pid}/stat") as stat:
            ticks = sum(map(int, stat.read().split()[13:15]))
        return len(os.listdir(f"/proc/{server.pid}/task")), ticks

    with (
        ServerProcess() as server,
        kw.connect(server.address) as k,
        grpc.insecure_channel(server.address) as channel,
        ThreadPoolExecutor(60) as pool,
    ):
        s, tables = k.session(), TablesStub(channel)
        queue, idle = s.table("q", COLUMNS, capacity=1000, queue=True), threads_and_ticks()[0]
        request, plain = TablePopRequest(session=s.id, table="q", count=1), []
        for _ in range(300):
            plain.append(tables.Pop.future(request, timeout=200))
            len(queue)  # So that they don't all arrive at once.
        remote = kw.connect(server.address, shared_memory=False).attach(s.id).table("q")
        ours = [pool.submit(each.pop, 1) for each in (queue, remote) * 30]
        time.sleep(1)
        eventually(lambda: threads_and_ticks()[0] < idle + 10)
        before = threads_and_ticks()[1]
        time.sleep(1)
        assert threads_and_ticks()[1] - before < 20

        for call in plain[:100]:
            call.cancel()
        time.sleep(0.5)
        queue.extend({"n": range(261)})
        popped = [call.result().rows[0].ints[0] for call in plain[100:]]
        assert sorted(popped + [call.result().rows["n"][0] for call in ours]) == [*range(260)]

        full = TableExtendRequest(session=s.id, table="q", rows=[raw(np.arange(1000))])
        waiting = tables.Extend.future(full)
        time.sleep(0.2)
        assert server.stop() == 0 and '"level": "error"' not in server.log()
        with refused("UNAVAILABLE", "shutting down"):
            waiting.result()


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 100_000])
def test_each_row_is_popped_once_across_kills(tmp_path, rng, width):
    flags, count = ("--state-dir", tmp_path / "state", "--listen", f"unix:{tmp_path}/s"), 240
    popped = []

    def produce(who):
        for n in range(who, count, 2):
            queue.append({"x": np.full(width, n, np.int32)})

    def consume(_):
        for _ in range(count // 12):
            rows = queue.pop(4).rows["x"]
            assert (rows == rows[:, :1]).all()
            popped.extend(rows[:, 0])

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(5) as pool:
        server = stack.enter_context(ServerProcess(*flags))
        s = stack.enter_context(kw.connect(server.address, timeout=120)).session("s", durable=True)
        queue = s.table("q", {"x": (width, "int32")}, capacity=10, queue=True)
        jobs = [pool.map(produce, range(2)), pool.map(consume, range(3))]
        for goal in range(20, count, 40):
            while len(popped) < goal:
                time.sleep(0.001)
            time.sleep(rng.random() * 0.01)
            server.kill()
            server = stack.enter_context(ServerProcess(*flags))
        for job in jobs:
            list(job)
        assert sorted(popped) == list(range(count)) and len(queue) == 0
