"""The `kernelwire` command."""

import io
import json
import os
import pty
import signal
import subprocess
import termios
import unicodedata
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from support.processes import ServerProcess, run_script
from support.tensors import ALL, assert_same, random_array, random_shape
from support.tools import tool

HOSTILE = "../\x1b[2J\r\n\x9b\u202e\x7fé"


def row_of(output, first):
    (row,) = (line for line in output.splitlines() if line.startswith(first))
    return " ".join(row.split())


def test_ls_shows_what_each_session_and_tensor_holds(command, k):
    with k.session(ttl=7200) as s:
        s.accumulator("ring", 256, "float32", keep_last=2)
        s.extend("ring", np.ones((5, 256), np.float32))
        s.accumulator("log", (), "int8", max_rows=9)
        result = s["ring"] * 2
        assert (
            row_of(command("ls"), s.id).replace(" 1 s", " 0 s")
            == f"{s.id} 4 KiB 2 1 0 s 120 min no"
        )
        listing = command("ls", s.id)
        assert (
            row_of(listing, "ring") == "ring float32 [2, 256] cpu 2 KiB keep_last=2 first_index=3"
        )
        assert row_of(listing, "log") == "log int8 [0] cpu 0 B max_rows=9"
        assert row_of(listing, "unnamed") == "unnamed results: 1, holding 2 KiB"

        (listed,) = (each for each in json.loads(command("ls", "--json")) if each["id"] == s.id)
        assert (
            listed["tensor_bytes"] == listed["result_bytes"] == 2048 and listed["expires_in"] < 7200
        )
        ring = json.loads(command("ls", s.id, "--json"))["tensors"][1]
        assert (ring["dtype"], ring["shape"], ring["first_index"]) == ("float32", [2, 256], 3)
        del result


def test_info(command):
    info = json.loads(command("info", "--json"))
    assert sum(info["memory"].values()) == info["memory_in_use"] + info["memory_pooled"]
    assert row_of(command("info"), "limit") == "limit 4 GiB none"


def test_put_and_get_keep_any_dtype_and_layout(command, k, rng):
    for dtype in set(ALL) - {"bfloat16"}:
        np.save("in.npy", array := random_array(rng, random_shape(rng), dtype))
        command("put", "made by put", "x", "in.npy")
        command("get", "made by put", "x", "-o", "out")
        assert_same(np.load("out"), array)
    k.attach("made by put").table("t", {"n": ((), "int8")}, capacity=1)
    command("rm", "made by put", "x"), command("rm", "made by put", "t")
    assert "no tensor named 't'" in command("rm", "made by put", "t", status=1)
    assert k.attach("made by put").names() == []
    command("rm", "made by put")
    assert "made by put" not in k.sessions()


def test_get_prints_every_digit_and_widens_bfloat16(command, s):
    s.put(np.arange(400_000, dtype=np.float32).reshape(2, -1) / 3, "x")
    assert_same(np.array(json.loads(command("get", s.id, "x")), np.float32), s["x"].numpy())
    s.put(np.array([1.5, 2.0**100], ml_dtypes.bfloat16), "half")
    assert "saved as float32" in command("get", s.id, "half", "-o", "half.npy", notes=True)
    assert np.load("half.npy").tolist() == [1.5, 2**100]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda f: np.save(f, np.array([Trap()])), "holds Python objects"),
        (lambda f: np.save(f, np.ones(2, np.complex64)), "holds complex64"),
        (lambda f: np.save(f, np.array(["a"])), "holds <U1"),
        (lambda f: np.save(f, np.zeros(2, "i4,f4")), "holds [('f0', '<i4')"),
        (lambda f: np.save(f, np.ones(2, ml_dtypes.bfloat16)), "holds |V2"),
        (lambda f: np.savez(f, a=np.ones(2)), "is no .npy file"),
        (lambda f: (np.save(f, np.ones(99)), f.truncate(200)), "is no .npy file"),
        (lambda f: f.write(b"\x93NUMPY\1\0\4\0{((\n"), "is no .npy file"),
        (lambda f: None, "is no .npy file"),
    ],
)
def test_put_names_what_it_cannot_take(command, k, write, cause):
    with open("bad.npy", "wb") as file:
        write(file)
    assert cause in command("put", "never made", "x", "bad.npy", status=1)
    assert "never made" not in k.sessions() and not Path("unpickled").exists()


@pytest.mark.slow
def test_put_reads_a_pipe(spawn, s):
    source, sink = os.pipe()
    np.save(content := io.BytesIO(), np.arange(5))
    with spawn("put", s.id, "x", "/dev/stdin", stdin=source) as put, open(sink, "wb", 0) as pipe:
        os.close(source)
        pipe.write(content.getvalue())
        assert put.wait(30) == 0
    assert s["x"].numpy().tolist() == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_get_writes_to_a_pipe(spawn, s, tmp_path):
    s.put(array := np.arange(100_000).reshape(2, -1), "x")
    with spawn("get", s.id, "x", "-o", "-", cwd=tmp_path) as get:
        assert_same(np.load(io.BytesIO(get.stdout.buffer.read())), array)
        assert (get.wait(30), get.stderr.read(), os.listdir(tmp_path)) == (0, "", [])


