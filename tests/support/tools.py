"""Outside programs that tests run."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KSERVE = ROOT / ".venv/kserve"
SEARCH_PATH = os.pathsep.join([str(ROOT / ".tools/bin"), os.environ["PATH"], "/usr/sbin"])


def missing(what):
    """Skip the test, or fail it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def tool(name):
    return shutil.which(name, path=SEARCH_PATH) or missing(name)


class GrpcurlError(Exception):
    pass


def grpcurl(address, method, request, *flags):
    """The reply to `kernelwire.v1.<method>`, as JSON."""
    command = [tool("grpcurl"), "-plaintext", *flags, "-d", json.dumps(request), address]
    done = subprocess.run([*command, f"kernelwire.v1.{method}"], capture_output=True, text=True)
    if done.returncode:
        raise GrpcurlError(done.stderr)
    return json.loads(done.stdout)
