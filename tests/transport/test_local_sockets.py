"""Calls on local sockets: the same rules as on gRPC, and a bad client harms only itself."""

import contextlib
import json
import select
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.transport.rpc.stream import Stream
from kernelwire.transport.same_host.socket_pool import SocketConnection
from kernelwire.v1.kernels_pb2 import ExchangeRequest
from kernelwire.v1.server_pb2 import SegmentRequest
from kernelwire_server import serve
from kernelwire_server.limits import Limits
from kernelwire_server.service.service import Service
from kernelwire_server.transport.same_host.socket_loop import SocketLoop
from reliability_suite.process import usage
from support.metrics import scrape
from support.processes import ServerProcess, eventually
from support.same_host import RawClient, framed
from support.stubs import array_of, raw
from support.tensors import assert_same

X = np.arange(16, dtype=np.float32)
IDENTITY = {"parameters": ["x"], "outputs": ["x"]}
ECHO = {"program": IDENTITY, "inputs": [raw(X)]}
ECHO_BYTES = framed(ExchangeRequest(run=ECHO).SerializeToString())


@contextlib.contextmanager
def raw_client(server):
    with grpc.insecure_channel(server.address) as channel:
        client = RawClient(channel)
        with contextlib.closing(client):
            yield client


@pytest.fixture
def sock(server):
    with raw_client(server) as client, client.local_socket() as sock:
        yield sock


@pytest.fixture
def ways(monkeypatch):
    """The kind of stream that each message left this process on."""
    ways = []

    def noting(send):
        return lambda connection, what: (send(connection, what), ways.append(type(connection)))

    monkeypatch.setattr(SocketConnection, "write", noting(SocketConnection.write))
    monkeypatch.setattr(Stream, "send", noting(Stream.send))
    return ways


def echoes(reply):
    return np.array_equal(array_of(reply.result.outputs[0]), X)


@pytest.mark.parametrize(("shared_memory", "kind"), [(True, SocketConnection), (False, Stream)])
def test_the_sdk_picks_the_way(server, ways, shared_memory, kind):
    with kw.connect(server.address, shared_memory=shared_memory) as k, k.session() as s:
        assert_same(k.cumsum(X, 0), X.cumsum())
        assert_same((s.put(np.ones(1 << 20)) + 1).numpy(), np.full(1 << 20, 2.0))
    assert set(ways) == {kind}


def test_messages_may_come_in_pieces_or_together(sock):
    for byte in ECHO_BYTES:
        sock.sendall(bytes([byte]))
    sock.sendall(ECHO_BYTES * 20 + ECHO_BYTES[:2])
    assert all(echoes(sock.reply()) for _ in range(21))
    sock.sendall(ECHO_BYTES[2:])
    assert echoes(sock.reply())


@pytest.mark.parametrize(
    ("sent", "code", "details"),
    [
        (framed(b"\xff\xff\xff"), "INVALID_ARGUMENT", "not a valid ExchangeRequest"),
        (framed(b""), "INVALID_ARGUMENT", "must start with `run`"),
        (b"GET / HTTP/1.1\r\n\r\n", "RESOURCE_EXHAUSTED", "the limit is 64 MiB"),
    ],
)
def test_garbage_ends_only_its_own_local_socket(server, sock, sent, code, details):
    with raw_client(server) as client, client.local_socket() as bad:
        bad.sendall(sent)
        failure = bad.reply().failure
        assert failure.code == code and details in failure.details
        assert bad.reply() is None
    assert echoes(sock.call(run=ECHO))


@pytest.mark.slow
def test_clients_that_stall_hold_up_no_one_and_are_cut_off(counted, small_server):
    large = {"program": IDENTITY, "inputs": [raw(np.ones(1 << 20))]}
    awaited = {"program": IDENTITY, "inputs": [raw(np.ones(1 << 20), chunked=True)]}
    stalls = [
        b"",
        b"\1\1",
        struct.pack("<I", 64 << 20) + b"only the start",
        framed(ExchangeRequest(run=awaited).SerializeToString()),
        framed(ExchangeRequest(run=large).SerializeToString()),  # It never reads the reply.
    ]
    with raw_client(small_server) as client, contextlib.ExitStack() as stack:
        socks = [stack.enter_context(client.local_socket()) for _ in stalls]
        for sock, sent in zip(socks, stalls, strict=True):
            sock.sendall(sent)
        with client.local_socket() as good:
            assert echoes(good.call(run=ECHO))
        assert counted.info().memory_in_use >= 8 << 20
        assert [sock.reply() for sock in socks[:3]] == [None] * 3
        assert "stalled" in socks[3].reply().failure.details
        eventually(lambda: counted.info().memory_in_use == 0)


