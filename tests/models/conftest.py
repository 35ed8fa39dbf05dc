import pytest
import torch

import kernelwire as kw


@pytest.fixture(autouse=True)
def seeded_torch_on_one_thread():
    """Its idle threads spin, which starves the server on a small machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


@pytest.fixture
def k(server):
    """Exports are slow, so these tests take only one way to the server."""
    with kw.connect(server.address) as client:
        yield client
