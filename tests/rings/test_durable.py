"""Rings in the store."""

import contextlib
import sqlite3
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server import serve

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def stored(folder, **options):
    with serve(state_dir=folder, **options) as server, kw.connect(server.address) as k:
        yield k.session("stored", durable=True)


def test_the_folder_stays_bounded_as_a_ring_turns(tmp_path):
    with stored(tmp_path) as s:
        s.accumulator("t", 100, "float32", keep_last=20_000)
        for _ in range(200):
            s.extend("t", np.ones((1000, 100), np.float32))
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 3 * s["t"].numpy().nbytes


def test_truncated_rows_stay_gone(tmp_path):
    with stored(tmp_path) as s:
        s.extend("t", np.ones((100, 333), np.int32))
        s.truncate("t", 30)
        s.copy_index("t", np.full(333, 2, np.int32), 99)
    with stored(tmp_path) as s:
        assert s["t"].amax(1).numpy().tolist() == [1] * 30 + [0] * 69 + [2]


def test_a_ring_is_unloaded_and_followed_wherever_its_window_stands(tmp_path):
    with stored(tmp_path, memory_limit="8MiB") as s:
        for name in "ab":
            s.accumulator(name, 4096, "int32", keep_last=300)
        for start, name in zip(range(0, 8000, 100), "ab" * 40, strict=True):
            for at in range(start, start + 10):
                s.extend(name, np.full((1, 4096), at, np.int32))
        for name, last in (("a", 7809), ("b", 7909), ("a", 7809)):
            index, rows = next(s.follow(name, 399))
            assert (index, rows[0, -1], s[name][0, 0].item()) == (399, last, last - 5809)


def test_nothing_shows_of_writes_that_have_not_reached_the_disk(tmp_path):
    """Another connection holds SQLite's lock, so the writes queue, and then fail as a batch."""
    with stored(tmp_path) as s, ThreadPoolExecutor(5) as pool:
        s.extend("t", [0, 1, 2, 3])
        following = pool.submit(next, s.follow("t"))
        with contextlib.closing(sqlite3.connect(tmp_path / "sessions.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            writes = []
            for method, arguments in [
                ("copy_index", [4]),
                ("truncate", [1]),
                ("extend", [[7, 8]]),
                ("update", [9, 9]),
            ]:
                writes.append(pool.submit(getattr(s, method), "t", *arguments))
                time.sleep(0.3)
            assert not following.done()
        with pytest.raises(kw.InvalidArgument, match="names no row"):
            writes.pop().result()
        assert [write.result() for write in writes] == [4, None, 1]
        assert following.result()[0] in (1, 4)
        assert s["t"].numpy().tolist() == [0, 7, 8]
    with stored(tmp_path) as s:
        assert s["t"].numpy().tolist() == [0, 7, 8]


@pytest.mark.parametrize("row_size", [0, 1, 3, 2047, 2048, 5000])
def test_scattered_updates_all_reach_the_disk(tmp_path, rng, row_size):
    count = 200_000 // (row_size or 1000)
    rows = rng.integers(0, 99, (count + 3, row_size))
    with stored(tmp_path) as s:
        s.accumulator("t", row_size, "int64", keep_last=count)
        s.extend("t", rows[:count]), s.extend("t", rows[count:])
        for size in 0, 1, 5, 30:
            indices = rng.choice(count, size, replace=False) + 3
            rows[indices] = rng.integers(100, 200, (size, row_size))
            s.update("t", indices, rows[indices])
    with stored(tmp_path) as s:
        np.testing.assert_array_equal(s["t"].numpy(), rows[3:])


def test_an_update_of_over_a_million_rows_reaches_the_disk(tmp_path, rng):
    rows = np.zeros(3 << 20, np.uint8)
    indices = np.r_[rng.integers(0, 1 << 20, 1 << 20), (2 << 20) + 5, len(rows) - 1]
    rows[indices] = 1
    with stored(tmp_path) as s:
        s.put(np.zeros_like(rows), "t")
        s.update("t", indices, rows[indices])
    with stored(tmp_path) as s:
        np.testing.assert_array_equal(s["t"].numpy(), rows)


def test_an_update_of_many_rows_takes_no_object_for_each(tmp_path):
    indices = np.arange(300_000)
    with stored(tmp_path) as s:
        s.put(indices, "t")
        tracemalloc.start()
        try:
            s.update("t", indices, indices)
            assert tracemalloc.get_traced_memory()[1] < 6 * indices.nbytes
        finally:
            tracemalloc.stop()


def test_a_truncation_and_an_append_of_an_unloaded_tensor_commit_together(tmp_path):
    with stored(tmp_path) as s:
        s.extend("t", np.arange(10_000))
    with (
        stored(tmp_path) as s,
        ThreadPoolExecutor(3) as pool,
        contextlib.closing(sqlite3.connect(tmp_path / "sessions.db")) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        for write in (s.put, 0, "first"), (s.truncate, "t", 3), (s.copy_index, "t", 7, 5):
            pool.submit(*write)
            time.sleep(0.2)
    with stored(tmp_path) as s:
        assert s["t"].numpy().tolist() == [0, 1, 2, 0, 0, 7]
