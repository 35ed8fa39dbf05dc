"""A sharded table means what one server's does."""

import asyncio
import pickle
import threading

import numpy as np
import pytest

import kernelwire as kw
from ray_nodes import stored
from support.processes import eventually

pytestmark = pytest.mark.ray

DOCS = {"vector": ((8,), "float32"), "year": ((), "int16")}
NUMBERS = {"n": ((), "int64")}


@pytest.fixture
def one(server):
    with kw.connect(server.address) as k, k.session() as s:
        yield s


def documents(rng, count):
    return {
        "vector": rng.standard_normal((count, 8), np.float32),
        "year": rng.integers(2000, 2030, count, np.int16),
    }


def held(cluster, name):
    return np.sort(np.concatenate([each for shard in stored(cluster, name, "n") for each in shard]))


def test_a_keyed_table_follows_a_dict(cluster, rng):
    table, model = cluster.table("t", NUMBERS, keyed=True), {}
    for _ in range(150):
        keys = rng.integers(-40, 40, rng.integers(0, 30)) * 2**57
        if rng.random() < 0.6:
            table.upsert(keys, {"n": (values := rng.integers(0, 1000, len(keys)))})
            model.update(zip(keys.tolist(), values.tolist(), strict=True))
        else:
            table.delete(keys)
            model = {key: value for key, value in model.items() if key not in keys}
        asked = rng.choice([*model], 20).tolist() if model else []
        assert table.get(asked)["n"].tolist() == [model[key] for key in asked]
        assert len(table) == len(model)


def test_keys_as_users_hold_them(cluster):
    table = cluster.table("t", NUMBERS, keyed=True)
    table.upsert(5, {"n": 50})
    table.upsert(np.arange(20, dtype=np.uint8)[::-2], {"n": range(10)})
    table.upsert(np.array([100, 101], ">i4"), {"n": [1, 2]})
    table.delete({19, 17})
    assert (table.get(5)["n"].shape, table.get(np.int16(15))["n"], len(table)) == ((), 2, 10)
    assert table.get(range(100, 102))["n"].tolist() == [1, 2]


@pytest.mark.parametrize("metric", ["dot", "cosine", " L2"])
@pytest.mark.parametrize("k", [0, 1, 10, 2000])
def test_a_search_equals_one_server_s(cluster, one, rng, metric, k):
    keys, rows = rng.permutation(10**6)[:1000], documents(rng, 1000)
    rows["vector"][3] = np.nan
    tables = [each.table("docs", DOCS, keyed=True) for each in (cluster, one)]
    for table in tables:
        table.upsert(keys, rows)
    filters = (
        None,
        lambda row: (row["year"] >= 2028) & (row[".key"] % 2 == 0),
        lambda row: row["year"] < 0,
    )
    for shape in (8,), (5, 8):
        query = rng.standard_normal(shape, np.float32)
        for where in filters:
            ours, theirs = (each.search("vector", query, k, where, metric) for each in tables)
            np.testing.assert_equal(ours, theirs)


WRONG = [
    lambda t: t.upsert([1, 2, 3], {"n": [1, 2]}),
    lambda t: t.upsert([1.5], {"n": [1]}),
    lambda t: t.upsert([[1], [2]], {"n": [1, 2]}),
    lambda t: t.upsert([1, 2], {"n": np.zeros(2, np.float32)}),
    lambda t: t.upsert([1], {"m": [1]}),
    lambda t: t.upsert(np.array([2**63], np.uint64), {"n": [1]}),
    lambda t: t.get([1, 2, 3]),
    lambda t: t.delete(["a"]),
    lambda t: t.append({"n": [1]}),
    lambda t: t.extend({"n": 1}),
    lambda t: t.extend({"n": [1]}, [-1.0]),
    lambda t: t.update_priorities([-1], [1.0]),
    lambda t: t.update_priorities([2**62], [1.0]),
    lambda t: t.search("n", [1], 1),
    lambda t: t.search("other", [1], 1),
    lambda t: t.sample(0),
    lambda t: t.sample(1, min_rows=31),
    lambda t: t.sample(1, length=31),
    lambda t: t.sample(1, length=0),
    lambda t: t.pop(1),
]


