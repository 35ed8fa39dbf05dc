"""`Session.follow` and `Sessions/Follow`."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1.sessions_pb2 import FollowRequest
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from support.processes import ServerProcess, eventually
from support.ring_model import Model, random_step
from support.stubs import array_of, refused
from support.tools import tool
from support.vulkan import require_device


def listed(follower):
    with kw.timeout(60):
        index, rows = next(follower)
    return index, rows.tolist()


def assert_quiet(follower):
    with pytest.raises(kw.DeadlineExceeded), kw.timeout(0.05):
        next(follower)


def threads_of(pid):
    return len(list(Path(f"/proc/{pid}/task").iterdir()))


def test_it_starts_at_the_end_or_where_it_is_told(s):
    s.extend("t", [0, 1, 2])
    at_end, from_one, ahead = s.follow("t"), s.follow("t", start=1), s.follow("t", 4)
    assert listed(from_one) == (1, [1, 2])
    s.extend("t", [3, 4])
    assert listed(at_end) == listed(from_one) == (3, [3, 4])
    assert listed(ahead) == (4, [4])


def test_it_waits_for_rows_past_the_client_s_own_timeout(server, way):
    with kw.connect(server.address, timeout=0.5) as k, k.session() as s:
        s.accumulator("t", (), "int64")
        follower = s.follow("t")
        threading.Timer(1.2, s.copy_index, ("t", 7)).start()
        assert next(follower)[1].tolist() == [7]


def test_replaced_and_undone_rows_are_not_sent(s):
    s.extend("t", [0, 1])
    follower = s.follow("t")
    s.update("t", [0], [5]), s.copy_index("t", 6, 1), s.truncate("t", 9)
    with pytest.raises(kw.InvalidArgument):
        s.run(lambda p: (p.truncate("t", 0), p.extend("t", [7, 8, 9]), p["t"][p["t"]])[1:])
    assert_quiet(follower)
    s.copy_index("t", 2)
    assert listed(follower) == (2, [2])


def test_it_goes_back_after_a_truncation_and_shows_a_gap(s):
    s.accumulator("t", (), "int64", keep_last=4)
    follower = s.follow("t")
    s.extend("t", [0, 1, 2])
    assert listed(follower) == (0, [0, 1, 2])
    s.run(lambda p: (p.truncate("t", 1), p.extend("t", [5, 6, 7]))[1])
    assert listed(follower) == (1, [5, 6, 7])
    s.extend("t", range(4, 14))
    assert listed(follower) == (10, [10, 11, 12, 13])


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.slow)])
@pytest.mark.parametrize("keep_last", [None, 7])
def test_a_mirror_comes_to_equal_the_model(k, s, rng, keep_last, device):
    """The follower is far behind at times, and has missed more truncations than are remembered."""
    require_device(k, device)
    model, mirror = Model((2,), "int32", keep_last), {}
    s.accumulator("t", 2, "int32", keep_last=keep_last, device=device)
    follower = s.follow("t")
    for mark, steps in enumerate([1, 3, 10, 3, 300, 10, 1], 1000):
        assert_quiet(follower)
        for _ in range(steps):
            method, arguments = random_step(rng, model)
            if method in ("extend", "truncate"):
                getattr(model, method)(*arguments), getattr(s, method)("t", *arguments)
        for _ in range(40 if steps > 100 else 0):
            model.extend([model.zero] * 2), s.extend("t", [model.zero] * 2)
            model.truncate(model.end - 1), s.truncate("t", model.end)
        last = model.copy_index(row := np.full(2, mark, np.int32))
        s.copy_index("t", row)
        while mirror.get(last) != [mark, mark]:
            index, rows = listed(follower)
            mirror = {at: row for at, row in mirror.items() if at < index}
            mirror |= dict(enumerate(rows, index))
        assert [mirror[at] for at in range(model.first_index, model.end)] == model.array().tolist()


@pytest.mark.parametrize(
    "end",
    [
        lambda s: s.drop("t"),
        lambda s: s.put([1, 2, 3], "t"),
        lambda s: s.delete(),
    ],
)
def test_the_tensor_s_end_is_not_found(s, end):
    s.extend("t", [0])
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(listed, s.follow("t"))
        end(s)
        with pytest.raises(kw.NotFound):
            waiting.result()


def test_bad_arguments(s):
    s.put(1, "scalar"), s.extend("t", [0])
    with pytest.raises(kw.NotFound, match="no tensor named 'u'"):
        s.follow("u")
    with pytest.raises(kw.InvalidArgument, match="rank 0"):
        s.follow("scalar")
    with pytest.raises(kw.InvalidArgument, match="negative"):
        s.follow("t", -1)


def test_closing_ends_a_wait_and_ctrl_c_loses_nothing(s):
    s.extend("t", [0])
    follower = s.follow("t")
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        next(follower)
    s.copy_index("t", 1)
    assert next(follower)[0] == 1
    threading.Timer(0.1, follower.close).start()
    assert list(follower) == []


@pytest.mark.slow
@pytest.mark.parametrize("end", ["kill", "stop"])
def test_it_resumes_after_a_restart_with_a_truncation_that_it_missed(tmp_path, way, end):
    flags = "--state-dir", tmp_path / "state", "--listen", f"unix:{tmp_path}/s"
    with (
        ServerProcess(*flags) as first,
        kw.connect(first.address) as k,
        ThreadPoolExecutor() as pool,
    ):
        s = k.session("stored", durable=True)
        s.extend("t", [0, 1, 2])
        waiting = pool.submit(listed, s.follow("t"))
        getattr(first, end)()
        with ServerProcess(*flags[:2]) as elsewhere, kw.connect(elsewhere.address) as other:
            other.attach("stored").truncate("t", 1)
            other.attach("stored").extend("t", [5, 6, 7])
        with ServerProcess(*flags):
            assert waiting.result() == (1, [5, 6, 7])


@pytest.mark.slow
@pytest.mark.parametrize(("count", "row_bytes"), [(300, 1 << 18), (12, 4 << 20)])
@pytest.mark.parametrize("suspended", [False, True])
def test_followers_that_stop_reading_hold_up_nobody(count, row_bytes, suspended):
    script = """if True:
        import sys, kernelwire as kw
        s = kw.connect(sys.argv[1], shared_memory=False).attach(sys.argv[2])
        followers = [s.follow("t") for _ in range(int(sys.argv[3]))]
        print(flush=True)
        sys.stdin.read()
    """
    with (
        ServerProcess("--memory-limit", "64MiB") as server,
        kw.connect(server.address, timeout=60, shared_memory=False) as k,
        contextlib.ExitStack() as stack,
    ):
        s = k.session()
        s.accumulator("t", row_bytes, "uint8", keep_last=4)
        command = [sys.executable, "-c", script, server.address, s.id, str(count)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        stalled = stack.enter_context(subprocess.Popen(command, **pipes))
        stack.callback(stalled.kill)
        assert stalled.stdout.readline()
        if suspended:
            stalled.send_signal(signal.SIGSTOP)
        with s.follow("t") as follower, kw.timeout(25):
            for at in range(30):
                s.copy_index("t", np.full(row_bytes, at, np.uint8))
                index, rows = next(follower)
                assert (index, rows[0, 0]) == (at, at)
        eventually(lambda: threads_of(server.pid) < 150)


@pytest.mark.slow
def test_a_thousand_followers_hold_no_thread_each():
    with (
        ServerProcess() as server,
        kw.connect(server.address) as k,
        grpc.insecure_channel(server.address) as channel,
    ):
        s, streams = k.session(), []
        s.accumulator("t", (), "int64")
        for _ in range(1000):
            streams.append(
                SessionsStub(channel).Follow(FollowRequest(session=s.id, name="t", raw=True))
            )
            assert next(streams[-1]).index == 0
        s.copy_index("t", 7)
        assert all(array_of(next(stream).rows) == [7] for stream in streams)
        eventually(lambda: threads_of(server.pid) < 50)
        s.drop("t")
        for stream in streams:
            with refused("NOT_FOUND", "no tensor named 't'"):
                next(stream)


def test_awaited_followers_leave_room_for_other_calls(server, way):
    async def first_block(follower):
        async with follower:
            async for index, rows in follower:
                return index, rows.tolist()

    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            await s.extend("t", [0])
            followers = [s.follow("t") for _ in range(70)]
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(followers[0]), 0.05)
            blocks = asyncio.gather(*map(first_block, followers))
            await asyncio.sleep(0.1)
            await s.copy_index("t", 5)
            assert await blocks == [(1, [5])] * 70
            assert await first_block(s.follow("t", 0)) == (0, [0, 5])

    asyncio.run(main())


def test_grpcurl_reads_it(server, s):
    s.extend("t", [[1.5], [2]])
    request = json.dumps({"session": s.id, "name": "t", "start": 1})
    command = [tool("grpcurl"), "-plaintext", "-d", request, server.address]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*command, "kernelwire.v1.Sessions/Follow"], **pipes) as process:
        with contextlib.ExitStack() as stack:
            stack.callback(s.drop, "t")
            first = json.loads("".join(iter(process.stdout.readline, "}\n")) + "}")
        assert (first["index"], first["rows"]["floats"]) == ("1", [2])
        assert "NotFound" in process.stdout.read()


@pytest.mark.slow
@pytest.mark.parametrize("shared_memory", [True, False])
def test_rows_that_are_too_large_for_a_message(server, rng, shared_memory):
    """A learner publishes its weights, and turns the ring while a row is on its way."""
    weights = rng.integers(1 << 30, size=(3, 6_000_001), dtype=np.int32)
    with kw.connect(server.address, shared_memory=shared_memory) as k, k.session() as s:
        s.accumulator("weights", weights.shape, weights.dtype, keep_last=1)
        follower = s.follow("weights")
        publisher = threading.Thread(
            target=lambda: [s.copy_index("weights", weights + n) for n in range(6)]
        )
        publisher.start()
        for index, (row,) in follower:
            assert (row == weights + index).all()
            if index == 5:
                break
        publisher.join()
        assert next(s.follow("weights", start=0))[0] == 5
