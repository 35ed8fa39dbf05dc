import asyncio

import numpy as np
import pytest

import kernelwire as kw
from support.tensors import assert_same

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize("kind", ["Client", "Session", "RemoteTensor"])
def test_it_has_the_blocking_sdk_s_methods(kind):
    public = {name for name in dir(getattr(kw, kind)) if not name.startswith("_")}
    assert public <= set(dir(getattr(kw.aio, kind)))


def test_operators_sessions_and_programs(server):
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


def test_tasks_share_a_session(server):
    async def main():
        k = await kw.aio.connect(server.address)
        async with k, await k.session() as s:
            indices = await asyncio.gather(*(s.copy_index("t", i) for i in range(300)))
            assert (await s["t"].numpy())[indices].tolist() == list(range(300))

    asyncio.run(main())


def test_cancelling_a_task_stops_and_undoes_its_call(server):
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
