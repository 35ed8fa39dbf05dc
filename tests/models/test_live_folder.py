"""Files come, change and go while the server runs."""

import asyncio
import functools
import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire_server import serve
from kernelwire_server.service.service import Service
from support.language_models import greedy, language_model
from support.metrics import scrape
from support.models import Module, exported
from support.processes import ServerProcess, eventually
from support.tools import grpcurl

X = np.ones(1, np.float32)
MIB = 1 << 20


def times(factor, mebibytes=0):
    weight = np.full(max(mebibytes * MIB // 4, 1), factor, np.float32)
    return kw.function(lambda p, x: x * p.amax(weight))


@functools.cache
def total(scale):
    return exported(Module(lambda m, x: m.sum.add_(x) * scale, sum=torch.zeros(1)), torch.ones(1))


class Live:
    """An embedded server, whose `reload` says when a change is in."""

    def __init__(self, server, folder):
        self.server, self.folder = server, folder

    def swap(self, **functions):
        for name, function in functions.items():
            path = self.folder / f"{name}.safetensors"
            function.save(path) if function else path.unlink()
        self.server.reload()

    def metric(self, *key):
        return scrape(self.server.metrics_address)[key]


@pytest.fixture
def live(tmp_path):
    (folder := tmp_path / "functions").mkdir()
    options = {"memory_limit": "64MiB", "metrics_listen": "127.0.0.1:0"}
    with serve(functions=folder, state_dir=tmp_path / "state", **options) as server:
        yield Live(server, folder)


@pytest.fixture
def k(live):
    with kw.connect(live.server.address, timeout=60) as client:
        yield client


def events(server):
    lines = map(json.loads, server.log().splitlines())
    return [(each["event"], os.path.basename(each["file"])) for each in lines if "file" in each]


def test_a_new_replaced_or_removed_file_takes_effect_by_itself(tmp_path):
    path = tmp_path / "f.safetensors"
    with ServerProcess("--functions", tmp_path) as server, kw.connect(server.address) as k:
        times(2).save(path)
        for name in "m.pt2", "m.ONNX", "notes.txt":
            (tmp_path / name).write_text("a model")
        eventually(lambda: k.functions() == ["f"])
        times(3).save(path)
        eventually(lambda: k.run("f", X) == 3)
        path.unlink()
        eventually(lambda: ("function removed", path.name) in events(server))
        with pytest.raises(kw.NotFound, match="no function named 'f'"):
            k.run("f", X)
        assert sorted(events(server)) == [
            ("file not served", "m.ONNX"),
            ("file not served", "m.pt2"),
            *[("function loaded", path.name)] * 2,
            ("function removed", path.name),
        ]
        assert "kernelwire export" in server.log()


def test_sighup_reads_the_folder_and_ends_no_server(tmp_path):
    script = tmp_path / "sitecustomize.py"
    script.write_text("import kernelwire_server.server as s; s.SCAN_SECONDS = 1000")
    flags, env = ["--functions", tmp_path], {"PYTHONPATH": str(tmp_path)}
    with ServerProcess(*flags, env=env) as server, ServerProcess() as plain:
        times(2).save(tmp_path / "f.safetensors")
        for each in server, plain:
            os.kill(each.pid, signal.SIGHUP)
        with kw.connect(server.address) as k:
            eventually(k.functions)
        assert (server.stop(), plain.stop()) == (0, 0)


def test_the_symlink_swap_of_a_kubernetes_volume(live, k):
    (live.folder / "f.safetensors").symlink_to("..data/f.safetensors")
    for factor in 2, 3:
        times(factor).save(path := live.folder / f"..{factor}/f.safetensors")
        os.utime(path, (0, 0))
        (live.folder / "..data_tmp").symlink_to(f"..{factor}")
        (live.folder / "..data_tmp").replace(live.folder / "..data")
        live.swap()
        assert k.run("f", X) == factor


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "header says otherwise"),
        (
            lambda data: data.replace(b'ets":[0,', b'ets":[-9999999999999999999,'),
            "header can't be read",
        ),
        (lambda data: b"", "header can't be read"),
        (lambda data: data[:-MIB] + bytes(MIB), "doesn't match its checksum"),
        (lambda data: data.replace(b"data_offsets", b"data_offsetz"), "header can't be read"),
    ],
)
def test_a_bad_file_leaves_the_old_version_serving(live, k, refusals, tmp_path, spoil, cause):
    live.swap(f=times(2))
    times(3, 2).save(tmp_path / "new")
    (tmp_path / "bad").write_bytes(spoil(whole := (tmp_path / "new").read_bytes()))
    (tmp_path / "bad").replace(live.folder / "f.safetensors")
    live.swap(g=times(5))
    live.swap()
    assert (k.run("f", X), k.run("g", X)) == (2, 5)
    assert live.metric("kernelwire_function_files_total", "refused") == 1
    assert [cause in line for line in refusals] == [True]
    (live.folder / "f.safetensors").write_bytes(whole)
    live.swap()
    assert k.run("f", X) == 3


