"""Chunked tensors, through the SDK and through plain generated stubs."""

import queue

import grpc
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import kernelwire as kw
from kernelwire import wire
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from support.processes import ServerProcess, eventually
from support.stubs import array_of, raw, refused
from support.tensors import ALL, assert_same, random_array

MIB = 1 << 20


@pytest.fixture
def exchange(small_server):
    with grpc.insecure_channel(small_server.address) as channel:
        yield KernelsStub(channel).Exchange


def put_header(session, tensor):
    step = {"put": {"name": "t", "value": {"variable": "x"}}}
    program = {"parameters": ["x"], "steps": [step]}
    return ExchangeRequest(run={"session": session.id, "program": program, "inputs": [tensor]})


def test_plain_stubs_stream_both_ways_and_reuse_the_stream(exchange, rng):
    x = rng.integers(0, 99, (700, 1001))
    step = {"results": ["y"], "cumsum": {"input": {"variable": "x"}, "dim": 1}}
    program = {"parameters": ["x"], "steps": [step], "outputs": ["y"]}
    data = x.tobytes()
    call = [ExchangeRequest(run={"program": program, "inputs": [raw(x, chunked=True)]})]
    call += [ExchangeRequest(chunk=data[at : at + 999_983]) for at in range(0, len(data), 999_983)]
    replies = exchange(iter(call * 2))
    for _ in range(2):
        (output,), received = next(replies).result.outputs, b""
        assert output.chunked
        while len(received) < x.nbytes:
            received += next(replies).chunk
        assert_same(array_of(output, received), x.cumsum(1))
    assert list(replies) == []


@given(st.integers(1, 3 * MIB))
@example(127)
@example(128)
@example(16383)
@example(16384)
def test_framing_by_hand_equals_protobuf_s(size):
    data = np.arange(size).astype(np.uint8)
    for kind in (ExchangeRequest, ExchangeResponse):
        message = kind(chunk=data.tobytes()).SerializeToString()
        assert wire.frame_chunk(data) == message
        assert_same(wire.unframe_chunk(message), data)
        assert wire.unframe_chunk(message + b"\x10\x01") is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        ([600], "the stream ended after 600 of inputs[0]'s 1000 bytes"),
        ([600, 600], "a chunk of 600 bytes came after 600"),
        ([0], "a chunk of 0 bytes"),
    ],
)
def test_a_stream_that_stops_early_or_runs_over(counted, exchange, chunks, message):
    with counted.session() as s:
        header = put_header(s, raw(np.zeros(1000, np.uint8), chunked=True))
        with refused("INVALID_ARGUMENT", message):
            list(exchange(iter([header, *(ExchangeRequest(chunk=bytes(n)) for n in chunks)])))
        assert s.names() == []


def test_a_chunk_without_a_header(exchange):
    with refused("INVALID_ARGUMENT", "must start with `run`"):
        list(exchange(iter([ExchangeRequest(chunk=b"x")])))


@pytest.mark.slow
@pytest.mark.parametrize("cancel", [False, True], ids=["stalls", "is cancelled"])
def test_a_stream_that_stands_still_frees_what_it_reserved(counted, exchange, cancel):
    with counted.session() as s:
        s.put([1], "t")
        outbox = queue.SimpleQueue()
        outbox.put(put_header(s, raw(np.empty(100 * MIB, np.uint8), chunked=True)))
        replies = exchange(iter(outbox.get, None))
        eventually(lambda: counted.info().memory_in_use > 100 * MIB)
        outbox.put(ExchangeRequest(chunk=b"x"))
        if cancel:
            replies.cancel()
        else:
            with refused("DEADLINE_EXCEEDED", "stalled for 2 seconds after 1 of"):
                next(replies)
        eventually(lambda: counted.info().memory_in_use < MIB)
        outbox.put(None)
        assert s["t"].numpy().tolist() == [1]


@pytest.mark.slow
def test_a_reader_that_stalls_blocks_no_writer_and_is_cut_off(counted, exchange):
    with counted.session() as s:
        s.copy_index("t", np.zeros(MIB, np.uint8), 99)
        program = {"parameters": ["x"], "outputs": ["x"]}
        run = {"session": s.id, "program": program, "inputs": [{"ref": {"name": "t"}}]}
        replies = exchange(iter([ExchangeRequest(run=run)]))
        assert next(replies).result.outputs[0].chunked
        s.copy_index("t", np.ones(MIB, np.uint8), 99)
        del s["t"]
        eventually(lambda: counted.info().memory_in_use < MIB)
        with pytest.raises(grpc.RpcError):
            list(replies)


@pytest.mark.slow
def test_a_header_past_the_memory_limit_is_refused_before_its_bytes(counted):
    with counted.session() as s, pytest.raises(kw.ResourceExhausted, match="--memory-limit"):
        s.put(np.broadcast_to(np.float32(1), (2**20, 2**20)))


@pytest.mark.parametrize("shared_memory", [False, True])
def test_every_dtype_and_layout_travels(server, rng, shared_memory, way):
    with kw.connect(server.address, shared_memory=shared_memory) as k:
        for dtype in ALL * 2:
            x = random_array(rng, (3, int(rng.integers(20, 400)), 1009), dtype)
            assert_same(k.slice_copy(x), x)


@pytest.mark.slow
@pytest.mark.parametrize("shared_memory", [False, True])
def test_many_tensors_that_together_pass_the_message_limit(server, shared_memory):
    parts = [np.full(250_000, i % 256, np.uint8) for i in range(300)]
    with kw.connect(server.address, shared_memory=shared_memory) as k:
        for actual, part in zip(k.run(lambda p, *parts: parts, *parts), parts, strict=True):
            assert_same(actual, part)


def test_progress_bars(server, capsys):
    with kw.connect(server.address, shared_memory=False) as k, k.session() as s:
        table = s.put(np.ones(MIB), "t", progress=True)
        assert "8.00M/8.00M" in capsys.readouterr().err
        table.numpy(progress=True)
        assert "8.00M/8.00M" in capsys.readouterr().err
        table.numpy()
        assert capsys.readouterr().err == ""


@pytest.mark.slow
@pytest.mark.parametrize("shared_memory", [False, True])
def test_a_tensor_past_2_gib_and_2_to_the_31_elements(shared_memory):
    row = (np.arange(MIB) % 251).astype(np.uint8)
    x = np.broadcast_to(row, (2049, MIB))
    with (
        ServerProcess("--memory-limit", "5GiB") as server,
        kw.connect(server.address, shared_memory=shared_memory) as k,
        k.session() as s,
    ):
        table = s.put(x, "t")
        assert table.reshape(-1)[2**31 + 300].numpy() == row[300]
        fetched = table.numpy()
        assert fetched.shape == x.shape
        assert all(np.array_equal(fetched_row, row) for fetched_row in fetched)
