"""What `kernelwire export` does whatever the model: its check, its file and its errors."""

import os
import pty
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest
import torch

import kernelwire as kw
from support.models import program_of

FILE = Path("functions/f.safetensors")


@pytest.fixture(autouse=True)
def model(scratch_directory):
    model = torch.nn.Linear(64, 16)
    torch.export.save(program_of(model, torch.randn(4, 64)), "m.pt2")
    return model


def test_it_writes_a_file_that_others_can_read(export, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    mask = os.umask(0o022)
    try:
        export("~/m.pt2", to="~/a/b/f.safetensors")
    finally:
        os.umask(mask)
    assert export.stages == ["Loading ~/m.pt2...", "Converting...", "Checking against PyTorch..."]
    assert [(each.name, each.stat().st_mode & 0o777) for each in Path("a/b").iterdir()] == [
        ("f.safetensors", 0o644)
    ]


def test_it_overwrites_only_when_asked(export):
    FILE.parent.mkdir()
    FILE.write_text("mine")
    assert "pass --force" in export("m.pt2", status=1)
    assert not export.stages and FILE.read_text() == "mine"
    export("m.pt2", "--force")
    assert kw.load(FILE).inputs[0].shape == (4, 64)


@pytest.mark.parametrize(
    ("given", "to", "cause"),
    [
        ("m.pt2", "functions/f", "NAME.safetensors"),
        ("m.pt2", ".", "is a folder"),
        ("m.pt2", "m.pt2/f.safetensors", "no folder that you can write to"),
        ("missing.pt2", FILE, "no such file"),
        ("./missing", FILE, "no such file"),
        ("m.ONNX", FILE, "is an ONNX file"),
        ("m.pt", FILE, "such as a state dict"),
        ("model.safetensors", FILE, "name the model's folder"),
    ],
)
def test_mistakes_are_named_before_the_slow_work(export, model, given, to, cause):
    torch.save(model.state_dict(), "m.pt")
    for name in "m.ONNX", "model.safetensors":
        Path(name).write_bytes(b"\x08\x07")
    assert cause in export(given, to=to, status=1) and not export.stages


@pytest.mark.parametrize(
    ("wrong", "flags", "cause"),
    [
        (lambda y: y * 1.01, [], "differs from PyTorch's by 0.01 "),
        (lambda y: y * 1.4, ["--weights", "int8"], "int8 may differ"),
        (lambda y: y.flip(0), ["--weights", "int4"], "int4 may differ"),
        (lambda y: (y - 1).sqrt(), [], "by inf"),
        (lambda y: y[:1], [], "gives float32 [1, 16] where PyTorch gives float32 [4, 16]"),
    ],
)
def test_a_wrong_result_is_not_written(export, model, monkeypatch, wrong, flags, cause):
    export("m.pt2", *flags, to="right.safetensors")
    function = kw.from_torch(program_of(lambda x: wrong(model(x)), torch.ones(4, 64)))
    monkeypatch.setattr(kw, "from_torch", lambda *_, **__: function)
    assert cause in export("m.pt2", *flags, status=1)


def test_without_the_server_s_package_it_needs_a_running_server(export, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "kernelwire_server", None)
    monkeypatch.setenv("KERNELWIRE_ADDRESS", f"unix:{Path.cwd()}/nobody")
    assert "needs a server" in export("m.pt2", status=1) and not export.stages
    monkeypatch.setenv("KERNELWIRE_ADDRESS", server.address)
    export("m.pt2")


def test_an_address_that_is_typed_is_used(export):
    assert "needs a server" in export("m.pt2", "--address", f"unix:{Path.cwd()}/nobody", status=1)


def test_it_says_what_to_install(export, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert export(".", status=1).endswith("run: pip install transformers")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert export(".", status=1).endswith("run: pip install torch transformers")
    assert export("m.pt2", status=1).endswith("run: pip install torch")


def test_ctrl_c_while_pytorch_loads_is_not_taken_for_its_absence(export, monkeypatch):
    Path("torch.py").write_text("raise ImportError from KeyboardInterrupt()")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "torch")
    assert "interrupted" in export("m.pt2", status=130)


@pytest.mark.slow
def test_a_terminal_shows_a_clock_and_takes_ctrl_c():
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    script = """if True:
        import time, kernelwire, kernelwire_command.options
        kernelwire.from_torch = lambda *_, **__: time.sleep(200)
        kernelwire_command.options.main()
    """
    command = [sys.executable, "-c", script, "export", "m.pt2", FILE]
    with subprocess.Popen(command, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while shown.count(b"Converting... 00:") < 3:
            shown += os.read(screen, 1 << 16)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert os.read(screen, 1 << 16).endswith(b"kernelwire: the export was interrupted\r\n")
    os.close(screen)
    assert not FILE.parent.exists()
