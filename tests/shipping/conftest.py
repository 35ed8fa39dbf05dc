import subprocess

import pytest

from support.tools import tool


@pytest.fixture
def certificate(tmp_path):
    """One file with a self-signed certificate for `kernelwire.test`, and its key."""
    path = tmp_path / "certificate.pem"
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -days 1"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=DNS:kernelwire.test"]
    path.write_bytes(subprocess.check_output([tool("openssl"), *command.split(), *names]))
    return path
