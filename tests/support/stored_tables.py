"""The tables in the fixtures of store format 4 and dump format 3."""

import numpy as np


def assert_tables_are_whole(s):
    docs, replay, jobs = map(s.table, ("docs", "replay", "jobs"))
    keys = np.arange(1, 100, 2)
    assert (docs.get(keys << 40)["n"] == keys).all() and len(docs) == 50
    # It holds two episodes, from 0 to 1,999 and from there to 2,199, and has forgotten 1,000 rows.
    keys, probabilities, rows = replay.sample(20_000, prioritized=True, length=2, seed=0)
    assert set(keys) == set(range(1001, 2200, 2)) and (rows["n"] == keys[:, None] + [-1, 0]).all()
    np.testing.assert_allclose(probabilities, 1 / 600)
    assert 2001 not in replay.sample(20_000, length=3).keys
    assert jobs.pop(2).rows["n"].tolist() == [1, 2]