def test_a_client_that_dies_in_an_upload_leaves_nothing(counted, small_server):
    run = {"program": IDENTITY, "inputs": [raw(np.ones(1 << 20), chunked=True)]}
    with raw_client(small_server) as client, client.local_socket() as sock:
        sock.sendall(framed(ExchangeRequest(run=run).SerializeToString()) + ECHO_BYTES[:9])
        eventually(lambda: counted.info().memory_in_use >= 8 << 20)


def test_calls_that_wait_hold_up_no_others(monkeypatch):
    run, go_on, waiting = Service.drive, threading.Event(), threading.Semaphore(0)

    def waits_in_a_session(service, session, call):
        if session:
            waiting.release()
            go_on.wait(60)
        yield from run(service, session, call)

    monkeypatch.setattr(Service, "drive", waits_in_a_session)
    with serve() as server, kw.connect(server.address) as k, ThreadPoolExecutor(8) as pool:
        s = k.session()
        for first in (0, 8):  # The second time, the server expects them to be slow.
            go_on.clear()
            writes = [pool.submit(s.copy_index, "t", X) for _ in range(8)]
            assert all(waiting.acquire(timeout=30) for _ in writes)
            assert_same(k.cumsum(X, 0), X.cumsum())
            go_on.set()
            assert sorted(write.result() for write in writes) == [*range(first, first + 8)]


def test_a_hang_up_of_an_earlier_local_socket_with_the_same_descriptor_cancels_nothing(monkeypatch):
    attend = SocketLoop._serve
    monkeypatch.setattr(SocketLoop, "_serve", lambda s, d, e: attend(s, d, e | select.EPOLLHUP))
    with serve() as server, kw.connect(server.address) as k, k.session() as s:
        assert [s.copy_index("t", X) for _ in range(3)] == [0, 1, 2]


def test_local_sockets_are_bounded_and_then_grpc_serves(monkeypatch, ways):
    monkeypatch.setattr(
        "kernelwire_server.server._limits", lambda _: Limits(1 << 30, 0, streams=160)
    )
    with serve() as server, contextlib.ExitStack() as stack:
        for allowed in (64, 16):
            client = stack.enter_context(raw_client(server))
            for _ in range(allowed):  # Its own gRPC call may count for a moment longer.
                eventually(
                    lambda c=client: (sock := c.local_socket()) and stack.enter_context(sock)
                )
            assert client.local_socket() is None
        with kw.connect(server.address) as k:
            assert k.add(1, 2) == 3
    assert ways == [Stream]


def test_a_stranger_gets_no_local_socket(tmp_path):
    with serve(token="secret", shm_socket=tmp_path / "shm"):
        run = ExchangeRequest(run=ECHO).SerializeToString()
        requests = [SegmentRequest(line=True), SegmentRequest(arena=bytes(16))]
        for packet in [run, *(request.SerializeToString() for request in requests)]:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
                stranger.connect(str(tmp_path / "shm"))
                stranger.send(packet)
                assert socket.recv_fds(stranger, 4096, 1)[:2] == (b"", [])


@pytest.mark.slow
def test_calls_go_on_when_the_socket_is_taken_away(tmp_path, ways):
    flags = ("--listen", f"unix:{tmp_path}/grpc", "--state-dir", tmp_path / "state")
    with kw.connect(flags[1], timeout=60) as k:
        with ServerProcess(*flags):
            s = k.session("job", durable=True)
            assert (s.copy_index("t", X), ways[-1]) == (0, SocketConnection)
        with ServerProcess(*flags, "--shm-socket", "off"):
            assert (s.copy_index("t", X), ways[-1]) == (1, Stream)


@pytest.mark.slow
def test_an_idle_local_socket_is_closed_and_the_next_call_opens_another(ways):
    with (
        ServerProcess("--stall-timeout", 0.3, "--metrics-listen", "127.0.0.1:0") as server,
        kw.connect(server.address) as k,
    ):
        metrics = server.read_line().removeprefix("metrics on ")
        for _ in range(2):
            assert k.add(1, 2) == 3
            eventually(lambda: scrape(metrics)["kernelwire_lines",] == 0)
    assert ways == [SocketConnection, SocketConnection]


