import pytest

import kernelwire as kw
from support.metrics import scrape
from support.processes import ServerProcess


@pytest.fixture(scope="module")
def watched():
    """A small server that one module has to itself, with `metric(name, *labels)`."""
    flags = ("--memory-limit", "128MiB", "--metrics-listen", "127.0.0.1:0")
    with ServerProcess(*flags) as process:
        address = process.read_line().removeprefix("metrics on ")
        process.metric = lambda *key: scrape(address)[key]
        yield process
        assert '"level": "error"' not in process.log()


@pytest.fixture
def compilations(watched):
    return lambda: watched.metric("kernelwire_compilations_total")


@pytest.fixture
def received(watched):
    return lambda: watched.metric("kernelwire_bytes_total", "received")


@pytest.fixture
def own(watched):
    """A client of `watched`."""
    with kw.connect(watched.address, shared_memory=False) as client:
        yield client
