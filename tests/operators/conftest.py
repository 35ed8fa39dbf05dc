"""Every operator test runs on each instruction set and on 1, 2 and 7 threads, on Vulkan, and
through `local`. All instruction sets divide their work by the same code, so each takes one count.
"""

import contextlib
import functools
import itertools

import pytest

import kernelwire as kw
from kernelwire_server import local
from kernelwire_server._native import SUPPORTED_ISAS
from support.processes import ServerProcess
from support.vulkan import OnVulkan, on_vulkan

# A test's name seeds it, so the names leave out the instruction sets, which vary by machine.
_ISAS = itertools.cycle(reversed(SUPPORTED_ISAS))
TARGETS = {f"threads={threads}": (next(_ISAS), threads) for threads in (7, 1, 2)}
SLOW = [pytest.param(target, marks=pytest.mark.slow) for target in [*TARGETS, "vulkan"]]


@pytest.fixture(scope="session")
def client_of():
    """A target's server lasts while the tests of each file go through all the targets."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def client_of(target):
            isa, threads = TARGETS[target]
            server = ServerProcess("--threads", threads, env={"KERNELWIRE_ISA": isa})
            k = stack.enter_context(kw.connect(stack.enter_context(server).address))
            assert (k.info().instruction_set, k.info().threads) == (isa, threads)
            return k

        yield client_of


@pytest.fixture(scope="session", params=[*SLOW, "local"])
def ops(request, server, client_of):
    if request.param == "vulkan":
        with on_vulkan(server) as operators:
            yield operators
    else:
        yield local if request.param == "local" else client_of(request.param)


@pytest.fixture
def on_gpu(ops):
    return isinstance(ops, OnVulkan)
