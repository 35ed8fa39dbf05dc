"""Indices that a program computes, in `map`, and into a session's tables."""

import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire_server import local
from support.tensors import assert_same, to_torch

pytestmark = pytest.mark.slow

# Each takes the operators, a [5, 5] matrix and three indices from 0 to 4.
BODIES = {
    "index_select": lambda p, x, i: p.index_select(x, 1, i),
    "gather": lambda p, x, i: p.gather(x, 0, i[None]),
    "scatter": lambda p, x, i: p.scatter(x, 1, i[:, None], x * 2),
    "scatter of a number": lambda p, x, i: p.scatter(x[0], 0, i, 7),
    "scatter_add": lambda p, x, i: p.scatter_add(x[0], 0, i, x[1]),
    "index_add": lambda p, x, i: p.index_add(x, 0, i, x[:3], alpha=2),
    "rows": lambda p, x, i: x[i],
    "elements": lambda p, x, i: x[i[:, None], i - 5],
    "a flipped table": lambda p, x, i: p.flip(x, (0, 1))[i, -i],
    "rank 0": lambda p, x, i: x[i[0] - 5],
    "rank 0 beside a vector": lambda p, x, i: x[i[1], None, i],
    "argsort": lambda p, x, i: p.argsort(x, dim=0, descending=True, stable=True)[i],
    "searchsorted": lambda p, x, i: p.searchsorted(p.sort(x[0])[0], i + 0.0),
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_in_map_whichever_operand_varies(rng, body):
    xs, ids = rng.integers(5, size=(4, 5, 5)).astype(np.float32), rng.integers(5, size=(4, 3))

    @kw.function
    def mapped(p, xs, ids):
        return (
            p.map(lambda x, i: body(p, x, i), xs, ids),
            p.map(lambda x: body(p, x, ids[0]), xs),
            p.map(lambda i: body(p, xs[0], i), ids),
        )

    operands = [(xs, ids), (xs, ids[[0] * 4]), (xs[[0] * 4], ids)]
    for actual, rows in zip(local.run(mapped, xs, ids), operands, strict=True):
        pairs = zip(*map(to_torch, rows), strict=True)
        assert_same(actual, torch.stack([body(torch, x, i) for x, i in pairs]))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64", "uint32"])
def test_a_subscript_of_rank_0_is_an_integer(rng, dtype):
    x, ids, two = rng.random((3, 4, 5)), np.array([4, 0]), np.array([2], dtype)
    expected = to_torch(x)[2, :, to_torch(ids)]
    assert_same(local.run(lambda p, x, i, ids: x[i, :, ids], x, two.reshape(()), ids), expected)
    if dtype != "uint8":  # Unless it is a size, that is a mask.
        assert_same(local.run(lambda p, x, i, ids: x[i[0], :, ids], x, two, ids), expected)


@pytest.mark.parametrize("which", [0, ...])
def test_a_huge_unsigned_subscript_does_not_count_from_the_end(which):
    with pytest.raises(kw.InvalidArgument, match="out of range"):
        local.run(lambda p, x, i: x[i[which]], np.ones(3), np.array([2**64 - 1], np.uint64))


LOOKUPS = {
    "rows": lambda p, ids: p["t"][ids],
    "the last rows": lambda p, ids: p["t"][-1 - ids],
    "columns": lambda p, ids: p["t"].transpose(0, 1)[:, ids],
    "elements": lambda p, ids: p["t"][ids, ids],
    "a window's elements": lambda p, ids: p["t"][1:, ::2].transpose(0, 1)[ids, ids],
    "a computed row": lambda p, ids: p["t"][ids[0]],
    "embedding": lambda p, ids: p.embedding(ids[None], p["t"]),
    "gather": lambda p, ids: p.gather(p["t"], 0, ids[:, None]),
    "searchsorted": lambda p, ids: p.searchsorted(p["t"][:, 0], ids),
}


class Reference(dict):
    embedding = staticmethod(torch.nn.functional.embedding)
    gather = staticmethod(torch.gather)
    searchsorted = staticmethod(lambda lines, ids: torch.searchsorted(lines.contiguous(), ids))


@pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=LOOKUPS)
def test_a_table_that_grows_compiles_nothing(own, compilations, lookup):
    table = np.arange(20 * 6, dtype=np.float32).reshape(20, 6)
    ids = np.array([1, 0, 1, 0, 0, 1, 1])
    with own.session() as s:
        s.put(table[:2], "t")
        counts = []
        for rows in range(3, 20):
            s.copy_index("t", table[rows - 1])
            expected = lookup(Reference(t=to_torch(table[:rows])), to_torch(ids))
            assert_same(np.asarray(s.run(lookup, ids)), expected)
            counts.append(compilations())
        assert len(set(counts)) == 1


def test_a_table_is_read_in_place(own):
    """The server has no room for a second copy."""
    rows = np.arange(4096 * 1024, dtype=np.float32).reshape(4096, 1024)
    ids = np.array([3, 500, 1])
    table = Reference(t=to_torch(rows).repeat(5, 1))
    with own.session() as s:
        s.accumulator("t", 1024, "float32", max_rows=5 * 4096)
        for _ in range(5):
            s.extend("t", rows)
        for lookup in LOOKUPS.values():
            assert_same(np.asarray(s.run(lookup, ids)), lookup(table, to_torch(ids)))


@pytest.mark.parametrize("in_map", [False, True])
def test_a_computed_index_out_of_range_undoes_earlier_writes(s, in_map):
    table = np.arange(6).reshape(3, 2)
    s.put(table, "t")

    def program(p, row):
        p.copy_index("t", row)
        p.copy_index("t", row, 0)
        p.put(row, "new")
        ids = p["t"][0] + 1
        return p.map(lambda i: p["t"][i], ids) if in_map else p["t"][ids]

    with pytest.raises(kw.InvalidArgument, match=r"index 41 is out of range.* -4 to 3"):
        s.run(program, np.array([2, 40]))
    assert_same(s["t"].numpy(), table)
    with pytest.raises(kw.NotFound):
        s["new"].numpy()
    assert_same(np.asarray(s.run(program, np.array([2, 0]))), np.array([[2, 0], [2, 3]]))
