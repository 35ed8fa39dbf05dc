"""`Session.fork`."""

import asyncio
import threading

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1.sessions_pb2 import ForkRequest
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from support.processes import ServerProcess
from support.stubs import refused

MIB = 1 << 20


def test_a_fork_has_everything_and_goes_its_own_way(k, s, rng):
    large = rng.integers(0, 99, (700, 1000))
    s.put(large, "large"), s.put(2.5, "number"), s.put(np.empty((0, 3)), "empty")
    s.accumulator("ring", (), "int64", keep_last=3), s.extend("ring", range(5))
    s.table("docs", {"x": ((), "int64")}, keyed=True).upsert([7, 9], {"x": [1, 2]})
    result = s.neg(s["number"])
    with s.fork() as copy:
        assert copy.names() == s.names() and result.name not in copy
        s.copy_index("large", large[1], 0), copy.extend("ring", [5])
        copy.table("docs").delete([7])
        np.testing.assert_array_equal(copy["large"].numpy(), large)
        assert (copy["number"].item(), copy["empty"].shape) == (2.5, (0, 3))
        assert [(t.numpy().tolist(), t.first_index) for t in (s["ring"], copy["ring"])] == [
            ([2, 3, 4], 2),
            ([3, 4, 5], 3),
        ]
        assert s.table("docs").get([7])["x"] == [1] and len(copy.table("docs")) == 1
    assert copy.id not in k.sessions()


def test_an_empty_session_and_a_named_fork(k, s):
    with s.fork(f"{s.id} copy", ttl=50) as copy:
        assert (copy.names(), copy.ttl, copy.durable) == ([], 50, False)
    k.attach(f"{s.id} copy").delete()


def test_it_is_of_one_moment(s):
    def both(p):
        p.put(p["a"] + 1, "a"), p.copy_index("b", p["a"][0]), p.update("c", 0, p["a"])

    s.put(np.zeros(MIB // 8, np.int64), "a"), s.put(np.zeros((1, MIB // 8), np.int64), "c")
    s.run(both)
    done = threading.Event()
    writer = threading.Thread(target=lambda: [s.run(both) for _ in iter(done.is_set, True)])
    writer.start()
    try:
        for _ in range(20):
            with s.fork() as copy:
                assert {*copy["a"].numpy(), *copy["c"].numpy()[0]} == {len(copy["b"])}
    finally:
        done.set()
        writer.join()


def test_a_session_in_use_is_never_overwritten(k, s):
    s.put(1, "x")
    with k.session() as other:
        other.put(2, "y")
        for id in other.id, s.id:
            with pytest.raises(kw.InvalidArgument, match="exists already") as caught:
                s.fork(id)
            assert caught.value.reason is kw.Reason.NAME_TAKEN
        assert other.names() == ["y"]
    with pytest.raises(kw.NotFound):
        other.fork(f"{s.id} orphan")
    with pytest.raises(kw.FailedPrecondition, match="--state-dir"):
        s.fork(f"{s.id} orphan", durable=True)
    assert f"{s.id} orphan" not in k.sessions()


def test_a_retry_gets_the_first_copy(server, k, s):
    s.put(1, "x")
    request = ForkRequest(session=s.id, copy={"id": f"{s.id} twice", "request_id": "r"})
    with grpc.insecure_channel(server.address) as channel:
        first = SessionsStub(channel).Fork(request)
        s.put(2, "x")
        assert SessionsStub(channel).Fork(request) == first
        request.copy.request_id = "another"
        with refused("INVALID_ARGUMENT", "exists already"):
            SessionsStub(channel).Fork(request)
    assert k.attach(first.id)["x"].item() == 1
    k.delete_session(first.id)


@pytest.mark.parametrize("flag", ["--owner-memory-limit", "--memory-limit"])
def test_past_a_limit_it_is_refused_and_leaves_nothing(flag):
    with ServerProcess(flag, "64MiB") as server, kw.connect(server.address) as k:
        s = k.session("source")
        for _ in range(24):
            s.copy_index("rows", np.ones(MIB, np.uint8))
        s.fork("fits")
        with pytest.raises(kw.ResourceExhausted):
            s.fork("too many")
        assert k.sessions() == ["fits", "source"]


def test_the_copy_of_a_durable_session_is_durable(tmp_path):
    with ServerProcess("--state-dir", tmp_path) as server, kw.connect(server.address) as k:
        (s := k.session("source", durable=True)).extend("rows", [1, 2])
        s.fork("kept").extend("rows", [3])
        assert not s.fork("plain", durable=False).durable
    with ServerProcess("--state-dir", tmp_path) as server, kw.connect(server.address) as k:
        assert k.sessions() == ["kept", "source"]
        with k.attach("kept").fork() as from_the_disk:
            assert from_the_disk["rows"].numpy().tolist() == [1, 2, 3]
        assert k.sessions() == ["kept", "source"]


def test_awaited(server):
    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            await s.put(1, "x")
            async with s.fork() as copy:
                assert await copy["x"].item() == 1
            assert copy.id not in await k.sessions()

    asyncio.run(main())