@pytest.fixture
def refusals(monkeypatch):
    """The causes in the watcher's warnings."""
    lines = []

    def log(level, event, extra):
        lines.extend([extra["fields"]["details"]] * (event == "function refused"))

    monkeypatch.setattr("kernelwire_server.service.served.watcher._log.log", log)
    return lines


def test_a_file_that_is_too_large_comes_in_once_there_is_room(live, k):
    live.swap(f=times(2))
    with k.session() as s:
        s.put(np.ones(40 * MIB, np.uint8), "large")
        live.swap(f=times(3, 30))
        assert k.run("f", X) == 2
        assert live.metric("kernelwire_function_files_total", "refused") == 1
    eventually(lambda: k.run("f", X) == 3)


def test_a_file_that_is_written_over_as_it_is_read_ends_no_server(tmp_path):
    path, contents = tmp_path / "f.safetensors", []
    for factor in 2, 3:
        times(factor, 8).save(path)
        contents.append(path.read_bytes())
    with ServerProcess("--functions", tmp_path) as server, kw.connect(server.address) as k:
        for turn in range(60):
            path.write_bytes(contents[turn % 2])
            os.kill(server.pid, signal.SIGHUP)
            assert k.run("f", X) in (2, 3)
            time.sleep(turn % 5 / 1000)
        eventually(lambda: k.run("f", X) == 3)


def test_a_folder_that_goes_away_changes_nothing(live, k, tmp_path):
    live.swap(f=times(2))
    live.folder.rename(tmp_path / "elsewhere")
    live.swap()
    assert k.run("f", X) == 2


@pytest.mark.parametrize("model", [times, total])
def test_a_session_keeps_its_version_until_it_is_reset(live, k, model):
    live.swap(f=model(1))
    wrapper = kw.function(lambda p, x: p.run("f", x) + 0)
    ways = ["f", wrapper, lambda p, x: p.run("f", x)]
    old, refused, idle = (k.session() for _ in range(3))
    assert old.run("f", X) == 1
    with pytest.raises(kw.InvalidArgument):
        refused.run(lambda p: p.run("f", X).reshape(7))
    k.session().run(wrapper, X)
    live.swap(f=model(100))
    branch = old.fork()
    for way in ways:
        assert all(s.run(way, 0 * X + (model is times)) == 1 for s in (old, branch))
        assert all(s.run(way, X) >= 100 for s in (refused, idle, k.session()))
    old.reset("f")
    assert old.run(wrapper, X) == 100
    live.swap(f=None)
    assert k.functions() == [] and branch.run("f", X) < 100
    branch.reset("f")
    with pytest.raises(kw.NotFound):
        branch.run("f", X)
    assert branch.names() == []


def test_state_from_a_restore_keeps_its_version_too(live, k):
    live.swap(f=total(1))
    k.restore("s", {total(1).state[0]: X * 5})
    for scale in 10, 100:
        live.swap(f=total(scale))
    assert k.attach("s").run("f", X) == 6
    grpcurl(live.server.address, "Sessions/Reset", {"session": "s", "functions": ["f"]})
    assert k.attach("s").run("f", X) == 100
    with pytest.raises(kw.NotFound, match="no function named 'g'"):
        k.attach("s").reset("g")


