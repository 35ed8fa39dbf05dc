"""`upsert`, `get` and `delete`."""

import asyncio

import numpy as np
import pandas as pd
import pytest

import kernelwire as kw
from kernelwire_server import serve

COLUMNS = {"vector": ((2,), "float32"), "year": ((), "int16")}


def rows(years):
    return {"vector": [[year, -year] for year in years], "year": years}


def contents(s):
    return dict(
        zip(*(s[f"docs/{name}"].numpy().tolist() for name in (".key", "year")), strict=True)
    )


@pytest.fixture
def docs(s):
    table = s.table("docs", COLUMNS, keyed=True)
    table.upsert([7, -(2**63), 2**63 - 1, 7], rows([1, 2, 3, 4]))
    return table


def test_the_last_row_of_a_key_counts(s, docs):
    assert (len(docs), docs.capacity, s.table("docs").keyed) == (3, None, True)
    assert docs.get([2**63 - 1, 7, 7])["vector"].tolist() == [[3, -3], [4, -4], [4, -4]]
    docs.upsert(np.uint8(9), {"vector": [0, 0], "year": 5})
    docs.delete([7, 8, 7])
    assert contents(s) == {-(2**63): 2, 2**63 - 1: 3, 9: 5}
    assert docs.get(9)["year"].shape == () and docs.get([])["vector"].shape == (0, 2)
    assert set(docs.sample(99).keys) == set(contents(s))
    with pytest.raises(kw.NotFound, match="table 'docs': it has no row with the key 7") as caught:
        docs.get([9, 7])
    assert caught.value.reason is kw.Reason.KEY_NOT_FOUND
    docs.delete(list(contents(s))), docs.delete([1]), docs.upsert([], rows([]))
    assert len(docs) == 0


def test_frames_and_sets_are_rows_and_keys(s):
    table = s.table("t", {"n": ((), "int64"), "x": ((), "float64")}, keyed=True)
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "n": [1, 2, 3]}, index=[7, 8, 9])
    table.upsert(frame.index, frame)
    table.delete({8})
    assert table.get({9: "a", 7: "b"}.keys())["x"].tolist() == [2.5, 0.5] and len(table) == 2
    with pytest.raises(kw.InvalidArgument, match="capacity=None"):
        s.table("t", capacity=0)


def test_where_can_read_the_key(docs):
    assert docs.search("vector", [1, 0], 5, lambda row: row[".key"] == 7).keys.tolist() == [7]


@pytest.mark.slow
def test_a_capacity_that_was_accepted_can_be_filled():
    capacity = 350_000
    with serve(memory_limit="16MiB") as server, kw.connect(server.address) as k:
        for step in 1000, 1250, 1400, 1750:
            with k.session() as s:
                table = s.table("t", {"n": ((), "int32")}, capacity, keyed=True)
                for keys in np.arange(capacity).reshape(-1, step):
                    table.upsert(keys, {"n": keys.astype(np.int32)})
                assert len(table) == capacity


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.upsert([7, 8], rows([1])), "2 keys for 1 rows"),
        (lambda t: t.upsert([7.0], rows([1])), r"keys is float64 \[1\]"),
        (lambda t: t.upsert([True], rows([1])), "keys is bool"),
        (lambda t: t.upsert(["7"], rows([1])), "keys"),
        (lambda t: t.upsert([[7]], rows([1])), "list of integers"),
        (lambda t: t.upsert([7, 2**63], rows([1, 2])), str(2**63)),
        (lambda t: t.upsert([7], rows([2**20])), "column 'year' has the value 1048576"),
        (lambda t: t.upsert([7], rows([1]) | {"year": np.ones(1)}), "column 'year' is float64"),
        (lambda t: t.upsert([7], rows([1]) | {"vector": [[1]]}), "column 'vector' has rows"),
        (lambda t: t.upsert([7], {"year": [1]}), "missing column 'vector'"),
        (lambda t: t.delete([0.5]), "list of integers"),
        (lambda t: t.append({"vector": [1, 1], "year": 1}), "use upsert"),
        (lambda t: t.writer(), "use upsert"),
        (lambda t: t.sample(1, prioritized=True), "it is keyed"),
        (lambda t: t.update_priorities([7], [1]), "it is keyed"),
    ],
)
def test_a_refusal_changes_nothing(s, docs, call, message):
    before = contents(s)
    with pytest.raises(kw.InvalidArgument, match=message):
        call(docs)
    assert contents(s) == before


