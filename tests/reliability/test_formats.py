"""Every format of the store opens. Never rewrite a fixture: a new format adds another."""

import contextlib
import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1.sessions_pb2 import CopyIndexRequest, DescribeRequest, FollowRequest, History
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from kernelwire_server import serve
from support.stored_tables import assert_tables_are_whole
from support.stubs import raw
from support.tensors import assert_same
from support.tools import ROOT, tool

pytestmark = pytest.mark.slow


def copy_fixture(version, state):
    shutil.rmtree(state, ignore_errors=True)
    shutil.copytree(Path(__file__).with_name(f"format-{version}"), state)


def assert_format_1_is_whole(state):
    with serve(state_dir=state) as server, kw.connect(server.address) as k:
        s = k.attach("stored")
        assert (s.ttl, s.names()) == (86400, ["halves", "rows"])
        assert_same(s["halves"].numpy(), np.array([0.5, -2], "bfloat16"))
        rows = np.zeros((5001, 2), np.int32)
        rows[[0, 5000]] = [[1, 2], [3, 4]]
        assert_same(s["rows"].numpy(), rows)
        with grpc.insecure_channel(server.address) as channel:
            repeat = CopyIndexRequest(
                session="stored", name="rows", value=raw(rows[0]), request_id="first"
            )
            assert SessionsStub(channel).CopyIndex(repeat).index == 0
        follower = s.follow("rows")
        s.truncate("rows", 4000)
        assert s.copy_index("rows", [5, 6]) == next(follower)[0] == 4000
    with contextlib.closing(sqlite3.connect(state / "sessions.db")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (4,)


def test_format_1(state):
    copy_fixture(1, state)
    assert_format_1_is_whole(state)


@pytest.mark.parametrize("call", ["pwrite64", "fdatasync,fsync", "ftruncate", "unlink"])
def test_the_migration_survives_a_kill_before_each_write(state, call):
    script = """if True:
        import pathlib, sys
        from kernelwire_server.sessions.store.database import open_database
        open_database(pathlib.Path(sys.argv[1])).close()
    """
    for count in itertools.count(1):
        copy_fixture(1, state)
        kill = [tool("strace"), "-o", os.devnull, f"--inject={call}:signal=KILL:when={count}"]
        done = subprocess.run([*kill, sys.executable, "-B", "-c", script, state], timeout=120)
        assert_format_1_is_whole(state)
        if done.returncode != -signal.SIGKILL:
            break
    assert done.returncode == 0 and count > 1


def test_format_2(state):
    copy_fixture(2, state)
    with serve(state_dir=state) as server, kw.connect(server.address) as k:
        s = k.attach("stored")
        assert s["ring"].first_index == 4094
        assert s["ring"].numpy().tolist() == [[1, 2], [-3, -4], [5, 6], [9, 10]]
        keys, probabilities, rows = s.table("replay").sample(1, prioritized=True)
        assert (keys, probabilities, rows) == ([2], [1], {"reward": [3]})
        with grpc.insecure_channel(server.address) as channel:
            before_the_truncation = History(tensor=5777123229508992031)
            request = FollowRequest(
                session="stored", name="ring", start=4098, history=before_the_truncation
            )
            assert next(SessionsStub(channel).Follow(request)).index == 4097
        assert (s.copy_index("ring", [0, 0]), s["ring"].first_index) == (4098, 4095)


def test_format_3(state):
    """Its session has had one call of the served model `tally`."""
    copy_fixture(3, state)
    with (
        serve(state_dir=state, functions=ROOT / "tests/models/format-1") as server,
        kw.connect(server.address) as k,
        grpc.insecure_channel(server.address) as channel,
    ):
        described = SessionsStub(channel).Describe(DescribeRequest(session="stored"))
        assert [each.model for each in described.tensors] == ["tally"] * 2
        assert k.attach("stored").run("tally", [2], [1])["calls"] == (2,)


def test_format_4(state):
    """The index's hash and the order of the sums are part of it."""
    copy_fixture(4, state)
    with serve(state_dir=state) as server, kw.connect(server.address) as k:
        assert_tables_are_whole(k.attach("stored"))
