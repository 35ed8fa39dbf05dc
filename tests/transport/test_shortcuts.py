"""A repeated prepared call, which skips the driver, obeys all of the driver's rules."""

import contextlib
import time

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire_server import serve
from kernelwire_server.service.service import Service
from kernelwire_server.transport.prepared import shortcuts
from support.same_host import RawClient
from support.stubs import array_of, raw
from support.tensors import assert_same

ROW = np.arange(4, dtype=np.float32)
APPEND = {
    "parameters": ["x"],
    "steps": [{"copy_index": {"name": "t", "value": {"variable": "x"}}, "results": ["at"]}],
    "outputs": ["at"],
}


@pytest.fixture
def server(monkeypatch):
    """However slow this machine is, every call that can have a shortcut gets one, and keeps it."""
    monkeypatch.setattr(shortcuts, "_QUICK_SECONDS", 600)
    monkeypatch.setattr(shortcuts, "_LIFE_SECONDS", 600)
    with serve(memory_limit="16MiB") as server:
        yield server


@pytest.fixture
def way():
    return "local"


@pytest.fixture
def driven(monkeypatch):
    """The calls that reached the driver."""
    calls, run = [], Service.drive
    monkeypatch.setattr(Service, "drive", lambda *a: calls.append(None) or run(*a))
    return calls


def test_repeats_skip_the_driver_and_see_their_own_data(k, s, driven, rng):
    rows = rng.random((50, 4), np.float32)
    for at, row in enumerate(rows):
        assert s.copy_index("a", row) == s.copy_index("b", -row, at) == at
        assert_same(k.flip(row, 0), row[::-1])
    assert len(driven) < 20
    assert_same(s["a"].numpy(), rows)
    assert_same(s["b"].numpy(), -rows)


def test_they_match_a_model_whatever_else_happens_to_the_tensor(server, s, rng):
    last = kw.function(lambda p, x: p["t"][-2:] + x)
    with kw.connect(server.address) as k:
        other, model = k.attach(s.id), [ROW]
        s.copy_index("t", ROW)
        for _ in range(600):
            row, dtype = rng.random(4, np.float32), model[0].dtype
            match rng.choice(5, p=[0.4, 0.2, 0.3, 0.05, 0.05]):
                case 0 if dtype == np.float32:
                    assert s.copy_index("t", row) == len(model)
                    model.append(row)
                case 0:
                    with pytest.raises(kw.InvalidArgument, match="one dtype"):
                        s.copy_index("t", row)
                case 1:
                    at = int(rng.integers(len(model)))
                    model[at] = row.astype(dtype)
                    s.copy_index("t", model[at], at)
                case 2:
                    assert_same(s.run(last, row), np.stack(model[-2:]) + row)
                case 3:
                    del model[1:]
                    other.truncate("t", 1)
                case 4:
                    model = [row.astype(rng.choice(["f4", "f8"], p=[0.8, 0.2]))]
                    other.put(model[0][None], "t")
        assert_same(s["t"].numpy(), np.stack(model))


def test_limits_and_errors_are_the_driver_s(k, s):
    s.accumulator("few", 4, "float32", max_rows=9)
    for _ in range(9):
        s.copy_index("few", ROW)
    with pytest.raises(kw.InvalidArgument, match="past the max_rows"):
        s.copy_index("few", ROW)
    count, large = 0, np.ones(60_000, np.uint8)
    with pytest.raises(kw.ResourceExhausted) as refusal:
        while True:
            count = s.copy_index("many", large) + 1
    assert refusal.value.reason is kw.Reason.MEMORY_LIMIT and len(s["many"]) == count > 200
    s.drop("many")
    for _ in range(5):
        s.copy_index("t", ROW)
    k.delete_session(s.id)
    with pytest.raises(kw.NotFound) as refusal:
        s.copy_index("t", ROW)
    assert refusal.value.reason is kw.Reason.SESSION_NOT_FOUND


def test_followers_are_woken_and_the_session_counts_as_used(k, s, driven):
    for _ in range(5):
        s.copy_index("t", ROW)
    with s.follow("t") as follower, kw.timeout(20):
        time.sleep(0.3)
        before, began = len(driven), time.monotonic()
        with kw.timeout(None):
            s.copy_index("t", ROW + 1)
        assert len(driven) == before
        assert k.inspect(s.id)[0].idle_seconds <= time.monotonic() - began
        assert_same(next(follower)[1], ROW[None] + 1)


def test_a_retry_is_applied_once_whichever_way_each_attempt_went(server, s, driven):
    layout = {"dtype": "FLOAT32", "shape": [4]}
    form = RunRequest(session=s.id, program=APPEND, inputs=[layout]).SerializeToString()
    with (
        grpc.insecure_channel(server.address) as channel,
        contextlib.closing(RawClient(channel)) as client,
        client.local_socket() as socket,
    ):

        def append(request_id, row=ROW, **fields):
            brief = {"form": form, "data": [row.tobytes()], "request_id": request_id, **fields}
            return socket.call(brief=brief)

        def index(reply):
            return int.from_bytes(reply.brief.data[0], "little")

        assert [index(append(str(number))) for number in range(9)] == list(range(9))
        assert len(driven) < 5
        assert index(append("8")) == 8
        run = {"session": s.id, "program": APPEND, "inputs": [raw(ROW)], "request_id": "7"}
        assert array_of(socket.call(run=run).result.outputs[0]) == 7
        assert index(append("9", settled=["6"], timeout=60)) == 9
        assert index(append("6")) == 10
        assert append("10", timeout=1e-9).failure.code == "DEADLINE_EXCEEDED"
    with (
        grpc.insecure_channel(server.address) as channel,
        contextlib.closing(RawClient(channel)) as client,
        client.local_socket() as socket,
    ):
        assert index(append("11")) == 11
        assert "used for another request" in append("9", ROW + 1).failure.details


def test_a_value_that_only_the_run_refuses_gets_its_own_error(k, driven):
    for _ in range(9):
        assert k.index_select(ROW, 0, np.array([3])) == 3
    assert len(driven) < 9
    with pytest.raises(kw.InvalidArgument, match="index 4 is out of range"):
        k.index_select(ROW, 0, np.array([4]))
