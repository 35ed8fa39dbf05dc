"""Python's numbers adapt to a named tensor's dtype, but never turn into something else."""

import math

import grpc
import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import RunRequest
from support.stubs import refused
from support.tensors import assert_same
from support.vulkan import require_device

TIMESTAMP = 1_798_686_000.25


@pytest.fixture
def k(server):
    with kw.connect(server.address) as client:
        yield client


def through_a_writer(s, number):
    with s.writer("t") as w:
        w.append(number)


APPENDS = {
    "copy_index": lambda s, x: s.copy_index("t", x),
    "extend": lambda s, x: s.extend("t", [math.nan, -math.inf, *[0.5] * 200, x]),
    "mixed list": lambda s, x: s.extend("t", [np.float32(1), x]),
    "writer": through_a_writer,
    "program": lambda s, x: s.run(lambda p: p.copy_index("t", x)),
    "argument": lambda s, x: s.run(kw.function(lambda p, x: p.copy_index("t", x)), x),
    "constant": lambda s, x: s.run(kw.function(lambda p: p.extend("t", [x]))),
    "computed": lambda s, x: s.run(lambda p, x: p.copy_index("t", p.ones(1).shape[0] * x), x),
}
PUTS = {
    "put": lambda s, x: s.put([0.5, x], "t"),
    "put in a program": lambda s, x: s.run(lambda p, x: p.put(x, "t"), [x]),
}
UPDATES = {
    "update": lambda s, x: s.update("t", [0], [x]),
    "replace": lambda s, x: s.copy_index("t", x, 0),
}
# A number that rounds to the dtype's largest, and one that rounds to infinity.
LIMITS = [
    ("float16", 65519, 65520),
    ("float16", -65519.0, -7e4),
    ("bfloat16", 3.39e38, 3.4e38),
    ("float32", -3.4028235e38, -3.4028236e38),
]


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.slow)])
def test_a_finite_number_never_overflows(k, s, device):
    if device == "vulkan":
        require_device(k, device)
    for name, write in (APPENDS | UPDATES).items():
        for dtype, largest, too_large in LIMITS:
            s.put(torch.zeros(1, dtype=getattr(torch, dtype)), "t", device)
            with pytest.raises(kw.InvalidArgument, match=f"which {dtype} can't hold"):
                write(s, too_large)
            assert s["t"].numpy().tolist() == [0], name
            for number in largest, math.inf, math.nan:
                write(s, number)
                expected = torch.tensor(number, dtype=getattr(torch, dtype))
                assert_same(s["t"][-1].numpy(), expected)


def test_a_table_refuses_it_and_keeps_its_columns_level(s):
    table = s.table("replay", {"a": ((), "int8"), "z": (2, "float16")}, 9)
    row = {"a": 1, "z": [0, 1e5]}
    for write in (
        lambda: table.append(row),
        lambda: table.extend({column: [value] for column, value in row.items()}),
        lambda: ((w := table.writer()).append(row), w.close()),
    ):
        with pytest.raises(kw.InvalidArgument, match=r"100000\.0, which float16 can't hold"):
            write()
    assert len(table) == len(s["replay/a"]) == 0


def test_a_readable_field_refuses_it(server, s):
    value = {"dtype": "FLOAT16", "floats": [70000]}
    steps = [{"copy_index": {"name": "t", "value": value}}]
    with (
        grpc.insecure_channel(server.address) as channel,
        refused("INVALID_ARGUMENT", "70000.0, which float16 can't hold"),
    ):
        KernelsStub(channel).Run(RunRequest(session=s.id, program={"steps": steps}))
    assert s.names() == []


def test_an_inferred_float32_loses_no_whole_units(s):
    for name, write in (APPENDS | PUTS).items():
        for number in TIMESTAMP, 1_798_686_080.25, -(2.0**24 + 1), 1e39:
            with pytest.raises(kw.InvalidArgument, match=r"float32.*declare the dtype"):
                write(s, number)
            assert s.names() == [], name
        for number in 0.1, 2.0**24 + 0.5, -(2.0**100), math.inf:
            write(s, number)
            assert_same(s["t"][-1].numpy(), np.float32(number))
            s.drop("t")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_dtype_that_was_asked_for_rounds(s, dtype):
    s.accumulator("declared", (), dtype)
    s.copy_index("declared", TIMESTAMP)
    s.put(np.array([TIMESTAMP], dtype), "array")
    for name in "declared", "array":
        assert_same(s[name].numpy(), np.array([TIMESTAMP], dtype))
    assert_same(s.put(TIMESTAMP).numpy(), torch.tensor(TIMESTAMP))
