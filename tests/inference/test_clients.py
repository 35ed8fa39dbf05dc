"""Other people's programs, unchanged."""

import csv
import json
import subprocess

import pytest

from support.inference import LAYER
from support.processes import run_script
from support.tools import KSERVE, tool

pytestmark = pytest.mark.slow

TRITON_CLIENT = """
    import tritonclient.grpc as triton

    def call(address, x, scale):
        given = [triton.InferInput(f"inputs_{at}", each.shape, "FP32").set_data_from_numpy(each)
                 for at, each in enumerate([x, scale])]
        with triton.InferenceServerClient(address) as client:
            return client.infer("score", given).as_numpy("scores")
"""
KSERVE_CLIENT = f"""
    import asyncio, sys
    sys.path.insert(0, "{KSERVE}")
    import kserve

    async def call_later(address, x, scale):
        async with kserve.InferenceGRPCClient(address) as client:
            assert await client.is_server_live() and await client.is_server_ready()
            assert await client.is_model_ready("score")
            results = []
            for raw in True, False:
                given = [kserve.InferInput(f"inputs_{{at}}", list(each.shape), "FP32")
                         for at, each in enumerate([x, scale])]
                for tensor, each in zip(given, [x, scale]):
                    tensor.set_data_from_numpy(each, binary_data=raw)
                reply = await client.infer(kserve.InferRequest("score", given))
                results.append(reply.get_output_by_name("scores").as_numpy())
            assert (results[0] == results[1]).all()
            return results[0]

    def call(*arguments):
        return asyncio.run(call_later(*arguments))
"""
EMBEDDED = """
    import sys, numpy as np, kernelwire_server

    with kernelwire_server.serve(functions=sys.argv[1]) as server:
        for address in server.address, sys.argv[2]:
            print(call(address, np.eye(4, dtype=np.float32), np.float32([1])).tolist())
"""


@pytest.mark.parametrize("client", [TRITON_CLIENT, KSERVE_CLIENT], ids=["triton", "kserve"])
def test_a_client_in_the_process_of_an_embedded_server(server, folder, client):
    assert run_script(client + EMBEDDED, folder, server.address) == [str(LAYER.T.tolist())] * 2


@pytest.mark.parametrize(
    "flags",
    [
        "-m score --shape inputs_0:8,4",
        "-m score --shape inputs_0:8,4 --async --concurrency-range 4",
        "-m total --sequence-length 5",
        "-m total --sequence-length 5 --streaming --concurrency-range 2",
    ],
)
def test_perf_analyzer(server, tmp_path, flags):
    command = [tool("perf_analyzer"), "-i", "grpc", "-u", server.address, *flags.split()]
    command += ["--request-count", "100", "-f", tmp_path / "report.csv"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Inference count: " in done.stdout
    (row,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0 and float(row["Server Compute Infer"]) > 0


def test_grpcurl_needs_only_reflection(server):
    x = {"name": "x", "datatype": "INT32", "shape": [3], "contents": {"int_contents": [1, 2, 3]}}
    request = json.dumps({"model_name": "flip", "inputs": [x]})
    method = "inference.GRPCInferenceService/ModelInfer"
    reply = subprocess.check_output(
        [tool("grpcurl"), "-plaintext", "-d", request, server.address, method]
    )
    assert json.loads(reply)["outputs"][0]["contents"] == {"intContents": [3, 2, 1]}
