"""Every operator test runs on each instruction set with 1, 2 and 7 threads, on Vulkan,
and through `local`.
"""

import pytest

import kernelwire as kw
from kernelwire_server import local
from kernelwire_server._native import SUPPORTED_ISAS
from support.processes import ServerProcess
from support.vulkan import OnVulkan, on_vulkan

TARGETS = [f"{isa}/{threads}" for isa in SUPPORTED_ISAS for threads in (1, 2, 7)]
SLOW = [pytest.param(target, marks=pytest.mark.slow) for target in [*TARGETS, "vulkan"]]


@pytest.fixture(scope="session", params=[*SLOW, "local"])
def ops(request, server):
    if request.param == "local":
        yield local
        return
    if request.param == "vulkan":
        with on_vulkan(server) as operators:
            yield operators
        return
    isa, threads = request.param.split("/")
    with (
        ServerProcess("--threads", threads, env={"KERNELWIRE_ISA": isa}) as process,
        kw.connect(process.address) as k,
    ):
        yield k
        assert (k.info().instruction_set, k.info().threads) == (isa, int(threads))


@pytest.fixture
def on_gpu(ops):
    return isinstance(ops, OnVulkan)
