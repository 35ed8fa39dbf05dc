"""`keep_last`, `first_index`, `truncate` and `update`, case by case."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kernelwire as kw
import kernelwire_server
from kernelwire.v1 import sessions_pb2 as pb
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from support.metrics import scrape
from support.processes import eventually
from support.stubs import raw

MIB = 1 << 20


def ring(s, keep_last=3, count=5):
    t = s.accumulator("t", (), "int64", keep_last=keep_last)
    s.extend("t", np.arange(count))
    return t


def test_indices_count_from_the_first_row_ever_written(s):
    t = ring(s)
    assert (t.first_index, t.numpy().tolist(), t[0].item()) == (2, [2, 3, 4], 2)
    assert s.copy_index("t", 9) == 5
    s.copy_index("t", -3, 3)
    s.update("t", 4, -4)
    assert (t.first_index, t.numpy().tolist()) == (3, [-3, -4, 9])


def test_truncating_never_lowers_the_first_index(s):
    t = ring(s)
    s.truncate("t", 99)
    assert len(t) == 3
    s.truncate("t", 0)
    assert (t.first_index, len(t), s.copy_index("t", 7)) == (2, 0, 2)


def test_a_far_index_takes_only_the_ring_s_memory(s):
    t = ring(s)
    assert s.copy_index("t", 1, 10**17) == 10**17
    assert (t.first_index, t.numpy().tolist()) == (10**17 - 2, [0, 0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.copy_index("t", 0, 1), "index 1 is forgotten"),
        (lambda s: s.copy_index("t", 0, 2**63 - 1), "the last that 't' can have"),
        (lambda s: s.update("t", [3, 1], [0, 0]), "index 1 names no row.*from 2 to 4"),
        (lambda s: s.update("t", [5], [0]), "index 5 names no row"),
        (lambda s: s.update("t", [-1], [0]), "index -1 names no row"),
        (lambda s: s.update("t", [2, 3], [0]), "a row for each"),
        (lambda s: s.update("t", [2.0], [0]), "indices is float32"),
        (lambda s: s.update("t", [2], [0.5]), "rows"),
        (lambda s: s.update("t", [2], np.zeros(1, np.int8)), "one dtype"),
        (lambda s: s.truncate("t", -1), "can't be negative"),
        (lambda s: s.truncate((result := s["t"] + 1).name, 0) or result, "never changes"),
        (lambda s: s.accumulator("t", (), "int64", keep_last=4), "keep_last=3"),
        (lambda s: s.accumulator("u", (), "int64", keep_last=0), "at least 1"),
        (lambda s: s.accumulator("u", (), "int64", max_rows=5, keep_last=2), "only one"),
        (lambda s: s.run(lambda p: p.map(lambda x: p.truncate("t", 0) or x, p["t"])), "map body"),
    ],
)
def test_a_refusal_changes_nothing(s, call, message):
    t = ring(s)
    with pytest.raises(kw.InvalidArgument, match=message):
        call(s)
    assert (t.first_index, t.numpy().tolist()) == (2, [2, 3, 4])


def test_neither_step_creates_a_tensor(s):
    for call in (lambda: s.truncate("t", 0), lambda: s.update("t", [], [])):
        with pytest.raises(kw.NotFound):
            call()


def test_a_tensor_that_was_put_takes_the_steps_too(s):
    def program(p):
        p.put(np.arange(8.0).reshape(4, 2), "t")
        p.update("t", p["t"][:, 0].argmax(), [-1, -2])
        p.update("t", [0, 1], p["t"][2:])
        p.truncate("t", 3)

    s.run(program)
    assert s["t"].numpy().tolist() == [[4, 5], [-1, -2], [4, 5]]


def test_a_turning_ring_compiles_nothing():
    @kw.function
    def step(p, row, back):
        end = p.first_index("t") + p["t"].shape[0]
        p.truncate("t", end - back)
        p.copy_index("t", row)
        p.update("t", p.first_index("t"), row)
        return p["t"].sum(0)

    with (
        kernelwire_server.serve(metrics_listen="127.0.0.1:0") as server,
        kw.connect(server.address) as k,
        k.session() as s,
    ):
        s.accumulator("t", 1000, "float32", keep_last=20)

        def turn():
            for at in range(100):
                s.copy_index("t", np.ones(1000, np.float32))
                s.run(step, np.ones(1000, np.float32), at % 2)
            return scrape(server.metrics_address)["kernelwire_compilations_total",]

        assert turn() == turn()


@pytest.mark.parametrize("block", [1, 300, 5000])
def test_a_ring_s_memory_stays_near_its_rows(counted, block):
    with counted.session() as s:
        s.accumulator("t", 1000, "float32", keep_last=1000)
        for _ in range(max(2500 // block, 3)):
            s.extend("t", np.ones((block, 1000), np.float32))
            if block > 1:
                assert counted.info().memory_in_use < 1.25 * 4e6 + 65536
        assert counted.info().memory_in_use < 1.25 * 4e6


def test_a_ring_turns_in_nearly_all_the_memory_and_truncating_frees_it():
    with kernelwire_server.serve(memory_limit="32MiB") as server, kw.connect(server.address) as k:
        s, rows = k.session(), np.ones((16, 1024), np.float32)
        s.accumulator("t", 1024, "float32", keep_last=31 * 256)
        for _ in range(1000):
            s.extend("t", rows)
        s.accumulator("filler", (), "uint8")
        for size in (1 << shift for shift in range(20, 5, -1)):
            with pytest.raises(kw.ResourceExhausted):
                while True:
                    s.extend("filler", np.ones(size, np.uint8))
        s.truncate("t", s["t"].first_index + 256)
        assert k.info().memory_in_use < 4 * MIB


def test_a_kept_result_outlives_truncating_and_appending(counted):
    with counted.session() as s:
        kept = s.put(np.ones((4, MIB), np.uint8), "t")[:]
        s.truncate("t", 1)
        s.copy_index("t", np.full(MIB, 2, np.uint8), 2)
        assert (kept.numpy() == 1).all()
        assert s["t"].amax(1).numpy().tolist() == [1, 0, 2]
        del kept
        eventually(lambda: counted.info().memory_in_use < 4 * MIB)


def test_rows_that_were_being_read_are_given_back_later():
    with kernelwire_server.serve(memory_limit="32MiB") as server, kw.connect(server.address) as k:
        s, rows = k.session(), np.ones((16, 1024), np.float32)
        t = s.accumulator("t", 1024, "float32", keep_last=20 * 256)
        for _ in range(20 * 16):
            s.extend("t", rows)
        view = t.T  # There is no room for a copy, so the ring can't move.
        with pytest.raises(kw.ResourceExhausted):
            for _ in range(300):
                s.extend("t", rows)
        del view
        s.extend("t", rows)
        s.truncate("t", 0)
        view = s.put(np.ones((8, MIB), np.uint8), "t").T
        s.truncate("t", 1)
        assert k.info().memory_in_use >= 8 * MIB
        del view
        eventually(lambda: k.info().memory_in_use < 2 * MIB)


def test_downloads_see_one_moment_of_a_turning_ring(server):
    with kw.connect(server.address, shared_memory=False) as k, k.session() as s:
        t, done = s.accumulator("t", 100_000, "int32", keep_last=16), threading.Event()

        @kw.function
        def turn(p):
            p.truncate("t", (p.first_index("t") + p["t"].shape[0] - 1).maximum(0))
            end = p.first_index("t") + p["t"].shape[0]
            p.extend("t", (p.arange(3) + end).int()[:, None].expand(3, 100_000))

        def write():
            while not done.is_set():
                s.run(turn)

        with ThreadPoolExecutor() as pool:
            writing = pool.submit(write)
            try:
                for _ in range(20):
                    first, rows = s.run(lambda p: (p.first_index("t"), t))
                    assert (rows == first + np.arange(len(rows))[:, None]).all()
            finally:
                done.set()
            writing.result()


def test_the_typed_methods_apply_a_retry_once(server, s):
    where = {"session": s.id, "name": "t"}
    with grpc.insecure_channel(server.address) as channel:
        stub = SessionsStub(channel)
        stub.Accumulator(pb.AccumulatorRequest(dtype="INT64", keep_last=3, **where))
        s.extend("t", np.arange(5))
        truncate = pb.TruncateRequest(index=4, request_id="a", **where)
        update = pb.UpdateRequest(
            indices=raw(np.array([2])), rows=raw(np.array([7])), request_id="b", **where
        )
        stub.Truncate(truncate), stub.Update(update)
        assert s["t"].numpy().tolist() == [7, 3]
        s.copy_index("t", 8), s.update("t", 2, 9)
        stub.Truncate(truncate), stub.Update(update)
        assert s["t"].numpy().tolist() == [9, 3, 8]
        assert stub.FirstIndex(pb.FirstIndexRequest(**where)).index == 2
        (info,) = stub.Describe(pb.DescribeRequest(**where)).tensors
        assert (info.keep_last, info.first_index) == (3, 2)
