"""`Session.writer`."""

import asyncio
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import kernelwire as kw
from support.processes import ServerProcess, eventually, run_script
from support.tensors import assert_same


def test_rows_land_in_order_as_they_were_when_given(s):
    row = np.zeros(100, np.int32)
    with s.writer("t") as w:
        for at in range(20_000):
            row[:] = at
            w.append(row)
    assert w.landed == 20_000
    assert (s["t"].numpy() == np.arange(20_000)[:, None]).all()
    with pytest.raises(kw.FailedPrecondition, match="closed"):
        w.append(row)


def test_a_lone_row_lands_without_a_flush(s):
    w = s.writer("t")
    for count in (1, 2):
        w.append([1.5])
        eventually(lambda: "t" in s and len(s["t"]) == count)  # noqa: B023


def test_deleting_its_session_is_no_loss(k):
    with k.session() as s:
        (w := s.writer("t")).append(1)
    w.close()
    assert w.landed == 1


@pytest.mark.parametrize(
    ("dtype", "rows"),
    [
        ("float16", [1, 2.5, True, np.float16(3), torch.tensor(4).half()]),
        ("uint64", [1, 2**64 - 1, np.uint64(7)]),
        ("bfloat16", [[1, 2], (0.5, 3), torch.ones(2, dtype=torch.bfloat16), range(2)]),
        ("int32", [np.arange(4, dtype=">i4"), np.arange(8, dtype=np.int32)[::-2]]),
        (None, [[1.5, 2], [3, 4]]),
    ],
)
def test_it_takes_what_copy_index_takes(s, dtype, rows):
    for name in ("one by one", "batched") if dtype else ():
        s.accumulator(name, np.shape(rows[0]), dtype)
    with s.writer("batched") as w:
        for row in rows:
            w.append(row)
            s.copy_index("one by one", row)
    assert_same(s["batched"].numpy(), s["one by one"].numpy())


def test_an_error_says_which_rows_landed_and_stops_the_writer(s):
    with s.writer("t") as w:
        for row in ([1, 2], [3, 4], [5, 6, 7]):
            w.append(row)
        with pytest.raises(kw.InvalidArgument, match=r"rows of shape \[3\].*first 2 rows landed"):
            w.flush()
        with pytest.raises(kw.InvalidArgument, match="first 2 rows landed"):
            w.append([8, 9])
    assert (w.landed, s["t"].numpy().tolist()) == (2, [[1, 2], [3, 4]])


def test_an_error_surfaces_at_exit_but_never_hides_another(s):
    s.accumulator("t", 2, "int64")
    with pytest.raises(kw.InvalidArgument, match="first 0 rows landed"), s.writer("t") as w:
        w.append([1])
    with pytest.raises(ZeroDivisionError) as caught, s.writer("t") as w:
        w.append([1, 2]), w.append([1]), 1 / 0
    assert "first 1 rows landed" in caught.value.__notes__[0]


def test_what_is_no_tensor_is_refused_at_once_and_loses_nothing(s):
    with s.writer("t") as w:
        w.append(1)
        for row in ("text", np.array(None), 2**70):
            with pytest.raises(kw.InvalidArgument, match=r"^row "):
                w.append(row)
        w.append(2)
    assert s["t"].numpy().tolist() == [1, 2]


def test_threads_may_share_it(s):
    with s.writer("t") as w, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda who: [w.append(np.array([who, n])) for n in range(3000)], range(4)))
    rows = s["t"].numpy()
    for who in range(4):
        assert rows[rows[:, 0] == who, 1].tolist() == list(range(3000))


def test_it_blocks_when_too_far_ahead():
    with ServerProcess() as server, kw.connect(server.address) as k, k.session() as s:
        given, w = [], s.writer("t")

        def write():
            for _ in range(40):
                given.append(w.append(np.ones(1 << 20, np.uint8)))

        server.freeze()
        (thread := threading.Thread(target=write)).start()
        eventually(lambda: len(given) >= 4)
        thread.join(0.3)
        ahead = len(given)
        with pytest.raises(kw.DeadlineExceeded, match="still sending"), kw.timeout(0.05):
            w.flush()
        server.thaw()
        thread.join()
        w.flush()
        assert (ahead, len(s["t"])) == (4, 40)


ENDINGS = """
    import asyncio, atexit, multiprocessing, sys, threading, time, kernelwire as kw

    def write(name, last):
        s = kw.connect(sys.argv[1]).attach(sys.argv[2])
        w = s.writer(name)
        for row in [*range(100), last]:
            w.append(row)
        return s, w

    def in_a_table(last):
        table = kw.connect(sys.argv[1]).attach(sys.argv[2]).table("t", {"x": ((), "int64")}, 200)
        w = table.writer()
        for row in [*range(100), last]:
            w.append({"x": row})

    async def awaited(last):
        async with kw.aio.connect(sys.argv[1]) as k:
            w = (await k.attach(sys.argv[2])).writer("t/x")
            for row in [*range(100), last]:
                await w.append(row)

    def on_a_thread(last):
        wait = threading.main_thread().join
        threading.Thread(target=lambda: (wait(), write("t/x", last))).start()

    def in_a_child(work, *arguments):
        (child := multiprocessing.get_context("fork").Process(target=work, args=arguments)).start()
        child.join()
        sys.exit(child.exitcode)

    def outlive_the_others():
        while sum(each.is_alive() and not each.daemon for each in threading.enumerate()) > 1:
            threading.Event().wait(0.01)

    class Late:
        def __init__(self, last):
            self.w, self.last = write("t/x", 99)[1], last

        def __del__(self):
            self.w.append(self.last)

    atexit.register(print, "other handlers ran")
"""


