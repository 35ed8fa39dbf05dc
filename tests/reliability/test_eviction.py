"""Functions, compiled code and durable tensors give way in the order of their last use."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire import wire
from kernelwire.v1.kernels_pb2 import ExchangeRequest
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire_server import serve
from kernelwire_server.devices.lru import Entry, Lru
from kernelwire_server.service import uploads
from support.mebibytes import MIB, outer
from support.metrics import scrape


@pytest.fixture
def server(state):
    with serve(memory_limit=32 * MIB, state_dir=state, metrics_listen="127.0.0.1:0") as server:
        yield server


@pytest.fixture
def k(server):
    with kw.connect(server.address, shared_memory=False) as client:
        yield client


@pytest.fixture
def counts(server):
    def counts():
        metrics = scrape(server.metrics_address)
        return {
            "compiled": metrics["kernelwire_compilations_total",],
            "functions": metrics["kernelwire_evictions_total", "function"],
            "tensors": metrics["kernelwire_evictions_total", "unloaded_tensor"],
            "MiB received": metrics["kernelwire_bytes_total", "received"] // MIB,
        }

    return counts


def holding(mebibytes, value):
    weight = np.full(int(mebibytes * MIB), value, np.uint8)
    return kw.function(lambda p, at: p.index(weight, at))


@pytest.mark.parametrize("order", list(itertools.permutations(["function", "a", "b"])), ids=str)
def test_the_oldest_goes_whatever_it_is(k, counts, order):
    s, function = k.session("s", durable=True), holding(8, 1)
    uses = {name: lambda n=name: s.copy_index(n, np.uint8(1), 8 * MIB - 1) for name in "ab"}
    uses["function"] = lambda: k.run(function, 0)
    for name in [*uses, *order]:
        uses[name]()
    outer(k, 12)
    evicted = counts()["functions"], counts()["tensors"]
    assert evicted == ((1, 0) if order[0] == "function" else (0, 1))


def test_a_model_in_use_outlasts_idle_conversations(k, counts):
    weight = np.ones(8 * MIB, np.uint8)
    model = kw.function(lambda p, at: p.put(p.index(weight, at).expand(MIB // 4) + 1, "state"))
    for number in range(150):
        k.session(str(number), durable=True).run(model, 0)
        if number == 1:
            warm = counts()
    assert counts()["tensors"] > 40
    assert counts() | {"tensors": 0} == warm


def test_stale_functions_make_room_for_new_code(k, counts):
    for value in range(150):
        k.run(holding(1 / 4, value), 0)

    def long(p, x):
        for _ in range(500):  # So that its steps need more room than is free.
            x = x.cumsum(0)
        return x

    function, before = kw.function(long), counts()["compiled"]
    assert [k.run(function, [n]).item() for n in range(5)] == list(range(5))
    assert counts()["compiled"] == before + 1


@pytest.mark.parametrize("shared_memory", [False, True])
def test_one_upload_serves_all_who_wait_for_it(server, counts, shared_memory):
    barrier = threading.Barrier(8)

    def first_call(_):
        function = holding(10, 7)
        with kw.connect(server.address, shared_memory=shared_memory) as k:
            barrier.wait()
            return k.run(function, 0)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(first_call, range(8))) == [7] * 8
    assert counts()["MiB received"] == 10


@pytest.mark.parametrize("leaves", [False, True])
def test_a_caller_that_never_uploads_loses_its_turn(server, k, monkeypatch, leaves):
    monkeypatch.setattr(uploads, "_BEGIN_SECONDS", 600 if leaves else 0.5)
    constant = {"dtype": "UINT8", "shape": [MIB], "digest": wire.digest(np.ones(MIB, np.uint8))}
    done = threading.Event()

    def requests():
        yield ExchangeRequest(run={"functions": [{"constants": [constant]}]})
        done.wait(60)

    with grpc.insecure_channel(server.address) as channel:
        stream = KernelsStub(channel).Exchange(requests())
        assert next(stream).missing.digests
        with pytest.raises(kw.DeadlineExceeded), kw.timeout(0.1):
            k.run(holding(1, 1), 0)
        if leaves:
            stream.cancel()
        with kw.timeout(20):
            assert k.run(holding(1, 1), 0) == 1
        done.set()


def test_victims_are_found_while_other_threads_use_the_entries():
    cache, interval = Lru(), sys.getswitchinterval()
    for key in range(100):
        cache._add(Entry(key, 1))
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(1) as pool:
            uses = pool.submit(lambda: [cache.get(key % 100) for key in range(200_000)])
            while not uses.done():
                assert cache.victims(3)[1] == 3
    finally:
        sys.setswitchinterval(interval)