@pytest.mark.parametrize("keyed", [False, True])
def test_wrong_calls_fail_as_on_one_server_and_change_nothing(cluster, one, keyed):
    sharded, plain = (each.table("t", NUMBERS, 30, keyed=keyed) for each in (cluster, one))
    for call in WRONG:
        with pytest.raises(kw.Error) as expected, kw.timeout(5):
            call(plain)
        with pytest.raises(type(expected.value)), kw.timeout(5):
            call(sharded)
    assert len(sharded) == 0


def test_one_wrong_number_changes_no_shard(cluster):
    keyed = cluster.table("keyed", {"i": ((), "int16"), "f": ((), "float16")}, keyed=True)
    for wrong in {"i": [1] * 19 + [70_000]}, {"f": [1.0] * 19 + [1e6]}:
        with pytest.raises(kw.InvalidArgument, match="can't hold"):
            keyed.upsert(range(20), {"i": [1] * 20, "f": [1.0] * 20} | wrong)
    assert len(keyed) == 0
    ring = cluster.table("ring", NUMBERS, 100)
    keys = [ring.append({"n": n}) for n in range(6)]
    for wrong in np.nan, np.inf, -1:
        with pytest.raises(kw.InvalidArgument, match="must be finite"):
            ring.update_priorities(keys, [5.0] * 5 + [wrong])
    np.testing.assert_allclose(ring.sample(100, prioritized=True).probabilities, 1 / 6)


def test_declaring_and_joining(cluster):
    cluster.table("docs", DOCS, keyed=True, durable=True)
    joined = cluster.table("docs")
    assert (joined.keyed, joined.durable, joined.capacity, [*joined.columns]) == (
        True,
        True,
        None,
        [*DOCS],
    )
    assert [*cluster.table("docs", dict(reversed(DOCS.items()))).columns] == ["year", "vector"]
    for wrong in {"durable": False}, {"keyed": False}, {"capacity": 5}, {"columns": NUMBERS}:
        with pytest.raises(kw.InvalidArgument, match="exists with"):
            cluster.table("docs", **wrong)
    for error, arguments in [
        (kw.NotFound, ()),
        (kw.InvalidArgument, (NUMBERS,)),
        (kw.InvalidArgument, (NUMBERS, 0)),
        (kw.InvalidArgument, ({"a/b": ((), "int8")}, 5)),
        (kw.ResourceExhausted, (NUMBERS, 10**9)),
    ]:
        with pytest.raises(error, match="new"):
            cluster.table("new", *arguments)
    with pytest.raises(kw.InvalidArgument, match="queue can't be sharded"):
        cluster.table("new", NUMBERS, 5, queue=True)
    assert (cluster.tables(), cluster.sessions()) == (["docs"], [])
    joined.drop()
    with pytest.raises(kw.NotFound, match="no table named 'docs'"):
        len(joined)


def test_a_table_may_have_any_name(cluster):
    for name in "a/1/b", "~ring/0/0/x", "é\n'":
        cluster.table(name, NUMBERS, 5).append({"n": 1})
    assert [len(cluster.table(name)) for name in cluster.tables()] == [1, 1, 1]


def test_a_keyed_table_takes_exactly_its_capacity(cluster):
    table = cluster.table("t", NUMBERS, 100, keyed=True)
    table.upsert(range(90), {"n": range(90)})
    for key in range(90, 100):
        table.upsert(key, {"n": key})
    table.upsert(range(100), {"n": range(100)})
    with pytest.raises(kw.InvalidArgument, match="capacity of 100"):
        table.upsert(100, {"n": 0})
    table.delete(0)
    table.upsert(100, {"n": 0})
    assert len(table) == 100


