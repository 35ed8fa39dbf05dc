"""What is deleted leaves the state folder, and nothing else does."""

import base64
import contextlib
import re
import sqlite3
import subprocess
import threading
import time

import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server import serve
from kernelwire_server.sessions.store import store
from support.processes import eventually
from support.tensors import assert_same


@pytest.fixture
def server(state, monkeypatch):
    monkeypatch.setattr(store, "ERASURE_PAUSE_SECONDS", 0.02)
    with serve(state_dir=state) as server:
        yield server


@pytest.fixture
def k(server):
    with kw.connect(server.address) as client:
        yield client


def marked(number, rows):
    return np.tile(np.frombuffer(b"<M%04d>." % number, np.uint8), (rows, 1))


def bytes_in(folder):
    # Another process reads, since closing a file here would drop the server's locks on it.
    return subprocess.run(["cat", *folder.iterdir()], capture_output=True, check=True).stdout


def marks_in(folder):
    return set(map(int, re.findall(rb"<M(\d{4})>", bytes_in(folder))))


def test_every_way_of_deleting(k, state):
    s, doomed = k.session("kept", durable=True), k.session("doomed", durable=True)
    for number, name in enumerate(["kept", "dropped", "replaced", "truncated"]):
        s.put(marked(number, 5000), name)
    s.extend("kept", marked(4, 5000))
    s.accumulator("ring", 8, "uint8", keep_last=4096)
    s.extend("ring", marked(5, 4096))
    doomed.put(marked(6, 5000), "t")
    assert marks_in(state) == set(range(7))
    k.session("brief", durable=True, ttl=0.3).put(marked(7, 5000), "t")

    s.drop("dropped"), s.put(0, "replaced"), s.truncate("truncated", 0), s.truncate("kept", 5000)
    s.extend("ring", marked(0, 4096)), doomed.delete()
    eventually(lambda: marks_in(state) == {0})


def test_a_reply_with_deleted_rows_goes_once_it_is_settled(k, state):
    s = k.session("s", durable=True)
    s.put(marked(1, 5000), "t")
    rows, _ = s.run(lambda p: (p["t"][:1000] + 0, p.truncate("t", 0)))
    eventually(lambda: not marks_in(state))
    reply = base64.b64encode(rows.tobytes())[:64]
    assert reply in bytes_in(state)
    time.sleep(0.2)  # For the truncation's erasures to end.
    s.copy_index("other", 1)
    eventually(lambda: reply not in bytes_in(state))


@pytest.mark.parametrize("seed", range(3))
def test_random_writes_and_deletions_leave_just_what_is_held(server, k, state, seed):
    """Small rows move between SQLite's pages, and leave copies. Erasures run all along."""
    s, rng, held = k.session("s", durable=True), np.random.default_rng(seed), {}
    for number in range(400):
        name, rows = str(rng.integers(60)), marked(number, rng.choice([2, 20, 100, 300, 540, 5000]))
        if name in held and rng.random() < 0.2:
            s.truncate(name, length := rng.integers(len(held[name]) + 1))
            held[name] = held[name][:length]
        elif name in held and rng.random() < 0.5:
            s.extend(name, rows)
            held[name] = np.concatenate([held[name], rows])
        else:
            reply = np.zeros(rng.choice([1, 800, 2000]), np.uint8)  # Its receipt is stored too.
            s.run(lambda p, x, n=name, r=reply: (p.put(x, n), p.add(r, 1)), rows)
            held[name] = rows
    for name in list(held)[::2]:
        s.drop(name)
        del held[name]
    live = {int(mark) for rows in held.values() for mark in re.findall(rb"\d+", rows.tobytes())}
    eventually(lambda: marks_in(state) == live)
    server.stop()
    with serve(state_dir=state) as again, kw.connect(again.address) as k:
        for name, rows in held.items():
            assert_same(k.attach("s")[name].numpy(), rows)


def test_writes_go_on_during_an_erasure_and_reuse_its_pages(server, k, state, monkeypatch):
    s, erase_free_pages = k.session("s", durable=True), store.Eraser._erase_free_pages
    begun, written = threading.Event(), threading.Event()

    def slowly(*arguments):
        begun.set()
        assert written.wait(60)
        erase_free_pages(*arguments)

    s.put(marked(1, 1 << 20), "old")
    monkeypatch.setattr(store, "_EXCLUSIVE_SECONDS", 0)
    monkeypatch.setattr(store.Eraser, "_erase_free_pages", slowly)
    s.drop("old")
    assert begun.wait(60)
    for _ in range(2):  # Each is large enough to set off a checkpoint.
        s.extend("new", marked(2, 600_000))
    written.set()
    eventually(lambda: marks_in(state) == {2})
    server.stop()
    with serve(state_dir=state) as again, kw.connect(again.address) as k:
        assert_same(k.attach("s")["new"].numpy(), marked(2, 1_200_000))


def test_what_an_earlier_run_left_is_erased(server, k, state):
    for number in range(3):
        k.session("s", durable=True).put(marked(number, 10 + 5000 * number), str(number))
    server.stop()
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as database:
        database.executescript(
            "PRAGMA secure_delete = OFF; PRAGMA foreign_keys = ON; "
            "DELETE FROM tensors WHERE name != '1'"
        )
    assert marks_in(state) == {0, 1, 2}
    with serve(state_dir=state):
        eventually(lambda: marks_in(state) == {1})