@pytest.mark.slow
def test_metrics_and_logs_count_each_call_under_its_owner(tmp_path, way):
    (tmp_path / "tokens").write_text("alice:secret")
    flags = ("--token-file", tmp_path / "tokens", "--metrics-listen", "127.0.0.1:0")
    with ServerProcess(*flags) as server, kw.connect(server.address, token="secret") as k:
        address, row = server.read_line().removeprefix("metrics on "), np.ones(1000)
        for _ in range(5):
            k.neg(row)
        assert scrape(address)["kernelwire_lines",] == (way == "local")
        with pytest.raises(kw.InvalidArgument, match="dim"):
            k.cumsum(X, 3)
        metrics = scrape(address)
        assert metrics["kernelwire_calls_total", "Kernels/Exchange", "OK"] == 5
        assert metrics["kernelwire_calls_total", "INVALID_ARGUMENT", "Kernels/Exchange"] == 1
        for direction in ("received", "sent"):
            assert metrics["kernelwire_bytes_total", direction] // row.nbytes == 5
        assert server.stop() == 0
        entry = json.loads(server.log().splitlines()[1])
    assert (entry["method"], entry["owner"]) == ("Kernels/Exchange", "alice")
    assert entry["code"] == "INVALID_ARGUMENT"


def test_the_limit_on_calls_counts_those_on_local_sockets(monkeypatch):
    monkeypatch.setattr("kernelwire_server.server._limits", lambda _: Limits(1 << 30, 0, calls=1))
    awaited = {"program": IDENTITY, "inputs": [raw(X, chunked=True)]}
    with serve() as server, raw_client(server) as client, client.local_socket() as first:
        first.sendall(framed(ExchangeRequest(run=awaited).SerializeToString()))
        eventually(lambda: server.devices.cpu.memory_use()[0])
        with client.local_socket() as second:
            assert "limit of 1 calls" in second.call(run=ECHO).failure.details
        assert echoes(first.call(chunk=X.tobytes()))


@pytest.mark.slow
def test_a_shutdown_lets_a_call_finish_and_refuses_the_next():
    awaited = {"program": IDENTITY, "inputs": [raw(X, chunked=True)]}
    with (
        ServerProcess() as server,
        kw.connect(server.address, shared_memory=False) as k,
        raw_client(server) as client,
        client.local_socket() as sock,
    ):
        sock.sendall(framed(ExchangeRequest(run=awaited).SerializeToString()))
        eventually(lambda: k.info().memory_in_use)
        server.process.terminate()
        eventually(lambda: client.local_socket() is None)
        assert echoes(sock.call(chunk=X.tobytes()))
        assert sock.call(run=ECHO).failure.code == "UNAVAILABLE"
        assert server.process.wait(60) == 0


@pytest.mark.slow
def test_a_write_that_was_given_up_before_the_server_read_it_never_runs():
    with ServerProcess() as server, kw.connect(server.address) as k:
        s = k.session()
        s.copy_index("t", X)
        server.freeze()
        with kw.timeout(0.2), pytest.raises(kw.DeadlineExceeded):
            s.copy_index("t", X)
        server.thaw()
        assert s.copy_index("t", X) == 1


def test_closing_a_client_ends_its_calls_in_progress(k):
    square = np.ones((1000, 1000), np.float32)
    before = k.info().memory_in_use
    with ThreadPoolExecutor() as pool:
        call = pool.submit(
            k.map, lambda x: k.matmul(x * square, square)[0, 0], np.ones(10**6, "f4")
        )
        eventually(lambda: k.info().memory_in_use > before + square.nbytes)
        k.close()
        assert isinstance(call.exception(60), kw.FailedPrecondition)


@contextlib.contextmanager
def relay(path, address):
    """Passes one connection on, as a balancer that knows nothing of gRPC would."""

    def pump(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)

    def accept():
        ends.append(listener.accept()[0])
        pool.submit(pump, *ends)
        pump(*reversed(ends))

    ends = [socket.create_connection(address.split(":"))]
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        with ThreadPoolExecutor() as pool:
            listener.settimeout(60)
            pool.submit(accept)
            try:
                yield
            finally:
                for end in ends:
                    end.shutdown(socket.SHUT_RDWR)
        for end in ends:
            end.close()
        path.unlink()


def test_local_sockets_follow_an_address_that_has_come_to_mean_another_server(tmp_path, ways):
    with serve() as old, serve() as new, kw.connect(f"unix:{tmp_path}/s", timeout=60) as k:
        for server in (old, new):
            with relay(tmp_path / "s", server.address), k.session() as s:
                assert s.copy_index("t", 1) == 0
    assert ways == [SocketConnection, SocketConnection]


def test_a_client_that_leaves_after_a_slow_call_leaves_no_descriptor():
    square = np.ones((1, 900, 900), np.float32)
    with ServerProcess() as server:
        before = usage(server.pid).descriptors
        for _ in range(15):
            with kw.connect(server.address) as k:
                k.add(1, 2), k.bmm(square, square)
            eventually(lambda: usage(server.pid).descriptors <= before)
