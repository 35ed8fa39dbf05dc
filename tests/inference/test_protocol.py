"""The Open Inference Protocol, through Triton's own client and messages."""

import asyncio
import queue
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype

import kernelwire as kw
from kernelwire.dtypes import ALL
from support import stubs
from support.inference import LAYER, TOKEN, inputs, number, refused
from support.metrics import scrape
from support.processes import ServerProcess, eventually
from support.tools import ROOT

X, SCALE = np.arange(8, dtype=np.float32).reshape(2, 4), np.float32([2])
SCORE = inputs(inputs_1=SCALE, inputs_0=X)
TYPED = {
    "bool": "bool_contents",
    **dict.fromkeys(["int8", "int16", "int32"], "int_contents"),
    "int64": "int64_contents",
    **dict.fromkeys(["uint8", "uint16", "uint32"], "uint_contents"),
    "uint64": "uint64_contents",
    "float32": "fp32_contents",
    "float64": "fp64_contents",
}


@pytest.fixture
def infer(server):
    with grpc.insecure_channel(server.address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        yield lambda model, *tensors, **fields: stub.ModelInfer(
            service_pb2.ModelInferRequest(model_name=model, inputs=tensors, **fields)
        )


def tensor(datatype, shape, name="x", **contents):
    return {"name": name, "datatype": datatype, "shape": shape, "contents": contents}


def test_every_field_of_ours_is_as_triton_has_it():
    encoded = (ROOT / "server/kernelwire_server/transport/inference/inference.binpb").read_bytes()
    (ours,) = FileDescriptorSet.FromString(encoded).file
    pool = service_pb2.DESCRIPTOR.pool
    pending = [(f"inference.{each.name}", each) for each in ours.message_type]
    for name, message in pending:
        pending += [(f"{name}.{each.name}", each) for each in message.nested_type]
        for field in message.field:
            theirs = pool.FindFieldByName(f"{name}.{field.name}")
            kind = theirs.message_type or theirs.enum_type
            assert (field.number, field.type) == (theirs.number, theirs.type)
            assert (field.label == field.LABEL_REPEATED) == theirs.is_repeated
            assert field.type_name == (f".{kind.full_name}" if kind else "")
    values = [(each.name, each.number) for each in ours.enum_type[0].value]
    assert values == model_config_pb2.DataType.items()


def test_the_server_and_its_models_are_described(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata().version == kw.__version__
    assert client.is_model_ready("score") and client.is_model_ready("score", "1")
    assert not client.is_model_ready("score", "2") and not client.is_model_ready("nothing")
    index = client.get_model_repository_index().models
    assert [each.name for each in index] == ["count", "flip", "halve", "score", "total", "twin"]
    assert {each.state for each in index} == {"READY"}

    metadata, config = client.get_model_metadata("score"), client.get_model_config("score").config
    expected = [
        ("inputs_0", "FP32", [-1, 4]),
        ("inputs_1", "FP32", [1]),
        ("scores", "FP32", [-1, 3]),
        ("best", "INT64", [-1]),
    ]
    assert [
        (t.name, t.datatype, t.shape) for t in (*metadata.inputs, *metadata.outputs)
    ] == expected
    assert [
        (t.name, model_config_pb2.DataType.Name(t.data_type)[5:], t.dims)
        for t in (*config.input, *config.output)
    ] == expected
    assert config.WhichOneof("scheduling_choice") == "dynamic_batching"
    assert client.get_model_config("total").config.HasField("sequence_batching")
    assert [t.name for t in client.get_model_metadata("halve").outputs] == ["output_0", "output_1"]


def test_inputs_and_outputs_go_by_name(client):
    result = client.infer("score", SCORE, request_id="ünique", model_version="1")
    assert result.get_response().id == "ünique"
    assert result.as_numpy("scores").tolist() == (X @ LAYER.T * 2).tolist()
    assert result.as_numpy("best").tolist() == [2, 2]
    only = client.infer("score", SCORE, outputs=[triton.InferRequestedOutput("best")])
    assert only.as_numpy("scores") is None and only.as_numpy("best").tolist() == [2, 2]


def test_callbacks_and_awaiting(server, client):
    answers = queue.SimpleQueue()
    for _ in range(8):
        client.async_infer("score", SCORE, lambda result, error: answers.put(error or result))
    results = [answers.get(timeout=30) for _ in range(8)]

    async def main():
        async with tritonclient.grpc.aio.InferenceServerClient(server.address) as client:
            assert await client.is_model_ready("score")
            return await asyncio.gather(*(client.infer("score", SCORE) for _ in range(8)))

    for result in results + asyncio.run(main()):
        assert result.as_numpy("scores").tolist() == (X @ LAYER.T * 2).tolist()


@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.parametrize("shape", [(2, 3), (0, 2), (20_000,)], ids=str)
def test_every_dtype_raw_and_typed(infer, rng, dtype, shape):
    if dtype.kind in "iu":
        x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    else:
        x = rng.standard_normal(shape).clip(0).astype(dtype)
    datatype, flipped = np_to_triton_dtype(dtype) or "BF16", x[..., ::-1]
    reply = infer("flip", tensor(datatype, shape), raw_input_contents=[x.tobytes()])
    assert (reply.outputs[0].datatype, reply.outputs[0].shape) == (datatype, list(shape))
    assert reply.raw_output_contents == [flipped.tobytes()]
    if field := TYPED.get(dtype.name):
        reply = infer("flip", tensor(datatype.lower(), shape, **{field: x.ravel().tolist()}))
        assert getattr(reply.outputs[0].contents, field) == flipped.ravel().tolist()
        assert not reply.raw_output_contents


def test_a_half_makes_the_whole_reply_raw(infer):
    reply = infer("halve", tensor("FP32", [], fp32_contents=[1.5]))
    assert reply.raw_output_contents == [np.float16(1.5).tobytes(), b"\3"]
    assert [each.shape for each in reply.outputs] == [[], []]


@pytest.mark.parametrize(
    ("tensors", "raw", "message"),
    [
        (
            [tensor("BYTES", [1], bytes_contents=[b"hi"])],
            [],
            "'x' is BYTES, and Kernelwire has only",
        ),
        ([tensor("FLOAT", [1])], [], "datatype is 'FLOAT'; use one of BOOL"),
        ([tensor("FP32", [2], fp32_contents=[1])], [], "has 1 values, and shape [2] takes 2"),
        ([tensor("FP32", [2])], [b"1234"], "has 4 bytes, and float32 [2] takes 8"),
        ([tensor("FP32", [-1])], [b"1234"], "input 'x'"),
        ([tensor("FP32", [1 << 40] * 3)], [b""], "input 'x'"),
        ([tensor("FP32", [1] * 99)], [b"1234"], "99"),
        ([tensor("FP32", [1], fp32_contents=[1])], [b"1234"], "both contents and raw"),
        ([tensor("FP32", [1], int_contents=[1])], [], "go in contents.fp32_contents"),
        ([tensor("FP16", [1], fp32_contents=[1])], [], "go in raw_input_contents"),
        ([tensor("INT8", [1], int_contents=[128])], [], "int8"),
        ([tensor("FP32", [1])], [b"1234"] * 2, "2 items for 1 inputs"),
        ([tensor("FP32", [1])] * 2, [b"1234"] * 2, "'x' is given twice"),
        ([tensor("FP32", [0], "y")], [], "takes the inputs ('x'), and got ('y')"),
        ([], [], "takes the inputs ('x'), and got ()"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(infer, tensors, raw, message):
    with stubs.refused("INVALID_ARGUMENT", message):
        infer("flip", *tensors, raw_input_contents=raw)


def test_what_is_missing_gets_a_clear_status(client):
    for method in client.get_model_metadata, client.get_model_config:
        with refused("NOT_FOUND", "no model named 'scor'; it has 'count', "):
            method("scor")
    with refused("NOT_FOUND", "only version 1"):
        client.infer("score", SCORE, model_version="2")
    with refused("INVALID_ARGUMENT", "'inputs_0' is float64; it must be float32"):
        client.infer("score", inputs(inputs_0=X.astype(float), inputs_1=SCALE))
    with refused("INVALID_ARGUMENT", r"no output 'y'; it has \('scores', 'best'\)"):
        client.infer("score", SCORE, outputs=[triton.InferRequestedOutput("y")])
    with refused("INVALID_ARGUMENT", "parameter classification, which Kernelwire lacks"):
        client.infer("score", SCORE, outputs=[triton.InferRequestedOutput("best", class_count=1)])
    with refused("INVALID_ARGUMENT", "parameter shared_memory_region"):
        client.infer("flip", [triton.InferInput("x", [1], "FP32").set_shared_memory("region", 4)])
    with refused("UNIMPLEMENTED", "put the model's file in the --functions folder"):
        client.load_model("score")
    with refused("UNIMPLEMENTED", "shared memory of its own"):
        client.register_system_shared_memory("region", "/key", 4)
    with refused("DEADLINE_EXCEEDED", "deadline"):
        client.infer("flip", inputs(x=np.ones((3, 300_000), np.float32)), timeout=1)


def test_tokens_owners_limits_and_metrics_are_the_server_s(guarded):
    ann, bob = ({"authorization": f"Bearer {token}"} for token in (TOKEN, "other"))
    with triton.InferenceServerClient(guarded.address) as client:
        assert client.is_server_live() and client.is_server_ready()
        for call in (
            lambda: client.infer("score", SCORE),
            lambda: client.is_model_ready("score"),
            client.get_model_repository_index,
        ):
            with refused("UNAUTHENTICATED", "needs a token"):
                call()
        client.infer("total", number(5), headers=ann, sequence_id=1, sequence_start=True)
        with refused("INVALID_ARGUMENT", "has not begun"):
            client.infer("total", number(1), headers=bob, sequence_id=1)
        with refused("RESOURCE_EXHAUSTED", "memory limit"):
            client.infer("flip", inputs(x=np.ones(30 << 20, np.uint8)), headers=ann)
        with refused("INVALID_ARGUMENT", "must have 2 dimensions"):
            client.infer("score", inputs(inputs_0=SCALE, inputs_1=SCALE), headers=ann)
        client.infer("score", SCORE, headers=bob)
        with kw.connect(guarded.address, token=TOKEN) as k:
            for _ in range(20):
                k.run("score", X, SCALE)
            k.run(lambda p: p.run("score", X, SCALE))
        (statistics,) = client.get_inference_statistics("score", headers=ann).model_stats
    assert (statistics.inference_count, statistics.inference_stats.fail.count) == (22, 1)
    metrics = scrape(guarded.metrics)
    assert metrics["kernelwire_calls_total", "Inference/ModelInfer", "OK"] == 2
    assert metrics["kernelwire_function_calls_total", "OK", "score"] == 22
    assert metrics["kernelwire_function_calls_total", "INVALID_ARGUMENT", "score"] == 1
    assert metrics["kernelwire_function_seconds_bucket", "+Inf", "score"] == 22
    assert metrics["kernelwire_function_seconds_sum", "score"] > 0
    assert metrics["kernelwire_function_batch_size_bucket", "1.0", "score"] == 22


def test_a_stream_outlasts_an_error_and_a_pause_but_not_the_server(folder):
    answers = queue.SimpleQueue()
    with (
        ServerProcess("--functions", folder, "--stall-timeout", 1) as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        client.start_stream(lambda result, error: answers.put(error or result))
        client.async_stream_infer("nothing", SCORE)
        assert "NOT_FOUND: the server has no model" in str(answers.get(timeout=30))
        time.sleep(1.6)  # Past --stall-timeout.
        client.async_stream_infer("score", SCORE, request_id="2")
        assert answers.get(timeout=30).get_response().id == "2"
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: not client.is_server_ready())
        assert client.is_server_live() and server.process.wait(15) == 0


def test_a_model_that_would_wait_for_a_table_is_refused(tmp_path):
    with ServerProcess("--functions", tmp_path) as server, kw.connect(server.address) as k:
        jobs = k.session("s").table("jobs", {"x": ((), "int64")}, capacity=1, queue=True)
        kw.function(lambda p, x: jobs.extend({"x": x})).save(tmp_path / "push.safetensors")
        eventually(k.functions)
        with triton.InferenceServerClient(server.address) as client:
            client.infer("push", inputs(x=np.int64([7])), sequence_id="s")
            with refused("FAILED_PRECONDITION", "would wait for a table"):
                client.infer("push", inputs(x=np.int64([8])), sequence_id="s")
            assert jobs.pop(1).rows["x"] == [7] and len(jobs) == 0


def test_a_spoilt_request_gets_a_status_of_the_caller_s_making(server, rng):
    parameters = {"sequence_id": {"int64_param": 1}, "timeout": {"int64_param": 1 << 40}}
    parameters |= {name: {"bool_param": True} for name in ("sequence_start", "sequence_end")}
    requests = [
        {"model_name": "flip", "inputs": [tensor("INT16", [2, 1], int_contents=[1, -2])]},
        {
            "model_name": "total",
            "inputs": [tensor("FP32", [1], "inputs_0")],
            "outputs": [{"name": "output_0"}],
            "raw_input_contents": [b"1234"],
            "parameters": parameters,
        },
    ]
    codes = set()
    with grpc.insecure_channel(server.address) as channel, kw.connect(server.address) as k:
        call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        for request in requests * 400:
            data = bytearray(service_pb2.ModelInferRequest(**request).SerializeToString())
            data[rng.integers(len(data))] ^= 1 << rng.integers(8)
            codes.add(call.future(bytes(data)).code().name)
        for session in k.sessions():
            k.delete_session(session)
    assert codes - {"DEADLINE_EXCEEDED"} == {"OK", "INVALID_ARGUMENT", "NOT_FOUND"}


def test_batches_show_in_the_statistics_and_the_metrics(tmp_path):
    weight = np.ones((2048, 2048), np.float32)
    kw.function(lambda p, x: p.linear(x, weight), batch=True).save(tmp_path / "f.safetensors")
    with (
        ServerProcess("--functions", tmp_path, "--metrics-listen", "127.0.0.1:0") as server,
        triton.InferenceServerClient(server.address) as client,
        ThreadPoolExecutor(8) as pool,
    ):

        def has_batched():
            results = pool.map(lambda _: client.infer("f", inputs(x=weight[:1])), range(32))
            assert all((each.as_numpy("output_0") == 2048).all() for each in results)
            (statistics,) = client.get_inference_statistics().model_stats
            return statistics.execution_count < statistics.inference_count

        eventually(has_batched)
        metrics = scrape(server.read_line().split()[-1])
    sizes = "kernelwire_function_batch_size"
    shared = metrics[f"{sizes}_count", "f"] - metrics[f"{sizes}_bucket", "1.0", "f"]
    assert shared == metrics["kernelwire_batched_calls_total",] > 0
