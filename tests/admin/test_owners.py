"""Listings, `--admin`, `--owner-memory-limit`, and where the memory is."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire import wire
from kernelwire.v1 import sessions_pb2 as pb
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from kernelwire_server import serve
from support.metrics import scrape
from support.processes import eventually
from support.stubs import raw

pytestmark = pytest.mark.slow

MIB = 1 << 20


def mebibytes(count, value=0):
    return np.full((count, MIB), value, np.uint8)


def holding(count, value):
    weight = mebibytes(count, value)
    return kw.function(lambda p, at: p.index(weight, (0, at)))


def test_an_admin_lists_and_deletes_and_nobody_else_gains(start, command):
    server = start()
    for name in "ann", "bob", "root":
        getattr(server, name).session("work").put(1, f"{name}'s")

    def run(token, *words, **options):
        return command(*words, "--address", server.address, "--token", token, **options)

    def owners(*arguments):
        return [each["owner"] for each in json.loads(run(*arguments, "--json"))]

    assert owners("root", "ls") == ["ann", "bob", "root"] and run("root", "ls").startswith("OWNER")
    assert (
        owners("root", "ls", "--owner", "bob") == owners("bob", "ls", "--owner", "bob") == ["bob"]
    )
    assert owners("ann", "ls") == ["ann"] and server.root.sessions() == ["work"]
    assert "bob's" in run("root", "ls", "work", "--owner", "bob")
    for words in ["ls"], ["ls", "work"], ["ls", "absent"], ["rm", "work"], ["rm", "absent"]:
        for other in "bob", "":
            assert "'ann', which is no --admin" in run("ann", *words, "--owner", other, status=1)
    assert "only be deleted whole" in run("root", "rm", "work", "bob's", "--owner", "bob", status=1)
    assert "no tensor named" in run("root", "get", "work", "bob's", status=1)
    run("root", "rm", "work", "--owner", "bob")
    assert owners("root", "ls") == ["ann", "root"]

    async def awaited():
        async with kw.aio.connect(server.address, token="root") as k:
            assert (await k.inspect("work", "ann"))[1][0].name == "ann's"
            await k.delete_session("work", "ann")
            return await k.inspect_all()

    assert [each.owner for each in asyncio.run(awaited())] == ["root"]


def test_an_admin_that_nobody_can_be_is_refused():
    with pytest.raises(kw.InvalidArgument, match=r"--admin is 'rot'.* the owners are 'default'"):
        serve(admin="rot")


def test_looking_keeps_no_session_alive(k):
    s = k.session(ttl=1)
    time.sleep(0.3)
    info, _ = k.inspect(s.id)
    assert info.idle_seconds >= 0.3 and info.expires_in == pytest.approx(1 - info.idle_seconds)
    with pytest.raises(kw.NotFound):
        eventually(lambda: not (k.inspect_all(), k.inspect(s.id)))


def test_pages_are_for_callers_that_ask(start, monkeypatch):
    server, names = start(), [f"n{n}é" for n in range(7)]
    for name in names:
        server.ann.session(name)
        server.ann.attach(names[0]).put(0, name)
    monkeypatch.setattr(wire, "PAGE_ITEMS", 3)
    assert server.ann.sessions() == [t.name for t in server.ann.inspect(names[0])[1]] == names
    with grpc.insecure_channel(server.address) as channel:
        stub, token = SessionsStub(channel), {"metadata": [("authorization", "Bearer ann")]}
        assert len(stub.List(pb.ListRequest(), **token).sessions) == 7
        assert len(stub.Describe(pb.DescribeRequest(session=names[0]), **token).tensors) == 7
        first = stub.List(pb.ListRequest(page_size=4), **token)
        server.ann.delete_session(names[3])
        rest = stub.List(pb.ListRequest(page_size=3, page_token=first.next_page_token), **token)
    assert [each.id for each in (*first.sessions, *rest.sessions)] == names
    assert not rest.next_page_token


def test_all_the_memory_is_accounted_for(start, tmp_path):
    holding(1, 1).save(tmp_path / "functions/served.safetensors")
    server = start("--metrics-listen", "127.0.0.1:0", "--functions", tmp_path / "functions")
    metrics, k = server.read_line().removeprefix("metrics on "), server.ann
    s = k.session("work")
    s.put(mebibytes(16), "x")
    kept = s["x"][:8] + 1, s["x"].reshape(-1), k.empty(2 * MIB, "uint8")
    k.run(holding(4, 2), 0)
    s.run(lambda p: (p.put(0, "y"), p["x"][0, : MIB // 8]))

    expected = {
        "tensors": 16,
        "results": 8,
        "functions": 5,
        "shared_segments": 2,
        "receipts": 1 / 8,
    }
    eventually(lambda: k.info().memory["shared_segments"] == 2 * MIB)
    info, scraped = k.info(), scrape(metrics)
    for kind, size in expected.items():
        assert info.memory[kind] == pytest.approx(size * MIB, rel=0.05), kind
        assert scraped["kernelwire_memory_use_bytes", kind] == info.memory[kind]
    assert info.memory["calls"] == 0
    assert info.owner_memory["results"] == pytest.approx(24 * MIB, rel=0.01)
    assert scraped["kernelwire_owner_bytes", "ann", "tensors"] == info.owner_memory["tensors"]
    assert not any(server.bob.info().owner_memory.values())
    del kept
    s.delete()
    eventually(
        lambda: (
            [k.info().owner_memory[kind] for kind in ("tensors", "results", "receipts")] == [0] * 3
        )
    )


def test_an_owner_s_limit_covers_all_that_it_holds(start):
    server = start("--owner-memory-limit", "21MiB")
    k, s = server.ann, server.ann.session("first")
    s.put(mebibytes(10), "x")
    result = s["x"][:6]
    filled = (
        r"--owner-memory-limit of 21 MiB, owner 'ann' holds 10 MiB in tensors, 6.* MiB in results"
    )
    for use in [
        lambda: k.session("second").put(mebibytes(6), "y"),
        lambda: s.extend("x", mebibytes(6)),
        lambda: s.copy_index("x", mebibytes(1)[0], 20),
        lambda: s["x"] + 1,
        lambda: k.run(holding(6, 1), 0),
        lambda: k.restore("third", {"y": mebibytes(6)}),
    ]:
        with pytest.raises(kw.ResourceExhausted, match=filled):
            use()
    assert (s["x"].shape[0], k.sessions()) == (10, ["first", "second"])
    arrays = [k.empty(2 * MIB, "uint8") for _ in range(8)]
    assert sum(k.info().owner_memory.values()) <= 21 * MIB
    del arrays

    server.bob.session("first").put(mebibytes(20), "x")
    assert k.add(mebibytes(30), 1).min() == 1  # A call's own memory is not held.
    s.put(mebibytes(10, 1), "x")
    del result
    s.extend("x", mebibytes(10))


def test_a_full_owner_turns_rings_and_its_functions_give_way(start):
    k = start("--owner-memory-limit", "16MiB").ann
    s, functions = k.session("work"), [holding(6, n) for n in range(4)]
    for n, function in [*enumerate(functions)] * 2:
        assert k.run(lambda p, f=function: f(p, 0)) == k.run(function, 0) == n
        assert k.info().memory["functions"] <= 12 * MIB
    s.accumulator("ring", MIB, "uint8", keep_last=15)
    for _ in range(12):
        s.extend("ring", mebibytes(3))
    with pytest.raises(kw.ResourceExhausted, match="15 MiB in tensors"):
        k.run(functions[0], 0)
    s.truncate("ring", 0)
    assert k.run(functions[1], 0) == 1


def test_writers_at_once_stay_within_it(start):
    k = start("--owner-memory-limit", "8MiB").ann

    def fill(s):
        with pytest.raises(kw.ResourceExhausted):
            for _ in range(100):
                s.run(lambda p: p.extend("rows", p.ones(1, MIB // 4, dtype="uint8")))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(fill, [k.session() for _ in range(6)]))
    assert 6 * MIB <= sum(each.tensor_bytes for each in k.inspect_all()) <= 8 * MIB


def test_what_was_stored_opens_under_a_lower_limit(start, tmp_path):
    first = start("--state-dir", tmp_path / "state")
    first.ann.session("old", durable=True).put(mebibytes(4, 7), "x")
    first.kill()
    s = start("--state-dir", tmp_path / "state", "--owner-memory-limit", "2MiB").ann.attach("old")
    assert s["x"].numpy().min() == 7
    with pytest.raises(kw.ResourceExhausted, match=r"4.* MiB in tensors"):
        s.put(1, "y")
    s.truncate("x", 1)
    s.put(1, "y")


def test_results_from_before_it_was_full_leave_an_owner_its_allowance():
    with serve(owner_memory_limit="1MiB") as server, kw.connect(server.address) as k:
        s = k.session()
        large = s.put(np.ones(400_000, np.uint8))
        for rows in 100_000, 1000, 10:
            with pytest.raises(kw.ResourceExhausted):
                while True:
                    s.extend("log", np.ones(rows, np.uint8))
        assert s["log"][0].item() == large[0].item() == 1
        held = []
        with pytest.raises(kw.ResourceExhausted):
            while len(held) < 10:
                held.append(large[:100_000])
        assert len(held) == 2


@pytest.mark.parametrize("limit", ["1MiB", "512KiB"], ids=["at it", "past it"])
def test_a_full_owner_reads_samples_and_frees(tmp_path, limit):
    with serve(state_dir=tmp_path, owner_memory_limit="1MiB") as server:
        s = (k := kw.connect(server.address)).session("work", durable=True)
        s.table("replay", {"x": ((), "int64")}, 10).extend({"x": range(10)})
        s.put(np.zeros(1000), "spare"), s.put(np.zeros(2), "tiny")
        for rows in 100_000, 1000, 10:
            with pytest.raises(kw.ResourceExhausted):
                while True:
                    s.extend("log", np.ones(rows, np.uint8))
        k.close()
    with (
        serve(state_dir=tmp_path, owner_memory_limit=limit) as server,
        kw.connect(server.address) as k,
    ):
        s = k.attach("work")
        table, held = s.table("replay"), k.info().owner_memory
        table.update_priorities(range(10), [0] * 9 + [1])
        assert table.sample(2, prioritized=True).rows["x"].tolist() == [9, 9]
        assert s["log"][-1].item() == s["log"].amax().item() == 1
        for value in range(3):
            inner = holding(2, value)
            assert s.run(kw.function(lambda p, f=inner: f(p, 0) + p["log"][0])) == value + 1
        assert k.info().owner_memory["functions"] == 0
        with pytest.raises(kw.ResourceExhausted):
            s["log"] + 1
        assert k.info().owner_memory["tensors"] == held["tensors"]

        s.put(np.zeros(1), "tiny")
        s.run(kw.function(lambda p: p.truncate("spare", p["spare"].shape[0] // 2)))
        table.drop()
        assert (s.names(), len(s["spare"])) == (["log", "spare", "tiny"], 500)


def test_only_an_owner_s_oldest_functions_give_way(start):
    k = start("--owner-memory-limit", "16MiB").ann
    first, second, third = holding(5, 1), holding(6, 2), holding(7, 3)
    assert [k.run(each, 0) for each in (first, second, first, third)] == [1, 2, 1, 3]
    assert k.info().owner_memory["functions"] // MIB == 5 + 7


def test_results_without_a_holder_are_listed_and_can_be_freed(server, k, command, monkeypatch):
    s = k.session("unheld")
    s.put([1], "b"), s.put([2], "d")
    held = s["b"] + 1
    with grpc.insecure_channel(server.address) as channel:
        program = {"parameters": ["x"], "outputs": ["x"] * 3}
        request = RunRequest(session=s.id, program=program, inputs=[raw(np.arange(4))], keep="eac")
        KernelsStub(channel).Run(request)
        described = SessionsStub(channel).Describe(pb.DescribeRequest(session=s.id))
    assert [(each.name, each.nbytes) for each in described.results] == [(n, 32) for n in "ace"]
    monkeypatch.setattr(wire, "PAGE_ITEMS", 2)
    listed = [(each.name, each.is_result) for each in k.inspect(s.id)[1]]
    assert listed == [(name, name in "ace") for name in "bdace"] and s.names() == ["b", "d"]
    assert command("ls", s.id).count("a result with no holder") == 3

    command("rm", s.id, "c"), s.drop("a")
    with pytest.raises(kw.NotFound):
        s["a"].numpy()
    info, tensors = k.inspect(s.id)
    assert (info.results, info.result_bytes, tensors[-1].name, held.item()) == (2, 40, "e", 2)
    s.delete()
