import contextlib
import io
import sys
from pathlib import Path

import pytest
import torch

import kernelwire as kw
from kernelwire_command import options
from support.processes import ServerProcess


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def export(monkeypatch):
    """Runs the command in this process. Gives what it printed or, if it must fail, its error."""
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    monkeypatch.setattr(options.signal, "signal", lambda *_: None)

    def export(model, *flags, to="functions/f.safetensors", status=0):
        monkeypatch.setattr(sys, "argv", ["kernelwire", "export", *map(str, (model, to, *flags))])
        before = sorted(Path().glob("functions/*"))
        with (
            contextlib.redirect_stdout(io.StringIO()) as out,
            contextlib.redirect_stderr(io.StringIO()) as err,
            pytest.raises(SystemExit) as end,
        ):
            options.main()
        assert end.value.code == status, out.getvalue() + err.getvalue()
        lines = err.getvalue().splitlines()
        export.stages = lines[:-1] if status else lines
        assert all(line.endswith("...") for line in export.stages)
        assert not status or sorted(Path().glob("functions/*")) == before
        return lines[-1] if status else out.getvalue()

    return export


@pytest.fixture
def serve():
    """Gives a client of a server that has the folder `functions`."""
    with contextlib.ExitStack() as stack:

        def serve():
            server = stack.enter_context(ServerProcess("--functions", Path("functions").resolve()))
            return stack.enter_context(kw.connect(server.address))

        yield serve
