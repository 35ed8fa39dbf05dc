import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kernelwire as kw
from support.tensors import ALL, assert_same, random_array


@pytest.mark.parametrize("dtype", ALL)
def test_rows_replace_grow_and_skip(s, rng, dtype):
    a, b, c = (random_array(rng, (2, 3), dtype) for _ in range(3))
    assert [s.copy_index("t", a, 2), s.copy_index("t", b), s.copy_index("t", c, 0)] == [2, 3, 0]
    assert s.extend("t", np.stack([a, b])) == 4
    assert_same(s["t"].numpy(), np.stack([c, np.zeros_like(a), a, b, a, b]).astype(dtype))


WRITES = st.lists(
    st.tuples(st.sampled_from(["at", "append", "extend", "put"]), st.integers(0, 9)), max_size=10
)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(writes=WRITES, width=st.sampled_from([0, 1, 5, 70_000]), one_program=st.booleans())
def test_any_writes_match_a_list_and_leave_earlier_reads_alone(k, writes, width, one_program):
    rows, snapshots = [], []

    def write_all(target):
        reads = []
        for value, (kind, number) in enumerate(writes, 1):
            row, block = np.full(width, value, "i4"), np.full((number, width), value, "i4")
            if kind == "put":
                target.put(block, "t")
                rows[:] = block
            elif kind == "extend":
                target.extend("t", block)
                rows.extend(block)
            else:
                index = number if kind == "at" else len(rows)
                target.copy_index("t", row, number if kind == "at" else None)
                rows.extend([np.zeros_like(row)] * (index + 1 - len(rows)))
                rows[index] = row
            reads.append(target["t"].T)
            snapshots.append(np.array(rows, "i4").reshape(len(rows), width).T)
        return reads

    with k.session() as s:
        reads = s.run(write_all, keep=True) if one_program else write_all(s)
        for read, snapshot in zip(reads, snapshots, strict=True):
            assert_same(read.numpy(), snapshot)


def test_skipped_rows_are_zeros_in_recycled_memory(s):
    for _ in range(3):
        s.put(np.full((9, 100_000), 7, np.int32), "t")
        del s["t"]
        s.run(
            lambda p, row: (p.put(row[None] + 0, "t"), p.copy_index("t", row, 8))[1],
            np.ones(100_000, np.int32),
        )
        assert s["t"].numpy().sum(1).tolist() == [100_000, *[0] * 7, 100_000]


def test_python_values_adapt_to_the_rows(s):
    s.accumulator("bytes", (2,), "uint8")
    s.accumulator("doubles", (), np.float64)
    s.copy_index("bytes", [1, 255.0])
    assert s.extend("bytes", []) == 1
    s.copy_index("doubles", 0.1)
    s.extend("doubles", [1, 2])
    s.copy_index("fresh", [0.5])
    assert_same(s["bytes"].numpy(), np.array([[1, 255]], np.uint8))
    assert_same(s["doubles"].numpy(), np.array([0.1, 1, 2]))
    assert s["fresh"].dtype == np.float32


@pytest.mark.parametrize(
    ("value", "index", "error", "message"),
    [
        (np.zeros(3, "u1"), 0, kw.InvalidArgument, r"value has rows of shape \[3\]"),
        (np.zeros((1, 2), "u1"), None, kw.InvalidArgument, "value has rows of shape"),
        (np.zeros(2, "i1"), 0, kw.InvalidArgument, "value is int8 and 't' is uint8"),
        ([1, 300], 0, kw.InvalidArgument, "300, which uint8 can't hold"),
        ([1, 1.5], 0, kw.InvalidArgument, "1.5, which uint8 can't hold"),
        ([1, 1], -1, kw.InvalidArgument, "index is -1"),
        ([1, 1], 2**62, kw.ResourceExhausted, "index 4611686018427387904"),
        ([1, 1], 2**63 - 1, kw.ResourceExhausted, "--memory-limit"),
    ],
)
def test_a_refused_write_changes_nothing(s, value, index, error, message):
    s.copy_index("t", np.array([7, 8], "u1"))
    with pytest.raises(error, match=message):
        s.copy_index("t", value, index)
    assert s["t"].numpy().tolist() == [[7, 8]]


def test_a_refused_first_write_makes_no_name(s):
    with pytest.raises(kw.ResourceExhausted):
        s.copy_index("t", [1.0], 2**62)
    with pytest.raises(kw.InvalidArgument, match="overflows"):
        s.copy_index("t", np.zeros(0), 2**63 - 1)
    assert s.names() == []


def test_max_rows(s):
    table = s.accumulator("t", 2, "int32", max_rows=3)
    assert (table.shape, table.dtype, table.device) == ((0, 2), np.int32, "cpu")
    s.extend("t", [[1, 2], [3, 4]])
    for write in (lambda: s.extend("t", [[0, 0]] * 2), lambda: s.copy_index("t", [0, 0], 3)):
        with pytest.raises(kw.InvalidArgument, match=r"max_rows \(3\)"):
            write()
    assert s.copy_index("t", [5, 6]) == 2
    s.accumulator("t", 2, "int32", max_rows=3)
    with pytest.raises(kw.InvalidArgument, match="already int32"):
        s.accumulator("t", 2, "int64", max_rows=3)
    assert table.numpy().tolist() == [[1, 2], [3, 4], [5, 6]]


def test_rows_may_come_from_the_tensor_itself(s):
    table = s.put(np.arange(6).reshape(3, 2), "t")
    s.run(lambda p: p.copy_index("t", p["t"][:2, 0], 1))
    s.extend("t", table)
    assert table.numpy().tolist() == [[0, 1], [0, 2], [4, 5]] * 2


def test_two_names_never_share_rows(s):
    def put_twice(p, x):
        p.put(ones := x + 1, "a")
        p.put(ones, "b")

    s.run(put_twice, np.zeros((2, 2), "i4"))
    s.put(s["a"], "c")
    s.copy_index("a", [9, 9], 0)
    assert [s[name].numpy().sum() for name in "abc"] == [20, 4, 4]


def test_only_a_named_tensor_with_a_dimension_takes_rows(s):
    s.put(1.0, "scalar")
    result = s.put([[1.0]])
    with pytest.raises(kw.InvalidArgument, match="rank 0"):
        s.copy_index("scalar", 1.0)
    with pytest.raises(kw.InvalidArgument, match="never changes"):
        s.copy_index(result.name, [1.0])
