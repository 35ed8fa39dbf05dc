"""Saved functions, and the folder that a server reads them from."""

import os
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import kernelwire as kw
import kernelwire_server
from support.models import Module, assert_agrees, exported
from support.processes import ServerProcess, run_script
from support.tools import GrpcurlError, grpcurl

FORMAT_1 = Path(__file__).with_name("format-1")
WEIGHT = np.arange(1 << 20, dtype=np.float32).reshape(-1, 4)


@kw.function
def lookup(p, ids, scale=2):
    return {
        "rows": p.embedding(ids, WEIGHT) * scale,
        "half": p.add(ids.bfloat16(), [1, np.int8(2)]),
    }


@pytest.fixture
def folder(tmp_path):
    lookup.save(tmp_path / "functions" / "lookup.safetensors")
    return tmp_path / "functions"


def check_lookup(outputs):
    assert outputs["rows"].tolist() == (WEIGHT[[3, 1]] * 2).tolist()
    assert outputs["half"].dtype.name == "bfloat16" and outputs["half"].tolist() == [4, 3]


def test_format_1_opens():
    """The file is a bfloat16 model with a tied table, a cache, a counter and a dict of outputs."""
    with kernelwire_server.serve(functions=FORMAT_1) as server, kw.connect(server.address) as k:
        function = kw.load(FORMAT_1 / "tally.safetensors")
        assert [each[:2] for each in function.inputs] == [("ids", np.int64), ("at", np.int64)]
        with k.session() as s:
            s.run("tally", [1, 2], [0, 3])
            outputs = s.run(function, [2], [1])
    table = np.arange(6).reshape(3, 2)
    assert (
        outputs["scores"].tolist()
        == (table[[1, 2, 0, 2]] * [[1], [1], [0], [1]] @ table.T).tolist()
    )
    assert outputs["calls"] == (2,)


def test_loading_needs_no_pytorch(server, folder):
    script = """
        import sys, kernelwire as kw
        sys.modules["torch"] = None
        with kw.connect(sys.argv[1]) as k, k.session() as s:
            print(s.run(kw.load(sys.argv[2]), [1], [0])["scores"][0].tolist())
    """
    assert run_script(script, server.address, FORMAT_1 / "tally.safetensors") == [
        "[3.0, 13.0, 23.0]"
    ]


def test_tied_weights_are_stored_once(k, tmp_path):
    table = torch.randn(3000, 8)
    model = Module(
        lambda m, ids: (m.first[ids] @ m.second.T.contiguous(), m.second[:2]),
        first=table,
        second=table,
    )
    exported(model, ids := torch.tensor([5, 7])).save(path := tmp_path / "tied.safetensors")
    assert [each.nbytes for each in load_file(path).values()] == [table.nbytes]
    assert_agrees(k.run(kw.load(path), ids), model(ids))


def test_a_file_is_as_readable_as_any_other_and_comes_whole(folder):
    (usual := folder / "usual").touch()
    assert stat.S_IMODE((folder / "lookup.safetensors").stat().st_mode) == stat.S_IMODE(
        usual.stat().st_mode
    )
    (folder / "taken").mkdir()
    with pytest.raises(OSError):
        lookup.save(folder / "taken")
    assert sorted(os.listdir(folder)) == ["lookup.safetensors", "taken", "usual"]


def test_served_functions_serve_every_owner_on_one_copy(folder, tmp_path):
    shutil.copy(folder / "lookup.safetensors", folder / "Mön chen.v2.SAFETENSORS")
    for other in "README.md", "._lookup.safetensors":
        (folder / other).write_text("no function")
    (tokens := tmp_path / "tokens").write_text("ann:one\nbob:two\n")
    flags = "--functions", folder, "--token-file", tokens, "--memory-limit", "16MiB"
    with ServerProcess(*flags) as server:
        for token in "one", "two":
            with (
                kw.connect(server.address, token=token, shared_memory=False) as k,
                k.session() as s,
            ):
                assert k.functions() == ["Mön chen.v2", "lookup"]
                for function in *k.functions(), kw.load(folder / "lookup.safetensors"):
                    check_lookup(k.run(function, [3, 1]))
                assert WEIGHT.nbytes < k.info().memory_in_use < 1.1 * WEIGHT.nbytes
                with pytest.raises(kw.ResourceExhausted):  # They make no room for this.
                    s.put(np.ones(13 << 20, np.uint8), "large")
                check_lookup(s.run(kw.function(lambda p, ids: p.run("lookup", ids=ids)), [3, 1]))
                assert s.run("lookup", [3, 1], keep=True)["rows"].shape == (2, 4)


