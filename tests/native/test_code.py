"""The runtime checks code when it is loaded, and each view against its memory when it runs."""

from types import SimpleNamespace as Numbered

import numpy as np
import pytest

from kernelwire.dtypes import INT32
from kernelwire_server._native import (
    BufferPool,
    Cancel,
    Code,
    CpuDevice,
    Engine,
    OverBudget,
    ReceiptLedger,
    SessionState,
    Transaction,
)
from kernelwire_server.compiler.effects import Effects
from kernelwire_server.devices.device import Node
from kernelwire_server.devices.view import View
from kernelwire_server.operators.guards import LESS
from kernelwire_server.operators.plan import Source
from kernelwire_server.operators.sizes import ARGUMENT, MULTIPLY
from native.arrays import each

LENGTH, NBYTES = Numbered(number=0), Numbered(number=1)
TAPE = [(ARGUMENT, 0, 0), (MULTIPLY, LENGTH, 4), (LESS, LENGTH, 2**62)]
SLOTS = [(Source.GIVEN, NBYTES, 0), (Source.HOST, NBYTES, 0), (Source.HOST, NBYTES, 0)]
INPUT, SUMS, SQUARES = (
    View(Numbered(number=n, texture=False), INT32, (LENGTH,), (1,)) for n in range(3)
)
SQUARE = (Node("mul", INT32, 0, 0),)
STEPS = [("scan", (INPUT, SUMS), (-1,)), ("elementwise", (SUMS, SQUARES), (SQUARE,))]
ONES = np.ones(4, INT32)


def code(tape=TAPE, slots=SLOTS, steps=STEPS, results=(SQUARES,)):
    return Code(tape, slots, steps, [INPUT], list(results), {}, {}, Effects(), None)


def started(engine, x, **policy):
    cpu, counter = CpuDevice(engine, Numbered(**policy)), BufferPool(1 << 20)
    transaction = Transaction(
        SessionState(cpu, ReceiptLedger(0), counter, counter), False, Cancel()
    )
    assert transaction.start(code(), [len(x)], [x])
    return transaction


def test_one_code_serves_every_size_that_passes_its_guards():
    engine, shared = Engine(2, BufferPool(1 << 20)), code()
    for length in (0, 1, 4, 5000):
        job, x = shared.job([length]), np.ones(length, INT32)
        assert job.call(engine, (x,)).tolist() == (x.cumsum() ** 2).tolist()
        transaction = started(engine, x)
        assert (transaction.output_bytes(), transaction.bytes_needed()) == (4 * length, 8 * length)
    assert [shared.job(arguments) for arguments in ([], [2**62], [-(2**62)])] == [None] * 3


def test_only_the_results_keep_their_memory():
    pool = BufferPool(1 << 20)
    squares = code().job([4]).call(Engine(2, pool), (ONES,))
    assert pool.in_use == 64
    del squares
    assert pool.in_use == 0


def test_other_arrays_give_none():
    x, engine = np.ones(8, INT32), Engine(2, BufferPool(1 << 20))
    for inputs in [(), (x[:4], x[:4]), (x[:3],), (x[::2],), (x[None, :4],), ([1] * 4,)]:
        assert code().job([4]).call(engine, inputs) is None


def test_a_refused_run_goes_on_once_there_is_room_or_holds_no_memory():
    pool = BufferPool(128)
    engine, job, held = Engine(2, pool), code().job([4]), [pool.reserve(64)]
    with pytest.raises(OverBudget):
        job.call(engine, (ONES,))
    assert pool.in_use == 64
    transaction = started(engine, ONES, reclaim=lambda *_: held.pop())
    (squares,) = transaction.run(Cancel(), [], None, None)
    assert squares.storage.array().view(INT32).tolist() == [1, 4, 9, 16]


@each(
    "fault",
    [
        {"tape": [(99, 0, 0)]},
        {"tape": [*TAPE, (MULTIPLY, Numbered(number=99), 0)]},
        {"slots": SLOTS[:2]},
        {"slots": [*SLOTS[:2], (Source.HOST, 12, 0)]},
        {"slots": [*SLOTS[:2], (Source.HOST, -16, 0)]},
        {"slots": [*SLOTS[:2], (Source.HOST, 16, 1)]},
        {"slots": [*SLOTS[:2], (Source.GIVEN, 16, 0)]},
        {"steps": [("copy", (INPUT._replace(offset=1), SQUARES), ())]},
        {"steps": [("copy", (INPUT, SQUARES._replace(strides=(2,))), ())]},
        {"steps": [("copy", (INPUT,), ())]},
        {"steps": [("scan", (INPUT, SQUARES), ())]},
        {"steps": [("elementwise", (INPUT, SQUARES), (99, INT32, 0, 0, 0))]},
        {"steps": [("elementwise", (INPUT, SQUARES), ("mul", INT32))]},
        {"steps": [("elementwise", (INPUT, SQUARES), (SQUARE * 33,))]},
        {"steps": [("elementwise", (INPUT,) * 13 + (SQUARES,), (SQUARE,))]},
        {"steps": [("shuffle", (INPUT, SQUARES), ())]},
        {"steps": [("loop", (INPUT, SUMS), (4,)), *STEPS, ("end", (), ())]},
        {"steps": [*STEPS, ("end", (), ())]},
        {"results": [INPUT]},
        {"results": [SQUARES, SQUARES]},
    ],
)
def test_unsound_code_is_refused(fault):
    with pytest.raises((ValueError, IndexError)):
        code(**fault).job([4]).call(Engine(2, BufferPool(1 << 20)), (ONES,))
