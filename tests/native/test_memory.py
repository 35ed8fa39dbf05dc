"""The buffer pool: its budget, recycling, and buffers that grow."""

import mmap
from pathlib import Path

import numpy as np
import pytest

from kernelwire_server._native import BufferPool, OverBudget
from native.arrays import each, seeded

MIB = 1 << 20


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def address(buffer):
    return buffer.array().ctypes.data


@each("nbytes", (0, 1, 100, 65_535, 65_536, 3 * MIB + 1))
def test_a_buffer_is_aligned_and_charged_until_its_last_array_goes(nbytes):
    pool = BufferPool(8 * MIB)
    array = pool.allocate(nbytes).array()
    array[:] = 1
    assert (array.nbytes, array.ctypes.data % 64) == (nbytes, 0)
    assert nbytes <= pool.in_use <= nbytes * 1.1 + 64
    del array
    assert pool.in_use == 0


@each("nbytes", (MIB + 1, 2**62, 2**80))
def test_a_refusal_changes_nothing(nbytes):
    pool = BufferPool(MIB)
    buffer = pool.allocate(64)
    for claim in (pool.allocate, pool.reserve, buffer.resize):
        with pytest.raises(OverBudget) as refusal:
            claim(nbytes)
        assert refusal.value.args == (min(nbytes, 2**63 - 1),)
        with pytest.raises(ValueError, match="negative"):
            claim(-1)
    assert (buffer.nbytes, pool.in_use) == (64, 64)


def test_a_refusal_by_the_system_is_over_budget_too():
    pool = BufferPool(2**62)
    buffer = pool.allocate(MIB)
    for claim in (pool.allocate, buffer.resize):
        with pytest.raises(OverBudget):
            claim(2**59)
    assert pool.in_use == MIB


def test_blocks_are_recycled_and_dropped_before_a_refusal():
    pool = BufferPool(16 * MIB)
    first = address(pool.allocate(4 * MIB))
    assert pool.pooled == 4 * MIB
    assert address(pool.allocate(4 * MIB - 5000)) == first
    reservation = pool.reserve(16 * MIB)
    assert (pool.in_use, pool.pooled) == (16 * MIB, 0)
    del reservation
    assert pool.allocate(16 * MIB).nbytes == 16 * MIB


def test_pooled_blocks_are_bounded_and_trimmed():
    pool = BufferPool(64 * MIB)
    buffers = [pool.allocate(MIB) for _ in range(64)]
    del buffers
    pool.trim(3600)
    assert pool.pooled == 32 * MIB
    pool.trim()
    assert pool.pooled == 0


def test_resizing_keeps_the_first_bytes_and_adds_zeros():
    rng, pool = seeded("resize"), BufferPool(64 * MIB)
    for _ in range(60):
        size = int(2 ** rng.uniform(0, 22))
        pool.allocate(size + size // 20).array()[:] = 0xFF  # A dirty block to recycle.
        buffer = pool.allocate(size)
        for _ in range(6):
            buffer.array()[:] = 7
            size = int(min(size * rng.choice([0.01, 0.97, 1.02, 1.04, 30]) + 1, 8 * MIB))
            kept = min(size, buffer.nbytes)
            assert buffer.resize(size)
            assert (buffer.array()[:kept] == 7).all() and not buffer.array()[kept:].any()
            assert size <= pool.in_use <= size * 1.1 + 64
        del buffer


def test_appending_moves_a_block_less_and_less_often():
    pool = BufferPool(1 << 30)
    buffer, capacities = pool.allocate(0), set()
    for rows in range(1, 100_001):
        buffer.resize(rows * 256)
        capacities.add(pool.in_use)
        assert pool.in_use <= rows * 256 * 1.1
    assert len(capacities) < 250


def test_a_buffer_can_grow_to_the_whole_limit():
    buffer = BufferPool(8 * MIB).allocate(100)
    assert buffer.resize(8 * MIB)


def test_growing_by_gigabytes_touches_nothing():
    buffer = BufferPool(1 << 40).allocate(MIB)
    buffer.array()[:] = 7
    before = resident_bytes()
    assert buffer.resize(3 << 30)
    assert resident_bytes() - before < 4 * MIB
    assert buffer.array()[[MIB - 1, MIB, -1]].tolist() == [7, 0, 0]


@each("nbytes", (1000, MIB))
def test_an_array_holds_its_block_in_place(nbytes):
    pool = BufferPool(1 << 30)
    buffer = pool.allocate(nbytes)
    array = buffer.array()
    array[:] = 7
    if not buffer.resize(500 * MIB):
        assert buffer.nbytes == nbytes and pool.in_use <= nbytes * 1.1
    assert buffer.resize(10)
    assert address(buffer) == array.ctypes.data and (array == 7).all()
    del array
    assert buffer.resize(500 * MIB)
    assert np.count_nonzero(buffer.array()[: 2 * nbytes]) == 10


def test_tiny_buffers_cost_little():
    pool = BufferPool(1 << 30)
    before = resident_bytes()
    buffers = [pool.allocate(8) for _ in range(100_000)]
    assert resident_bytes() - before < 500 * len(buffers)
