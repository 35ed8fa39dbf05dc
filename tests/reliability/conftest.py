import subprocess
import sys

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def restartable(tmp_path, state):
    """Flags for servers that follow each other at one address, which no other program can take."""
    return ("--state-dir", state, "--listen", f"unix:{tmp_path}/s")


@pytest.fixture
def refusal():
    """Starts a server that must refuse to, and gives its message."""

    def start(*flags):
        listen = [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
        command = [sys.executable, "-m", "kernelwire_server", *map(str, flags), *listen]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode in (1, 2) and not done.stdout
        assert "Traceback" not in done.stderr
        return done.stderr

    return start


@pytest.fixture
def health():
    def check(address, service="", credentials=None):
        plain = credentials is None
        channel = (
            grpc.insecure_channel(address) if plain else grpc.secure_channel(address, credentials)
        )
        with channel:
            reply = HealthStub(channel).Check(HealthCheckRequest(service=service), timeout=60)
        return HealthCheckResponse.ServingStatus.Name(reply.status)

    return check