def test_a_capacity_counts_only_new_keys(s):
    docs = s.table("docs", COLUMNS, 2, keyed=True)
    docs.upsert([1, 2, 2], rows([1, 2, 3])), docs.upsert([1], rows([4]))
    with pytest.raises(kw.InvalidArgument, match="3 rows, past its capacity of 2"):
        docs.upsert([1, 3], rows([5, 6]))
    assert contents(s) == {1: 4, 2: 3} and docs.get(1)["year"] == 4
    with pytest.raises(kw.NotFound):
        docs.get(3)


def test_a_joiner_must_agree_on_the_kind(s, docs):
    assert len(s.table("docs", COLUMNS)) == len(s.table("docs", keyed=True)) == 3
    for options in {"keyed": False}, {"queue": True}, {"capacity": 5}:
        with pytest.raises(kw.InvalidArgument, match="ask for the same"):
            s.table("docs", COLUMNS, **options)
    with pytest.raises(kw.InvalidArgument, match="only one of them"):
        s.table("new", COLUMNS, 5, keyed=True, queue=True)


def test_in_a_function(s, docs):
    @kw.function
    def swap(p):
        """The operands are windows on the columns that change."""
        docs.upsert(p["docs/.key"].flip(0), {name: p[f"docs/{name}"] for name in COLUMNS})

    before = contents(s)
    assert s.run(lambda p: (p["docs/year"], swap(p))[0]).tolist() == [*before.values()]
    assert contents(s) == dict(zip(reversed(before), before.values(), strict=True))
    s.run(lambda p: docs.delete(p["docs/.key"][:2]))
    assert contents(s) == {2**63 - 1: 4}
    with pytest.raises(kw.InvalidArgument, match="isn't known after an upsert or a delete"):
        s.run(lambda p: (docs.delete([1]), p["docs/year"])[1])


def test_the_space_of_deleted_rows_is_used_again(counted):
    with counted.session() as s:
        docs, block = (
            s.table("docs", {"x": (256, "int32")}, keyed=True),
            np.ones((1000, 256), np.int32),
        )
        for turn in range(60):
            docs.upsert(np.arange(1000) + turn * 1000, {"x": block * turn})
            docs.delete(np.arange(1000) + (turn - 5) * 1000)
        assert counted.info().memory_in_use < 1.3 * 5 * block.nbytes
        assert docs.get(np.arange(55, 60) * 1000)["x"][:, 0].tolist() == [*range(55, 60)]


def test_a_full_server_still_deletes(counted):
    with counted.session() as s:
        docs, start = s.table("docs", {"x": (1024, "uint8")}, keyed=True), 0
        for count in 10_000, 1000, 100:
            with pytest.raises(kw.ResourceExhausted):
                while True:
                    docs.upsert(
                        range(start, start + count), {"x": np.ones((count, 1024), np.uint8)}
                    )
                    start += count
        assert len(docs) == start
        docs.delete(range(20))
        assert len(docs) == start - 20


def test_awaited(server):
    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            docs = await s.table("docs", COLUMNS, keyed=True)
            await docs.upsert([1, 2, 3], rows([4, 5, 6]))
            await docs.delete([3])
            assert (await docs.get([2]))["year"] == [5]
            hits = await docs.search("vector", [1, 0], 5, where=lambda row: row["year"] < 9)
            assert hits.keys.tolist() == [2, 1]
            await docs.drop()
            assert await s.names() == []

    asyncio.run(main())
