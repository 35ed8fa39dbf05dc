import gc
import os
import re
import signal
import sys
import zlib

import numpy as np
import pytest
from hypothesis import settings

import kernelwire as kw
from kernelwire.transport.same_host.arena import Arena
from support.processes import ServerProcess, eventually
from support.tools import ROOT

# Last, or its kernels.py would hide a package that transformers needs.
sys.path.append(str(ROOT / "benchmarks"))
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and passes that on. Some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The idle threads of PyTorch and of NumPy's BLAS spin, on the cores that the servers need.
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all of PyTorch and transformers.


@pytest.fixture(autouse=True)
def wgpu_only_where_it_is_named(request, monkeypatch):
    """Or the first `k.info()` of each server that a test starts takes a second to open Vulkan."""
    if not re.search("vulkan|gpu", request.node.nodeid):
        monkeypatch.setitem(sys.modules, "wgpu", None)


@pytest.fixture(scope="session")
def server():
    """A server that tests share. Start your own to count its memory or to stop it."""
    with ServerProcess("--memory-limit", "4GiB") as process:
        yield process
        assert '"level": "error"' not in process.log()


@pytest.fixture(params=["local", pytest.param("grpc", marks=pytest.mark.slow)])
def way(request, monkeypatch):
    """How this process's calls reach a server. Either way it has shared memory."""
    if request.param == "grpc":
        monkeypatch.setattr(Arena, "open_socket", lambda arena, timeout: None)
    return request.param


@pytest.fixture
def k(server, way):
    with kw.connect(server.address) as client:
        yield client


@pytest.fixture
def s(k):
    with k.session() as session:
        yield session


@pytest.fixture
def rng(request):
    """Seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(scope="module")
def small_server():
    """A server that one module has to itself, so that its memory can be counted."""
    with ServerProcess("--memory-limit", "256MiB", "--stall-timeout", 2) as process:
        yield process
        assert '"level": "error"' not in process.log()


@pytest.fixture
def counted(small_server):
    """A client of `small_server`. The test must leave no memory in use."""
    with kw.connect(small_server.address, shared_memory=False) as client:
        yield client
        eventually(lambda: client.info().memory_in_use == 0)


@pytest.fixture
def unhurried(monkeypatch):
    """Cached segments stay until a call lets go of them."""
    monkeypatch.setattr("kernelwire.process.finalizers.later", lambda action: None)
    gc.collect()  # So would a call that found an earlier test's garbage.
