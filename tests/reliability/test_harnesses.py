"""Short seeded runs of `benchmarks/reliability.py`."""

from collections import Counter

import numpy as np
import pytest

from reliability_suite import fuzz, kills, soak
from reliability_suite.process import MIB, Usage

pytestmark = pytest.mark.slow


def test_kills_lose_nothing():
    report = kills.run(kills=4, seed=1)
    done = {"acknowledged": report.acknowledged, "ring_steps": report.ring_steps}
    assert all(done.values()) and report == kills.Report(kills=4, **done)


def test_the_audit_sees_each_kind_of_loss():
    rows, report = np.stack([kills.row_of(tag) for tag in (1, 2, 2)]), kills.Report()
    rows[0, -1] = 0
    kills.audit(rows, [{1: 0, 2: 1}, {3: 2}], report)
    assert report == kills.Report(acknowledged=3, lost=1, torn=1, doubled=1)


def test_fuzzing_finds_no_fault():
    report = fuzz.run(requests=4000, seed=1)
    assert report.failures == []
    for way in ("unary", "tables", "exchange", "local"):
        assert min(report.outcomes[way, code] for code in ("OK", "INVALID_ARGUMENT")) > 50
    assert min(report.outcomes["segment socket", end] for end in ("OK", "hung up")) > 10


def test_a_short_soak_leaves_nothing_behind():
    report = soak.run(seconds=5, clients=4, seed=1, rounds=1)
    assert report.failures == []
    assert report.rests[0].resident <= report.before.resident + 48 * MIB
    assert report.outcomes["ok"] > 0 and report.clients_killed > 0


def test_the_soak_tells_a_leak_from_memory_that_levels_off():
    def failures(*resident):
        before, *rests = (Usage(mib * MIB, 0, 1, 1) for mib in resident)
        return soak.Report(before, rests, 1, Counter(), 0, 0, []).failures

    assert not failures(70, 130, 136, 134, 137)
    assert failures(70, 80, 90, 100, 110)
