import zlib

import numpy as np
import pytest
from hypothesis import settings

import kernelwire as kw
from support.processes import ServerProcess

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server():
    """A server that tests share. Start your own to count its memory or to stop it."""
    with ServerProcess("--memory-limit", "4GiB") as process:
        yield process
        assert '"level": "error"' not in process.log()


@pytest.fixture
def k(server):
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
