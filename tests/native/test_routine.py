"""A routine checks its views when it is recorded, and its arrays when it runs."""

import numpy as np
import pytest

from kernelwire.dtypes import INT32
from kernelwire_server._native import BufferPool, Engine, OverBudget, Routine
from kernelwire_server.devices.view import contiguous
from native.arrays import each

INPUT, SUMS, SQUARES = (contiguous(number, INT32, (4,)) for number in range(3))
STEPS = [("scan", [INPUT, SUMS], (-1,)), ("binary", [SUMS, SUMS, SQUARES], ("mul",))]


def routine(pool=None, inputs=(INPUT,), steps=STEPS, outputs=(SQUARES, SUMS)):
    engine = Engine(2, pool or BufferPool(1 << 20))
    return Routine(engine, list(inputs), [16, 16], steps, list(outputs))


def test_only_the_outputs_keep_their_memory():
    pool = BufferPool(1 << 20)
    squares = routine(pool, outputs=[SQUARES]).run((np.int32([1, 2, 3, 4]),))
    assert (squares.tolist(), pool.in_use) == ([1, 9, 36, 100], 64)
    del squares
    assert pool.in_use == 0


def test_several_outputs_come_as_a_tuple():
    squares, sums = routine().run((np.ones(4, INT32),))
    assert (squares.tolist(), sums.tolist()) == ([1, 4, 9, 16], [1, 2, 3, 4])


def test_other_arrays_give_none():
    x = np.ones(8, INT32)
    for inputs in [(), (x[:4], x[:4]), (x[:3],), (x[::2],), (x[None, :4],), ([1] * 4,)]:
        assert routine().run(inputs) is None


def test_a_refused_run_holds_no_memory():
    pool = BufferPool(64)
    with pytest.raises(OverBudget):
        routine(pool).run((np.ones(4, INT32),))
    assert pool.in_use == 0


@each(
    "fault",
    [
        {"inputs": [INPUT._replace(offset=1)]},
        {"steps": [("copy", [INPUT._replace(offset=1), SUMS], ())]},
        {"steps": [("copy", [INPUT, SUMS._replace(strides=(2,))], ())]},
        {"steps": [("copy", [INPUT, SUMS.on(3)], ())]},
        {"steps": [("copy", [SUMS, INPUT], ())]},
        {"steps": [("copy", [INPUT], ())]},
        {"steps": [("scan", [INPUT, SUMS], ())]},
        {"steps": [("sort", [INPUT, SUMS], ())]},
        {"outputs": [INPUT]},
        {"outputs": [SUMS, SUMS]},
        {"outputs": [SUMS.sliced(0, 1, 2)]},
    ],
)
def test_an_unsound_recording_is_refused(fault):
    with pytest.raises((ValueError, IndexError)):
        routine(**fault)
