"""Durable sessions: what survives, and which folders a server refuses."""

import contextlib
import os
import resource
import shutil
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server import serve
from support.processes import ServerProcess, eventually
from support.tensors import ALL, assert_same, random_array
from support.tools import tool

pytestmark = pytest.mark.slow

MIB = 1 << 20
ROWS = np.arange(40 * 5000, dtype=np.int32).reshape(40, 5000)


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@contextlib.contextmanager
def opened(state, **options):
    with serve(state_dir=state, **options) as server, kw.connect(server.address) as k:
        yield k


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Folders that hold ROWS: one as a clean stop leaves it, and one as kill -9 does."""
    folders = {how: tmp_path_factory.mktemp(how) for how in ("stop", "kill")}
    for how, folder in folders.items():
        with ServerProcess("--state-dir", folder) as server, kw.connect(server.address) as k:
            s = k.session("job", durable=True)
            for row in ROWS:
                s.copy_index("rows", row)
            getattr(server, how)()
    return folders


def test_every_kind_of_write_survives_a_kill(restartable, rng, way):
    tensors = {dtype: random_array(rng, (3, 4099), dtype) for dtype in ALL}
    tensors |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3), "int8"), "é\0/ 😀": ROWS}
    with ServerProcess(*restartable) as server, kw.connect(server.address) as k:
        s = k.session("job", durable=True, ttl=3600)
        for name, tensor in tensors.items():
            s.put(ROWS, name)
            s.put(tensor, name)
        s.accumulator("declared", 3, "float16", max_rows=2)
        s.copy_index("sparse", ROWS[0], 30)
        s.copy_index("sparse", ROWS[1], 7)
        s.extend("sparse", ROWS[:2])
        s.put(ROWS, "dropped")
        del s["dropped"]
        with pytest.raises(kw.InvalidArgument):
            s.run(lambda p: (p.copy_index("sparse", ROWS[5], 7), p.copy_index("sparse", [1])))
        k.session("deleted", durable=True).delete()
        k.session("plain").put(ROWS, "rows")

    sparse = np.zeros((33, 5000), np.int32)
    sparse[[30, 7, 31, 32]] = ROWS[[0, 1, 0, 1]]
    tensors |= {"sparse": sparse, "declared": np.zeros((0, 3), "float16")}
    with ServerProcess(*restartable) as server, kw.connect(server.address) as k:
        assert k.sessions() == ["job"]
        s = k.attach("job")
        assert (s.durable, s.ttl, s.names()) == (True, 3600, sorted(tensors))
        for name, tensor in tensors.items():
            assert_same(s[name].numpy(), tensor)
        with pytest.raises(kw.InvalidArgument, match="max_rows"):
            s.copy_index("declared", [1, 2, 3], 2)


def test_durability_needs_a_state_dir(k):
    with pytest.raises(kw.FailedPrecondition, match="--state-dir"):
        k.session(durable=True)


def flip(path, find, offset=0):
    data = bytearray(path.read_bytes())
    data[data.rindex(find) + offset] ^= 1
    path.write_bytes(data)


def run_sql(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def log_of(path):
    return Path(f"{path}-wal")


DAMAGE = {
    "garbage": ("stop", lambda db: db.write_bytes(b"not a database" * 999)),
    "emptied": ("stop", lambda db: db.write_bytes(b"")),
    "truncated": ("stop", halve),
    "an element": ("stop", lambda db: flip(db, ROWS[20, :4].tobytes())),
    "a shape": ("stop", lambda db: flip(db, b"[40, 5000]", 2)),
    "a column": ("stop", lambda db: flip(db, b"ttl REAL")),
    "an orphan": ("stop", lambda db: run_sql(db, "DELETE FROM sessions")),
    "another program's": ("stop", lambda db: run_sql(db, "PRAGMA application_id = 7")),
    "garbage beside a log": ("kill", lambda db: db.write_bytes(b"not a database" * 999)),
    "emptied beside a log": ("kill", lambda db: db.write_bytes(b"")),
    "only a log": ("kill", Path.unlink),
    "the log's header": ("kill", lambda db: flip(log_of(db), log_of(db).read_bytes()[:32], 18)),
    "a commit in the log": ("kill", lambda db: flip(log_of(db), ROWS[20, :4].tobytes())),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_store_is_refused_and_left_untouched(written, state, kind):
    how, damage = DAMAGE[kind]
    shutil.copytree(written[how], state)
    damage(state / "sessions.db")
    before = files_of(state)
    with pytest.raises(kw.DataLoss, match=r"sessions\.db is damaged .* restore"):
        serve(state_dir=state)
    assert files_of(state) == before


def test_a_torn_last_commit_is_not_damage(written, state):
    shutil.copytree(written["kill"], state)
    flip(state / "sessions.db-wal", ROWS[-1, -4:].tobytes())
    with opened(state) as k:
        assert_same(k.attach("job")["rows"].numpy(), ROWS[:-1])


@pytest.mark.parametrize("in_the_log", [False, True])
def test_a_newer_format_is_refused_and_left_untouched(written, state, refusal, in_the_log):
    newer = shutil.copytree(written["stop"], state.with_name("newer"))
    with contextlib.closing(sqlite3.connect(newer / "sessions.db")) as database:
        database.execute("PRAGMA user_version = 5")
        if not in_the_log:
            database.close()
        shutil.copytree(newer, state)
    before = files_of(state)
    assert "has format version 5, and this server reads up to 4" in refusal("--state-dir", state)
    assert files_of(state) == before


def test_a_second_server_is_refused_and_the_first_goes_on(state, refusal):
    with ServerProcess("--state-dir", state) as server, kw.connect(server.address) as k:
        s = k.session("job", durable=True)
        s.copy_index("rows", ROWS[0])
        before = files_of(state)
        assert "another server is using the state folder" in refusal("--state-dir", state)
        assert files_of(state) == before
        assert s.copy_index("rows", ROWS[1]) == 1


@pytest.fixture(params=["file size limit", "small disk"])
def cramped(request, state):
    """A server whose store has room for a few mebibytes, and a function that makes more."""
    with contextlib.ExitStack() as stack:
        if request.param == "small disk":
            state.mkdir()
            mount = ["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", state]
            if subprocess.run(mount, capture_output=True).returncode:
                pytest.skip("this user can't mount a file system")
            stack.callback(subprocess.run, ["umount", state], check=True)
        server = stack.enter_context(ServerProcess("--state-dir", state))
        if request.param == "small disk":
            yield server, lambda: subprocess.run(["mount", "-o", "remount,size=64m", state])
        else:
            limit, none = resource.RLIMIT_FSIZE, resource.RLIM_INFINITY
            resource.prlimit(server.pid, limit, (3 * MIB, none))
            yield server, lambda: resource.prlimit(server.pid, limit, (none, none))


def test_a_full_disk_fails_that_write_and_nothing_else(cramped, state):
    server, make_room = cramped
    with kw.connect(server.address) as k:
        s = k.session("job", durable=True)
        s.put(ROWS[:2], "rows")
        for write in (lambda x: s.put(x, "rows"), lambda x: s.extend("rows", x)):
            with pytest.raises(kw.ResourceExhausted, match="free space in --state-dir"):
                write(np.ones((400, 5000), np.int32))
        assert s.copy_index("rows", ROWS[2]) == 2

        count = 0
        with pytest.raises(kw.ResourceExhausted):
            for count in range(1000):
                s.copy_index("filler", ROWS[count % 40])
        assert len(s["filler"]) == count > 100
        assert k.session().copy_index("rows", ROWS[0]) == 0
        del s["filler"]
        assert s.extend("rows", ROWS[3:6]) == 3

        make_room()
        s.put(np.ones(8 * MIB, np.int8), "large")
        s.extend("rows", ROWS[6:])
    server.kill()
    with opened(state) as k:
        assert_same(k.attach("job")["rows"].numpy(), ROWS)


def test_a_store_larger_than_memory_opens_lists_reads_and_deletes(state):
    with opened(state) as k:
        for number in range(6):
            k.session(f"part{number}", durable=True).put(np.full(3 * MIB, number, np.int8), "x")
        k.session("whole", durable=True).put(np.ones(12 * MIB, np.int8), "x")
    with opened(state, memory_limit="8MiB", shm_socket="off") as k:
        assert len(k.sessions()) == 7
        for number in [*range(6), 0]:
            assert (k.attach(f"part{number}")["x"].numpy() == number).all()
        whole = k.attach("whole")
        assert whole["x"].shape == (12 * MIB,)
        with pytest.raises(kw.ResourceExhausted, match="--memory-limit"):
            whole["x"].numpy()
        del whole["x"]
        for session_id in k.sessions():
            k.attach(session_id).delete()
        eventually(lambda: k.info().memory_in_use == 0)
    with opened(state) as k:
        assert k.sessions() == []


def test_time_spent_down_expires_nothing_and_idle_time_does(state):
    with opened(state) as k:
        k.session("job", durable=True, ttl=2)
    time.sleep(2.1)
    with opened(state) as k:
        assert k.sessions() == ["job"]
        eventually(lambda: k.sessions() == [])
        time.sleep(0.5)
    with opened(state) as k:
        assert k.sessions() == []


@pytest.mark.parametrize("sessions", [1, 8])
def test_writes_wait_for_a_sync_and_share_it(state, tmp_path, sessions):
    """strace makes each sync slow, and counts them."""
    with ServerProcess("--state-dir", state) as server, kw.connect(server.address) as k:
        handles = [k.session(f"job{i % sessions}", durable=True) for i in range(8)]
        trace = tmp_path / "trace"
        command = [
            tool("strace"),
            "-f",
            "-o",
            trace,
            "-p",
            str(server.pid),
            "-e",
            "fdatasync,fsync",
        ]
        command += ["-e", "inject=fdatasync,fsync:delay_enter=100ms"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
            try:
                if "attached" not in tracer.stderr.readline():
                    pytest.skip("this user can't trace a process")

                def syncs():
                    return trace.read_text().count("= 0")

                for count in range(1, 4):
                    handles[0].copy_index("rows", [1])
                    assert syncs() >= count
                before = syncs()
                with ThreadPoolExecutor(8) as pool:
                    list(pool.map(lambda s: s.copy_index("rows", [1]), handles * 4))
                assert syncs() - before <= 20
            finally:
                tracer.terminate()


def test_a_backup_taken_under_writes_restores(state, tmp_path):
    """The commands of docs/reliability.md."""
    restored = tmp_path / "restored"
    restored.mkdir()
    with ServerProcess("--state-dir", state) as server, kw.connect(server.address) as k:
        s = k.session("job", durable=True)
        count = s.extend("rows", ROWS[:10]) + 10
        statement = f"VACUUM INTO '{restored / 'sessions.db'}'"
        with subprocess.Popen([tool("sqlite3"), state / "sessions.db", statement]) as backup:
            while backup.poll() is None:
                count = s.copy_index("rows", ROWS[count % 40]) + 1
        assert backup.returncode == 0
        s.copy_index("rows", ROWS[count % 40])
    for folder, least in ((restored, 10), (state, count + 1)):
        with opened(folder) as k:
            rows = k.attach("job")["rows"].numpy()
            assert len(rows) >= least
            assert_same(rows, ROWS[np.arange(len(rows)) % 40])
