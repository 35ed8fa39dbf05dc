"""A restart is ridden out, and a repeated write is applied once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.transport.rpc.stream import Stream
from kernelwire.v1.kernels_pb2 import ExchangeResponse
from kernelwire.v1.sessions_pb2 import CopyIndexRequest, CreateRequest, DropRequest, PutRequest
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from kernelwire.wire.local_socket import LocalSocket, SocketClosed
from support.processes import ServerProcess
from support.stubs import raw, refused
from support.tensors import assert_same

pytestmark = pytest.mark.slow


@pytest.fixture
def lose_a_reply(way, monkeypatch):
    """The next reply of a call that has run never arrives. Gives the list that it ends up in."""
    kind, name = (LocalSocket, "read") if way == "local" else (Stream, "receive")
    read, lost = getattr(kind, name), []

    def start(then=lambda: None):
        def losing(stream):
            message = read(stream)
            part = message and ExchangeResponse.FromString(message).WhichOneof("part")
            if lost or part not in ("result", "brief"):
                return message
            lost.append(part)
            stream.cancel()
            then()
            raise SocketClosed

        monkeypatch.setattr(kind, name, losing)
        return lost

    return start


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
def test_a_write_whose_reply_a_kill_swallowed_is_applied_once(restartable, lose_a_reply, width):
    rows = np.arange(2 * width, dtype=np.int32).reshape(2, width)
    killed = threading.Event()
    with (
        ServerProcess(*restartable) as first,
        kw.connect(first.address, timeout=120) as k,
        ThreadPoolExecutor() as pool,
    ):
        s, plain = k.session("job", durable=True), k.session("plain")
        s.copy_index("rows", rows[0])
        shared = k.empty(width, "int32")
        shared[:] = rows[1]
        lose_a_reply(then=lambda: (first.kill(), killed.set()))
        write = pool.submit(s.copy_index, "rows", shared)
        assert killed.wait(60)
        with ServerProcess(*restartable):
            assert write.result() == 1
            assert_same(s["rows"].numpy(), rows)
            assert_same(k.add(shared, 1), rows[1] + 1)
            assert k.info().shared_memory
            with pytest.raises(kw.NotFound):
                plain.copy_index("rows", [1])


def test_a_server_that_stays_down_is_unavailable_at_the_timeout(way):
    with ServerProcess() as server, kw.connect(server.address) as k:
        k.add(1, 2)
        server.kill()
        with kw.timeout(2), pytest.raises(kw.Unavailable):
            k.add(1, 2)


def test_a_retry_is_known_whether_or_not_it_carries_its_function(s, lose_a_reply, rng):
    parts = [rng.integers(0, 9, 1 << 15) for _ in range(8)]  # As much as may go inline.
    append = kw.function(lambda p, x: p.copy_index("t", sum(parts, x)[:2]))
    lost = lose_a_reply()
    assert s.run(append, np.zeros(1, np.int64)) == 0
    assert (lost, len(s["t"])) == (["result"], 1)


def test_a_retry_is_known_on_a_connection_that_would_send_its_input_inline(
    s, way, lose_a_reply, unhurried
):
    row = np.ones(100 << 10, np.uint8)  # Inline on a stream, and not on a local socket.
    assert s.copy_index("t", row) == 0
    lost = lose_a_reply()
    assert s.copy_index("t", row) == 1
    assert (lost, len(s["t"])) == (["brief" if way == "local" else "result"], 2)


@pytest.mark.parametrize("sizes", [(9000, 3, 9000), (5000, 5000, 1), (1, 8192, 0), (8192, (), 1)])
def test_a_write_on_segments_is_known_when_it_comes_again_in_full(
    s, way, lose_a_reply, unhurried, sizes
):
    append = kw.function(
        lambda p, a, other, b, c: p.copy_index("t", p.cat([a, c]) + other + b.sum())
    )
    other, (a, b, c) = s.put(1.0, "other"), map(np.ones, sizes)
    assert [s.run(append, a, other, b, c) for _ in range(3)] == [0, 1, 2]
    lost = lose_a_reply()
    assert s.run(append, a, other, b, c) == 3
    assert (lost, len(s["t"])) == (["brief" if way == "local" else "result"], 4)


APPEND = kw.function(lambda p, row, other: p.copy_index("t", row + other))


@pytest.mark.parametrize(
    "write",
    [
        lambda s: s.copy_index("t", np.arange(6.0)[::2]),
        lambda s: s.copy_index("t", np.zeros(0, np.int8)),
        lambda s: s.copy_index("t", [1, np.float16(2)]),
        lambda s: s.copy_index("t", 1),
        lambda s: s.copy_index("t", np.ones(2), len(s["t"]) if "t" in s else 0),
        lambda s: s.run(APPEND, np.ones(3), s["other"]),
    ],
    ids=["strided", "empty", "mixed list", "number", "index", "function"],
)
def test_a_prepared_write_is_known_when_it_comes_again_in_full(s, lose_a_reply, write):
    s.put(1.0, "other")
    assert write(s) == 0
    lost = lose_a_reply()
    assert write(s) == 1
    assert (lost, len(s["t"])) == (["brief"], 2)
