"""The buffers that a model changes live in the calling session."""

import asyncio

import numpy as np
import pytest
import torch
from torch.export import Dim

import kernelwire as kw
from support.models import Module, assert_agrees, exported
from support.processes import ServerProcess

pytestmark = pytest.mark.slow

ROWS, AT = torch.ones(2, 2, 3), torch.tensor([0, 1])
TABLE = torch.arange(5.0)


def remember(model, rows, at):
    before = model.cache.sum(2)
    model.calls += 1
    model.cache.index_copy_(1, at, rows)
    model.marks[:, at - 4] = rows[:, :, 0] * model.gain
    model.total.mul_(0.5).add_(rows.sum((0, 1)))
    return before, model.cache, model.marks, model.total * model.calls, TABLE[rows.long()]


def memory(gain=2.0):
    buffers = {"cache": torch.full((2, 4, 3), 7.0), "marks": torch.zeros(2, 4)}
    buffers |= {"total": torch.ones(3), "calls": torch.tensor(0), "gain": torch.tensor(gain)}
    return Module(remember, **buffers)


def function_of(model, **options):
    count = Dim("count", max=4)
    return exported(model, ROWS, AT, dynamic_shapes=[{1: count}, {0: count}], **options)


@pytest.fixture(scope="module")
def function():
    return function_of(memory())


def converse(s, function, model, turns=3):
    for _ in range(turns):
        at = torch.randperm(4)[: torch.randint(1, 5, ())]
        rows = torch.rand(2, len(at), 3) * 5
        assert_agrees(s.run(function, rows, at), model(rows, at))


def test_sessions_and_models_keep_apart(k, function):
    other = function_of(memory(3.0), strict=True)
    with k.session() as first, k.session() as second:
        talks = (
            (first, function, memory()),
            (second, function, memory()),
            (first, other, memory(3.0)),
        )
        for talk in talks * 2:
            converse(*talk)
        assert sorted(function.state + other.state) == first.names()
    assert [name.split("/")[1] for name in sorted(function.state)] == [
        "cache",
        "calls",
        "marks",
        "total",
    ]


def test_a_copy_into_a_buffer_casts_and_broadcasts(s):
    def forward(model, x):
        before = model.wide + model.same
        return before, model.wide.copy_(x).sum(), model.same.copy_(x) * 1

    model = Module(forward, wide=torch.zeros(2, 3).half(), same=torch.zeros(3))
    function = exported(model, torch.zeros(3))
    for x in torch.randn(3, 3):
        assert_agrees(s.run(function, x), model(x), 1e-3)


def test_a_failed_call_changes_nothing(s, function):
    model = memory()
    for held in [], sorted(function.state):
        for rows, at in (ROWS * 9, AT), (ROWS, AT + 3):
            with pytest.raises(kw.InvalidArgument, match="index"):
                s.run(function, rows, at)
        assert s.names() == held
        converse(s, function, model)


def test_a_reset_starts_afresh_and_leaves_the_rest(s, function):
    s.put(1, "mine")
    for _ in range(2):
        s.reset(function)
        assert s.names() == ["mine"]
        converse(s, function, memory())


def test_it_needs_a_session(k, function):
    with pytest.raises(kw.InvalidArgument, match="needs a session"):
        k.run(function, ROWS, AT)


def test_a_buffer_that_was_replaced_is_named(s, function):
    s.put(np.zeros(9), function.state[0])
    with pytest.raises(kw.InvalidArgument, match=r"is float64 \[9\] .* drop it to start afresh"):
        s.run(function, ROWS, AT)


def test_twice_in_one_program(s, function):
    twice, model = (
        kw.function(lambda p, rows, at: [function(p, rows + n, at) for n in (0, 1)]),
        memory(),
    )
    expected = [[each.clone() for each in model(ROWS + n, AT)] for n in (0, 1)]
    assert_agrees(s.run(twice, ROWS, AT), expected)
    s.reset(twice)
    assert s.names() == []


def test_a_durable_conversation_goes_on_after_a_kill(tmp_path, function):
    function.save(tmp_path / "functions/memory.safetensors")
    flags, model = ("--state-dir", tmp_path, "--functions", tmp_path / "functions"), memory()
    for each in "memory", function_of(memory()), "memory":
        with ServerProcess(*flags) as server, kw.connect(server.address) as k:
            converse(k.session("talk", durable=True), each, model)

    async def start_again(address):
        async with kw.aio.connect(address) as k:
            await (s := await k.attach("talk")).reset("memory")
            assert await k.functions() == ["memory"]
            return await s.run("memory", ROWS, AT)

    with ServerProcess(*flags) as server:
        assert_agrees(asyncio.run(start_again(server.address)), memory()(ROWS, AT))