def test_an_error_is_one_line(command, s):
    s.put(1, "scalar")
    for words, status, cause in [
        (("ls", "nobody"), 1, "session 'nobody' does not exist"),
        (("ls", ""), 1, "id has 0 bytes"),
        (("ls", "\udcff"), 1, "not valid Unicode"),
        (("get", s.id, "x"), 1, "no tensor named 'x'"),
        (("get", s.id, "scalar", "-o", "no/such/folder"), 1, "no/such/folder: No such file"),
        (("get", s.id, "scalar", "-o", "/dev/null"), 1, "not a regular file"),
        (("tail", s.id, "scalar"), 1, "has rank 0"),
        (("put", s.id, "x", "absent.npy"), 1, "absent.npy: No such file"),
        (("restore", s.id, "."), 1, "Is a directory"),
        (("ls", "--address", "127.0.0.1:1"), 1, "127.0.0.1:1 is unavailable"),
        (("--address", "http://127.0.0.1", "ls"), 1, "is a URL"),
        (("ls", "--tls-ca", "absent.pem"), 1, "absent.pem: No such file"),
        (("get", s.id), 2, "Missing argument 'NAME'"),
        ((HOSTILE,), 2, "No such command"),
    ]:
        assert cause in command(*words, status=status)
    assert os.listdir() == []


def test_names_never_reach_the_terminal_or_a_path(command, k):
    s = k.session(HOSTILE)
    s.put([1], HOSTILE)
    outputs = [
        command("ls", *words) for words in ((), ("--json",), (HOSTILE,), (HOSTILE, "--json"))
    ]
    outputs += [command("get", HOSTILE, HOSTILE * 2, status=1), command("dump", HOSTILE, "d")]
    assert {each for each in "".join(outputs) if unicodedata.category(each)[0] == "C"} == {"\n"}
    assert json.loads(outputs[3])["tensors"][0]["name"] == HOSTILE and os.listdir() == ["d"]
    command("rm", HOSTILE)


def test_tail(command, s):
    s.accumulator("ring", (1, 2), "int32", keep_last=12)
    s.extend("ring", np.arange(40, dtype=np.int32).reshape(20, 1, 2))
    assert command("tail", s.id, "ring", "-n", 2) == "18\t[[36, 37]]\n19\t[[38, 39]]\n"
    for words, count in ((), 10), (("-n", 0), 0), (("-n", 10**30), 12):
        assert len(command("tail", s.id, "ring", *words).splitlines()) == count


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "status"), [("head", 0), ("ctrl-c", 130), ("drop", 1)])
def test_tail_follows_until_it_is_ended(spawn, s, ending, status):
    s.extend("rows", [5, 6])
    with spawn("tail", "-f", s.id, "rows") as tail:
        assert [tail.stdout.readline() for _ in range(2)] == ["0\t5\n", "1\t6\n"]
        s.copy_index("rows", 7)
        assert tail.stdout.readline() == "2\t7\n"
        endings = {"head": tail.stdout.close, "drop": lambda: s.drop("rows")}
        endings.get(ending, lambda: tail.send_signal(signal.SIGINT))()
        assert (tail.wait(30), len(tail.stderr.readlines())) == (status, status == 1)


@pytest.mark.slow
def test_a_long_output_into_a_closed_pipe_ends_quietly(spawn, s):
    s.put(np.arange(50_000), "x")
    with spawn("get", s.id, "x") as get:
        get.stdout.close()
        assert (get.wait(30), get.stderr.read()) == (0, "")


@pytest.mark.slow
def test_transfers_show_progress_on_a_terminal(spawn, s, tmp_path):
    s.put(np.ones(1 << 20), "x")
    file, npy = tmp_path / "dump", tmp_path / "x.npy"
    for words in (
        ("dump", file),
        ("restore", file, "-f"),
        ("get", "x", "-o", npy),
        ("put", "x", npy),
    ):
        screen, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (24, 80))
        with spawn(words[0], s.id, *words[1:], stderr=terminal) as process:
            assert process.wait(30) == 0
        assert b"8.00M/8.00M" in os.read(screen, 1 << 16)
        for descriptor in screen, terminal:
            os.close(descriptor)


def test_help_waits_for_no_heavy_import():
    script = """
        import sys
        from kernelwire_command.options import main
        for words in [], ["--help"], ["restore", "-h"]:
            sys.argv[1:] = words
            try:
                main()
            except SystemExit as end:
                print(end.code, sorted({"grpc", "numpy", "kernelwire"} & set(sys.modules)))
    """
    lines = run_script(script)
    assert lines.count("0 []") == 3 and sum("KERNELWIRE_ADDRESS" in line for line in lines) == 3


def test_tokens_and_tls(command, tmp_path, monkeypatch):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=here"
    names = ["-addext", "subjectAltName=DNS:here"]
    subprocess.run([tool("openssl"), *request.split(), *names], check=True, capture_output=True)
    own = "--tls-cert", "cert.pem", "--tls-key", "key.pem"
    with ServerProcess(
        *own, "--tls-client-ca", "cert.pem", "--token", "secret", "--admin", "CN=here"
    ) as server:
        words = (
            "info",
            "--address",
            server.address,
            "--tls-ca",
            "cert.pem",
            "--tls-server-name",
            "here",
            *own,
        )
        assert "pass --token" in command(*words, status=1)
        monkeypatch.setenv("KERNELWIRE_TOKEN", "secret")
        assert row_of(command(*words), "owner") == "owner CN=here (an admin)"
