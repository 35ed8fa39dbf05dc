"""What an operator sees: flags, metrics, logs and shutdown."""

import contextlib
import json
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

import kernelwire as kw
from kernelwire.transport.same_host.arena import Arena
from kernelwire.v1.kernels_pb2 import ExchangeRequest
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire_server import serve
from kernelwire_server.cli import main
from kernelwire_server.config import parse_size
from reliability_suite import timings
from reliability_suite.process import MIB, cpu_seconds
from support.metrics import scrape
from support.processes import ServerProcess, eventually
from support.stubs import array_of, raw, refused
from support.tensors import assert_same
from support.tools import ROOT

pytestmark = pytest.mark.slow


def test_flags_come_from_the_environment_and_the_command_line_wins(tmp_path, state):
    env = {
        "KERNELWIRE_LISTEN": f"127.0.0.1:0,unix:{tmp_path}/s",
        "KERNELWIRE_THREADS": "5",
        "KERNELWIRE_MEMORY_LIMIT": "1.5 GiB",
        "KERNELWIRE_STATE_DIR": str(state),
        "KERNELWIRE_TOKEN": "secret\n",
        "KERNELWIRE_TOKEN_FILE": "",
        "KERNELWIRE_ALLOW_ANONYMOUS": "false",
        "KERNELWIRE_SHM_SOCKET": "off",
        "KERNELWIRE_VERSION": "1",
    }
    with ServerProcess("--threads", 3, env=env) as server:
        assert server.read_line() == f"listening on unix:{tmp_path}/s"
        with kw.connect(f"unix:{tmp_path}/s", token="secret") as k:
            info = k.info()
            assert (info.threads, info.limits["memory_bytes"]) == (3, 1536 * MIB)
            assert not info.shared_memory and k.session(durable=True).durable


def test_the_manual_has_every_flag():
    manual = (ROOT / "docs/server.md").read_text("utf-8")
    assert [flag for option in main.params for flag in option.opts if flag not in manual] == []


def test_sizes():
    sizes = {"2GiB": 2 << 30, "2Gi": 2 << 30, "2g": 2 * 10**9, "0.5 MB": 500_000, "4096": 4096}
    assert {text: parse_size("--x", text) for text in sizes} == sizes
    for text in ("", "0", "-1G", "lots", "2GiBs", "9999999T"):
        with pytest.raises(kw.InvalidArgument, match="such as 512MiB"):
            parse_size("--x", text)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    (home / "tokens").write_text("secret")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    flags = ["--state-dir=~/x", "--token-file=~/tokens"]
    with (
        ServerProcess(*flags, env={"KERNELWIRE_SHM_SOCKET": "~/shm"}) as server,
        kw.connect(server.address, token="secret", shared_memory="~/shm") as k,
    ):
        assert k.info().shared_memory and (home / "x/sessions.db").exists()
    assert list(tmp_path.iterdir()) == [home]


