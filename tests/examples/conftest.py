import importlib
import importlib.util
import subprocess
import sys

import pytest
from click.testing import CliRunner

from support.tools import ROOT, missing

EXAMPLES = ROOT / "examples"
NEEDS = {
    "demo": ["PIL", "scipy", "skimage"],
    "search": ["transformers"],
    "chat": ["transformers"],
    "rolling_mean": ["matplotlib"],
    "cartpole": ["gymnasium", "matplotlib"],
}


def require(example):
    for package in NEEDS[example]:
        if not importlib.util.find_spec(package):
            missing(package)


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load(monkeypatch):
    """Imports an example, so that the tests pay for importing transformers once."""
    monkeypatch.syspath_prepend(EXAMPLES)

    def load(example):
        require(example)
        return importlib.import_module(example)

    return load


@pytest.fixture
def run(load):
    """Runs an example in this process, and returns what it printed."""

    def run(example, *arguments, status=0, typed=None):
        main = load(example).main
        result = CliRunner().invoke(main, list(map(str, arguments)), typed, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def run_script():
    """Runs an example as a user does."""

    def run_script(example, *python_flags):
        require(example)
        command = [sys.executable, *python_flags, EXAMPLES / f"{example}.py"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done

    return run_script
