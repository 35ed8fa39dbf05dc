"""Windows of consecutive rows of one episode."""

import asyncio
import threading

import numpy as np
import pytest
import scipy.stats

import kernelwire as kw

COLUMNS = {"episode": ((), "int64"), "step": ((), "int64")}


def play(table, rng, turns):
    """Three writers take turns with each other, and with whole episodes and lone rows."""
    writers, episodes = [table.writer() for _ in range(3)], iter(range(3, 10**6))
    places = [[episode, 0] for episode in range(3)]
    for _ in range(turns):
        who, count = rng.integers(5), rng.choice([1, 1, 2, 3, 9, 70])
        priorities = rng.exponential(size=count) * (rng.random(count) < 0.8)
        if who == 3:
            table.extend({"episode": [next(episodes)] * count, "step": range(count)}, priorities)
        elif who == 4:
            table.append({"episode": next(episodes), "step": 0})
        else:
            for priority in priorities:
                writers[who].append(dict(zip(COLUMNS, places[who], strict=True)), priority)
                places[who][1] += 1
                if who and rng.random() < 0.1:  # The first writer's episode never ends.
                    writers[who].end_episode()
                    places[who] = [next(episodes), 0]
            writers[who].flush()


@pytest.mark.parametrize("capacity", [30, 300, 100_000])
def test_the_distribution_of_windows(s, rng, capacity):
    table = s.table("t", COLUMNS, capacity)
    play(table, rng, 150)
    table.extend({"episode": [-1] * 12, "step": range(12)})
    episode, step, priority = (s[f"t/{name}"].numpy() for name in (*COLUMNS, ".priority"))
    held, first = set(zip(episode, step, strict=True)), s["t/step"].first_index
    for length in 1, 2, 4, 11:
        can_end = np.array(
            [(e, n - length + 1) in held for e, n in zip(episode, step, strict=True)]
        )
        for prioritized in False, True:
            chances = can_end * (priority if prioritized else 1.0)
            chances /= chances.sum()
            keys, probabilities, rows = table.sample(
                40_000, prioritized, length=length, seed=length
            )
            last = keys - first
            assert (rows["episode"] == episode[last, None]).all()
            assert (rows["step"] == step[last, None] + np.arange(1 - length, 1)).all()
            np.testing.assert_allclose(probabilities, chances[last])
            bins = np.searchsorted(np.linspace(0, 1, 21)[1:-1], np.cumsum(chances) - chances / 2)
            seen, expected = (
                np.bincount(*each, 20) for each in ((bins[last], None), (bins, chances))
            )
            used = expected > 0
            assert scipy.stats.chisquare(seen[used], expected[used] * len(keys)).pvalue > 1e-5


def test_a_sample_waits_for_a_window(s):
    table = s.table("t", COLUMNS, 8)
    for step in range(5):
        table.append({"episode": step, "step": 0})
    with pytest.raises(kw.DeadlineExceeded, match="a window of 2"), kw.timeout(0.2):
        table.sample(1, length=2)
    (later := threading.Timer(0.1, table.extend, [{"episode": [5, 5], "step": [0, 1]}])).start()
    assert table.sample(3, length=2).rows["step"].tolist() == [[0, 1]] * 3
    later.join()
    table.update_priorities([6], [0])
    with pytest.raises(kw.InvalidArgument, match="all zero"):
        table.sample(1, prioritized=True, length=2)


def test_awaited(server):
    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            table = await s.table("t", COLUMNS, capacity=8)
            async with table.writer() as w:
                for episode, step in (0, 0), (1, 0), (1, 1), (2, 0):
                    if step == 0:
                        await w.end_episode()
                    await w.append({"episode": episode, "step": step})
            assert set((await table.sample(50, length=2)).keys) == {2}
            assert await s.run(lambda p: table.get(2)["episode"]) == 1

    asyncio.run(main())
