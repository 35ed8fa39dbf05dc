"""A full server admits what frees memory, and receipts don't fill it."""

import contextlib

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.sessions_pb2 import CopyIndexRequest
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from kernelwire_server import serve
from support.processes import eventually
from support.stubs import array_of, raw, refused

MIB = 1 << 20
ONE = raw(np.array(1))


@pytest.fixture
def server(state):
    with serve(memory_limit=4 * MIB, state_dir=state) as server:
        yield server


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


def fill(add):
    """Calls `add` with ever smaller batches of new names, until the server takes no more."""
    names = []
    for count in (200, 10, 1):
        with contextlib.suppress(kw.ResourceExhausted):
            while True:
                batch = [f"a-name-of-the-usual-size-{len(names) + i}" for i in range(count)]
                add(batch)
                names += batch
    assert len(names) > 3000
    return names


def test_dropped_handles_free_their_memory_for_the_very_next_call(k, s):
    x, held = s.put([1], "x"), []
    fill(lambda batch: held.append(s.run(lambda p: [x + 1 for _ in batch], keep=True)))
    held.clear()
    assert s.copy_index("large", np.uint8(1), 3 * MIB) == 3 * MIB


@pytest.mark.slow
def test_dropped_handles_free_their_memory_with_no_call(k, s):
    x, held = s.put([1], "x"), []
    fill(lambda batch: held.append(s.run(lambda p: [x + 1 for _ in batch], keep=True)))
    held.clear()
    eventually(lambda: k.info().memory_in_use < 8192)


def test_one_message_may_release_everything(k, s, channel):
    held = []
    fill(lambda batch: held.extend(s.run(lambda p, x: [x + 1 for _ in batch], [1], keep=True)))
    KernelsStub(channel).Run(RunRequest(session=s.id, release=[t.name for t in held]))
    assert k.info().memory_in_use == 0


def test_one_program_may_drop_many_names(k, s, channel):
    names = fill(lambda batch: s.run(lambda p, x: [p.put(x, name) for name in batch], [1]))
    program = {"steps": [{"drop": {"name": name}} for name in names[:1000]]}
    KernelsStub(channel).Run(RunRequest(session=s.id, program=program, request_id="drop"))
    assert s.names() == sorted(names[1000:])


@pytest.mark.slow
@pytest.mark.parametrize("reconnects", [False, True], ids=["joins", "connects"])
def test_a_handler_that_starts_afresh_for_each_write_leaves_one_receipt(server, k, reconnects):
    k.session("app")
    for number in range(40):
        with kw.connect(server.address) if reconnects else contextlib.nullcontext(k) as client:
            client.session("app").run(lambda p, x: (p.put(x[0], "last"), x), np.full(999, number))
    assert k.info().memory_in_use < 16 << 10


@pytest.mark.slow
@pytest.mark.parametrize("durable", [False, True])
def test_old_replies_give_way_and_no_write_is_applied_twice(state, durable):
    def append(channel, number):
        steps = [{"copy_index": {"name": "rows", "value": ONE}}]
        request = RunRequest(
            session="app",
            request_id=str(number),
            program={"parameters": ["x"], "steps": steps, "outputs": ["x"]},
            inputs=[raw(np.full(5000, number))],
        )
        return array_of(KernelsStub(channel).Run(request).outputs[0])[0]

    for restarted in range(1 + durable):
        with (
            serve(memory_limit=4 * MIB, state_dir=state) as server,
            kw.connect(server.address) as k,
            grpc.insecure_channel(server.address) as channel,
        ):
            s = k.session("app", durable=durable)
            if not restarted:
                for number in range(150):  # Replies of one and a half times the limit.
                    append(channel, number)
                s.put(0, "one more commit")
            assert k.info().memory_in_use < MIB // 2
            assert append(channel, 149) == 149
            with refused("FAILED_PRECONDITION", "applied already"):
                append(channel, 0)
            assert len(s["rows"]) == 150


def test_request_ids_past_their_share_hold_up_only_their_own_session(k, s, channel):
    def append(number):
        request = CopyIndexRequest(session=s.id, name="rows", value=ONE, request_id=str(number))
        return SessionsStub(channel).CopyIndex(request).index

    assert [append(number) for number in range(1024)] == list(range(1024))
    with refused("RESOURCE_EXHAUSTED", "list finished ones in `settled`"):
        append(1024)
    assert append(0) == 0
    with k.session() as other:
        other.copy_index("large", np.uint8(1), 2 * MIB)
    del s["rows"]
    KernelsStub(channel).Run(RunRequest(session=s.id, settled=["1", "2"]))
    assert append(1024) == 0
