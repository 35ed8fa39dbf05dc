"""Which durable tensors leave memory when it is short, and who waits for the disk."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server import serve
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.sessions.store.store import Store
from support.mebibytes import MIB, mib, outer
from support.processes import eventually
from support.tensors import assert_same


@pytest.fixture
def server(state):
    with serve(memory_limit=32 * MIB, state_dir=state) as server:
        yield server


@pytest.fixture
def s(k):
    return k.session("durable", durable=True)


@pytest.fixture
def unloaded(monkeypatch):
    names, unload = [], LiveSession.unload
    monkeypatch.setattr(
        LiveSession, "unload", lambda s, name: names.append(name) or unload(s, name)
    )
    return names


def test_the_least_recently_used_go_first_across_sessions_and_no_more(k, s, unloaded):
    other = k.session("other", durable=True)
    for session, name in zip([s, other] * 3, "abcdef", strict=True):
        session.copy_index(name, np.uint8(1), 4 * MIB)
    s["a"][0].item()
    other.copy_index("d", np.uint8(1))
    assert outer(k, 18).shape == (18 * 1024, 1024)
    assert unloaded == ["b", "c", "e"]
    assert other["b"][-1].item() == 1


REFUSED = {
    "a result": lambda k, s: outer(k, 25),
    "intermediates": lambda k, s: k.run(lambda p: outer(p, 13).cumsum(0, "uint8")[0]),
    "an upload": lambda k, s: k.session().put(mib(25), "t"),
    "an upload and its result": lambda k, s: k.add(mib(13), 1),
    "an upload to a wrong step": lambda k, s: k.cumsum(mib(13), 7),
    "two uploads": lambda k, s: k.run(lambda p, a, b: a[0] + b[0], mib(13), mib(13)),
    "a map's body": lambda k, s: k.map(
        lambda x: (x + mib(1 / 64)[:, None] + mib(1 / 512))[0], mib(2**-19)
    ),
    "growth": lambda k, s: s.copy_index("a", np.uint8(1), 25 * MIB),
    "a load before a wrong step": lambda k, s: s.run(lambda p: p["cold"].cumsum(7)),
    "a load and its result": lambda k, s: s["cold"] + 1,
}


@pytest.mark.parametrize("call", REFUSED.values(), ids=REFUSED)
def test_a_refused_call_unloads_nothing(k, s, unloaded, call):
    k.session().copy_index("plain", np.uint8(1), 8 * MIB)
    for name, size in (("cold", 13), ("a", 11), ("b", 11)):
        s.copy_index(name, np.uint8(1), size * MIB)
    assert unloaded == ["cold"]
    with pytest.raises((kw.ResourceExhausted, kw.InvalidArgument)):
        call(k, s)
    assert unloaded == ["cold"]


def test_a_tensor_that_a_result_views_stays(k, s, unloaded):
    table = s.put(mib(18).reshape(-1, 1024), "table")
    view = table.T
    s.put(mib(4), "newer")
    outer(k, 12)
    with pytest.raises(kw.ResourceExhausted):
        outer(k, 16)
    assert unloaded == ["newer"]
    assert s.copy_index("table", np.ones(1024, np.uint8)) == 18 * 1024
    del view
    eventually(lambda: s["newer"][0].item())
    outer(s, 16)
    assert unloaded == ["newer", "table"]


def test_a_call_keeps_what_it_reads_and_displaces_the_rest(s, unloaded):
    for name in "abc":
        s.copy_index(name, np.uint8(1), 10 * MIB - 1)
    assert s.run(lambda p, x: x + p["a"], mib(10))[-1] == 2
    assert unloaded == ["b", "c"]


def test_readers_who_arrive_during_a_load_need_no_room_for_it(k, s, monkeypatch):
    s.put(mib(20), "cold")
    outer(k, 20)
    load = Store.load
    monkeypatch.setattr(Store, "load", lambda *a: (load(*a), time.sleep(0.2))[0])

    def read(number):
        time.sleep(0.03 * number)
        return s.run(lambda p: p["cold"][number])

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(read, range(6))) == [1] * 6


def test_a_kernel_s_scratch_displaces_tensors_too(k, s):
    for number in range(8):
        s.run(lambda p, x, n=number: [p.put(x, f"{n}-{i}") for i in range(70)], mib(1 / 16))
    x = np.ones((200, 200), np.float32)
    assert_same(k.matmul(x, x), x * 200)


@pytest.mark.slow
def test_unloading_stops_at_the_deadline(k, s, unloaded, monkeypatch):
    s.run(lambda p, x: [p.put(x, str(i)) for i in range(400)], mib(1 / 16))
    unload = LiveSession.unload
    monkeypatch.setattr(LiveSession, "unload", lambda *a: time.sleep(0.02) or unload(*a))
    with kw.timeout(0.5), pytest.raises(kw.DeadlineExceeded):
        outer(k, 30)
    time.sleep(1.5)
    assert 0 < len(unloaded) < 50


@pytest.mark.slow
@pytest.mark.parametrize("action", ["create", "delete", "expire", "write"])
def test_only_durable_writes_wait_for_the_disk(k, s, monkeypatch, action):
    s.put(mib(20), "cold")
    outer(k, 20)
    doomed = k.session("doomed", ttl=1 if action == "expire" else None, durable=True)
    slow = {
        "create": lambda: k.session("new", durable=True),
        "delete": doomed.delete,
        "expire": lambda: None,
        "write": lambda: doomed.put(1, "t"),
    }
    stalled, resume = threading.Event(), threading.Event()
    monkeypatch.setattr(Store, "_make_room", lambda _: stalled.set() or resume.wait(60))
    with ThreadPoolExecutor() as pool:
        try:
            waiting = pool.submit(slow[action])
            assert stalled.wait(60)
            with kw.timeout(20):
                k.session("brief", ttl=0.1).put(mib(1), "t")
                with k.session() as plain:
                    assert plain.copy_index("rows", 1) == 0
                assert k.session(s.id).run(lambda p: p["cold"][0]) == 1
                eventually(lambda: k.info().memory_in_use < 21 * MIB)
            with kw.timeout(0.2), pytest.raises(kw.DeadlineExceeded):
                k.session("late", durable=True)
            time.sleep(0.3)
        finally:
            resume.set()
        waiting.result()
    assert "late" not in k.sessions()


def test_clients_that_create_one_durable_session_at_once_share_it(k):
    with ThreadPoolExecutor(8) as pool:
        rows = pool.map(lambda _: k.session("one", durable=True).copy_index("t", 1), range(8))
        assert sorted(rows) == list(range(8))


@pytest.mark.parametrize("way", ["local"], indirect=True)
@pytest.mark.parametrize("keep_last", [None, 1 << 20])
@pytest.mark.parametrize("length", [0, 1, 1000, 5461, 10**9])
def test_a_truncation_loads_nothing(k, s, state, server, rng, keep_last, length):
    rows = rng.integers(0, 256, ((1 << 20) + 10, 12), np.uint8)
    s.accumulator("log", 12, "uint8", keep_last=keep_last)
    s.extend("log", rows[:10]), s.extend("log", rows[10:])
    first = s["log"].first_index
    with k.session() as plain:
        plain.copy_index("filler", np.uint8(1), 30 * MIB)
        s.run(lambda p: p.truncate("log", p["log"].shape[0].minimum(length) + first))
    kept = rows[first:][:length]
    s.copy_index("log", rows[0], first + len(kept) + 1)
    expected = np.concatenate([kept, np.zeros((1, 12), np.uint8), rows[:1]])[
        -(keep_last or 2 << 20) :
    ]
    assert_same(s["log"].numpy(), expected)
    server.stop()
    with serve(state_dir=state) as again, kw.connect(again.address) as k:
        assert_same(k.attach(s.id)["log"].numpy(), expected)
