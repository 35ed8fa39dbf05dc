"""Every operator test runs on each instruction set with 1, 2 and 7 threads, on Vulkan,
and through `local`.
"""

import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server import local
from kernelwire_server._native import SUPPORTED_ISAS
from support.processes import ServerProcess
from support.tools import missing

TARGETS = [f"{isa}/{threads}" for isa in SUPPORTED_ISAS for threads in (1, 2, 7)]


class OnVulkan:
    """A client's operators, with each array put on the GPU first."""

    def __init__(self, session):
        self._session = session

    def __getattr__(self, operator):
        def call(*arguments, **options):
            keywords = {name: self._placed(value) for name, value in options.items()}
            result = getattr(self._session, operator)(*self._placed(arguments), **keywords)
            return tuple(r.numpy() for r in result) if isinstance(result, tuple) else result.numpy()

        return call

    def _placed(self, value):
        if isinstance(value, list | tuple):
            return type(value)(map(self._placed, value))
        return self._session.put(value, device="vulkan") if isinstance(value, np.ndarray) else value


SLOW = [pytest.param(target, marks=pytest.mark.slow) for target in [*TARGETS, "vulkan"]]


@pytest.fixture(scope="session", params=[*SLOW, "local"])
def ops(request, server):
    if request.param == "local":
        yield local
        return
    if request.param == "vulkan":
        with kw.connect(server.address) as k, k.session() as s:
            if "vulkan" not in [device.name for device in k.info().devices]:
                missing("wgpu or a Vulkan driver")
            yield OnVulkan(s)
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
