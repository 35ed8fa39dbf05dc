"""`Session.writer`."""

import asyncio
import os
import signal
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

        os.kill(server.pid, signal.SIGSTOP)
        (thread := threading.Thread(target=write)).start()
        eventually(lambda: len(given) >= 4)
        thread.join(0.3)
        ahead = len(given)
        with pytest.raises(kw.DeadlineExceeded, match="still sending"), kw.timeout(0.05):
            w.flush()
        os.kill(server.pid, signal.SIGCONT)
        thread.join()
        w.flush()
        assert (ahead, len(s["t"])) == (4, 40)


@pytest.mark.slow
@pytest.mark.parametrize("end", ["write()", "write(), k.close()", "atexit.register(write)"])
def test_rows_land_or_their_loss_is_told_if_the_program_just_ends(server, end):
    script = f"""
        import atexit, logging, sys, kernelwire as kw
        logging.basicConfig(stream=sys.stdout)
        k = kw.connect(sys.argv[1])
        w = k.attach(sys.argv[2]).writer("t")
        def write():
            try:
                for row in [*range(100), [1, 2]]:
                    w.append(row)
            except kw.InvalidArgument as error:
                print(error)
        {end}
    """
    with kw.connect(server.address) as k, k.session() as s:
        (logged,) = run_script(script, server.address, s.id)
        assert "first 100 rows landed" in logged and len(s["t"]) == 100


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
