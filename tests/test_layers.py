"""Each layer imports only from those below it."""

import re

import pytest

from support.processes import run_script
from support.tools import ROOT

LAYERS = ["devices", "operators", "compiler", "sessions", "service", "transport", "server"]
SDK_FOLDERS = ["wire", "process", "inputs", "tracing", "exported", "transport", "api"]


def imported_layers(folder):
    sources = [path.read_text() for path in (ROOT / folder).rglob("*.py")]
    assert sources
    return set(
        re.findall(r"(?:from|import) kernelwire_server(?:\.| import )?(\w*)", "".join(sources))
    )


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_no_layer_reaches_upward(layer):
    above = LAYERS[LAYERS.index(layer) + 1 :]
    assert imported_layers(f"server/kernelwire_server/{layer}").isdisjoint(above)


def test_the_sdk_imports_nothing_from_the_server():
    assert imported_layers("client/kernelwire") == set()


def test_the_service_imports_no_grpc():
    for layer in LAYERS[: LAYERS.index("transport")]:
        for path in (ROOT / "server/kernelwire_server" / layer).rglob("*.py"):
            assert not re.search(r"^\s*(from|import) grpc", path.read_text(), re.M), path


@pytest.mark.parametrize("package", ["client/kernelwire", "server/kernelwire_server"])
@pytest.mark.parametrize(("folder", "other"), [("rpc", "same_host"), ("same_host", "rpc")])
def test_neither_kind_of_connection_imports_the_other(package, folder, other):
    sources = [path.read_text() for path in (ROOT / package / "transport" / folder).glob("*.py")]
    assert sources and f"transport.{other}" not in "".join(sources)


def test_local_imports_no_transport():
    script = "import sys, kernelwire_server.local; print(*sys.modules, sep='\\n')"
    assert "kernelwire_server.transport" not in run_script(script)


@pytest.mark.parametrize("folder", SDK_FOLDERS[:-1])
def test_no_folder_of_the_sdk_reaches_upward(folder):
    above = "|".join(SDK_FOLDERS[SDK_FOLDERS.index(folder) + 1 :])
    for path in (ROOT / "client/kernelwire" / folder).rglob("*.py"):
        assert not re.search(rf"from kernelwire\.({above})\b", path.read_text()), path
