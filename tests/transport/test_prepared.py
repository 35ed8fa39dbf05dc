"""A prepared call gives what `run` gives."""

import os
from contextlib import closing

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.transport import prepared
from kernelwire.v1.kernels_pb2 import ExchangeRequest
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire_server import serve
from support.same_host import RawClient
from support.stubs import refused
from support.tensors import assert_same

NEGATE = {
    "parameters": ["x"],
    "steps": [{"neg": {"input": {"variable": "x"}}, "results": ["y"]}],
    "outputs": ["y", "x"],
}
PAIR = {"dtype": "INT8", "shape": [2]}


@pytest.fixture
def call(server):
    def call(data, **form):
        encoded = RunRequest(**{"program": NEGATE, "inputs": [PAIR]} | form).SerializeToString()
        (reply,) = stub.Exchange(iter([ExchangeRequest(brief={"form": encoded, "data": data})]))
        return reply

    with grpc.insecure_channel(server.address) as channel:
        stub = KernelsStub(channel)
        yield call


def test_a_form_serves_for_any_data(call):
    for data, negated in [(b"\1\2", b"\xff\xfe"), (b"\0\xff", b"\0\1")]:
        reply = call([data]).brief
        assert RunResponse.FromString(reply.form) == RunResponse(outputs=[PAIR, PAIR])
        assert reply.data == [negated, data]


@pytest.mark.parametrize(
    ("data", "form", "message"),
    [
        ([], {}, "data has 0 items, and form takes 1"),
        ([b"abc"], {}, "has 3 bytes, and form gives it 2"),
        ([b"ab"] * 2, {"inputs": [PAIR] * 2}, "1 parameters and got 2"),
        ([b"ab"], {"keep": ["y"]}, "form has keep"),
        ([b"ab"], {"inputs": [PAIR | {"chunked": True}]}, "has both"),
        ([b""], {"inputs": [{"dtype": "INT8", "shape": [1 << 40]}]}, "past the limit of 64 KiB"),
        ([b"ab"], {"function": "f" * 20_000}, "past the limit of 16 KiB"),
    ],
)
def test_what_does_not_fit_its_form_is_refused(call, data, form, message):
    with refused("INVALID_ARGUMENT", message):
        call(data, **form)


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ([], "shared has 0 items, and form takes 1"),
        ([{"size": 2}] * 2, "shared has 2 items"),
        ([{"size": 3}], "has 3 bytes, and form gives it 2"),
        ([{"size": 2, "offset": 4095}], "out of range"),
        ([{"size": 2, "segment": 1 << 40}], "doesn't hold"),
    ],
)
def test_a_range_that_does_not_fit_its_form_or_segment_is_refused(server, ranges, message):
    form = RunRequest(program=NEGATE, inputs=[PAIR | {"shared": {}}]).SerializeToString()
    with grpc.insecure_channel(server.address) as channel, closing(RawClient(channel)) as client:
        answer, (descriptor,) = client.ask(allocate=4096)
        os.pwrite(descriptor, b"\1\2", 7)
        os.close(descriptor)

        def call(*ranges):
            shared = [{"segment": answer.segment} | each for each in ranges]
            request = ExchangeRequest(brief={"form": form, "arena": client.key, "shared": shared})
            return next(KernelsStub(channel).Exchange(iter([request]))).brief.data

        assert call({"offset": 7, "size": 2}) == [b"\xff\xfe", b"\1\2"]
        with refused("INVALID_ARGUMENT", message):
            call(*ranges)


def test_an_unknown_function_is_missing(call):
    assert call([b"ab"], function="unknown").WhichOneof("part") == "missing"


def test_a_write_whose_reply_outgrows_the_form_is_applied_once(s):
    row = np.arange(7000, dtype=np.float64)
    for count in range(1, 9):
        rows = s.run(lambda p, x: (p.copy_index("t", x), p["t"])[1], row)
        assert_same(rows, np.tile(row, (count, 1)))


def test_forms_that_differ_only_a_little_are_kept_apart(k, rng):
    with k.session() as first, k.session() as second:
        for _ in range(200):
            shape = [(6,), (2, 3), (3, 2), (1, 6)][rng.integers(4)]
            x = rng.integers(0, 9, shape).astype(rng.choice(["<i4", ">i4", "<f4", "u1"]))
            x = x.T if rng.integers(2) else x
            s, name = [first, second][rng.integers(2)], f"{x.dtype.name} {x.shape}"
            native = x.astype(x.dtype.name)
            assert_same(k.flip(x, 0), native[::-1])
            index = s.copy_index(name, x)
            assert_same(s[name].numpy()[index:], native[None])


def test_results_are_writable_and_their_own(k):
    x = np.arange(4.0)
    results = [k.neg(x) for _ in range(3)]
    results[1] += 1
    assert [each.tolist() for each in results] == [[*-x], [*(1 - x)], [*-x]]


def test_a_function_that_the_server_lost_is_sent_again(way):
    plus = kw.function(lambda p, x: x + np.arange(4.0))
    with serve(memory_limit="16MiB") as server, kw.connect(server.address) as k:
        for _ in range(3):
            assert k.run(plus, np.ones(4)).tolist() == [1, 2, 3, 4]
            (lost,) = [v for cache in server.devices.cpu.caches[1:] for v in cache.victims(1)[0]]
            lost.cache.evict(lost.key)


def test_a_reply_of_the_same_size_may_have_another_form(s):
    fetch = kw.function(lambda p: p["t"])
    x = np.arange(6, dtype=np.int32)
    for value in x.reshape(2, 3), x.reshape(3, 2), x.reshape(3, 2).astype(np.float32):
        s.put(value, "t")
        for _ in range(2):
            assert_same(s.run(fetch), value)


def test_writes_at_any_index_share_one_form(s):
    s.copy_index("t", np.zeros(2), 0), s.copy_index("t", np.zeros(2), 0)
    forms = prepared._form.cache_info().misses
    assert [s.copy_index("t", np.full(2, float(at)), at) for at in (3, 1, 2)] == [3, 1, 2]
    assert prepared._form.cache_info().misses == forms
    assert s["t"].numpy()[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("x", "message"),
    [(np.ones(2, np.complex64), "is complex64"), (np.ones([1] * 17), "has 17 dimensions")],
)
def test_a_wrong_array_is_refused_by_name_with_or_without_a_server(k, s, tmp_path, x, message):
    k.neg(np.ones(2))
    with kw.connect(f"unix:{tmp_path}/none") as unconnected:
        for client in k, unconnected:
            with pytest.raises(kw.InvalidArgument, match=f"neg: input {message}"):
                client.neg(x)
    with pytest.raises(kw.InvalidArgument, match=f"extend: value {message}"):
        s.extend("t", x)
