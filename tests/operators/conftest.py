"""Every operator test runs on each instruction set and on 1, 2 and 7 threads, on Vulkan, and
through `local`. All instruction sets divide their work by the same code, so each takes one count.
"""

import itertools

import pytest

import kernelwire as kw
from kernelwire_server import local
from kernelwire_server._native import SUPPORTED_ISAS
from support.processes import ServerProcess
from support.vulkan import OnVulkan, on_vulkan

TARGETS = [f"{isa}/{n}" for isa, n in zip(itertools.cycle(reversed(SUPPORTED_ISAS)), (7, 1, 2))]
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
