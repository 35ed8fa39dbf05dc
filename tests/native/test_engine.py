"""What all primitives share: checked views, stopping, scratch memory and the thread pool."""

import math
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kernelwire.dtypes import BOOL, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8
from kernelwire_server import _native
from kernelwire_server._native import BufferPool, Cancel, Engine, OverBudget, Stopped
from kernelwire_server.devices.cpu import array_of, view_of
from kernelwire_server.devices.device import Node
from kernelwire_server.devices.view import View, contiguous
from native.arrays import ENGINES, assert_same_bits, each, random_values, seeded

ENGINE = ENGINES[1]


def zeros(shape, dtype=FLOAT32):
    return view_of(np.zeros(shape, dtype))


@each(
    "layout",
    [
        ((13,), (1,), 0),
        ((12,), (1,), 1),
        ((12,), (1,), -1),
        ((2,), (-1,), 0),
        ((3, 4), (5, 1), 0),
        ((), (), 12),
        ((5,), (2**62,), 0),
        ((3,), (2**61,), 0),
        ((2,), (2**70,), 0),
        ((1,), (1,), 2**62),
        ((2**40, 2**40), (0, 0), 0),
        ((-1,), (1,), 0),
        ((1,) * 33, (1,) * 33, 0),
        ((2, 2), (1,), 0),
    ],
)
def test_a_view_outside_its_storage_is_refused(layout):
    for storage in (np.zeros(12, FLOAT32), BufferPool(1 << 20).allocate(48)):
        view = View(storage, FLOAT32, *layout)
        with pytest.raises(ValueError, match=r"a view|int64"):
            ENGINE.copy(view, view, Cancel())


def test_a_view_reaches_all_of_a_reversed_array_and_of_a_buffer():
    backwards = np.arange(6, dtype=INT32)[::-1]
    buffer = BufferPool(1 << 20).allocate(28)
    src = View(backwards, INT32, (6,), (1,), -5)
    ENGINE.copy(src, contiguous(buffer, INT32, (6,), 1), Cancel())
    assert buffer.array().view(INT32)[1:].tolist() == [0, 1, 2, 3, 4, 5]


BAD_CALLS = {
    "one shape": ("copy", zeros(3), zeros(4)),
    "read-only": ("copy", zeros(3), view_of(np.broadcast_to(np.float32(0), 3))),
    "not supported": ("copy", zeros(3, np.complex64), zeros(3)),
    "dtype that is not": ("copy", zeros(3, ">f4"), zeros(3)),
    "axis": ("scan", zeros(3), zeros(3), -2),
    "contiguous": ("scan", zeros(3), view_of(np.zeros(6, FLOAT32)[::2]), -1),
    "m, k": ("gemm", zeros((2, 3)), zeros((4, 2)), zeros((2, 2))),
    "unknown op": ("elementwise", zeros(3), zeros(3), (Node("tan", FLOAT32, 0),)),
    "earlier values": ("elementwise", zeros(3), zeros(3), (Node("add", FLOAT32, 0, 1),)),
    "sources must have": ("elementwise", zeros(3), zeros(4), zeros(3), ()),
    "expression's shape and dtype": ("elementwise", zeros(3), zeros(3, INT8), ()),
    "where doesn't": ("elementwise", zeros(3), zeros(3), (Node("where", FLOAT32, 0, 0, 0),)),
    "div doesn't": ("elementwise", *[zeros(3, INT32)] * 2, (Node("div", INT32, 0, 0),)),
    "sub doesn't": ("elementwise", *[zeros(3, BOOL)] * 2, (Node("sub", BOOL, 0, 0),)),
    "lt doesn't": ("elementwise", zeros(3), zeros(3), (Node("lt", FLOAT32, 0, 0),)),
    "without the last": ("reduce", zeros((2, 3)), zeros(3), (), "sum", 1),
    "op doesn't take": ("reduce", zeros(3), zeros(()), (), "argmax", 1),
    "no extreme": ("reduce", zeros(0), zeros(()), (), "max", 1),
    "int32 or int64": ("gather", zeros(3), zeros(3), zeros(3), -1),
    "src is empty": ("gather", zeros(0), zeros(3, INT64), zeros(3), -1),
    "dst is empty": ("scatter", zeros(3, INT64), zeros(3), zeros(0), -1, False),
    "fit together": ("attention", *[zeros((2, 2))] * 6, False),
    "float dtype": ("softmax", zeros(3, INT32), zeros(3, INT32), -1),
    "shorter": ("topk", zeros(3), zeros(4), zeros(4, INT64), -1, True),
    "int64": ("topk", zeros(3), zeros(2), zeros(2, INT32), -1, True),
}


@each("message", BAD_CALLS)
def test_arguments_outside_the_contract_are_refused(message):
    primitive, *arguments = BAD_CALLS[message]
    with pytest.raises(ValueError, match=message):
        getattr(ENGINE, primitive)(*arguments, Cancel())


@each("storage", (None, "1234", [0.0]))
def test_storage_of_another_type_is_refused(storage):
    with pytest.raises(TypeError, match="view's storage"):
        ENGINE.copy(View(storage, FLOAT32, (1,), (1,)), zeros(1), Cancel())


def test_bytes_are_read_in_place_and_never_written():
    one, out = View(np.float32(1).tobytes(), FLOAT32, (1,), (1,)), zeros(1)
    ENGINE.copy(one, out, Cancel())
    assert array_of(out).tolist() == [1]
    with pytest.raises(ValueError, match="read-only"):
        ENGINE.copy(zeros(1), one, Cancel())


