"""What a sharded table asks of its parts: a ring's new capacity, and refusals in place of waits."""

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1.tables_pb2 import TableSetCapacityRequest
from kernelwire.v1.tables_pb2_grpc import TablesStub
from support.processes import ServerProcess

NUMBERS = {"n": ((), "int64")}


def set_capacity(address, s, capacity, table="t", **fields):
    with grpc.insecure_channel(address) as channel:
        request = TableSetCapacityRequest(session=s.id, table=table, capacity=capacity, **fields)
        return TablesStub(channel).SetCapacity(request)


def test_a_ring_follows_a_list_through_changes_of_capacity_and_restarts(tmp_path, rng):
    rows, end, capacity = [], 0, 50  # Each row is its key, its episode and its priority.
    for _ in range(3):
        with ServerProcess("--state-dir", tmp_path) as server, kw.connect(server.address) as k:
            s = k.session("s", durable=True)
            table = s.table("t", NUMBERS, capacity)
            for turn in range(12):
                if turn % 2 == 0:  # At first, with its rows only on the disk.
                    capacity = int(rng.choice([2, 31, 33, 700, 1100, 5000]))
                    assert set_capacity(server.address, s, capacity).capacity == capacity
                if turn % 2 or not rows:
                    keys = np.arange(end, end := end + rng.integers(2, 1500))
                    table.extend({"n": keys}, keys % 7 + 1.0)
                    rows += [(key, keys[0], key % 7 + 1.0) for key in keys]
                keys, episodes, priorities = map(
                    np.array, zip(*(rows := rows[-capacity:]), strict=True)
                )
                assert s["t/n"].numpy().tolist() == keys.tolist()
                batch = table.sample(20, prioritized=True, length=2)
                total = priorities[1:][episodes[1:] == episodes[:-1]].sum()
                np.testing.assert_allclose(batch.probabilities, (batch.keys % 7 + 1) / total)
            k.dump("s", tmp_path / "dump", overwrite=True)
            k.restore("s", tmp_path / "dump", overwrite=True)


@pytest.mark.parametrize("before", [-(2**63), 3, 70, 100, 2**63 - 1])
def test_a_ring_forgets_the_rows_before_a_key(tmp_path, before):
    with ServerProcess("--state-dir", tmp_path) as server, kw.connect(server.address) as k:
        s = k.session("s", durable=True)
        s.table("t", NUMBERS, 200).extend({"n": range(100)})
        set_capacity(server.address, s, 90, forget_before=before)
    with ServerProcess("--state-dir", tmp_path) as server, kw.connect(server.address) as k:
        k.dump("s", tmp_path / "dump")
        k.restore("copy", tmp_path / "dump")
        table, kept = (s := k.attach("copy")).table("t"), range(max(before, 10), 100)
        assert s["t/n"].numpy().tolist() == [*kept]
        assert table.extend({"n": [100, 101]}) == 100
        batch = table.sample(50, prioritized=True, length=2)
        assert (batch.rows["n"][:, 1] == batch.keys).all()
        np.testing.assert_allclose(batch.probabilities, 1 / min(max(len(kept), 1), 88))


def test_only_a_ring_takes_a_capacity_and_only_one_that_fits(server, s):
    s.table("t", NUMBERS, 5).extend({"n": [1, 2]})
    s.table("keyed", NUMBERS, keyed=True), s.table("queue", NUMBERS, 5, queue=True)
    for table, capacity, code in [
        ("t", 0, "INVALID_ARGUMENT"),
        ("t", 2**40, "RESOURCE_EXHAUSTED"),
        ("keyed", 9, "INVALID_ARGUMENT"),
        ("queue", 1, "INVALID_ARGUMENT"),
        ("missing", 9, "NOT_FOUND"),
    ]:
        with pytest.raises(grpc.RpcError) as caught:
            set_capacity(server.address, s, capacity, table)
        assert caught.value.code().name == code
    assert (s.table("t").capacity, len(s.table("t"))) == (5, 2)


def reason_of(table, method, operands, **options):
    try:
        table._run(method, operands, **options)
    except kw.Error as error:
        return error.reason


def test_limits_that_a_request_sets(s):
    ring, keyed = s.table("ring", NUMBERS, 3), s.table("keyed", NUMBERS, keyed=True)
    two = {"rows[0]": np.arange(2)}
    assert reason_of(ring, "sample", {}, count=1, no_wait=True) is kw.Reason.NOTHING_TO_DRAW
    reasons = [reason_of(ring, "extend", two, min_kept=kept) for kept in (9, 4, 3)]
    assert reasons == [None, kw.Reason.TABLE_FULL, None]
    for length, reason in (2, None), (3, kw.Reason.NOTHING_TO_DRAW), (9, kw.Reason.NOTHING_TO_DRAW):
        assert reason_of(ring, "sample", {}, count=1, length=length, no_wait=True) is reason
    reasons = [
        reason_of(keyed, "upsert", two | {"keys": keys}, max_length=3)
        for keys in ([1, 2], [3, 4], [2, 3])
    ]
    assert (reasons, len(keyed)) == ([None, kw.Reason.TABLE_FULL, None], 3)