def test_a_store_that_an_earlier_release_put_under_a_tilde_still_opens(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    for folder in ("./~/x", "~/x"):
        with serve(state_dir=folder) as server, kw.connect(server.address) as k:
            index = k.session("kept", durable=True).copy_index("rows", 1)
    assert index == 1


@pytest.mark.parametrize(
    ("words", "on"), [(["false", "No", " 0", "none", False], False), (["TRUE", "on", True], True)]
)
def test_a_switch_is_never_a_file_s_name(tmp_path, monkeypatch, words, on):
    monkeypatch.chdir(tmp_path)
    for word in words:
        with serve(shm_socket=word) as server, kw.connect(server.address) as k:
            assert k.empty(MIB).flags.owndata != on
            assert not list(tmp_path.iterdir())
        with serve() as server, kw.connect(server.address, shared_memory=word) as k:
            assert k.empty(MIB).flags.owndata != on
    with pytest.raises(kw.InvalidArgument, match="give a folder"):
        serve(state_dir="False")


def test_nan_is_no_number_of_seconds(refusal, server, k):
    for flag in ("--stall-timeout", "--shutdown-grace"):
        assert f"{flag} is nan" in refusal(flag, "nan")
    for use in (lambda: kw.connect(timeout=np.nan), lambda: k.session(ttl=np.nan)):
        with pytest.raises(kw.InvalidArgument, match="is nan"):
            use()
    with grpc.insecure_channel(server.address) as channel, refused("INVALID_ARGUMENT", "is NaN"):
        KernelsStub(channel).Run(RunRequest(timeout=np.nan))


def test_an_old_sqlite_is_named_at_start_up(state, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(kw.FailedPrecondition, match=r"needs SQLite 3\.35"):
        serve(state_dir=state)
    assert not state.exists()


def test_a_taken_port_is_refused(server, refusal):
    assert "Address already in use; choose another" in refusal("--listen", server.address)


def test_bad_addresses_are_refused(server, tmp_path):
    path, port = f"unix:{tmp_path}/s", server.address.rpartition(":")[2]
    with serve(path), socket.create_server(("127.0.0.1", 0)) as taken:
        for options, message in [
            ({"listen": path}, "already in use"),
            ({"listen": f"localhost:{port}"}, "already in use"),
            ({"metrics_listen": f"127.0.0.1:{taken.getsockname()[1]}"}, "--metrics-listen"),
            ({"listen": f"unix:{tmp_path}/no/such"}, "can't listen"),
            ({"listen": "a..b:0"}, "can't listen"),
            *[({"listen": text}, "give HOST:PORT") for text in ("", "50051", "unix:", "a:99999")],
            ({"listen": "tcp://127.0.0.1:0"}, "give HOST:PORT"),
        ]:
            with pytest.raises(kw.Error, match=message):
                serve(**options)


def test_metrics(state):
    flags = ("--metrics-listen", "127.0.0.1:0", "--memory-limit", "16MiB", "--state-dir", state)
    with ServerProcess(*flags) as server, kw.connect(server.address, shared_memory=False) as k:
        address = server.read_line().removeprefix("metrics on ")
        s = k.session("job", durable=True)
        for name in "abc":
            s.put(np.ones(6 * MIB, np.int8), name)
        s["c"].numpy()
        with pytest.raises(kw.NotFound):
            k.attach("missing")
        k.session(ttl=0.01)
        eventually(lambda: scrape(address)["kernelwire_evictions_total", "expired_session"] == 1)

        metrics = scrape(address)
        assert metrics["kernelwire_calls_total", "Kernels/Exchange", "OK"] == 4
        assert metrics["kernelwire_calls_total", "NOT_FOUND", "Sessions/Create"] == 1
        assert metrics["kernelwire_call_seconds_count", "Sessions/Create"] == 3
        assert metrics["kernelwire_call_seconds_bucket", "0.3", "Sessions/Create"] <= 3
        assert metrics["kernelwire_call_seconds_sum", "Kernels/Exchange"] > 0
        assert metrics["kernelwire_bytes_total", "received"] // MIB == 18
        assert metrics["kernelwire_bytes_total", "sent"] // MIB == 6
        assert metrics["kernelwire_memory_bytes", "cpu", "in_use"] // MIB == 12
        assert metrics["kernelwire_memory_bytes", "cpu", "limit"] == 16 * MIB
        assert metrics["kernelwire_sessions",] == 1
        assert metrics["kernelwire_evictions_total", "unloaded_tensor"] == 1


@pytest.mark.parametrize(
    ("level", "codes"), [("info", ["NOT_FOUND"]), ("debug", ["OK", "NOT_FOUND"])]
)
def test_logs_are_json_lines(level, codes):
    with ServerProcess("--log-level", level) as server, kw.connect(server.address) as k:
        k.sessions()
        with pytest.raises(kw.NotFound):
            k.attach('two\nlines"')
        assert server.stop() == 0
        first, *calls, last = map(json.loads, server.log().splitlines())
    assert (first["event"], first["addresses"]) == ("serving", [server.address])
    assert [call["code"] for call in calls] == codes
    assert (calls[-1]["method"], calls[-1]["owner"]) == ("Sessions/Create", "default")
    assert last["event"] == "stopping"


def test_a_log_that_nobody_reads_blocks_nothing():
    command = [sys.executable, "-m", "kernelwire_server", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            with kw.connect(process.stdout.readline().split()[-1].decode(), timeout=60) as k:
                for _ in range(300):  # Twice what a pipe holds.
                    with pytest.raises(kw.NotFound):
                        k.attach("é" * 60)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_turns_health_and_lets_calls_in_flight_finish(health, number):
    x, go_on = np.arange(1000), threading.Event()
    program = {"parameters": ["x"], "outputs": ["x"]}
    start = ExchangeRequest(run={"program": program, "inputs": [raw(x, chunked=True)]})

    def upload(*sent_early):
        yield from sent_early
        go_on.wait()
        yield from [start, ExchangeRequest(chunk=x.tobytes())][len(sent_early) :]

    with (
        ServerProcess() as server,
        grpc.insecure_channel(server.address) as channel,
        kw.connect(server.address) as k,
    ):
        _result = k.session().put(1)  # Its Hold stream must not delay the exit.
        watch = HealthStub(channel).Watch(HealthCheckRequest())
        assert next(watch).status == HealthCheckResponse.SERVING
        replies = KernelsStub(channel).Exchange(upload(start))
        arriving = channel.stream_unary("/kernelwire.v1.Sessions/List").future(
            b"" for _ in [0] if go_on.wait()
        )
        eventually(lambda: k.info().memory_in_use >= x.nbytes)

        server.process.send_signal(number)
        assert next(watch).status == HealthCheckResponse.NOT_SERVING
        assert health(server.address) == "NOT_SERVING"
        with refused("UNAVAILABLE", "shutting down"):
            channel.unary_unary("/kernelwire.v1.Sessions/List")(b"")
        go_on.set()
        assert_same(array_of(next(replies).result.outputs[0]), x)
        assert arriving.code() == grpc.StatusCode.OK
        assert server.process.wait(60) == 0


def test_a_result_in_shared_memory_can_be_taken_during_a_shutdown(monkeypatch, way):
    x, take = np.arange(MIB), Arena.take

    def take_late(arena, where):
        server.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.process.wait(0.6)
        return take(arena, where)

    monkeypatch.setattr(Arena, "take", take_late)
    with ServerProcess() as server, kw.connect(server.address) as k:
        assert_same(k.add(x, 1), x + 1)
        assert server.process.wait(60) == 0


def test_calls_that_outlast_the_grace_are_stopped(way):
    with (
        ServerProcess("--shutdown-grace", 0.2) as server,
        kw.connect(server.address, timeout=4) as k,
        ThreadPoolExecutor() as pool,
    ):
        before = cpu_seconds(server.pid)
        call = pool.submit(timings.long_calls(k)["map"])
        eventually(lambda: cpu_seconds(server.pid) > before + 0.1)
        assert server.stop() == 0
        assert isinstance(call.exception(), kw.Unavailable | kw.DeadlineExceeded)
