import contextlib
import gc
import mmap
import os
import socket
import subprocess
import sys
import threading

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1.server_pb2 import SegmentRequest, SegmentResponse
from kernelwire_server import serve
from kernelwire_server.transport.same_host import arenas
from kernelwire_server.transport.same_host.segment_socket import SegmentSocket
from support.processes import ServerProcess, eventually
from support.same_host import RawClient, is_shared
from support.stubs import refused
from support.tensors import assert_same

MIB = 1 << 20
X = np.arange(MIB, dtype=np.int32)

pytestmark = pytest.mark.usefixtures("way")


def test_results_are_ordinary_arrays_that_are_never_overwritten(server):
    with kw.connect(server.address) as k:
        assert k.info().shared_memory
        windows = [k.add(X, i)[5:] for i in range(6)]  # Only views remain.
        for _ in range(6):
            k.mul(X, 0)
    with kw.connect(server.address) as other:
        other.mul(X, 0)
    for i, window in enumerate(windows):
        assert type(window) is np.ndarray
        assert is_shared(window)
        window += 1
        assert_same(window, X[5:] + i + 1)


def test_a_dropped_result_s_segment_is_reused(k):
    addresses = {k.add(X, 1).__array_interface__["data"][0] for _ in range(30)}
    assert len(addresses) <= 4


def test_arrays_and_resident_tensors_never_alias(k, s):
    source = k.empty(X.shape, X.dtype)
    source[:] = X
    named, unnamed = s.put(source, "t"), s.put(source)
    fetched = named.numpy()
    assert is_shared(source)
    assert is_shared(fetched)
    source[:] = fetched[:] = -1
    assert_same(named.numpy(), X)
    assert_same(unnamed.numpy(), X)


def test_any_view_of_an_empty_array_is_a_good_input(k):
    source = k.empty((1024, 1024), "int32")
    source[:] = X.reshape(source.shape)
    unaligned = source.reshape(-1).view(np.uint8)[1:-3].view(np.int32)
    for view in (source, source[300:], source.T, source[:, ::2], source[:1], unaligned):
        assert_same(k.cumsum(view, -1), view.cumsum(-1, np.int64))
    assert k.empty((0, 3), "bool").shape == (0, 3)


@pytest.mark.slow
def test_past_the_quota_results_are_copied(counted, small_server):
    with kw.connect(small_server.address) as k:
        results = [k.add(X, i) for i in range(24)]  # 96 MiB, with a quota of 64.
        assert is_shared(results[0])
        # Which others are shared depends on when the client gives up its staging segment.
        assert sum(map(is_shared, results)) <= 16
        for i, result in enumerate(results):
            assert_same(result, X + i)


@pytest.mark.slow
def test_free_segments_give_way_to_other_work(counted, small_server):
    with kw.connect(small_server.address) as k, counted.session() as s:
        k.add(np.zeros(6 * MIB, np.int32), 1)
        eventually(lambda: k.info().memory_in_use == 0)
        assert s.copy_index("t", np.uint8(1), 240 * MIB) == 240 * MIB


@pytest.mark.slow
@pytest.mark.parametrize(("resident", "added"), [(0, 245), (180, 50)], ids=["ring", "staged"])
def test_a_tensor_that_fits_only_when_streamed_is_streamed(counted, small_server, resident, added):
    with kw.connect(small_server.address) as k, k.session() as s:
        s.copy_index("resident", np.uint8(0), resident * MIB)
        assert s.put(np.ones(added * MIB, np.uint8), "t")[-1].item() == 1


