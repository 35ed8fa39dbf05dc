import asyncio
import time

import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server import serve
from kernelwire_server.service.service import Service
from support.processes import ServerProcess
from support.tensors import assert_same

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize("kind", ["Client", "Session", "RemoteTensor"])
def test_it_has_the_blocking_sdk_s_methods(kind):
    public = {name for name in dir(getattr(kw, kind)) if not name.startswith("_")}
    assert public <= set(dir(getattr(kw.aio, kind)))


def test_operators_sessions_and_programs(server, way):
    async def main():
        async with kw.aio.connect(server.address) as k:
            assert_same(await k.cumsum(X, dim=1), X.cumsum(1))
            assert_same(await k.map(lambda row: k.add(row, 1), X), X + 1)
            assert (await k.empty((2, 3), "int8")).shape == (2, 3)
            async with k.session() as s:
                table = await s.put(X, name="table")
                assert await s.extend("table", X) == 3
                product = await (X @ await table.T)
                assert_same(await product.numpy(), X @ np.vstack([X, X]).T)
                _, ids = await s.run(lambda p, t: p.topk(t[:, 0], 2), table, keep=True)
                assert (await ids.numpy()).tolist() == [2, 5]
                assert (await s.run(lambda p, q: q @ table.T, X)).shape == (3, 6)
                await s.drop("table")
                with pytest.raises(kw.NotFound):
                    await table.numpy()
                assert await (await k.attach(s.id)).names() == []
            assert s.id not in await k.sessions()

    asyncio.run(main())


def test_tasks_share_a_session(server, way):
    async def main():
        k = await kw.aio.connect(server.address)
        async with k, await k.session() as s:
            indices = await asyncio.gather(*(s.copy_index("t", i) for i in range(300)))
            assert (await s["t"].numpy())[indices].tolist() == list(range(300))

    asyncio.run(main())


def test_cancelling_a_task_stops_and_undoes_its_call(server, way):
    square = np.ones((1000, 1000), np.float32)

    def endless(p, xs):
        return p.copy_index("t", 2), p.map(lambda x: (x * square @ square)[0, 0], xs)

    async def main():
        async with kw.aio.connect(server.address, timeout=60) as k, k.session() as s:
            await s.copy_index("t", 1)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(s.run(endless, np.ones(1_000_000, np.float32)), 0.5)
            assert (await s["t"].numpy()).tolist() == [1]

    asyncio.run(main())


def test_small_calls_take_no_worker_thread(server, monkeypatch):
    double = kw.function(lambda p, x: x * 2 + p["t"][0])

    async def calls(k, s):
        assert_same(await k.cumsum(X, 1), X.cumsum(1))
        assert_same((await k.topk(X, 1)).values, X[:, 3:])
        assert await s.copy_index("t", X[0]) + 1 == await s.extend("t", X)
        assert_same(await s.run(double, X), X * 2 + X[0])
        assert_same((await s["t"].numpy())[-3:], X)

    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            await calls(k, s)
            with monkeypatch.context() as patch:
                # A call that finds something to free does take one.
                patch.setattr("kernelwire.process.finalizers.due", lambda: False)
                patch.setattr(k, "_threads", "none to be had")
                await calls(k, s)

    asyncio.run(main())


def test_the_loop_goes_on_while_a_call_waits_for_a_server_that_hangs(way):
    async def main():
        async with kw.aio.connect(server.address) as k:
            await k.add(X, X)
            server.freeze()
            with kw.timeout(0.5):
                call = asyncio.ensure_future(k.add(X, X))
            await asyncio.sleep(0.01)
            assert not call.done()
            with pytest.raises(kw.DeadlineExceeded):
                await call
            server.thaw()
            assert_same(await k.add(X, 1), X + 1)

    with ServerProcess() as server:
        asyncio.run(main())


def test_a_client_has_at_most_64_calls_in_progress_in_any_loop(monkeypatch, way):
    run, running, most = Service.drive, [], []

    def slowly(*arguments):
        running.append(None)
        most.append(len(running))
        time.sleep(0.2)
        running.pop()
        yield from run(*arguments)

    async def burst():
        assert await asyncio.gather(*(k.neg(i) for i in range(150))) == [-i for i in range(150)]

    monkeypatch.setattr(Service, "drive", slowly)
    with serve() as server:
        k = kw.aio.connect(server.address)
        for _ in range(2):
            asyncio.run(burst())
        asyncio.run(k.close())
    assert 1 < max(most) <= 64
