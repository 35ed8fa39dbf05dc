"""Tables in stores and dumps. `released/` has those of 71f9ddb, whose server knew no tables."""

import shutil
from pathlib import Path

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire import wire
from kernelwire.v1.sessions_pb2 import DumpRequest, RestoreRequest
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from kernelwire_server import serve
from support.stubs import refused

RELEASED = Path(__file__).with_name("released")
COLUMNS = {"state": ((2,), "int16"), "action": ((), "float32")}


def assert_whole(s):
    replay = s.table("replay", COLUMNS, 1100)
    assert list(s.table("replay").columns) == list(COLUMNS) and len(replay) == 1100
    keys, probabilities, rows = replay.sample(50_000, prioritized=True, seed=0)
    assert set(keys) == {key for key in range(400, 1500) if key % 3}
    np.testing.assert_allclose(probabilities, keys % 3 / 1101)
    np.testing.assert_equal(rows, {"state": np.stack([keys, -keys], -1), "action": keys})
    assert s["replay/loss"].numpy().tolist() == [0.5]
    with pytest.raises(kw.InvalidArgument, match="out of step"):
        s.truncate("replay/state", 0)
    assert (len(s.table("empty")), s.table("empty").capacity) == (0, 10**15)


def test_a_released_store(tmp_path):
    (state := tmp_path / "state").mkdir()
    shutil.copy(RELEASED / "sessions.db", state)
    for _ in range(2):
        with serve(state_dir=state) as server, kw.connect(server.address) as k:
            assert_whole(k.attach("stored"))


def test_a_released_dump(k, s):
    k.restore(s.id, RELEASED / "dump.safetensors")
    assert_whole(s)
    assert s.table("replay").extend({"state": [[1, 1], [2, 2]], "action": [0, 0]}) == 1500
    assert set(s.table("replay").sample(9, length=2).keys) == {1501}

    with pytest.raises(kw.InvalidArgument, match="'torn/action' ends at 4 and"):
        s.table("torn")
    s.truncate("torn/action", 3)
    assert s.table("torn").get([2])["action"] == [2]


def test_a_restore_replaces_a_whole_table_or_none_of_it(k, s, tmp_path):
    table = s.table("t", COLUMNS, 4)
    table.extend({"state": [[1, 1], [2, 2]], "action": [1, 2]})
    k.dump(s.id, tmp_path / "dump")
    table.append({"state": [3, 3], "action": 3})
    with pytest.raises(kw.InvalidArgument, match="belongs to a table"):
        k.restore(s.id, {"t/action": np.zeros(9, np.float32)}, overwrite=True)
    k.restore(s.id, tmp_path / "dump", overwrite=True)
    assert table.sample(1, length=2).rows["action"].tolist() == [[1, 2]] and len(table) == 2
    table.drop(), s.table("t", COLUMNS | {"more": ((), "bool")}, 4)
    with pytest.raises(kw.InvalidArgument, match="drop that table first"):
        k.restore(s.id, tmp_path / "dump", overwrite=True)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("t/action", {"name": "other", "table": ""}, "lacks 't/action'"),
        ("t/action", {"first_index": 1}, "different rows"),
        ("t/action", {"keep_last": 5}, "another layout"),
        ("t/.priority", {"dtype": "INT64"}, "another layout"),
        ("t/.columns", {"table": "column"}, "not restored with it"),
        ("t/.columns", {"table": '{"kind": 1}'}, "no table's definition"),
    ],
)
def test_a_restore_refuses_a_table_that_is_not_whole(server, s, name, change, message):
    s.table("t", COLUMNS, 4)
    with grpc.insecure_channel(server.address, wire.TRANSPORT_OPTIONS) as channel:
        sessions = SessionsStub(channel)
        (header,) = sessions.Dump(DumpRequest(session=s.id))
        (info,) = [each for each in header.tensors if each.name == name]
        for field in change:
            info.ClearField(field)
        info.MergeFrom(type(info)(**change))
        request = RestoreRequest(
            session=f"{s.id} again", count=header.count, tensors=header.tensors
        )
        with refused("INVALID_ARGUMENT", message):
            sessions.Restore(iter([request]))
