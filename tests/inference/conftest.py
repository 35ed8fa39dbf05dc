import pytest
import torch
import tritonclient.grpc as triton

import kernelwire as kw
from support.inference import LAYER, TOKEN
from support.models import Module, exported
from support.processes import ServerProcess


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    def score(module, x, scale):
        y = torch.nn.functional.linear(x, module.weight) * scale
        return {"scores": y, "best": y.argmax(1)}

    sizes = [{0: torch.export.Dim("rows")}, None]
    scorer = Module(score, weight=torch.from_numpy(LAYER))
    total = Module(lambda m, x: m.sum.add_(x).clone(), sum=torch.zeros(1))
    count = Module(lambda m, x: m.count.add_(1) + 0 * x, count=torch.zeros(1))
    functions = {
        "score": exported(
            scorer, torch.ones(2, 4), torch.ones(1), dynamic_shapes=sizes, batch=True
        ),
        "total": exported(total, torch.ones(1)),
        "twin": exported(total, torch.ones(1)),
        "count": exported(count, torch.ones(1)),
        "flip": kw.function(lambda p, x: p.flip(x, [-1])),
        "halve": kw.function(lambda p, x: (x.to("float16"), (x * 2).to("int8"))),
    }
    path = tmp_path_factory.mktemp("functions")
    for name, function in functions.items():
        function.save(path / f"{name}.safetensors")
    return path


@pytest.fixture(scope="package")
def server(folder):
    with ServerProcess("--functions", folder) as process:
        yield process
        assert '"level": "error"' not in process.log()


@pytest.fixture
def guarded(folder, tmp_path):
    """A server of the test's own, with two owners and with metrics."""
    (tokens := tmp_path / "tokens").write_text(f"ann:{TOKEN}\nbob:other\n")
    flags = "--token-file", tokens, "--metrics-listen", "127.0.0.1:0"
    with ServerProcess("--functions", folder, "--memory-limit", "64MiB", *flags) as process:
        process.metrics = process.read_line().split()[-1]
        yield process


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as client:
        yield client
