"""`search`, against NumPy in float64."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server._native import SUPPORTED_ISAS
from support.processes import ServerProcess

METRICS = ["dot", "cosine", "l2"]


def scores_of(vectors, query, metric):
    vectors, query = vectors.astype(np.float64), query.astype(np.float64)
    if metric == "l2":
        return ((vectors - query) ** 2).sum(1)
    lengths = np.linalg.norm(vectors, axis=1) * np.linalg.norm(query) if metric == "cosine" else 1
    return vectors @ query / lengths


def assert_best(hits, keys, vectors, query, k, metric):
    """`keys` are in ascending order."""
    scores = scores_of(vectors, query, metric)
    best, places = (
        np.sort(scores)[:: 1 if metric == "l2" else -1][:k],
        np.searchsorted(keys, hits.keys),
    )
    assert len(set(places)) == len(best) and (keys[places] == hits.keys).all()
    np.testing.assert_allclose([hits.scores, scores[places]], [best, best], rtol=1e-4, atol=1e-4)
    assert (hits.rows["vector"] == vectors[places]).all()


@pytest.mark.slow
@pytest.mark.parametrize("isa", SUPPORTED_ISAS)
def test_every_metric_dtype_and_width(isa):
    rng = np.random.default_rng(0)
    with ServerProcess(env={"KERNELWIRE_ISA": isa}) as server, kw.connect(server.address) as k:
        s = k.session()
        for dtype in "float32", "float16", "bfloat16":
            for width, count in (1, 3), (7, 300), (16, 1), (33, 5000), (400, 999):
                docs = s.table("docs", {"vector": (width, dtype), "tag": ((), "int8")}, keyed=True)
                keys, tags = np.arange(count) * 3, rng.integers(10, size=count, dtype=np.int8)
                vectors = rng.standard_normal((count, width)).astype(dtype)
                docs.upsert(keys, {"vector": vectors, "tag": tags})
                docs.delete(keys[gone := rng.random(count) < 0.2])
                for metric in METRICS:
                    queries, top = (
                        rng.standard_normal((19, width), np.float32),
                        rng.choice([1, 10, 999]),
                    )
                    many = docs.search("vector", queries, top, lambda row: row["tag"] < 3, metric)
                    kept = ~gone & (tags < 3)
                    for at in 0, 17, 18:
                        one = docs.search(
                            "vector", queries[at], top, lambda r: r["tag"] < 3, metric
                        )
                        assert_best(one, keys[kept], vectors[kept], queries[at], top, metric)
                        np.testing.assert_equal(one[:2], (many.keys[at], many.scores[at]))
                    whole = docs.search("vector", queries[0], top, metric=metric)
                    assert_best(whole, keys[~gone], vectors[~gone], queries[0], top, metric)
                docs.drop()


@pytest.fixture
def docs(s):
    table = s.table("docs", {"vector": (2, "float32"), "tags": (2, "int64")}, keyed=True)
    vectors = [[1, 0], [np.nan, 0], [-np.inf, 0], [0, 0], [3e38, 3e38], [1e-40, 0], [1, 0]]
    table.upsert(range(7), {"vector": vectors, "tags": [[n, n % 2] for n in range(7)]})
    return table


def test_odd_scores_rank_last_and_ties_go_by_place(docs):
    assert docs.search("vector", [1, 0], 99).keys.tolist() == [4, 0, 6, 5, 3, 2, 1]
    assert docs.search("vector", [1, 0], 99, metric="L2").keys.tolist() == [0, 6, 3, 5, 2, 4, 1]
    cosines = docs.search("vector", [1e30, 0], 5, metric="cosine")
    assert cosines.keys.tolist() == [0, 5, 6, 4, 3]
    np.testing.assert_allclose(cosines.scores, [1, 1, 1, 0.5**0.5, 0], rtol=1e-6)


def test_where_sees_one_row(s, docs):
    def keys(where):
        return sorted(docs.search("vector", [1, 0], 5, where).keys)

    assert keys(lambda row: (row["tags"] == 1).any()) == [1, 3, 5]
    assert keys(lambda row: (row["tags"][0] == np.array([2, 6])).any()) == [2, 6]
    assert keys(lambda row: row["vector"].isnan().any() | (row["tags"].sum() > 5)) == [1, 5, 6]
    s.put(np.array([0, 0, 1, 0, 1, 0, 0], bool), "allowed")
    assert keys(lambda row: s["allowed"][row["tags"][0]]) == [2, 4]
    assert keys(lambda row: False) == [] and len(keys(lambda row: True)) == 5
    hits = docs.search("vector", np.ones((3, 2)), 5, lambda row: row["tags"][0] > 99)
    assert (hits.scores.shape, hits.rows["tags"].shape) == ((3, 0), (3, 0, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("vektor", [1, 0], 1), "unknown column 'vektor'"),
        ((".key", [1, 0], 1), "unknown column '.key'"),
        (("tags", [1, 0], 1), "column 'tags' is int64"),
        (("vector", [1, 0, 0], 1), r"query is \[3\] and column 'vector' has rows of shape \[2\]"),
        (("vector", [1, 0], -1), "k is -1"),
        (("vector", [1, 0], 1, None, "l1"), "metric is 'l1'"),
        (("vector", [1, 0], 1, lambda row: row["tag"] > 0), "unknown column 'tag'"),
        (("vector", [1, 0], 1, lambda row: row["tags"] > 0), r"where gives bool \[2\] for a row"),
        (("vector", [1, 0], 1, lambda row: row["tags"][0]), "where gives int64"),
        (("vector", [1, 0], 1, lambda row: None), "where returned nothing"),
        (("vector", [1, 0], 1, "tags > 0"), "must be a function"),
    ],
)
def test_a_wrong_argument_is_named(docs, arguments, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        docs.search(*arguments)


def test_a_ring_and_an_empty_table(s):
    ring = s.table("ring", {"vector": (1, "float16")}, capacity=3)
    assert ring.search("vector", [1], 2, lambda row: row["vector"][0] > 0).keys.shape == (0,)
    ring.extend({"vector": [[9], [1], [3], [2]]})
    assert ring.search("vector", [1], 2).keys.tolist() == [2, 3]
    assert ring.search("vector", [1], 0).keys.shape == (0,)


@pytest.mark.slow
def test_searches_that_overlap_get_what_each_gets_alone(k, s, rng):
    """They share a scan, beside callers that give up and a ring that turns under them."""
    ring = s.table("t", {"vector": (96, "float32"), "n": ((), "int32")}, capacity=300_000)
    vectors = rng.standard_normal((300_000, 96), np.float32)
    vectors[:5000] = 0  # So that no search wants those that will be forgotten.
    ring.extend({"vector": vectors, "n": np.arange(300_000, dtype=np.int32)})
    filters = [None, lambda row: row["n"] % 2 == 0, lambda row: row["n"] % 50 == 0]
    searches = [
        ("vector", rng.standard_normal((n % 3 + 1, 96)), 1 + n, filters[n // 3 % 3], METRICS[n % 2])
        for n in range(12)
    ]
    alone = [ring.search(*each) for each in searches]

    def repeat(at):
        for turn in range(15):
            if at % 4 == 0:
                with contextlib.suppress(kw.DeadlineExceeded), kw.timeout(0.001 * (turn + 1)):
                    ring.search(*searches[at])
            if at == 1:
                ring.extend({"vector": vectors[:300], "n": np.zeros(300, np.int32)})
            np.testing.assert_equal(ring.search(*searches[at]), alone[at])

    with ThreadPoolExecutor(len(searches)) as pool:
        list(pool.map(repeat, range(len(searches))))