@pytest.mark.slow
def test_a_killed_client_s_segments_are_let_go(counted, small_server):
    script = (
        "import sys, kernelwire\n"
        "held = kernelwire.connect(sys.argv[1]).empty(1 << 22)\n"
        "print(flush=True)\n"
        "input()"
    )
    command = [sys.executable, "-c", script, small_server.address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        client.stdout.readline()
        assert counted.info().memory_in_use >= 16 * MIB
        client.kill()
    eventually(lambda: counted.info().memory_in_use == 0)


@pytest.mark.slow
@pytest.mark.parametrize("off_at", ["server", "client", "wrong path"])
def test_without_shared_memory_the_sdk_streams(tmp_path, off_at):
    flag = "off" if off_at == "server" else tmp_path / "shm"
    option = {"server": True, "client": False, "wrong path": tmp_path / "none"}[off_at]
    with (
        ServerProcess("--shm-socket", flag) as server,
        kw.connect(server.address, shared_memory=option) as k,
    ):
        result = k.add(X, 1)
        assert_same(result, X + 1)
        assert not (k.info().shared_memory or is_shared(result) or is_shared(k.empty(MIB)))


@pytest.mark.slow
def test_the_socket_may_be_seen_under_another_path_and_survives_a_restart(tmp_path):
    (tmp_path / "inside").mkdir()
    (tmp_path / "outside").symlink_to("inside")
    flags = ["--shm-socket", tmp_path / "inside/shm", "--listen", f"unix:{tmp_path}/grpc"]
    with kw.connect(flags[-1], shared_memory=tmp_path / "outside/shm", timeout=60) as k:
        previous = X
        for _ in range(2):
            with ServerProcess(*flags):
                previous = k.add(k.add(previous, 1), 1)
                assert is_shared(previous)
        assert_same(previous, X + 4)


def test_kept_results_hold_no_descriptors():
    with serve() as server, kw.connect(server.address) as k:
        k.add(X, 0)
        before = len(os.listdir("/proc/self/fd"))
        results = [k.add(X[:70_000], i) for i in range(100)]
        assert all(map(is_shared, results))
        assert len(os.listdir("/proc/self/fd")) < before + 10


@pytest.mark.slow
@pytest.mark.parametrize("attached", [False, True], ids=["attaching", "allocating"])
def test_a_missed_deadline_leaves_shared_memory_on(monkeypatch, request, attached):
    gc.disable()  # The memory of the upload that was cut must not wait for a collection.
    request.addfinalizer(gc.enable)
    answer, late = SegmentSocket._answer, threading.Event()
    with serve() as server, kw.connect(server.address) as k:
        k.sessions()
        earlier = k.empty(MIB) if attached else None
        monkeypatch.setattr(SegmentSocket, "_answer", lambda *a: late.wait(60) and answer(*a))
        with kw.timeout(0.3), pytest.raises(kw.DeadlineExceeded):
            k.add(X, 1)
        late.set()
        result = k.add(X, 2)
        assert is_shared(result)
        assert_same(result, X + 2)
        del earlier, result
        eventually(lambda: k.info().memory_in_use == 0)


def test_the_segment_thread_outlives_a_failure(monkeypatch):
    with serve() as server, kw.connect(server.address) as k:
        with monkeypatch.context() as broken:
            broken.setattr(arenas, "sealed_memory", lambda size: 1 / 0)
            assert k.empty(MIB).shape == (MIB,)
        assert is_shared(k.add(X, 1))


@pytest.mark.slow
def test_a_python_without_memfd_and_a_kernel_without_madv_remove_will_do(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import fcntl, mmap, os\n"
        "del os.memfd_create, os.MFD_ALLOW_SEALING, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SEAL\n"
        "mmap.MADV_REMOVE = -1\n"
    )
    with ServerProcess("--memory-limit", "64MiB", env={"PYTHONPATH": str(tmp_path)}) as server:
        for _ in range(2):
            with kw.connect(server.address) as k, k.session() as s:
                assert is_shared(k.add(X, 1))
                eventually(lambda: k.info().memory_in_use == 0)
                s.copy_index("takes every segment's room", np.uint8(1), 62 * MIB)
        assert '"level": "error"' not in server.log()


@pytest.fixture
def raw_clients(server):
    with (
        grpc.insecure_channel(server.address) as channel,
        contextlib.closing(RawClient(channel)) as first,
        contextlib.closing(RawClient(channel)) as second,
    ):
        yield first, second


def test_a_segment_is_sealed_bounded_and_private(raw_clients):
    owner, other = raw_clients
    answer, (descriptor,) = owner.ask(allocate=4096)
    with pytest.raises(PermissionError):
        os.ftruncate(descriptor, 0)
    with mmap.mmap(descriptor, answer.size) as memory:
        memory[10:15] = b"hello"
    os.close(descriptor)

    assert owner.echo(segment=answer.segment, offset=10, size=5) == b"hello"
    for offset in (answer.size - 4, 2**64 - 1):
        with refused("INVALID_ARGUMENT", "out of range"):
            owner.echo(segment=answer.segment, offset=offset, size=5)
    with refused("INVALID_ARGUMENT", "doesn't hold"):
        other.echo(segment=answer.segment, offset=10, size=5)
    assert other.ask(take=answer.segment) == (SegmentResponse(size=0), [])
    assert other.ask(allocate=2**64 - 1) == (SegmentResponse(size=0), [])


def test_the_socket_admits_only_a_fresh_ticket(raw_clients):
    first, _ = raw_clients
    for request in (SegmentRequest(arena=first.key), SegmentRequest(allocate=4096)):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
            stranger.connect(first.path)
            stranger.send(request.SerializeToString())
            assert stranger.recv(4096) == b""
