"""The snippets of the README and the manual run as printed, and its links lead somewhere.

Run as a script, this rewrites the table of operators.
"""

import inspect
import json
import os
import re
import subprocess
import sys

import pytest

from kernelwire.tracing.operators import Operators
from support.processes import ServerProcess
from support.tools import ROOT, SEARCH_PATH, tool

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OPERATORS_PAGE = ROOT / "docs/operators.md"


def snippets(page, language, address):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return [block.replace("127.0.0.1:50051", address) for block in blocks]


def json_values(text):
    values, text = [], text.strip()
    while text:
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:].strip()
    return values


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/sdk.md", "docs/operators.md", "docs/rings.md"])
def test_python_snippets(server, page):
    blocks = snippets(page, "python", server.address)
    assert blocks
    for block in blocks:
        done = subprocess.run([sys.executable, "-c", block], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/protocol.md"])
def test_grpcurl_snippets(page):
    """The comments under a command are what it prints."""
    tool("grpcurl")
    with ServerProcess() as server:
        script = "".join(b for b in snippets(page, "sh", server.address) if "grpcurl -" in b)
        commands = re.findall(
            r"^((?:grpcurl|for) .*?\n)((?:#[^\n]*\n)*)(?=grpcurl|for|\Z)", script, re.M | re.S
        )
        assert "".join(command + printed for command, printed in commands) == script != ""
        for command, printed in commands:
            output = subprocess.check_output(
                ["sh", "-ec", command], env=os.environ | {"PATH": SEARCH_PATH}, text=True
            )
            if printed:
                assert json_values(output) == json_values(printed.replace("# ", ""))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def operator_table():
    """Operators of a family share a row if they have the same parameters and docstring."""
    lines = ["| Family | Operators | Arguments | Notes |", "|---|---|---|---|"]
    for family in (*Operators.__bases__, Operators):
        rows, title = {}, "loops" if family is Operators else family.__name__.lower()
        for name, method in vars(family).items():
            if not name.startswith("_"):
                summary = (method.__doc__ or "").partition("\n")[0]
                rows.setdefault((parameters(method), summary), []).append(f"`{name}`")
        for (arguments, summary), names in rows.items():
            lines.append(f"| {title} | {' '.join(names)} | `{arguments}` | {summary} |")
            title = ""
    return "\n".join(lines).replace("|  |", "| |") + "\n"


def parameters(method):
    _, *rest = inspect.signature(method).parameters.values()
    signature = inspect.Signature([each.replace(annotation=each.empty) for each in rest])
    return str(signature)[1:-1].replace("'", '"')


def page_with_fresh_table():
    table = re.search(r"^\| Family .*?\n(?=\n)", page := OPERATORS_PAGE.read_text(), re.M | re.S)
    return page.replace(table[0], operator_table())


def test_the_table_of_operators_is_the_sdk_s():
    assert OPERATORS_PAGE.read_text() == page_with_fresh_table(), "run tests/test_manual.py"


if __name__ == "__main__":
    OPERATORS_PAGE.write_text(page_with_fresh_table())