def test_cancel_and_deadlines():
    cancel = Cancel()
    assert (cancel.stopped, cancel.remaining) == (False, None)
    cancel.cancel()
    assert (cancel.stopped, cancel.remaining) == (True, None)
    assert (Cancel(-1).stopped, Cancel(0).remaining) == (True, 0)
    assert 3500 < Cancel(3600).remaining <= 3600
    assert not Cancel(1e30).stopped and not Cancel(math.inf).stopped
    with pytest.raises(Stopped):
        ENGINE.copy(zeros(3), zeros(3), cancel)


@each("shape", [(2**29, 1), (2**27, 4), (2**19, 2**10)])
@each("primitive", ("copy", "scan", "elementwise", "softmax"))
def test_a_kernel_stops_long_before_its_end(primitive, shape):
    out = BufferPool(1 << 32).allocate(2**31)
    ones = view_of(np.broadcast_to(np.float32(1), shape))
    dst = contiguous(out, FLOAT32, shape)
    arguments = {
        "copy": (ones, dst),
        "elementwise": (ones, dst, (Node("add", FLOAT32, 0, 0),)),
    }.get(primitive, (ones, dst, -2))
    for threads in (1, 2):
        with pytest.raises(Stopped):
            getattr(Engine(threads, BufferPool(1 << 32)), primitive)(*arguments, Cancel(0.002))
    assert out.array()[-1] == 0


def test_scratch_is_charged_and_returned():
    pool = BufferPool(10_000)
    row = view_of(np.arange(5000, dtype=FLOAT32))
    with pytest.raises(OverBudget):
        Engine(2, pool).topk(row, zeros(5000), zeros(5000, INT64), -1, True, Cancel())
    assert pool.in_use == 0


def test_a_transposed_source_needs_no_scratch():
    src = random_values(seeded("tight"), (300, 200), INT64).T
    out = np.empty(src.shape, INT64)
    Engine(2, BufferPool(0)).scan(view_of(src), view_of(out), -1, Cancel())
    assert_same_bits(out, np.cumsum(src, -1))


def test_concurrent_callers_get_their_own_results():
    def call(seed):
        src = random_values(seeded(seed), (200_000 + seed,), INT64)
        out = np.empty_like(src)
        ENGINES[2].scan(view_of(src), view_of(out), -1, Cancel())
        return np.array_equal(out, np.cumsum(src))

    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(call, range(64)))


def test_input_that_changes_meanwhile_does_no_harm():
    rng, done = seeded("race"), threading.Event()
    versions = [np.frombuffer(rng.bytes(800_000), FLOAT64) for _ in range(3)]
    row = versions[0].copy()

    def scribble():
        while not done.is_set():
            for version in versions:
                row[:] = version

    with ThreadPoolExecutor(1) as pool:
        pool.submit(scribble)
        try:
            for k in (5, 40, 3000, len(row)) * 5:
                indices = np.empty(k, INT64)
                ENGINE.topk(view_of(row), zeros(k, FLOAT64), view_of(indices), -1, True, Cancel())
                assert len(set(indices)) == k and 0 <= indices.min() <= indices.max() < len(row)
                ENGINE.softmax(view_of(row), zeros(len(row), FLOAT64), -1, Cancel())
                ENGINE.scan(view_of(row), zeros(len(row), UINT8), -1, Cancel())
        finally:
            done.set()


def test_usable_cpus_follows_affinity():
    allowed = os.sched_getaffinity(0)
    assert 1 <= _native.usable_cpus() <= len(allowed)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert _native.usable_cpus() == 1
    finally:
        os.sched_setaffinity(0, allowed)


BUSY_PROCESS = """
import os, threading, time
import numpy as np
from kernelwire_server._native import BufferPool, Cancel, Engine

pool = BufferPool(1 << 30)
engine = Engine(4, pool)
ones = np.ones(300_000, np.int64)

def work():
    out = pool.allocate(ones.nbytes)
    src, dst = ((storage, ones.dtype, ones.shape, (1,), 0) for storage in (ones, out))
    engine.scan(src, dst, -1, Cancel())
    assert out.array().view(np.int64)[-1] == len(ones)

def work_forever():
    while True:
        work()

for _ in range(3):
    threading.Thread(target=work_forever, daemon=True).start()
time.sleep(0.02)
"""


def test_kernels_make_do_with_little_scratch():
    x, out = np.ones((256, 1024), FLOAT32), np.empty((256, 1024), FLOAT32)
    Engine(4, BufferPool(0), 1 << 30).scan(view_of(x), view_of(out), -2, Cancel())
    assert (np.arange(1, 257) == out.T).all()
    square, out = view_of(x[:128, :128]), np.empty((128, 128), FLOAT32)
    Engine(4, BufferPool(128 << 10)).gemm(square, square, view_of(out), Cancel())
    assert (out == 128).all()


def test_forking_and_exiting_amid_running_kernels():
    forks = """
        for _ in range(10):
            if os.fork() == 0:
                work()
                del engine
                os._exit(0)
            assert os.wait()[1] == 0
    """
    subprocess.run(
        [sys.executable, "-c", BUSY_PROCESS + textwrap.dedent(forks)], check=True, timeout=60
    )
