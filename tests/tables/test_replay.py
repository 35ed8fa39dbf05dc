"""Tables that are rings: declaring them, appending, and sampling single rows."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats

import kernelwire as kw
from kernelwire_server import serve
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
@pytest.mark.parametrize(("size", "count"), [(7, 200_000), (5000, 16), (40_000, 200_000)])
def test_the_distribution(server, rng, prioritized, size, count):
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
        (lambda t: t.append(ROW, -1), "priorities has -1"),
        (lambda t: t.append(ROW, math.nan), "priorities has nan"),
        (lambda t: t.writer().append(ROW, math.inf), "priority is inf"),
        (lambda t: t.extend(rows([1, 2]), [1, -math.inf]), "priorities has -inf"),
        (lambda t: t.extend(rows([1, 2]), [1, 2, 3]), "each of 2 rows"),
        (lambda t: t.update_priorities([4, 5], [2, math.nan]), "priorities has nan"),
        (lambda t: t.update_priorities([4, 12], [2, 2]), "12, which is no row's key"),
        (lambda t: t.update_priorities([-1], [2]), "no row's key"),
        (lambda t: t.update_priorities([4.0], [2]), "list of integers"),
        (lambda t: t.append({"obs": [1, 2]}), "missing column 'reward'"),
        (lambda t: t.append(ROW | {"done": 1}), "unknown column 'done'"),
        (lambda t: t.append([1, 2]), "must be a dict"),
        (lambda t: t.append(ROW | {"reward": [1, 2]}), "'replay/reward' has rows of shape"),
        (lambda t: t.append(ROW | {"obs": [1, 256]}), "256"),
        (lambda t: t.extend(rows([1, 2]) | {"reward": [1]}), "one number of rows"),
        (lambda t: t.append(ROW | {"obs": np.zeros(2, np.int8)}), "column 'obs' is int8"),
        (lambda t: t.upsert([1], rows([1])), "only a table that is keyed"),
        (lambda t: t.delete([4]), "only a table that is keyed"),
        (lambda t: t.pop(1), "only a table that is a queue"),
        (lambda t: t.sample(1, length=0), "length is 0"),
        (lambda t: t.sample(1, length=9), "past the capacity"),
        (lambda t: t.sample(0), "at least 1"),
        (lambda t: t.sample(1, min_rows=9), "past the capacity"),
    ],
)
def test_a_refusal_changes_nothing(s, replay, call, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        call(replay)
    rings = [s[f"replay/{name}"] for name in (*COLUMNS, ".priority")]
    assert {(ring.first_index, len(ring)) for ring in rings} == {(4, 8)}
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
    assert {name.rpartition("/")[0] for name in s} == {"replay/inner"}


def test_an_old_handle_can_t_write_only_some_columns(s, replay):
    replay.drop()
    wider = s.table("replay", COLUMNS | {"done": ((), "bool")}, capacity=8)
    with pytest.raises(kw.InvalidArgument, match="column 'done' is missing"):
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
        lambda s: s.copy_index("t/a", -1, 10),
        lambda s: s.extend("t/a", [1]),
        lambda s: s.truncate("t/b", 9),
        lambda s: s.put(s["t/b"] * 2, "t/b"),
        lambda s: s.drop("t/b"),
        lambda s: s.drop("t/.columns"),
        lambda s: s.update("t/.priority", [7], [-1]),
        lambda s: s.copy_index("t/.priority", -1, 7),
        lambda s: s.put([1], "t/.sums"),
    ],
)
def test_a_write_that_would_put_it_out_of_step_is_refused(s, stray):
    table = s.table("t", {"a": ((), "int64"), "b": ((), "int64")}, capacity=4)
    table.extend({"a": range(10), "b": range(10)})
    with pytest.raises(kw.InvalidArgument, match="belongs to table 't'"):
        stray(s)
    table.append({"a": 10, "b": 10})
    keys, _, drawn = table.sample(99, prioritized=True)
    assert set(keys) == {7, 8, 9, 10} and (drawn["a"] == keys).all() and (drawn["b"] == keys).all()


def test_a_column_s_rows_can_be_replaced_and_followed(s, replay):
    follower = s.follow("replay/reward")
    s.update("replay/reward", [5], [-5]), s.copy_index("replay/reward", -6, 6)
    assert replay.get([4, 5, 6])["reward"].tolist() == [4, -5, -6]
    replay.append(ROW)
    assert next(follower)[0] == 12
    with pytest.raises(kw.NotFound, match="table 'replay': it has no row with the key 4"):
        replay.get([5, 4])


def test_columns_keep_their_declared_order(s):
    columns = dict.fromkeys(("state", "action", "reward"), ((), "int8"))
    s.table("t", columns, 4).append({"action": 2, "reward": 3, "state": 1})
    backwards = dict(reversed(columns.items()))
    for table, expected in (s.table("t"), [1, 2, 3]), (s.table("t", backwards, 4), [3, 2, 1]):
        assert [each.item() for each in table.sample(1).rows.values()] == expected


def test_numpy_s_float64_numbers_are_taken_as_python_s(s):
    table = s.table("t", {"x": ((), "float32"), "y": (2, "float16")}, 9)
    row = {"x": np.float64(0.1), "y": [np.float64(0.5), np.float64(2)]}
    table.append(row, np.float64(2))
    table.extend({name: [value] for name, value in row.items()})
    with table.writer() as w:
        w.append(row)
    np.testing.assert_equal(table.get(range(3)), {"x": [np.float32(0.1)] * 3, "y": [[0.5, 2]] * 3})
    with pytest.raises(kw.InvalidArgument, match=r"column 'x' has the value 1e\+300"):
        table.append(row | {"x": np.float64(1e300)})


@pytest.mark.parametrize("unit", [1e307, 1e304, 5e-324])
@pytest.mark.parametrize("length", [None, 2])
def test_priorities_at_the_ends_of_the_range(s, unit, length):
    """Their sum overflows in the lowest nodes, or only higher up, or has next to no bits."""
    table, keys = s.table("t", {"x": ((), "int64")}, 40_000), np.arange(36_001)
    table.extend({"x": keys}, 1.0)
    table.update_priorities(keys, keys % 4 * unit)
    batch = table.sample(6000, prioritized=True, seed=1, length=length)
    np.testing.assert_allclose(batch.probabilities, batch.keys % 4 / 54_000)
    seen = np.bincount(batch.keys % 4 + batch.keys // 18_000 * 4, minlength=8)[[1, 2, 3, 5, 6, 7]]
    assert scipy.stats.chisquare(seen, np.array([1, 2, 3, 1, 2, 3]) * 500).pvalue > 1e-4
    table.update_priorities(keys, (keys == 77) * 1e-300)
    assert set(table.sample(9, prioritized=True, length=length).keys) == {77}


@pytest.mark.parametrize("flag", ["memory_limit", "owner_memory_limit"])
def test_a_capacity_that_can_never_fit(flag):
    frames = {"frame": ((84, 84), "uint8")}
    with serve(**{flag: "32MiB"}) as server, kw.connect(server.address) as k, k.session() as s:
        for options in {}, {"queue": True}, {"keyed": True}:
            with pytest.raises(kw.ResourceExhausted, match=f"--{flag.replace('_', '-')} of 32 MiB"):
                s.table("t", frames, 5000, **options)
        assert s.names() == []
        table = s.table("t", frames, 4000)
        for _ in range(100):
            table.extend({"frame": np.ones((100, 84, 84), np.uint8)})


@pytest.mark.slow
@pytest.mark.parametrize("durable", [False, True])
def test_updating_every_priority_takes_little_memory(tmp_path, durable):
    rows, options = 300_000, {"memory_limit": "24MiB", "state_dir": tmp_path}
    with serve(**options) as server, kw.connect(server.address) as k:
        table = k.session("s", durable=durable).table("t", {"x": ((), "int8")}, rows)
        for first in 1001, 2002:
            table.extend({"x": np.zeros(rows if first == 1001 else 1, np.int8)})
            table.extend({"x": np.zeros(1001 if first == 1001 else 1000, np.int8)})
            keys = np.arange(first, first + rows)
            table.update_priorities(keys, keys % 3)
            batch = table.sample(100, prioritized=True)
            np.testing.assert_allclose(batch.probabilities, batch.keys % 3 / rows)
    with serve(**options) as server, kw.connect(server.address) as k:
        for table in [k.attach(id).table("t") for id in k.sessions()]:
            batch = table.sample(100, prioritized=True)
            np.testing.assert_allclose(batch.probabilities, batch.keys % 3 / rows)
        assert len(k.sessions()) == durable


def test_in_a_function_a_call_is_a_step(k, s, replay):
    @kw.function
    def log_and_draw(p, reward):
        key = replay.append({"obs": [0, 0], "reward": reward}, priority=reward)
        replay.update_priorities(key - 1, 0)
        batch = replay.sample(64, prioritized=True)
        return key, batch.keys, replay.get(batch.keys)["reward"] - batch.rows["reward"]

    keys, draws, gaps = zip(*(s.run(log_and_draw, np.float32(n)) for n in (1, 2, 3)), strict=True)
    assert keys == (12, 13, 14) and not np.any(gaps)
    assert set(draws[2]) == {7, 8, 9, 10, 14}
    with k.session() as other, pytest.raises(kw.InvalidArgument, match="of session"):
        other.run(log_and_draw, np.float32(1))

    def fails_late(p):
        replay.extend(rows(range(70)), 5.0), replay.update_priorities([84], [9])
        return replay.get([999])

    with pytest.raises(kw.NotFound):
        s.run(fails_late)
    assert s["replay/.priority"].numpy().tolist() == [1, 1, 1, 1, 0, 0, 0, 3]


@pytest.mark.parametrize(
    "call",
    [
        len,
        lambda t: t.drop(),
        lambda t: t.pop(1),
        lambda t: t.search("obs", [1, 1], 1),
        lambda t: t.writer().append(ROW),
    ],
)
def test_in_a_function_any_other_call_is_refused(s, replay, call):
    with pytest.raises(kw.InvalidArgument, match="can't be a step of a traced function"):
        s.run(lambda p: call(replay))
    with pytest.raises(kw.InvalidArgument, match="a map body can't use a table"):
        s.run(lambda p: p.map(lambda key: replay.get(key), [4, 5]))