def test_three_quarters_of_all_the_memory_fits(cluster):
    table, rows = cluster.table("t", {"v": ((1024,), "float32")}, keyed=True), 3 * 96 * 256
    for start in range(0, rows, 1024):
        table.upsert(np.arange(start, start + 1024), {"v": np.ones((1024, 1024), np.float32)})
    assert max(len(keys) for (keys,) in stored(cluster, "t", ".key")) < 1.05 * rows / 3


@pytest.mark.parametrize("sizes", [[1] * 100, [100], [70, 30], [9, 40, 1, 50]])
def test_a_ring_forgets_nothing_until_it_is_full(cluster, sizes):
    table, start, keys = cluster.table("t", NUMBERS, 100), 0, []
    for size in sizes:
        key = pickle.loads(pickle.dumps(table)).extend({"n": range(start, start := start + size)})
        keys += range(key, key + size)
    assert table.get(keys)["n"].tolist() == [*range(100)]
    for n in range(100, 400):
        table.append({"n": n})
    assert len(table) == 100
    eventually(lambda: len(held(cluster, "t")) == 100)
    for n in range(400, 700):
        table.append({"n": n})
    assert held(cluster, "t").min() >= 595
    with pytest.raises(kw.NotFound):
        table.get(keys[-1])
    table.update_priorities(keys, 5.0)
    assert set(table.sample(50, prioritized=True).probabilities.round(9)) == {0.01}


def test_long_episodes_leave_a_ring_no_more_than_its_capacity(cluster):
    table = cluster.table("t", NUMBERS, 1000)
    for start in range(0, 9000, 900):
        key = table.extend({"n": range(start, start + 900)})
        assert round(1 / table.sample(1).probabilities[0]) == len(table) <= 1000
        assert table.get(range(key, key + 900))["n"].tolist() == [*range(start, start + 900)]


@pytest.mark.parametrize("sizes", [[600] * 5, [400, 400, 400, 600, 300, 300], [450, 150, 450]])
def test_long_extends_push_out_the_oldest_rows_of_every_shard(cluster, sizes):
    table, end = cluster.table("t", NUMBERS, 600, durable=True), 0
    for size in sizes:
        key = table.extend({"n": range(end, end := end + size)})
        assert table.get(range(key, key + size))["n"].tolist() == [*range(end - size, end)]
        eventually(lambda end=end: len(held(cluster, "t")) == min(end, 600))
        assert set(table.sample(50, prioritized=True).rows["n"]) <= set(held(cluster, "t"))
    assert held(cluster, "t").tolist() == [*range(end - 600, end)]


def test_a_ring_smaller_than_the_cluster(cluster):
    table = cluster.table("t", NUMBERS, 2)
    for n in range(9):
        table.append({"n": n})
    eventually(lambda: len(held(cluster, "t")) == 2)
    assert 8 in table.sample(50).rows["n"]


