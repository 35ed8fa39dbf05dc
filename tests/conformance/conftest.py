"""Other projects' test cases, read from their installed packages and sent to a real server."""

import pytest

import kernelwire as kw
from support.vulkan import on_vulkan


@pytest.fixture(scope="module", params=["cpu", "vulkan"])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def ops(device, server):
    with on_vulkan(server) if device == "vulkan" else kw.connect(server.address) as operators:
        yield operators