def test_an_old_version_is_freed_when_nothing_uses_it(live, k):
    def holds(mebibytes):
        eventually(lambda: k.info().memory_in_use // MIB == mebibytes)

    live.swap(f=times(1, 8))
    wrapper, s = kw.function(lambda p, x: p.run("f", x) + 0), k.session()
    k.run(wrapper, X)
    live.swap(outer=wrapper)
    for factor in range(2, 5):
        for runner in k, s:
            for way in "f", "outer", wrapper, lambda p, x: p.run("f", x):
                assert runner.run(way, X) == (1 if runner is s else factor - 1)
        live.swap(f=times(factor, 8))
        holds(16)
    s.reset("outer")
    holds(8)
    assert s.run("outer", X) == 4
    live.swap(f=None)
    s.delete()
    holds(0)


def test_a_file_s_own_functions_and_a_client_s_copy_give_their_weights_back(live, k):
    def holder(factor):
        weight = np.full(3 * MIB, factor, np.float32)
        inner = kw.function(lambda p, x: p.run("f", x) * p.amax(weight))
        k.run(inner, X)
        return kw.function(lambda p, x: p.run(inner, x))

    live.swap(f=times(1))
    for factor in range(2, 9):
        live.swap(outer=holder(factor))
        eventually(lambda factor=factor: k.run("outer", X) == factor)
    live.swap(outer=None, f=(large := times(2, 24)))
    eventually(lambda: k.run("f", X) == 2)
    assert k.run(large, X) == 2
    live.swap(f=None)
    live.swap(f=times(3, 44))
    eventually(lambda: k.functions() == ["f"])


@pytest.mark.parametrize(("others", "expected"), [(0, [1, 2]), (1, [200, 300])])
def test_a_swap_between_finding_a_function_and_running_it(live, k, monkeypatch, others, expected):
    def swap_first(*arguments):
        monkeypatch.undo()
        live.swap(f=total(100))
        for _ in range(others):
            s.run("f", X)
        return Service.drive(*arguments)

    live.swap(f=total(1))
    s = k.session()
    monkeypatch.setattr(Service, "drive", swap_first)
    assert [s.run("f", X).item() for _ in range(2)] == expected


def test_a_reset_moves_on_the_functions_that_a_file_runs(live, k):
    live.swap(f=times(2))
    s = k.session()
    s.run("f", X)
    live.swap(f=kw.function(lambda p, x, y: x + y))
    k.run(outer := kw.function(lambda p, x: p.run("f", x, x * 4)), X)
    live.swap(outer=outer)
    with pytest.raises(kw.NotFound, match=r"keeps a version of 'f'.*reset\('f'\)"):
        s.run("outer", X)
    s.reset("outer")
    assert s.run("outer", X) == 5


def test_other_inputs_and_outputs_fail_no_call_by_name(live, k):
    async def awaited(*arguments):
        return await later.run("f", *arguments)

    live.swap(f=times(2))
    s, later = k.session(), kw.aio.connect(live.server.address)
    assert s.run("f", X) == asyncio.run(awaited(X)) == 2
    live.swap(f=kw.function(lambda p, x: (x, x + 1)))
    assert k.run("f", X) == asyncio.run(awaited(X)) == k.session().run("f", X) == (1, 2)
    live.swap(f=kw.function(lambda p, x, y: x - y))
    assert k.run("f", X, X) == asyncio.run(awaited(X, X)) == 0
    assert s.run("f", X) == k.attach(s.id).run(lambda p: p.run("f", X)) == 2
    asyncio.run(later.close())


def test_the_new_version_is_compiled_before_it_serves(live, k):
    def calls():
        for way in "f", wrapper:
            k.run(way, X)
        s = k.session()
        return [s.run("total", X).item() for _ in range(3)]

    live.swap(f=times(2), total=total(1))
    wrapper = kw.function(lambda p, x: p.run("f", x) + 0)
    calls()
    live.swap(f=times(3), total=total(10))
    before = live.metric("kernelwire_compilations_total")
    live.swap(f=times(3))  # The same again, which is no new version.
    assert live.metric("kernelwire_function_files_total", "loaded") == 4
    assert calls() == [10, 20, 30] and k.run(wrapper, X) == 3
    assert live.metric("kernelwire_compilations_total") == before


def test_no_call_fails_or_mixes_versions_under_swaps(live, k):
    live.swap(f=times(1, 1), total=total(1))
    wrapper, done = kw.function(lambda p, x: p.run("f", x) - p.run("f", x)), threading.Event()

    def stateless():
        seen = [1]
        while not done.is_set():
            seen.append(k.run("f", X).item())
            assert k.run(wrapper, X) == 0
        assert seen == sorted(seen)

    def stateful():
        while not done.is_set():
            with k.session() as s:
                first, *rest = (s.run("total", X).item() for _ in range(4))
                assert rest == [2 * first, 3 * first, 4 * first]

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(each) for each in (stateless, stateful) * 2]
        try:
            for factor in range(2, 30):
                live.swap(f=times(factor, 1), total=total([1, 10, 100][factor % 3]))
        finally:
            done.set()
        for each in callers:
            each.result()


@pytest.mark.slow
def test_a_conversation_keeps_its_model(live, k, monkeypatch):
    models = [language_model("llama", seed) for seed in range(2)]
    old, new = (kw.from_transformers(each) for each in models)
    live.swap(chat=old)
    s = k.session()
    talk, empty = s.conversation("chat"), k.session().conversation("chat")
    reply = list(talk.generate([5, 6], 3))

    def swap_first(transcript, p):
        monkeypatch.undo()
        live.swap(chat=new)
        transcript._make_tokens(p)

    monkeypatch.setattr(type(talk._transcript), "_make_tokens", swap_first)
    caught_opening = k.session().conversation("chat")
    reply += talk.generate(max_tokens=3)
    assert reply == list(empty.generate([5, 6], 6)) == greedy(models[0], [5, 6], 6)
    s.reset("chat")
    for each in talk, caught_opening:
        assert list(each.generate([5, 6], 6)) == greedy(models[1], [5, 6], 6)
