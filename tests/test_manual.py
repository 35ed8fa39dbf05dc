"""The code in the README and the manual runs as printed, and its links lead somewhere.

Run as a script, this rewrites the table of operators.
"""

import contextlib
import inspect
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import kernelwire as kw
from kernelwire.tracing.operators import Operators
from kernelwire.v1 import kernels_pb2, server_pb2, sessions_pb2, tables_pb2
from support.processes import ServerProcess
from support.tools import ROOT, SEARCH_PATH, tool
from support.vulkan import require_device

PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "client/README.md", *sorted(ROOT.glob("docs/*.md"))]
OPERATORS_PAGE = ROOT / "docs/operators.md"
# tests/shipping/test_proxy.py and tests/cluster/test_pages.py run the Python of these.
ON_CLUSTERS = "deployment.md", "cluster.md"
ADDRESS = "127.0.0.1:50051"

# These install, deploy or measure. tests/shipping covers what can be run of the first two.
SETS_UP = re.compile(
    r"(make|pip|apt-get|micromamba|docker (build|compose)|kubectl) |[^#]*benchmarks/\w+\.py"
)
DEFINES = re.compile(r"export |\w+=|\w+\(\)")


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(script):
    """Each with the comments under it, which are what it prints."""
    for part in re.split(r"^(?=(?!done)[\w.])", script, flags=re.M):
        command, *printed = re.split(r"^# ", part, flags=re.M)
        if command.strip():
            yield command, "".join(printed)


def comparable(output):
    if not output.startswith("{"):
        return re.sub(r"\d+ s\b", "some seconds", output).split()
    values = []
    while output := output.strip():
        value, end = json.JSONDecoder().raw_decode(output)
        values.append(value)
        output = output[end:]
    return values


class Reader(contextlib.ExitStack):
    """Follows a page from the top. Its servers listen on loopback, and run outside Docker."""

    definitions = ""

    def serve(self, *flags):
        self.close()
        flags = [flag.replace("0.0.0.0:50051", "127.0.0.1:0") for flag in flags]
        self.address = self.enter_context(ServerProcess(*flags)).address

    def run(self, *program, text):
        path = os.pathsep.join([str(Path(sys.executable).parent), SEARCH_PATH])
        done = subprocess.run(
            [*program, text.replace(ADDRESS, self.address)],
            env=os.environ | {"PATH": path, "KERNELWIRE_ADDRESS": self.address},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, text + done.stderr
        return done.stdout

    def type(self, command):
        command = command.replace("/var/lib/kernelwire", "state")
        if SETS_UP.match(command):
            for path in re.findall(r"(?:benchmarks|deploy)/[\w.]+", command):
                assert (ROOT / path).exists()
        elif DEFINES.match(command):
            self.definitions += command
        elif command.startswith(("kernelwire-server", "docker run")):
            words = shlex.split(command.replace("\\\n", "").replace("$PWD", "."), comments=True)
            mounts = {word.split(":")[1]: word.split(":")[0] for word in words if ":/" in word}
            first = words.index("kernelwire" if "docker" in words else words[0]) + 1
            self.serve(*(mounts.get(word, word) for word in words[first:]))
        else:
            for name in re.findall(r"^(grpcurl|perf_analyzer|protoc|sqlite3|openssl) ", command):
                tool(name)
            return self.run("sh", "-ec", text=self.definitions + command)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [*filter(blocks, PAGES)], ids=lambda page: str(page.relative_to(ROOT))
)
def test_a_reader_can_follow(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("protos").symlink_to(ROOT / "protos")
    with Reader() as reader:
        reader.serve("--state-dir", "state")
        if page.name == "gpu.md":
            with kw.connect(reader.address) as k:
                require_device(k, "vulkan")
        for language, block in blocks(page):
            if language == "sh":
                for command, printed in commands(block):
                    output = reader.type(command)
                    assert not printed or comparable(output) == comparable(printed)
            elif page.name not in ON_CLUSTERS:
                reader.run(sys.executable, "-c", text=block)


def test_the_cookbook_calls_every_method():
    script = "".join(block for _, block in blocks(ROOT / "docs/protocol.md"))
    called = set(re.findall(r"[ /]([A-Z]\w+)", script))
    for module in kernels_pb2, server_pb2, sessions_pb2, tables_pb2:
        (service,) = module.DESCRIPTOR.services_by_name.values()
        assert set(service.methods_by_name) - called == set()


def test_the_architecture_page_quotes_the_source():
    page = (ROOT / "docs/architecture.md").read_text()
    quotes = re.findall(r"```python\n(.*?) *```", page, re.S)
    files = (path for folder in ("client", "server") for path in ROOT.glob(f"{folder}/**/*.py"))
    source = " ".join(word for path in files for word in path.read_text().split())
    assert quotes and [each for each in quotes if " ".join(each.split()) not in source] == []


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
        rows, title = {}, "control flow" if family is Operators else family.__name__.lower()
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
