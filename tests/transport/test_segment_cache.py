"""Segments that the SDK keeps between calls, and the copies into them."""

import gc
import threading

import numpy as np
import pytest

import kernelwire as kw
from kernelwire.transport.same_host.arena import Arena
from kernelwire.transport.transfer import Transfer
from kernelwire_server import serve
from kernelwire_server._native import Cancel
from kernelwire_server.service.service import Service
from support.mebibytes import MIB, mib, outer
from support.same_host import is_shared
from support.tensors import assert_same

X = np.arange(MIB // 4, dtype=np.int32)


def test_repeated_calls_ask_for_no_segments(server, unhurried, monkeypatch):
    with kw.connect(server.address) as k:
        for step in range(20):
            if step == 10:
                monkeypatch.setattr(Arena, "_ask", None)
            y = k.add(X + step, 1)
            assert_same(y, X + step + 1)


def test_repeated_calls_are_prepared_whatever_the_sizes_of_their_tensors(
    server, unhurried, monkeypatch, rng
):
    mix = kw.function(lambda p, a, b, c: (a.sum() + c, b[:, None] * p.ones(40), a, p["t"][0] - b))
    with kw.connect(server.address) as k, k.session() as s:
        s.put(np.arange(5.0) + 1, "t")
        for _ in range(12):
            sizes = rng.choice([0, 3, 5000, 8192, 8193, 20_000], 3)
            a, b, c = (rng.integers(0, 99, size).astype(np.float64) for size in sizes)
            c = k.add(c, 0) if rng.integers(2) else c[::-1]
            with monkeypatch.context() as patch:
                for step in range(8):
                    if step == 4 and b.size < 10_000:  # The cache keeps no larger segment.
                        patch.setattr(Transfer, "place", None)
                    a += 1
                    expected = a.sum() + c, b[:, None] * np.ones(40), a, 1 - b
                    for pair in zip(s.run(mix, a, b, c), expected, strict=True):
                        assert_same(*pair)


def test_outputs_come_in_chunks_when_a_prepared_call_gets_no_segment(unhurried):
    with serve(shm_quota=MIB + MIB // 2) as server, kw.connect(server.address) as k:
        for step in range(5):
            assert_same(k.add(X, step), X + step)


def test_whatever_is_still_read_is_never_written(server, unhurried, rng):
    with kw.connect(server.address) as k:
        kept = [(X, X)]
        for step in range(300):
            source, expected = kept[rng.integers(len(kept))]
            size = rng.integers(min(70_000, len(source)), len(source) + 1)
            result = k.add(source[:size], step)
            kept.append((result[1:] if step % 2 else result, (expected[:size] + step)[step % 2 :]))
            del source, result
            while len(kept) > 1 and rng.random() < 0.5:
                assert_same(*kept.pop(rng.integers(1, len(kept))))
        for pair in kept:
            assert_same(*pair)


def test_an_input_is_left_alone_while_a_call_that_was_given_up_may_read_it(unhurried, monkeypatch):
    run, go_on, done, seen = Service.drive, threading.Event(), threading.Event(), []

    def reads_late(service, session, call):
        if session:
            go_on.wait(60)
            seen.append(call.data[0].view(np.int32).copy())
            done.set()
        yield from run(service, session, call)

    monkeypatch.setattr(Service, "drive", reads_late)
    with serve() as server, kw.connect(server.address) as k:
        s, y = k.session(), k.add(X, 1)
        assert is_shared(y)
        with kw.timeout(0.2), pytest.raises(kw.DeadlineExceeded):
            s.copy_index("t", y)
        del y
        for _ in range(5):
            k.add(X * 0, 0)
        go_on.set()
        assert done.wait(60)
    assert_same(seen[0], X + 1)


def test_cached_segments_give_way_to_a_call_that_needs_their_memory(unhurried):
    with serve(memory_limit=32 * MIB) as server, kw.connect(server.address) as k:
        for _ in range(3):
            k.neg(mib(3))
            assert (outer(k, 29) == 2).all()


@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x,
        lambda x: x.reshape(3, -1),
        lambda x: x.reshape(1, -1, 7).T,
        lambda x: x[::-2].astype(">i4"),
        lambda x: np.broadcast_to(x[:7], (400_001, 7)),
        lambda x: x[: 3**13].reshape([3] * 13),
    ],
    ids=["flat", "few rows", "transposed", "big-endian", "broadcast", "only short axes"],
)
def test_a_large_input_is_copied_on_several_threads(server, monkeypatch, layout):
    x, copy, copiers = layout(np.arange(21 * 200_003, dtype=np.int32)), np.copyto, set()
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(3))
    monkeypatch.setattr(np, "copyto", lambda *a: (copiers.add(threading.get_ident()), copy(*a)))
    with kw.connect(server.address) as k:
        assert_same(k.neg(x), -x.astype(np.int32))
    assert len(copiers) > 1


def test_a_call_that_was_given_up_writes_to_no_segment_that_it_was_lent(unhurried, monkeypatch):
    run, go_on, done = Service.drive, threading.Event(), threading.Event()

    def runs_late(service, session, call):
        go_on.wait(60)
        call.cancel = Cancel()  # It has yet to hear that its caller left.
        yield from run(service, session, call)
        done.set()

    with serve() as server, kw.connect(server.address) as k:
        t = k.session().put(X, "t")
        for _ in range(3):
            assert_same(t.numpy(), X)
        monkeypatch.setattr(Service, "drive", runs_late)
        with kw.timeout(0.2), pytest.raises(kw.DeadlineExceeded):
            t.numpy()
        gc.collect()
        arrays = [k.empty(X.shape, X.dtype) for _ in range(3)]
        for array in arrays:
            array.fill(5)
        go_on.set()
        assert done.wait(60)
        assert all((array == 5).all() for array in arrays)


def test_many_inputs_take_one_segment(server, monkeypatch, rng):
    allocate, sizes = Arena.allocate, []
    monkeypatch.setattr(Arena, "allocate", lambda *a: sizes.append(a[1]) or allocate(*a))
    parts = [
        rng.integers(0, 99, 5001 + at).astype(["i1", ">i4", "i8"][at % 3]) for at in range(200)
    ]
    with kw.connect(server.address) as k:
        assert_same(k.cat(parts), np.concatenate(parts))
    assert len(sizes) == 1
