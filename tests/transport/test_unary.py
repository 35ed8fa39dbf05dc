"""The typed methods, as grpcurl and generated stubs call them."""

import grpc
import numpy as np
import pytest

from kernelwire.v1 import operators_pb2, program_pb2, sessions_pb2
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from support.stubs import array_of, raw, refused
from support.tensors import ALL, assert_same
from support.tools import GrpcurlError, grpcurl


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as opened:
        yield opened


def test_grpcurl_runs_an_operator(server):
    request = {"input": {"dtype": "FLOAT32", "shape": [2, 2], "floats": [1, 2, 3, 4]}, "dim": 1}
    assert grpcurl(server.address, "Kernels/Cumsum", request) == {
        "output": {"dtype": "FLOAT32", "shape": ["2", "2"], "floats": [1, 3, 3, 7]}
    }
    with pytest.raises(GrpcurlError, match="cumsum: dim is required"):
        grpcurl(server.address, "Kernels/Cumsum", {"input": request["input"]})


def test_grpcurl_fills_an_accumulator(server):
    rows = {"session": "demo", "name": "rows"}
    write = rows | {"index": 1, "value": {"dtype": "INT32", "shape": [2], "ints": [7, 8]}}
    with pytest.raises(GrpcurlError, match="NotFound"):
        grpcurl(server.address, "Sessions/CopyIndex", write)
    grpcurl(server.address, "Sessions/Create", {"id": "demo"})
    assert grpcurl(server.address, "Sessions/CopyIndex", write) == {"index": "1"}
    assert grpcurl(server.address, "Sessions/Get", rows) == {
        "output": {"dtype": "INT32", "shape": ["2", "2"], "ints": ["0", "0", "7", "8"]}
    }
    sums = grpcurl(server.address, "Kernels/Cumsum", {"input": {"ref": rows}, "dim": 1})
    assert sums["output"]["ints"] == ["0", "0", "7", "15"]
    grpcurl(server.address, "Sessions/Delete", {"id": "demo"})


def test_max_has_indices_only_with_a_dim(server):
    request = {"input": {"dtype": "INT32", "shape": [2, 2], "ints": [1, 4, 3, 2]}}
    assert grpcurl(server.address, "Kernels/Max", request) == {
        "values": {"dtype": "INT32", "ints": ["4"]}
    }
    assert grpcurl(server.address, "Kernels/Max", request | {"dim": 0}) == {
        "values": {"dtype": "INT32", "shape": ["2"], "ints": ["3", "4"]},
        "indices": {"dtype": "INT64", "shape": ["2"], "ints": ["1", "0"]},
    }


@pytest.mark.parametrize("dtype", ALL)
@pytest.mark.parametrize("field", ["floats", "ints", "uints", "bools"])
def test_any_readable_field_carries_any_dtype(channel, dtype, field):
    tensor = {
        "dtype": dtype.upper(),
        "shape": [2],
        field: [False, True] if field == "bools" else [0, 1],
    }
    call = KernelsStub(channel).SliceCopy
    assert_same(
        array_of(call(operators_pb2.SliceCopyRequest(input=tensor, raw=True)).output),
        np.array([0, 1], dtype),
    )
    readable = call(operators_pb2.SliceCopyRequest(input=tensor)).output
    assert [*readable.floats, *readable.ints, *readable.uints, *readable.bools] == [0, 1]


def test_a_raw_input_gets_a_raw_reply_and_defaults_apply(channel):
    reply = KernelsStub(channel).Topk(
        operators_pb2.TopkRequest(input=raw(np.array([[1, 5, 3]])), k=2)
    )
    assert (array_of(reply.values).tolist(), array_of(reply.indices).tolist()) == (
        [[5, 3]],
        [[1, 2]],
    )


def test_a_weak_scalar_yields_its_dtype(channel):
    half = {"dtype": "FLOAT16", "floats": [1]}
    for weak, dtype in [(True, np.float16), (False, np.float64)]:
        other = {"dtype": "FLOAT64", "floats": [2], "weak": weak}
        reply = KernelsStub(channel).Add(
            operators_pb2.BinaryRequest(input=half, other=other, raw=True)
        )
        assert_same(array_of(reply.output), np.array(3, dtype))


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (None, "input is required"),
        ({"floats": [1]}, "input's dtype is required"),
        ({"dtype": 99, "floats": [1]}, "input's dtype is 99"),
        ({"dtype": "UINT8", "ints": [300]}, "input has the value 300, which uint8 can't hold"),
        ({"dtype": "INT32", "floats": [1.5]}, "1.5, which int32 can't hold"),
        ({"dtype": "INT32", "floats": [float("nan")]}, "nan, which int32 can't hold"),
        ({"dtype": "INT64", "floats": [2.0**63]}, "int64 can't hold"),
        ({"dtype": "INT64", "uints": [2**63]}, "int64 can't hold"),
        ({"dtype": "BOOL", "ints": [2]}, "bool can't hold"),
        ({"dtype": "INT32", "shape": [3], "ints": [1, 2]}, "input has 2 values, and shape [3]"),
        ({"dtype": "INT32", "shape": [3], "data": bytes(11)}, "input has 11 bytes"),
        ({"dtype": "INT32", "ints": [1], "floats": [1]}, "input has both floats and ints"),
        ({"dtype": "INT32", "shape": [-1], "ints": [1]}, "can't be negative"),
        ({"dtype": "INT32", "shape": [2**32, 2**32], "data": b""}, "overflows"),
        ({"dtype": "INT32", "shape": [1] * 5000, "ints": [1]}, "input has 5000 dimensions"),
        ({"dtype": "INT32", "chunked": True}, "only the inputs of Exchange"),
        ({"ref": {"name": "t"}}, "names no session"),
        ({"variable": "x" * 99_999}, "is neither a parameter"),
    ],
)
def test_a_malformed_tensor(channel, tensor, message):
    with refused("INVALID_ARGUMENT", message):
        KernelsStub(channel).Cumsum(operators_pb2.CumsumRequest(input=tensor, dim=0))


def test_a_reply_past_the_message_limit_is_refused_before_any_write(channel, s):
    s.copy_index("big", np.uint8(0), 65 << 20)
    steps = [
        {"copy_index": {"name": "t", "value": {"dtype": "INT32", "ints": [1]}}},
        {"results": ["big"], "get": {"name": "big"}},
    ]
    request = program_pb2.RunRequest(session=s.id, program={"steps": steps, "outputs": ["big"]})
    with refused("RESOURCE_EXHAUSTED", "Exchange"):
        KernelsStub(channel).Run(request)
    assert s.names() == ["big"]


def test_a_request_id_applies_once(channel, s):
    def append(request_id, value):
        value = {"dtype": "INT32", "ints": [value]}
        request = sessions_pb2.CopyIndexRequest(
            session=s.id, name="t", value=value, request_id=request_id
        )
        return SessionsStub(channel).CopyIndex(request).index

    assert [append("a", 5), append("b", 6), append("a", 5)] == [0, 1, 0]
    with refused("INVALID_ARGUMENT", "another request"):
        append("a", 7)
    assert s["t"].numpy().tolist() == [5, 6]
