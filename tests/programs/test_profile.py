import asyncio

import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server import local
from support.vulkan import require_device

X = np.ones((64, 64), np.float32)


@kw.function
def steps(p, x):
    return p.map(lambda row: row.cumsum(0), (x @ x.T).softmax(0)).sum()


def check(total, profile):
    assert float(total) == pytest.approx(64 * 65 / 2)
    names = [each.step for each in profile.steps]
    assert names[:2] == ["step 1 (matmul)", "step 2 (softmax)"]
    assert "step 3 (map): step 0 (cumsum)" in names
    assert list(profile.by_operator().values()) == sorted(profile.by_operator().values())[::-1]
    assert min(each.seconds for each in profile.steps) > 0
    header, *rows, last = str(profile).splitlines()
    assert {row.split()[0] for row in rows} == {"matmul", "softmax", "cumsum", "map", "sum"}
    assert header.startswith("operator") and last.endswith("100%")


def test_every_runner_gives_one(server, k, s):
    async def awaited():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            total, profile = await s.run(steps, X, keep=True, profile=True)
            return await total.numpy(), profile

    for runner in k, s, local:
        runner.run(steps, X)
        check(*runner.run(steps, X, profile=True))
    check(*s.run(steps, X, keep=True, profile=True))
    check(*asyncio.run(awaited()))


def test_on_vulkan(k, s):
    require_device(k, "vulkan")
    check(*s.run(steps, s.put(X, device="vulkan"), profile=True))
