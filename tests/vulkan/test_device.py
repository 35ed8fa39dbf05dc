"""Memory, batching, cancellation and loss, on the device itself."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kernelwire.dtypes import FLOAT32, INT32, UINT8
from kernelwire.errors import (
    Cancelled,
    DataLoss,
    DeadlineExceeded,
    ResourceExhausted,
)
from kernelwire_server._native import Cancel
from kernelwire_server.devices.device import Node
from kernelwire_server.devices.view import contiguous

pytestmark = pytest.mark.slow

MIB = 1 << 20


def added(gpu, a, b):
    total = gpu.empty(a.dtype, a.shape)
    gpu.device.elementwise(a, b, total, (Node("add", a.dtype, 0, 1),), Cancel())
    return total


def test_many_steps_share_one_submission(gpu):
    gpu.device.finish(Cancel())
    gpu.device._context.memory.trim(0)  # Releasing idle blocks would end a batch.
    before = gpu.device.submissions
    total = gpu.put(np.zeros(5, np.int32))
    for step in range(200):
        total = added(gpu, total, gpu.put(np.full(5, step, np.int32)))
    assert gpu.get(total).tolist() == [sum(range(200))] * 5
    gpu.device.finish(Cancel())
    assert gpu.device.submissions == before + 1


def test_a_new_shape_compiles_nothing(gpu):
    def run_all(m, n):
        x = gpu.put(np.ones((m, n), np.float32))
        dst = gpu.empty(FLOAT32, (m, n))
        gpu.run("copy", [x], [dst])
        gpu.run("scan", [x], [dst], -1)
        gpu.run("softmax", [x], [dst], -2)
        gpu.run("gemm", [x, x.permuted((1, 0))], [gpu.empty(FLOAT32, (m, m))])
        gpu.run("topk", [x], [gpu.empty(dtype, (m, 1)) for dtype in ("f4", "i8")], -1, True)

    run_all(1, 1)
    compiled = gpu.device.pipelines
    for shape in (64, 64), (3, 40_001), (129, 7):
        run_all(*shape)
    assert gpu.device.pipelines == compiled


def test_the_budget_refuses_and_recovers(own_gpu):
    kept = own_gpu.put(np.arange(MIB, dtype=np.int32))
    for texture in False, True:
        with pytest.raises(ResourceExhausted, match="--gpu-memory-limit"):
            own_gpu.empty(UINT8, (5 * MIB,), texture)
    with pytest.raises(ResourceExhausted):
        own_gpu.empty(FLOAT32, (1 << 62, 1 << 62))
    for size in 4 * MIB, 3 * MIB, 4 * MIB:  # Each needs the pool to give up the one before.
        own_gpu.empty(UINT8, (size,))
    assert own_gpu.device.memory_in_use == 4 * MIB
    assert np.array_equal(own_gpu.get(kept), np.arange(MIB))
    del kept
    assert own_gpu.device.memory_in_use == 0


def test_what_the_driver_refuses_is_resource_exhausted(gpu, monkeypatch):
    memory = gpu.device._context.memory
    too_large = gpu.device._context.queue.limits["max-buffer-size"] + 1
    monkeypatch.setattr(memory, "limit", 4 * too_large)
    queued = gpu.put(np.int32([1, 2]))
    in_use = gpu.device.memory_in_use
    with pytest.raises(ResourceExhausted, match="largest buffer"):
        gpu.empty(UINT8, (too_large,))
    monkeypatch.setattr(memory, "_largest", 2 * too_large)
    with pytest.raises(ResourceExhausted, match="driver refused"):
        gpu.empty(UINT8, (too_large,))
    assert gpu.device.memory_in_use == in_use
    assert gpu.get(queued).tolist() == [1, 2]


def test_resize_never_shows_old_bytes(gpu):
    storage = gpu.empty(UINT8, (0,)).storage
    expected = np.zeros(0, np.uint8)
    for size in 3, 1, 2, 250, 7, 9001, 9002, 5, 8000, 0, 6:
        gpu.put(np.full(size, 255, np.uint8))  # Leaves a dirty block in the pool.
        storage = gpu.device.resize(storage, size)
        expected = np.pad(expected[:size], (0, max(0, size - expected.size)))
        view = contiguous(storage, UINT8, (size,))
        assert storage.nbytes == size
        assert np.array_equal(gpu.get(view), expected)
        expected = np.arange(1, size + 1).astype(np.uint8)
        gpu.device.copy(gpu.put(expected), view, Cancel())


def test_appends_seldom_move(gpu):
    storage = gpu.empty(UINT8, (0,)).storage
    moves = 0
    for rows in range(1, 1001):
        grown = gpu.device.resize(storage, rows * 1000)
        moves += grown is not storage
        storage = grown
    assert moves < 25


def test_a_stopped_call_leaves_other_work_alone(gpu):
    x = gpu.put(np.int32([1, 2, 3]))
    ones = gpu.put(np.float32([1]))
    a, b = ones.broadcast((1024, 1 << 24)), ones.broadcast((1 << 24, 1024))  # Hours of work.
    product = gpu.empty(FLOAT32, (1024, 1024))
    queued = added(gpu, x, x)
    with pytest.raises(DeadlineExceeded):
        gpu.device.gemm(a, b, product, Cancel(0.2))

    cancel = Cancel()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(gpu.device.gemm, a, b, product, cancel)
        try:
            assert gpu.get(added(gpu, queued, x)).tolist() == [3, 6, 9]
        finally:
            cancel.cancel()
        with pytest.raises(Cancelled):
            running.result()
    assert gpu.get(queued).tolist() == [2, 4, 6]


def test_threads_do_not_disturb_each_other(gpu):
    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(15):
            x = rng.integers(0, 99, rng.choice([3, 1000, 300_000]), np.int32)
            view = gpu.put(x, texture=seed % 2 == 1)
            assert np.array_equal(gpu.get(added(gpu, view, view)), 2 * x)
            assert np.array_equal(gpu.get(view), x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_lost_device_loses_only_its_own_tensors(own_gpu):
    old = own_gpu.put(np.int32([1, 2]))
    worker = own_gpu.device._context.queue.process
    worker.kill()
    with pytest.raises(DataLoss):
        own_gpu.device.finish(Cancel())
    assert own_gpu.device.memory_in_use == 0

    new = own_gpu.put(np.int32([3, 4]))
    for use in (
        lambda: own_gpu.get(old),
        lambda: added(own_gpu, old, new),
        lambda: own_gpu.device.copy(new, old, Cancel()),
        lambda: own_gpu.device.resize(old.storage, 1000),
    ):
        with pytest.raises(DataLoss):
            use()
    assert own_gpu.device.resize(old.storage, 4).nbytes == 4
    assert own_gpu.get(added(own_gpu, new, new)).tolist() == [6, 8]

    own_gpu.device.close()
    with pytest.raises(DataLoss):  # Only a loss opens the device again.
        own_gpu.empty(INT32, (1,))