def test_a_name_is_never_a_path(folder):
    lookup.save(folder.parent / "secret.safetensors")
    with ServerProcess("--functions", folder) as server, kw.connect(server.address) as k:
        for name in "../secret", str(folder.parent / "secret"), "lookup.safetensors", "lookup/":
            with pytest.raises(kw.NotFound, match=r"no function named .*; it has 'lookup'"):
                k.run(name, [0, 0])
            with pytest.raises(GrpcurlError, match="NotFound"):
                grpcurl(server.address, "Kernels/Run", {"function": name})


def test_a_file_may_run_another_by_name(folder):
    outer = kw.function(lambda p, ids: p.run("lookup", ids + 1))
    with kernelwire_server.serve(functions=folder) as server, kw.connect(server.address) as k:
        k.run(outer, [2, 0])
    outer.save(folder / "a.safetensors")
    kw.function(lambda p, ids: lookup(p, ids)).save(folder / "whole.safetensors")
    with kernelwire_server.serve(functions=folder) as server, kw.connect(server.address) as k:
        check_lookup(k.run("a", [2, 0]))
        check_lookup(k.run("whole", [3, 1]))
    (folder / "lookup.safetensors").unlink()
    with pytest.raises(kw.NotFound, match=r"a\.safetensors: .*it runs 'lookup', which is missing"):
        kernelwire_server.serve(functions=folder)


def test_a_client_outlives_a_change_of_the_file(folder, tmp_path):
    flags = "--functions", folder, "--listen", f"unix:{tmp_path}/socket"
    with kw.connect(f"unix:{tmp_path}/socket") as k:
        for times in 2, 3:
            kw.function(lambda p, x, n=times: x * n).save(folder / "f.safetensors")
            with ServerProcess(*flags):
                assert k.run("f", 1) == times
        kw.function(lambda p, x: (x, x)).save(folder / "f.safetensors")
        with ServerProcess(*flags):
            with pytest.raises(kw.NotFound, match="inputs or outputs have changed"):
                k.run("f", 1)
            assert k.run("f", 1) == (1, 1)


def rewrite(path, **changes):
    with safe_open(path, "numpy") as file:
        metadata = file.metadata() | {f"kernelwire.{key}": text for key, text in changes.items()}
    save_file({name: each.copy() for name, each in load_file(path).items()}, path, metadata)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b""), "damaged, or is no safetensors file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged, or is no safetensors"),
        (lambda path: torch.save({"a": torch.ones(1)}, path), "is no safetensors file"),
        (flip_a_bit, "damaged: a tensor doesn't match its checksum"),
        (lambda path: rewrite(path, function="AAAA"), "damaged: the program doesn't match"),
        (lambda path: rewrite(path, function="é"), "damaged: the program doesn't match"),
        (
            lambda path: rewrite(path, version="3"),
            "format version '3', and this release reads up to 2",
        ),
        (lambda path: save_file({"a": WEIGHT}, path, {"format": "pt"}), "tensors, but no function"),
    ],
)
def test_a_bad_file_stops_the_start(folder, spoil, cause):
    spoil(path := folder / "lookup.safetensors")
    for use in lambda: kw.load(path), lambda: kernelwire_server.serve(functions=folder):
        with pytest.raises(kw.Error, match=f"lookup.safetensors: .*{cause}"):
            use()


def test_the_command_says_why_in_one_line(folder):
    with pytest.raises(
        RuntimeError, match=r"Error: --functions: .*lookup.* raise --memory-limit\n$"
    ):
        ServerProcess("--functions", folder, "--memory-limit", "2MiB")


@pytest.mark.parametrize("on_a_terminal", [True, False])
def test_a_large_upload_shows_progress_on_a_terminal(k, capsys, monkeypatch, on_a_terminal):
    weight = np.full(40 << 20, on_a_terminal)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_a_terminal)
    function = kw.function(lambda p, at: p.index(weight, at))
    assert k.run(function, 5) == on_a_terminal
    assert ("100%" in capsys.readouterr().err) == on_a_terminal
    k.run(function, 6)
    assert not capsys.readouterr().err
