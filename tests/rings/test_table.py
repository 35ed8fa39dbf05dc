"""`Session.table`."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats

import kernelwire as kw
from support.processes import run_script

COLUMNS = {"obs": ((2,), "uint8"), "reward": ((), "float32")}


def rows(keys):
    keys = np.asarray(keys)
    return {"obs": np.stack([keys, keys], -1).astype(np.uint8), "reward": keys.astype(np.float32)}


@pytest.fixture
def replay(s):
    """It holds the keys from 4 to 11."""
    table = s.table("replay", COLUMNS, capacity=8)
    assert table.extend(rows(range(12))) == 0
    return table


def test_a_sample_has_the_rows_of_its_keys(s, replay):
    assert replay.append({"reward": 12, "obs": [12, 12]}, priority=2) == 12
    joined = s.table("replay")
    assert (len(joined), joined.capacity, joined.columns) == (8, 8, replay.columns)
    for prioritized in (False, True):
        batch = joined.sample(500, prioritized)
        assert set(batch.keys) == set(range(5, 13))
        np.testing.assert_equal(batch.rows, rows(batch.keys))
        expected = np.where(batch.keys == 12, 2 / 9, 1 / 9) if prioritized else 1 / 8
        np.testing.assert_allclose(batch.probabilities, expected)


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(("size", "count"), [(7, 200_000), (5000, 16)])
def test_the_distribution(server, rng, prioritized, size, count):
    """Few draws from many rows take another way through the sums."""
    with kw.connect(server.address) as k, k.session() as s:
        table, weights = s.table("t", {"x": ((), "int64")}, size), rng.exponential(size=size + 3)
        weights[5::3] = 0
        table.extend({"x": np.arange(size + 3)}, weights)
        seeds = range(1 if count > size else 1000)
        keys = np.concatenate([table.sample(count, prioritized, seed=n).keys for n in seeds]) - 3
    chances = weights[3:] / weights[3:].sum() if prioritized else np.full(size, 1 / size)
    assert chances[keys].all()
    bins = np.arange(size) * min(size, 50) // size
    seen, expected = np.bincount(bins[keys]), np.bincount(bins, chances) * len(keys)
    assert scipy.stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-4


def test_a_seed_repeats_and_none_does_not(replay):
    draws = [replay.sample(64, seed=seed).keys.tolist() for seed in (1, 1, 2, None, None)]
    assert draws[0] == draws[1] and len(set(map(tuple, draws))) == 4


def test_forgotten_keys_are_skipped(s, replay):
    replay.update_priorities([4, 0, 6, 6, 3], [5, 9, 7, 2, 9])
    replay.update_priorities(np.array([1, 2], np.uint8), 0)
    replay.update_priorities([], [])
    assert s["replay/.priority"].numpy().tolist() == [5, 1, 2, 1, 1, 1, 1, 1]


ROW = {"obs": [1, 2], "reward": 1}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.append(ROW, -1), "priority is -1"),
        (lambda t: t.append(ROW, math.nan), "priority is nan"),
        (lambda t: t.writer().append(ROW, math.inf), "priority is inf"),
        (lambda t: t.extend(rows([1, 2]), [1, -math.inf]), "priorities has -inf"),
        (lambda t: t.extend(rows([1, 2]), [1, 2, 3]), "each of 2 rows"),
        (lambda t: t.update_priorities([4, 5], [2, math.nan]), "priorities has nan"),
        (lambda t: t.update_priorities([4, 12], [2, 2]), "index 12 names no row"),
        (lambda t: t.update_priorities([-1], [2]), "no row's key"),
        (lambda t: t.update_priorities([4.0], [2]), "list of integers"),
        (lambda t: t.append({"obs": [1, 2]}), "missing column 'reward'"),
        (lambda t: t.append(ROW | {"done": 1}), "unknown column 'done'"),
        (lambda t: t.append([1, 2]), "must be a dict"),
        (lambda t: t.append(ROW | {"reward": [1, 2]}), "'replay/reward' has rows of shape"),
        (lambda t: t.append(ROW | {"obs": [1, 256]}), "256"),
        (lambda t: t.extend(rows([1, 2]) | {"reward": [1]}), "one number of rows"),
        (lambda t: t.sample(0), "at least 1"),
        (lambda t: t.sample(1, min_rows=9), "past the capacity"),
    ],
)
def test_a_refusal_changes_nothing(s, replay, call, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        call(replay)
    assert {(s[name].first_index, len(s[name])) for name in s if "columns" not in name} == {(4, 8)}
    assert (s["replay/.priority"].numpy() == 1).all()


def test_priorities_that_are_all_zero(replay):
    replay.update_priorities(range(12), 0)
    with pytest.raises(kw.InvalidArgument, match="table 'replay': its priorities are all zero"):
        replay.sample(1, prioritized=True)
    assert len(replay.sample(3).keys) == 3


def test_declaring_joining_and_dropping(s, replay):
    s.table("replay/inner", {"x": (1, "bool")}, 2)
    assert len(s.table("replay", COLUMNS, capacity=8)) == 8
    for columns, capacity in [(COLUMNS, 9), ({"obs": COLUMNS["obs"]}, 8)]:
        with pytest.raises(kw.InvalidArgument, match="ask for the same"):
            s.table("replay", columns, capacity)
    for columns, capacity in [(COLUMNS, None), ({}, 1), ({"a/b": (1, "bool")}, 1), ({"a": 1}, 1)]:
        with pytest.raises(kw.InvalidArgument):
            s.table("new", columns, capacity)
    replay.drop()
    for call in (lambda: s.table("replay"), lambda: replay.append(ROW), lambda: replay.sample(1)):
        with pytest.raises(kw.NotFound):
            call()
    assert s.names() == [f"replay/inner/{name}" for name in (".columns", ".priority", "x")]


def test_an_old_handle_can_t_write_only_some_columns(s, replay):
    replay.drop()
    wider = s.table("replay", COLUMNS | {"done": ((), "bool")}, capacity=8)
    with pytest.raises(kw.InvalidArgument, match="other columns"):
        replay.append(ROW)
    assert len(wider) == 0


def test_only_one_of_two_different_declarations_wins(s):
    with ThreadPoolExecutor(2) as pool:
        for name in "abcdefgh":
            jobs = [pool.submit(s.table, name, {column: ((), "bool")}, 2) for column in "xy"]
            (error,) = [job.exception() for job in jobs if job.exception()]
            assert "ask for the same" in str(error)


def test_another_ring_under_its_name_is_no_column(s, replay):
    s.accumulator("replay/loss", (), "float32", keep_last=3)
    assert s.table("replay").columns == replay.columns


def test_a_sample_waits_for_min_rows_until_the_timeout(server, s):
    table = s.table("t", COLUMNS, capacity=8)
    with kw.connect(server.address, timeout=1) as hasty:
        joined = hasty.attach(s.id).table("t")
        with pytest.raises(kw.DeadlineExceeded, match=r"min_rows \(1\)"):
            joined.sample(1, prioritized=True)
    table.extend(rows([0, 1]))
    with pytest.raises(kw.DeadlineExceeded, match=r"min_rows \(3\)"), kw.timeout(1):
        table.sample(1, min_rows=3)
    (later := threading.Timer(0.1, table.extend, [rows([2])])).start()
    assert set(table.sample(100, min_rows=3).keys) == {0, 1, 2}
    later.join()


@pytest.mark.slow
def test_columns_stay_together_under_many_processes(server):
    script = """
        import sys, kernelwire as kw
        s, who = kw.connect(sys.argv[1]).attach(sys.argv[2]), int(sys.argv[3])
        table = s.table("t", {"a": ((), "int64"), "b": ((2,), "float64")}, capacity=500)
        with table.writer() as w:
            for n in range(who, 4000, 4):
                (w if who % 2 else table).append({"a": n, "b": [n, -n]}, priority=n)
    """
    with kw.connect(server.address) as k, k.session() as s, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda who: run_script(script, server.address, s.id, who), range(4)))
        a, b, priority = (s[f"t/{name}"].numpy() for name in ("a", "b", ".priority"))
        assert s["t/a"].first_index == 3500 and len(set(a)) == 500
        assert (b == a[:, None] * [1, -1]).all() and (priority == a).all()


def test_awaited(server):
    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            table = await s.table("t", COLUMNS, capacity=8)
            waiting = asyncio.create_task(table.sample(50, min_rows=4))
            assert (await table.extend(rows([0, 1])), await table.append(rows(2))) == (0, 2)
            async with table.writer() as w:
                await w.append(rows(3), priority=0)
            assert set((await waiting).keys) == {0, 1, 2, 3}
            await table.update_priorities([0, 1], [0, 0])
            assert set((await table.sample(9, prioritized=True)).keys) == {2} and len(table) == 4

    asyncio.run(main())


@pytest.mark.parametrize(
    "stray",
    [
        lambda s: s.copy_index("t/a", -1),
        lambda s: s.truncate("t/b", 9),
        lambda s: s.put(s["t/b"] * 2, "t/b"),
    ],
)
def test_columns_that_are_out_of_step_are_never_paired(s, stray):
    table = s.table("t", {"a": ((), "int64"), "b": ((), "int64")}, capacity=4)
    table.extend({"a": range(10), "b": range(10)})
    stray(s)
    for use in (
        lambda: table.append({"a": 10, "b": 10}),
        lambda: table.sample(1),
        lambda: table.sample(1, prioritized=True),
    ):
        with pytest.raises(kw.InvalidArgument, match="table 't': its columns hold different rows"):
            use()
