import uuid

import pytest

import kernelwire_ray
from ray_nodes import three_nodes


@pytest.fixture(scope="session")
def nodes():
    with three_nodes() as running:
        yield running


@pytest.fixture
def start(nodes, tmp_path):
    """Starts a cluster that the test has to itself."""
    started = []

    def start(shards=3, name=None, **flags):
        flags = {"state_dir": tmp_path, "memory_limit": "256MiB", **flags}
        started.append(kernelwire_ray.start(name or uuid.uuid4().hex, shards, **flags))
        return started[-1]

    yield start
    for cluster in started:
        cluster.stop()


@pytest.fixture(scope="module")
def shared(nodes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    cluster = kernelwire_ray.start("shared", 3, state_dir=folder, memory_limit="128MiB")
    yield cluster
    cluster.stop()


@pytest.fixture
def cluster(shared):
    """One that a module's tests share, and don't disturb."""
    yield shared
    for name in shared.tables():
        shared.drop_table(name)
