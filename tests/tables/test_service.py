"""The `Tables` service, as a client in another language sees it. The cookbook has the rest."""

import grpc
import numpy as np
import pytest

from kernelwire.v1 import table_steps_pb2 as steps
from kernelwire.v1.program_pb2 import TableSearchRequest
from kernelwire.v1.tables_pb2 import TableCreateRequest, TableRequest
from kernelwire.v1.tables_pb2_grpc import TablesStub
from support.stubs import array_of, raw, refused


@pytest.fixture
def tables(server):
    with grpc.insecure_channel(server.address) as channel:
        yield TablesStub(channel)


def test_episodes_and_retries(tables, s):
    table, at = (
        s.table("t", {"a": ((), "int64"), "b": (1, "float32")}, 9),
        {"session": s.id, "table": "t"},
    )

    def extend(numbers, **fields):
        rows = [raw(np.array(numbers)), raw(np.float32(numbers)[:, None])]
        return tables.Extend(steps.TableExtendRequest(rows=rows, **at, **fields)).key

    assert extend([0], request_id="once") == extend([0], request_id="once") == 0
    assert extend([10, 11, 20], episode_starts=raw(np.array([2]))) == 1
    assert extend([1, 2], after=0) == 4
    for fields, message in [
        ({"priorities": raw(np.array(-1.0))}, "priorities has -1.0"),
        ({"after": 6}, "after is 6"),
        ({"episode_starts": raw(np.array([3]))}, "episode_starts has 3"),
        ({"episode_starts": raw(np.array([2, 1]))}, "ascending"),
        ({"columns": ["a", "a"]}, "column 'a' is repeated"),
        ({"columns": ["a", "c"]}, "unknown column 'c'"),
    ]:
        with refused("INVALID_ARGUMENT", message):
            extend([7, 8, 9], **fields)
    drawn = tables.Sample(
        steps.TableSampleRequest(count=99, length=2, columns=["a"], raw=True, **at)
    )
    assert {*map(tuple, array_of(drawn.rows[0]).tolist())} == {(0, 1), (1, 2), (10, 11)}
    queries = raw(np.float32([[1], [-1]]))
    hits = tables.Search(TableSearchRequest(column="b", query=queries, k=2, **at))
    assert array_of(hits.keys).tolist() == [[3, 2], [0, 4]] and hits.columns == ["a", "b"]
    assert tables.Describe(TableRequest(**at)).length == len(table) == 6


def test_wrong_declarations(tables, s):
    column = {"name": "x", "dtype": "INT8"}
    s.put([1], "taken/x")
    for fields, message in [
        ({"columns": [column, column]}, "two columns are named 'x'"),
        ({"columns": [{"name": "x"}]}, "column 'x''s dtype is required"),
        ({"columns": [column | {"row_shape": [-1]}]}, "can't be negative"),
        ({"columns": [column | {"row_shape": [1] * 16}]}, "17 dimensions"),
        ({"columns": [column | {"name": "x" * 300}]}, "the limit is 256"),
        ({"columns": [column], "capacity": 0}, "capacity is 0"),
        ({"columns": [column], "table": "taken"}, "'taken/x' is taken"),
        ({"columns": [column], "table": ""}, "table is required"),
    ]:
        with refused("INVALID_ARGUMENT", message):
            tables.Create(
                TableCreateRequest(session=s.id, **{"table": "t", "capacity": 2} | fields)
            )
    with refused("NOT_FOUND", "no table named 't'"):
        tables.Pop(steps.TablePopRequest(session=s.id, table="t", count=1))
    assert s.names() == ["taken/x"]
