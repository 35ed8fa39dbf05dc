"""A restart is ridden out, and a repeated write is applied once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.transport.stream import Stream
from kernelwire.v1.kernels_pb2 import ExchangeResponse
from kernelwire.v1.sessions_pb2 import CopyIndexRequest, CreateRequest, DropRequest, PutRequest
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from support.processes import ServerProcess
from support.stubs import raw, refused
from support.tensors import assert_same

pytestmark = pytest.mark.slow


def test_repeats_after_a_kill_get_their_first_replies(restartable):
    row = raw(np.arange(3))

    def requests(stub):
        job = stub.Create(CreateRequest(durable=True, request_id="create"))
        where = {"session": job.id, "name": "rows"}
        stub.Put(PutRequest(**where, value=row, request_id="put"))
        stub.Drop(DropRequest(**where, request_id="drop"))
        appends = [CopyIndexRequest(**where, value=row, request_id=name) for name in "ab"]
        return job, [stub.CopyIndex(request).index for request in appends]

    with ServerProcess(*restartable) as server, grpc.insecure_channel(server.address) as channel:
        job, indices = requests(SessionsStub(channel))
    with ServerProcess(*restartable) as server, grpc.insecure_channel(server.address) as channel:
        stub = SessionsStub(channel)
        assert requests(stub) == (job, indices) == (job, [0, 1])
        with refused("INVALID_ARGUMENT", "was used for another request"):
            stub.CopyIndex(CopyIndexRequest(session=job.id, name="x", value=row, request_id="a"))
        with kw.connect(server.address) as k:
            assert k.attach(job.id)["rows"].shape == (2, 3)


@pytest.mark.parametrize("width", [4, 1 << 18], ids=["inline", "shared"])
def test_a_write_whose_reply_a_kill_swallowed_is_applied_once(restartable, monkeypatch, width):
    rows = np.arange(2 * width, dtype=np.int32).reshape(2, width)
    killed, receive = threading.Event(), Stream.receive

    def lose_the_reply(stream):
        receive(stream)
        monkeypatch.undo()
        first.kill()
        killed.set()
        raise kw.Unavailable("the reply was lost")

    with (
        ServerProcess(*restartable) as first,
        kw.connect(first.address, timeout=120) as k,
        ThreadPoolExecutor() as pool,
    ):
        s, plain = k.session("job", durable=True), k.session("plain")
        s.copy_index("rows", rows[0])
        shared = k.empty(width, "int32")
        shared[:] = rows[1]
        monkeypatch.setattr(Stream, "receive", lose_the_reply)
        write = pool.submit(s.copy_index, "rows", shared)
        assert killed.wait(60)
        with ServerProcess(*restartable):
            assert write.result() == 1
            assert_same(s["rows"].numpy(), rows)
            assert_same(k.add(shared, 1), rows[1] + 1)
            assert k.info().shared_memory
            with pytest.raises(kw.NotFound):
                plain.copy_index("rows", [1])


def test_a_server_that_stays_down_is_unavailable_at_the_timeout():
    with ServerProcess() as server, kw.connect(server.address) as k:
        k.add(1, 2)
        server.kill()
        with kw.timeout(2), pytest.raises(kw.Unavailable):
            k.add(1, 2)


def test_a_retry_is_known_whether_or_not_it_carries_its_function(k, s, monkeypatch, rng):
    parts = [rng.integers(0, 9, 1 << 15) for _ in range(8)]  # As much as may go inline.
    append = kw.function(lambda p, x: p.copy_index("t", sum(parts, x)[:2]))
    receive, lost = Stream.receive, []

    def lose_the_first_result(stream):
        message = receive(stream)
        if ExchangeResponse.FromString(message).HasField("result") and not lost:
            lost.append(message)
            raise kw.Unavailable("the reply was lost")
        return message

    monkeypatch.setattr(Stream, "receive", lose_the_first_result)
    assert s.run(append, np.zeros(1, np.int64)) == 0
    assert (len(lost), len(s["t"])) == (1, 1)
