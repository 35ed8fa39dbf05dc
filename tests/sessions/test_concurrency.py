"""Calls on a session are serializable."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelwire as kw


def together(*tasks):
    with ThreadPoolExecutor(len(tasks)) as pool:
        return [future.result() for future in [pool.submit(task) for task in tasks]]


def test_appends_from_many_clients_each_get_their_own_row(server, s):
    def writer(number):
        with kw.connect(server.address) as k:
            joined = k.attach(s.id)
            return {joined.copy_index("t", [number, i]): [number, i] for i in range(50)}

    written = together(*[lambda n=n: writer(n) for n in range(8)])
    rows = {index: row for part in written for index, row in part.items()}
    assert s["t"].numpy().tolist() == [rows[index] for index in range(400)]


def test_no_update_is_lost(s):
    s.put([0], "count")

    def increment():
        for _ in range(40):
            s.run(lambda p: p.copy_index("count", p["count"][0] + 1, 0))

    together(*[increment] * 6)
    assert s["count"].numpy().tolist() == [240]


@pytest.mark.parametrize("shared_memory", [False, True])
def test_readers_see_all_of_a_write_or_none(server, shared_memory):
    with kw.connect(server.address, shared_memory=shared_memory) as k, k.session() as s:
        s.put(np.zeros((2, 1_000_000), np.int32), "t")

        def writer():
            for _ in range(30):
                s.run(lambda p: [p.copy_index("t", p["t"][row] + 1, row) for row in (0, 1)])

        def reader():
            return [np.ptp(s["t"].numpy()) for _ in range(15)]

        _, *spreads = together(writer, reader, reader)
        assert spreads == [[0] * 15] * 2
        assert s["t"][1, -1].numpy() == 30


def test_a_reader_sees_a_prefix_of_a_growing_tensor(server):
    with kw.connect(server.address, shared_memory=False) as k, k.session() as s:
        s.accumulator("t", 50_000, "int32")

        def writer():
            for row in range(150):
                s.copy_index("t", np.full(50_000, row, np.int32))

        def reader():
            return [
                (t == np.arange(len(t))[:, None]).all() for t in (s["t"].numpy() for _ in range(20))
            ]

        assert together(writer, reader)[1] == [True] * 20
