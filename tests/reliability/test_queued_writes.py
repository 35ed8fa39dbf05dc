"""A write that waits for its session keeps its deadline, and holds up no other."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1.kernels_pb2 import ExchangeRequest
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire_server import serve
from kernelwire_server.sessions import transaction
from kernelwire_server.transport.prepared import calls, replies, shortcuts
from support.processes import eventually
from support.same_host import RawClient, framed

APPEND = {
    "parameters": ["x"],
    "steps": [{"copy_index": {"name": "t", "value": {"variable": "x"}}, "results": ["at"]}],
    "outputs": ["at"],
}
ONE = np.array(1)


@pytest.fixture
def server(state, monkeypatch):
    monkeypatch.setattr(shortcuts, "_QUICK_SECONDS", 600)
    monkeypatch.setattr(shortcuts, "_LIFE_SECONDS", 600)
    with serve(state_dir=state) as server:
        yield server


@pytest.fixture
def way():
    return "local"


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


@pytest.fixture
def socket(channel):
    with contextlib.closing(RawClient(channel)) as client, client.local_socket() as socket:
        yield socket


def append(s, **fields):
    form = RunRequest(session=s.id, program=APPEND, inputs=[{"dtype": "INT64"}])
    return {"form": form.SerializeToString(), "data": [ONE.tobytes()], **fields}


@pytest.fixture
def stalled(monkeypatch):
    """Holds a call, once it has been checked, until the block ends."""
    run_code = transaction._run_code

    @contextlib.contextmanager
    def stalled(call):
        began, go_on = threading.Event(), threading.Event()

        def held(*arguments):
            if not began.is_set():
                began.set()
                assert go_on.wait(60)
            return run_code(*arguments)

        monkeypatch.setattr(transaction, "_run_code", held)
        with ThreadPoolExecutor() as pool:
            future = pool.submit(call)
            assert began.wait(60)
            try:
                yield go_on
            finally:
                go_on.set()
        future.result()

    return stalled


@pytest.mark.parametrize("durable", [False, True])
def test_it_fails_at_its_deadline_while_another_write_goes_on(k, socket, stalled, durable):
    s = k.session(durable=durable)
    for _ in range(5):
        socket.call(brief=append(s))
    with stalled(lambda: s.put(0, "other")):
        assert socket.call(brief=append(s, timeout=0.1)).failure.code == "DEADLINE_EXCEEDED"
    assert len(s["t"]) == 5


def test_a_shortcut_that_gave_up_leaves_the_driver_no_more_time(k, socket, stalled, monkeypatch):
    s, serve_form = k.session(), calls.serve
    for _ in range(5):
        socket.call(brief=append(s))
    with stalled(lambda: s.put(0, "other")) as go_on:
        monkeypatch.setattr(calls, "serve", lambda *a: go_on.set() or serve_form(*a))
        assert socket.call(brief=append(s, timeout=0.5)).failure.code == "DEADLINE_EXCEEDED"
    assert len(s["t"]) == 5


def test_a_client_that_reads_no_replies_holds_up_no_other_durable_writer(k, socket):
    s = k.session(durable=True)
    s.copy_index("t", ONE)
    socket.sendall(framed(ExchangeRequest(brief=append(s)).SerializeToString()) * 600)
    lengths = [0]
    eventually(lambda: lengths.append(len(s["t"])) or lengths[-4:] == [max(lengths[-1], 50)] * 4)
    with kw.timeout(20):
        for _ in range(3):
            s.copy_index("other", ONE)


def test_a_reply_that_fails_holds_up_no_other_durable_writer(k, socket, monkeypatch):
    s = k.session(durable=True)
    for _ in range(3):
        socket.call(brief=append(s))
    with monkeypatch.context() as patch:
        patch.setattr(replies.Reply, "message", None)
        assert socket.call(brief=append(s)).failure.code == "INTERNAL"
    with kw.timeout(20):
        assert s.copy_index("t", ONE) == 4


@pytest.mark.parametrize("first", ["keep", "put"])
def test_a_result_and_a_tensor_never_both_get_one_name(k, channel, stalled, first):
    s = k.session()
    s.put(ONE, "t")
    program = {"steps": [{"get": {"name": "t"}, "results": ["y"]}], "outputs": ["y"]}
    calls = {
        "keep": lambda: KernelsStub(channel).Run(
            RunRequest(session=s.id, program=program, keep=["r"])
        ),
        "put": lambda: s.put(7, "r"),
    }
    with (
        stalled(calls.pop(first)),
        pytest.raises((kw.InvalidArgument, grpc.RpcError), match="another call"),
    ):
        calls.popitem()[1]()
    assert s["r"].item() == {"keep": 1, "put": 7}[first]
