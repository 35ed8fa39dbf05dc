"""The distributions, built and installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile

import pytest

import kernelwire as kw
from support.tools import ROOT, tool

pytestmark = pytest.mark.slow

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
CLIENT = tomllib.loads((ROOT / "client/pyproject.toml").read_text())

# Optimising, and more instruction sets, would take minutes and show nothing about packaging.
QUICK_BUILD = {"SKBUILD_CMAKE_DEFINE": "KERNELWIRE_ISAS=baseline;CMAKE_CXX_FLAGS_RELEASE=-O0"}
NO_COMPILER = {"CC": "false", "CXX": "false"}

USE_THE_SDK = """
import subprocess
import sys
import numpy as np
import kernelwire as kw
from ml_dtypes import bfloat16

assert kw.__file__.startswith(sys.prefix)
x = np.arange(1 << 20).reshape(4, -1)
for shared_memory in (True, False):
    with kw.connect(sys.argv[1], shared_memory=shared_memory) as k, k.session() as s:
        assert k.info().version == kw.__version__
        assert k.info().shared_memory == shared_memory
        assert np.array_equal(k.cumsum(x, 1), x.cumsum(1))
        assert k.cumsum(np.ones(3, bfloat16), 0).astype(float).tolist() == [1, 2, 3]
        assert s.copy_index("rows", x[0], 1) == 1
        assert np.array_equal(s["rows"].numpy(progress=True)[1], x[0])
        assert (s["rows"] + 1)[0, 0].numpy() == 1
        assert s.id in k.sessions()

        kw.function(lambda p, y: y + np.ones(3, bfloat16)).save("f.safetensors")
        assert k.run(kw.load("f.safetensors"), 2).astype(float).tolist() == [3] * 3
        s.put(np.ones((), bfloat16), "half")
        for words in ["dump", "--force"], ["restore", "--force"]:
            command = [f"{sys.prefix}/bin/kernelwire", *words, s.id, "s", "--address", sys.argv[1]]
            subprocess.run(command, check=True)
        assert s["half"].item() == 1
"""


def run(*command, cwd, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=inherited | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    def __init__(self, folder):
        self.folder = folder
        run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder.parent)

    def pip(self, *arguments, **environment):
        pip = (sys.executable, "-m", "pip", "--python", self.folder)
        return run(*pip, *arguments, cwd=self.folder, **environment)

    def install(self, *requirements, **environment):
        self.pip("install", "--no-compile", *requirements, **environment)
        self.pip("check")

    def python(self, *arguments, **environment):
        return run(self.folder / "bin/python", *arguments, cwd=self.folder, **environment)

    def check_server_and_sdk(self):
        flags = ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", "--state-dir=state"]
        command = [self.folder / "bin/kernelwire-server", *flags]
        with subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                line = server.stdout.readline()
                assert line.startswith("listening on ")
                self.python("-c", USE_THE_SDK, line.split()[-1])
            finally:
                server.terminate()
            assert server.wait(60) == 0


def lower_bounds(requirements):
    if sys.version_info >= (3, 13):
        pytest.skip("the oldest dependencies have no wheels for this Python")
    return [requirement.replace(">=", "==") for requirement in requirements]


def files_of(package):
    return {str(path.relative_to(package.parent)) for path in package.rglob("*") if path.is_file()}


def committed(folder):
    git, identity = tool("git"), ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run(git, "init", cwd=folder)
    run(git, "add", ".", cwd=folder)
    run(git, *identity, "commit", "--no-gpg-sign", "--no-verify", "-m", "Test", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as a repository of its own, with a module left over from a build."""
    folder, git = tmp_path_factory.mktemp("source"), tool("git")
    listing = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    (folder / "server/kernelwire_server/_native.stray.so").write_text("stale")
    return committed(folder)


@pytest.fixture(scope="module")
def sdist(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, cwd=source)
    return folder / f"kernelwire-{kw.__version__}.tar.gz"


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    """Every dependency, of the build too, at the lowest version that the project declares."""
    environment = Environment(tmp_path_factory.mktemp("oldest"))
    requirements = PROJECT["project"]["dependencies"] + PROJECT["build-system"]["requires"]
    environment.install(*lower_bounds(requirements), "cmake==3.21.*", "ninja")
    return environment


@pytest.fixture(scope="module")
def wheel(sdist, oldest, tmp_path_factory):
    """From the sdist's files by way of a git URL, so that one compilation shows that both work."""
    folder = tmp_path_factory.mktemp("unpacked")
    run("tar", "-xf", sdist, "--strip-components=1", cwd=folder)
    build = ("wheel", "--no-build-isolation", "--no-deps", "--no-cache-dir")
    oldest.pip(*build, f"git+{committed(folder).as_uri()}", **QUICK_BUILD)
    (path,) = oldest.folder.glob(f"kernelwire-{kw.__version__}-*.whl")
    return path


def test_the_sdist_has_the_protos_and_nothing_built(sdist):
    with tarfile.open(sdist) as archive:
        names = [name.split("/", 1)[1] for name in archive.getnames()]
    assert "protos/kernelwire/v1/kernels.proto" in names
    assert not [name for name in names if name.endswith((".so", ".pyc"))]


def test_the_wheel_has_the_packages_and_one_module(wheel, source):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    (module,) = (name for name in names if name.endswith(".so"))
    assert module.startswith("kernelwire_server/_native.cpython")
    packages = (
        "client/kernelwire",
        "client/kernelwire_command",
        "server/kernelwire_ray",
        "server/kernelwire_server",
    )
    sources = {name for package in packages for name in files_of(source / package)}
    assert names - {module} == sources - {"kernelwire_server/_native.stray.so"}
    assert {"kernelwire/py.typed", "kernelwire_server/py.typed"} <= names
    assert "kernelwire_server/_native.pyi" in names
    assert "kernelwire_server/devices/vulkan/wgsl/gemm.wgsl" in names


def test_the_wheel_runs_on_the_oldest_dependencies(wheel, oldest):
    oldest.install("--no-deps", wheel)
    oldest.check_server_and_sdk()


def test_the_wheel_brings_what_the_server_and_the_sdk_need(wheel, tmp_path):
    environment = Environment(tmp_path)
    environment.install(wheel)
    environment.check_server_and_sdk()


def test_a_git_url_installs_the_sdk_alone_beside_tritonclient(source, tmp_path, server):
    environment = Environment(tmp_path)
    url = f"git+{source.as_uri()}#subdirectory=client"
    neighbours = ["tritonclient[grpc]", "protobuf==6.*", "numpy==1.26.*; python_version < '3.13'"]
    environment.install(url, *neighbours, **NO_COMPILER)
    environment.python("-c", f"import tritonclient.grpc\n{USE_THE_SDK}", server.address)

    (packages,) = tmp_path.glob("lib/*/site-packages")
    assert (packages / f"kernelwire_client-{kw.__version__}.dist-info").exists()
    assert (packages / "kernelwire/py.typed").exists()
    assert not (packages / "kernelwire_server").exists()


def test_the_sdks_own_wheel_is_pure_and_runs_on_the_oldest_dependencies(source, tmp_path, server):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, source / "client", cwd=tmp_path)
    environment = Environment(tmp_path / "environment")
    wheel = tmp_path / f"kernelwire_client-{kw.__version__}-py3-none-any.whl"
    environment.install(wheel, *lower_bounds(CLIENT["project"]["dependencies"]))
    environment.python("-c", USE_THE_SDK, server.address)
