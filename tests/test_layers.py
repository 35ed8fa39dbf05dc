"""Each layer imports only from those below it."""

import re

import pytest

from support.tools import ROOT

LAYERS = ["devices", "operators", "programs", "sessions", "transport", "server"]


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