def run_to_its_end(script, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.slow
@pytest.mark.parametrize(
    "end",
    [
        "write('t/x', last)",
        "in_a_table(last)",
        "asyncio.run(awaited(last))",
        "on_a_thread(last)",
        "in_a_child(write, 't/x', last)",
        "in_a_child(on_a_thread, last)",
        "atexit.register(write, 't/x', last)",
        "late = Late(last)",
        "atexit.register(lambda: setattr(sys, 'stderr', sys.__stderr__)); write('t/x', last)",
        "write('t/x', last); threading.Thread(target=outlive_the_others).start()",
    ],
)
def test_at_exit_the_rows_land_or_the_process_fails(server, end):
    with kw.connect(server.address) as k, k.session() as good, k.session() as bad:
        with ThreadPoolExecutor() as pool:
            landed, lost = pool.map(
                lambda s, last: run_to_its_end(
                    f"{ENDINGS}\n    last = {last}\n    {end}", server.address, s.id
                ),
                (good, bad),
                (100, [1, 2]),
            )
        assert (landed.returncode, landed.stderr) == (0, "")
        assert good["t/x"].numpy()[[0, 99, -1]].tolist() == [0, 99, 100]
        assert lost.returncode == 120 and "a writer lost rows: InvalidArgument" in lost.stderr
        assert f"first {len(good['t/x']) - 1} rows landed" in lost.stderr
        assert landed.stdout == lost.stdout == "other handlers ran\n"


@pytest.mark.slow
def test_the_rows_of_a_pool_s_workers_land_though_it_terminates_them(server):
    script = """
        import multiprocessing, sys, kernelwire as kw

        def connect():
            global w
            w = kw.connect(sys.argv[1]).attach(sys.argv[2]).writer("t")

        def append(row):
            w.append(row)

        with multiprocessing.get_context("fork").Pool(2, connect) as pool:
            pool.map(append, range(1000))
    """
    with kw.connect(server.address) as k, k.session() as s:
        run_script(script, server.address, s.id)
        assert sorted(s["t"].numpy()) == list(range(1000))


@pytest.mark.slow
def test_a_loss_that_was_raised_and_a_daemon_that_writes_on_leave_the_exit_alone(server):
    script = f"""{ENDINGS}
    s, w = write("t", 100)
    try:
        write("failed", [1, 2])[1].flush()
    except kw.InvalidArgument:
        threading.Thread(target=lambda: [w.append(0) for _ in iter(int, 1)], daemon=True).start()
    """
    with kw.connect(server.address) as k, k.session() as s:
        assert run_script(script, server.address, s.id) == ["other handlers ran"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "handler", ["raise KeyboardInterrupt", "w.flush(); raise KeyboardInterrupt"]
)
def test_ctrl_c_at_any_moment_loses_and_doubles_no_row(server, handler):
    script = f"""
        import random, signal, sys, kernelwire as kw

        def ctrl_c(*_):
            {handler}

        signal.signal(signal.SIGALRM, ctrl_c)
        random.seed(0)
        with kw.connect(sys.argv[1], timeout=30) as k, k.session() as s:
            row, doubtful = 0, set()
            for turn in range(400):
                w = s.writer("t")
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 0.001))
                    while True:
                        w.append(row)
                        row += 1
                        if turn % 3 == 1:
                            w.flush()
                        elif turn % 3 == 2:
                            w.close()
                            w = s.writer("t")
                except KeyboardInterrupt:
                    doubtful.add(row)
                    row += 1
                if turn % 3 < 2:
                    w.append(row)
                    row += 1
                w.close()
            rows = s["t"].numpy().tolist()
            print(rows == sorted(set(rows)), set(rows) | doubtful == set(range(row)))
    """
    assert run_script(script, server.address) == ["True True"]


def test_a_forked_child_can_t_append(server, s):
    script = """
        import os, sys, kernelwire as kw
        with kw.connect(sys.argv[1]).attach(sys.argv[2]).writer("t") as w:
            w.append(1)
            if not os.fork():
                try:
                    w.append(2)
                except kw.FailedPrecondition:
                    print("refused", flush=True)
                os._exit(0)
            os.wait()
    """
    assert run_script(script, server.address, s.id) == ["refused"]
    assert s["t"].numpy().tolist() == [1]


def test_awaited(server):
    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            await s.accumulator("t", 100_000, "int32", keep_last=30)
            async with s.writer("t") as w:
                for at in range(50):
                    await w.append(np.full(100_000, at, np.int32))
            await s.truncate("t", 23)
            await s.update("t", [21], np.zeros((1, 100_000), np.int32))
            return w.landed, (await s["t"].numpy())[:, -1].tolist()

    assert asyncio.run(main()) == (50, [20, 0, 22])
