import pytest
import torch

import kernelwire as kw


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def k(server):
    """Exports are slow, so these tests take only one way to the server."""
    with kw.connect(server.address) as client:
        yield client
