import contextlib
import io
import subprocess
import sys

import pytest

import kernelwire as kw
from kernelwire_command import options
from support.processes import ServerProcess

OWNERS = ("ann", "bob", "root")


@pytest.fixture
def start(tmp_path):
    """A server whose owners' tokens are their names, and whose admin is root."""
    (tokens := tmp_path / "tokens").write_text("".join(f"{name}:{name}\n" for name in OWNERS))
    with contextlib.ExitStack() as stack:

        def start(*flags):
            server = stack.enter_context(
                ServerProcess("--token-file", tokens, "--admin", "root", *flags)
            )
            for name in OWNERS:
                setattr(server, name, stack.enter_context(kw.connect(server.address, token=name)))
            stack.callback(check_log, server)
            return server

        yield start


def check_log(server):
    assert '"level": "error"' not in server.log()


@pytest.fixture
def k(server):
    with kw.connect(server.address) as client:
        yield client


@pytest.fixture
def command(server, monkeypatch, tmp_path):
    """Runs `kernelwire` in this process. Unless told another status, it must succeed in silence."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELWIRE_ADDRESS", server.address)
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    monkeypatch.setattr(options.signal, "signal", lambda *_: None)

    def command(*words, status=0, notes=False):
        monkeypatch.setattr(sys, "argv", ["kernelwire", *map(str, words)])
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as end,
        ):
            options.main()
        assert end.value.code == status, err.getvalue()
        assert len(err.getvalue().splitlines()) == bool(status or notes)
        return err.getvalue() if status or notes else out.getvalue()

    return command


@pytest.fixture
def spawn(server):
    """Starts `kernelwire` as a shell does."""

    def spawn(*words, **streams):
        command = [sys.executable, "-m", "kernelwire_command", "--address", server.address, *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, **pipes | streams)

    return spawn
