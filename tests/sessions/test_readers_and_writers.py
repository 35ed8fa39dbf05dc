"""What a reader that is still running, or still being sent, does and doesn't hold up."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1.sessions_pb2 import DumpRequest
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from kernelwire_server import serve
from kernelwire_server._native import Cancel
from kernelwire_server.sessions import transaction
from support.mebibytes import MIB
from support.processes import eventually
from support.tensors import assert_same

ROW_BYTES = 64 << 10


@pytest.fixture
def server(tmp_path):
    with serve(memory_limit=64 * MIB, state_dir=tmp_path) as server:
        yield server


@pytest.fixture(params=[False, True], ids=["plain", "durable"])
def s(k, request):
    return k.session(durable=request.param)


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def rows(first, count):
    values = np.arange(first, first + count, dtype=np.int32)
    return np.repeat(values[:, None], ROW_BYTES // 4, 1)


def mib(count):
    return count * MIB // ROW_BYTES


@pytest.fixture
def scanning(monkeypatch, pool):
    """A read of "t" that has found its version, and runs only when the block ends."""
    run_code = transaction._run_code

    @contextlib.contextmanager
    def scanning(s):
        bound, go_on = threading.Event(), threading.Event()

        def held(*arguments):
            if not bound.is_set():
                bound.set()
                assert go_on.wait(60)
            return run_code(*arguments)

        monkeypatch.setattr(transaction, "_run_code", held)
        scan = pool.submit(s.run, lambda p: (p["t"].amin(1), p["t"].amax(1)))
        assert bound.wait(60)
        try:
            yield scan
        finally:
            go_on.set()

    return scanning


def saw(scan):
    least, most = scan.result(60)
    assert_same(least, most)
    return least.tolist()


@pytest.mark.parametrize("size", [1, 3, mib(2), mib(8)])
@pytest.mark.parametrize("ring", [False, True])
def test_appends_go_on_during_a_scan_which_sees_none_of_them(s, scanning, size, ring):
    s.accumulator("t", ROW_BYTES // 4, "int32", keep_last=size if ring else None)
    s.extend("t", rows(0, size))
    with scanning(s) as scan, kw.timeout(20):
        for first in range(size, size + 200, 10):
            assert s.extend("t", rows(first, 10)) == first
    assert saw(scan) == list(range(size))
    assert_same(s["t"].numpy(), rows(200, size) if ring else rows(0, size + 200))


def test_a_tensor_of_most_of_the_memory_grows_under_a_scan_with_no_copy(k, scanning):
    s = k.session()
    for first in range(0, mib(40), mib(4)):
        s.extend("t", rows(first, mib(4)))
    with scanning(s) as scan, kw.timeout(20):
        s.extend("t", rows(mib(40), mib(8)))
    assert saw(scan) == list(range(mib(40)))


@pytest.mark.parametrize(
    "write",
    [lambda s: s.put(rows(7, 1), "t"), lambda s: s.drop("t"), lambda s: s.truncate("t", 1)],
    ids=["put", "drop", "truncate"],
)
def test_what_changes_no_row_does_not_wait_for_a_scan(s, scanning, write):
    s.put(rows(0, mib(8)), "t")
    with scanning(s) as scan, kw.timeout(20):
        write(s)
    assert saw(scan) == list(range(mib(8)))


@pytest.mark.parametrize(
    "write",
    [
        lambda s: s.copy_index("t", rows(9, 1)[0], 2),
        lambda s: s.update("t", [2], rows(9, 1)),
        lambda s: (s.truncate("t", 2), s.extend("t", rows(9, 1))),
    ],
    ids=["copy_index", "update", "over truncated rows"],
)
def test_an_overwrite_waits_for_a_scan_and_other_tensors_can_be_read(s, scanning, pool, write):
    s.put(rows(0, 3), "t"), s.put(5, "other")
    with scanning(s) as scan:
        writing = pool.submit(write, s)
        with pytest.raises(TimeoutError):
            writing.result(0.2)
        with kw.timeout(20):
            assert s["other"].item() == 5
    writing.result(60)
    assert saw(scan) == [0, 1, 2]
    assert s["t"].amax(1).numpy().tolist() == [0, 1, 9]


def test_an_overwrite_that_gives_up_lets_readers_in_again(s, scanning):
    s.put(rows(0, 3), "t")
    with scanning(s):
        with kw.timeout(0.2), pytest.raises(kw.DeadlineExceeded):
            s.update("t", [2], rows(9, 1))
        with kw.timeout(20):
            assert s["t"].amax(1).numpy().tolist() == [0, 1, 2]


@contextlib.contextmanager
def stalled_dump(server, s):
    """Gives a list that has the dump's rows once the block has ended."""
    options = [("grpc.http2.bdp_probe", 0)]
    with grpc.insecure_channel(server.address, options) as channel:
        replies, dumped = SessionsStub(channel).Dump(DumpRequest(session=s.id)), []
        next(replies)
        yield dumped
        data = b"".join(reply.chunk for reply in replies)
        dumped.append(np.frombuffer(data, np.int32).reshape(-1, ROW_BYTES // 4))


@pytest.mark.parametrize(("size", "waits"), [(mib(16), False), (mib(40), True)])
def test_an_overwrite_during_a_dump_copies_or_else_waits(server, k, pool, size, waits):
    s, expected = k.session(), rows(0, size)
    for first in range(0, size, mib(4)):
        s.extend("t", rows(first, mib(4)))
    with stalled_dump(server, s) as dumped:
        writing = pool.submit(s.update, "t", [size - 1], rows(-1, 1))
        with pytest.raises(TimeoutError) if waits else contextlib.nullcontext():
            writing.result(0.3 if waits else 60)
    writing.result(60)
    assert_same(dumped[0], expected)
    assert s["t"][-1].amax().item() == -1


def test_a_ring_that_fills_the_memory_during_a_dump_waits_for_it(server, k, pool):
    s, size = k.session(), mib(40)
    s.accumulator("t", ROW_BYTES // 4, "int32", keep_last=size)

    def turn(start):
        for first in range(start, start + size, mib(1)):
            s.extend("t", rows(first, mib(1)))

    turn(0)
    with stalled_dump(server, s) as dumped:
        writing = pool.submit(turn, size)
        with pytest.raises(TimeoutError):
            writing.result(1)
    writing.result(60)
    assert_same(dumped[0], rows(0, size))
    assert s["t"].amin(1).numpy().tolist() == list(range(size, 2 * size))
    eventually(lambda: k.info().memory["tensors"] < 1.15 * 40 * MIB)


def test_a_ring_s_rows_stay_where_they_are_while_it_turns(k, monkeypatch):
    s, size, states = k.session(), mib(8), []
    run = transaction.run
    monkeypatch.setattr(
        transaction, "run", lambda live, call: (states.append(live), run(live, call))
    )
    s.accumulator("t", ROW_BYTES // 4, "int32", keep_last=size)
    s.extend("t", rows(0, size))
    origins = set()
    for first in range(size, 6 * size, 5):
        s.extend("t", rows(first, 5))
        pinned = states[-1].pin("t", Cancel())
        origins.add(pinned.view.storage.ctypes.data - pinned.tensor.spec.first_index * ROW_BYTES)
        del pinned
    assert len(origins) == 1


def test_durable_writes_that_share_a_commit_each_get_their_own_outcome(server, k, pool):
    s = k.session(durable=True)
    s.accumulator("t", (), "int64")

    @kw.function
    def append(p, value, place):
        at = p.copy_index("t", value)
        return at, p.arange(3)[place]

    def writer(number):
        landed = {}
        for value in range(number * 100, number * 100 + 40):
            wrong = value % 7 == 0
            with pytest.raises(kw.InvalidArgument) if wrong else contextlib.nullcontext():
                at, _ = s.run(append, np.array(value), np.array([9 if wrong else 1]))
                landed[int(at)] = value
        return landed

    landed = {at: value for part in pool.map(writer, range(6)) for at, value in part.items()}
    assert s["t"].numpy().tolist() == [landed[at] for at in range(len(landed))]