@pytest.mark.parametrize("scale", [1, 1e307, 1e-320])
def test_samples_have_the_whole_table_s_probabilities(cluster, rng, scale):
    table, priorities = cluster.table("t", NUMBERS, 1000), rng.integers(0, 10, 60) * scale
    for rows in np.split(np.arange(60), [3, 50]):
        table.extend({"n": rows}, priorities[rows])
    for prioritized, weights in (True, priorities / scale), (False, np.ones(60)):
        expected, batches = (
            weights / weights.sum(),
            [table.sample(100, prioritized, seed=n) for n in range(200)],
        )
        keys, probabilities = (np.concatenate([each[at] for each in batches]) for at in (0, 1))
        drawn = np.concatenate([each.rows["n"] for each in batches])
        np.testing.assert_allclose(probabilities, expected[drawn], 1e-9)
        assert (table.get(keys)["n"] == drawn).all()
        for some in drawn, drawn[::100]:  # The first of each batch is as random as any.
            counts, mean = (
                np.bincount(some // 20, minlength=3),
                expected.reshape(3, 20).sum(1) * len(some),
            )
            assert (abs(counts - mean) < 4 * mean**0.5).all()


def test_a_seed_repeats_a_sample_whatever_came_before(cluster):
    table = cluster.table("t", NUMBERS, 1000)
    for rows in range(1), range(1, 5), range(5, 300):
        table.extend({"n": rows})
    np.testing.assert_equal(table.sample(500, seed=-1), table.sample(500, seed=-1))
    assert (table.sample(500).keys != table.sample(500).keys).any()


def test_updated_priorities_count(cluster):
    table = cluster.table("t", NUMBERS, 100)
    keys = np.array([table.append({"n": n}) for n in range(9)])
    table.update_priorities(keys, np.zeros((9, 1)))
    with pytest.raises(kw.InvalidArgument, match="all zero"):
        table.sample(1, prioritized=True)
    table.update_priorities([keys[4], keys[5], keys[4]], [9.0, 3.0, 1.0])
    batch = table.sample(100, prioritized=True, min_rows=9)
    assert dict(zip(batch.rows["n"], batch.probabilities, strict=True)) == {4: 0.25, 5: 0.75}


def test_a_sample_waits_for_rows_anywhere(cluster):
    table = cluster.table("t", NUMBERS, 100)
    table.append({"n": 0})
    with pytest.raises(kw.DeadlineExceeded, match=r"min_rows \(3\)"), kw.timeout(0.2):
        table.sample(1, min_rows=3)
    threading.Timer(0.1, table.extend, [{"n": [1, 2]}]).start()
    assert table.sample(4, min_rows=3, length=2).rows["n"].tolist() == [[1, 2]] * 4


def test_writers_episodes_stay_whole_and_spread(cluster, rng):
    table, windows = cluster.table("t", NUMBERS, 30_000), 0
    with table.writer() as a, table.writer() as b:
        for episode in range(0, 400, 2):
            for step in range(length := rng.integers(1, 60)):
                a.append({"n": episode * 100 + step})
                b.append({"n": episode * 100 + 100 + step})
                if rng.random() < 0.02:
                    a.flush()
            a.end_episode(), b.end_episode()
            windows += 2 * max(length - 3, 0)
    batch = table.sample(2000, length=4)
    assert (np.diff(batch.rows["n"]) == 1).all()
    np.testing.assert_allclose(batch.probabilities, 1 / windows)
    shards = [set(rows // 100) for (rows,) in stored(cluster, "t", "n")]
    assert sum(map(len, shards)) == 400 and min(map(len, shards)) > 60


def test_an_episode_with_no_end_fills_the_whole_ring(cluster):
    table = cluster.table("t", NUMBERS, 3000)
    with table.writer() as w:
        for n in range(9000):
            w.append({"n": n})
    eventually(lambda: held(cluster, "t").tolist() == [*range(6000, 9000)])


def test_a_traced_function_can_t_use_one(cluster):
    table = cluster.table("t", NUMBERS, 5)
    with pytest.raises(kw.InvalidArgument, match="sharded"):
        cluster.run(lambda p, n: table.append({"n": n}), 1)


def test_with_asyncio(cluster):
    async def main():
        table = await cluster.aio.table("t", NUMBERS, keyed=True)
        await asyncio.gather(*(table.upsert([n, n + 10], {"n": [n, n]}) for n in range(10)))
        async with cluster.aio.session() as s:
            await s.put(await cluster.aio.run(lambda p, x: x + 1, [1]), "x")
            assert await cluster.aio.tables() == ["t"]
            return (await table.get([3, 14]))["n"].tolist(), await s["x"].item(), len(table)

    assert asyncio.run(main()) == ([3, 4], 2, 20)
