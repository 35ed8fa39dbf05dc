"""The images that build_images.sh made, run by buildah. `make image-test` runs these."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import kernelwire as kw
from support.tools import GrpcurlError, grpcurl

pytestmark = pytest.mark.image

ADDRESS = "127.0.0.1:50051"
USER = 10001


def buildah(*arguments):
    return subprocess.check_output(["buildah", *arguments], text=True).strip()


class Container:
    """Does by hand what an engine does with an image's entry point and health check."""

    def __init__(self, image):
        self.config = json.loads(buildah("inspect", "--type", "image", image))["Docker"]["config"]
        self.name = buildah("from", "--pull-never", image)

    def command(self, *words, volumes=()):
        return ["buildah", "run", *(f"--volume={v}" for v in volumes), self.name, "--", *words]

    def shell(self, script):
        return subprocess.run(self.command("sh", "-c", script), capture_output=True, text=True)

    def is_healthy(self):
        _, *check = self.config["Healthcheck"]["Test"]
        return subprocess.run(self.command(*check)).returncode == 0

    @contextlib.contextmanager
    def running(self, *flags, volumes=()):
        """Gives the server's output. Leaving stops it as `docker stop` does."""
        command = self.command(*self.config["Entrypoint"], *flags, volumes=volumes)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as engine:
            assert engine.stdout.readline().startswith("listening on ")
            server = Path("/proc", str(innermost(engine.pid)))
            try:
                assert f"Uid:\t{USER}\t" in (server / "status").read_text()
                yield engine.stdout
            finally:
                os.kill(int(server.name), signal.SIGTERM)
            assert engine.wait(60) == 0


def innermost(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = "".join(path.read_text() for path in tasks).split()
    return innermost(int(children[0])) if children else pid


@pytest.fixture(scope="module", params=["kernelwire", "kernelwire:gpu"])
def container(request):
    container = Container(request.param)
    container.has_vulkan = request.param.endswith(":gpu")
    yield container
    buildah("rm", container.name)


@pytest.fixture
def volume(tmp_path):
    os.chown(tmp_path, USER, USER)
    return tmp_path


def test_it_has_no_compiler_and_cannot_change_itself(container):
    assert container.shell("id -u").stdout == f"{USER}\n"
    assert container.shell("for c in cc gcc c++ g++ clang ld; do command -v $c; done").stdout == ""
    assert "Permission denied" in container.shell("touch /opt/kernelwire/bin/new").stderr


def test_it_has_what_a_backup_and_nvidia_s_driver_need(container):
    assert container.shell("sqlite3 :memory: 'SELECT 7'").stdout == "7\n"
    assert ("libXext" in container.shell("/sbin/ldconfig -p").stdout) == container.has_vulkan


def test_a_bare_run_makes_a_token_and_keeps_it_and_the_sessions_on_the_volume(container, volume):
    (state_dir,) = container.config["Volumes"]
    with container.running(volumes=[f"{volume}:{state_dir}"]) as output:
        output.readline()
        token = re.search(r"Bearer (\S+)'", output.readline())[1]
        with pytest.raises(GrpcurlError, match="needs a token"):
            grpcurl(ADDRESS, "Server/Info", {})
        assert container.is_healthy()
        with kw.connect(ADDRESS, token=token) as k:
            k.session("kept", durable=True).copy_index("rows", [7, 8], 1)
    assert not container.is_healthy()

    with (
        container.running(volumes=[f"{volume}:{state_dir}"]),
        kw.connect(ADDRESS, token=token) as k,
    ):
        assert k.attach("kept")["rows"].numpy().tolist() == [[0, 0], [7, 8]]


def test_allowed_anonymous_it_serves_grpcurl_and_the_sdk(container, rng):
    request = {"input": {"dtype": "FLOAT32", "shape": [2, 2], "floats": [1, 2, 3, 4]}, "dim": 1}
    a, b = rng.integers(-9, 9, (2, 3, 200, 200))
    with container.running("--allow-anonymous"), kw.connect(ADDRESS) as k:
        assert grpcurl(ADDRESS, "Kernels/Cumsum", request)["output"]["floats"] == [1, 3, 3, 7]
        np.testing.assert_array_equal(k.bmm(a, b), a @ b)


def test_it_serves_a_mounted_folder_of_functions_and_has_the_command(container, tmp_path):
    model, x = torch.nn.Linear(2, 1), torch.tensor([1.0, 2.0])
    kw.from_torch(torch.export.export(model, (x,))).save(tmp_path / "models/line.safetensors")
    flags = ["--allow-anonymous", "--functions", "/functions"]
    with container.running(*flags, volumes=[f"{tmp_path}/models:/functions:ro"]):
        inputs = [{"dtype": "FLOAT32", "shape": [2], "floats": x.tolist()}]
        (output,) = grpcurl(ADDRESS, "Kernels/Run", {"function": "line", "inputs": inputs})[
            "outputs"
        ]
        assert output["floats"] == pytest.approx(model(x).tolist())
        assert json.loads(container.shell("kernelwire info --json").stdout)["functions"] == ["line"]


def test_the_health_check_follows_the_flags(container, certificate):
    with container.running("--listen", "0.0.0.0:7000"):
        assert container.is_healthy()
    certificate.chmod(0o644)
    pem = "/etc/server.pem"
    flags = ["--tls-cert", pem, "--tls-key", pem, "--tls-client-ca", pem]
    with container.running(*flags, volumes=[f"{certificate}:{pem}"]):
        assert container.is_healthy()


def test_shared_memory_comes_through_a_mounted_folder(container, volume, rng):
    x = rng.integers(0, 9, (4, 1 << 20))
    flags = ["--allow-anonymous", "--shm-socket", "/run/kernelwire/shm"]
    with (
        container.running(*flags, volumes=[f"{volume}:/run/kernelwire"]),
        kw.connect(ADDRESS, shared_memory=volume / "shm") as k,
    ):
        assert k.info().shared_memory
        np.testing.assert_array_equal(k.cumsum(x, 1), x.cumsum(1))


def test_only_the_gpu_image_has_vulkan(container):
    with container.running("--allow-anonymous"), kw.connect(ADDRESS) as k, k.session() as s:
        if container.has_vulkan:
            sums = s.cumsum(s.put(np.ones(4, np.float32), device="vulkan"), 0)
            assert (sums.device, sums.numpy().tolist()) == ("vulkan", [1, 2, 3, 4])
            assert k.info().devices[-1].shader_runs["scan/float32"] == 1
        else:
            with pytest.raises(kw.FailedPrecondition, match="install"):
                s.put([1.0], device="vulkan")
