"""The manual's page on Ray, and the example, run as they are."""

import os
import re
import subprocess
import sys

import pytest

from support.tools import ROOT

pytestmark = pytest.mark.ray


@pytest.fixture
def run(nodes, tmp_path):
    def run(*arguments):
        environment = os.environ | {"RAY_ADDRESS": nodes.address, "HF_HUB_OFFLINE": "1"}
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_page(run, tmp_path):
    (block,) = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/cluster.md").read_text(), re.M | re.S
    )
    run("-c", block)
    assert (tmp_path / "data/jobs/shard-3/sessions.db").exists()


def test_the_example(run):
    output = run(ROOT / "examples/ray_search.py", "--limit", "100")
    assert "(100 passages on 2 shards)" in output and output.count("Checked: the top 10") == 2
