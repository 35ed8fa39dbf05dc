"""Reductions in `map`, and over an accumulator that grows."""

import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server import local
from support.tensors import assert_same


def statistics(p, row, weight):
    return (
        p.sum(row * weight),
        p.mean(row, 0),
        p.var(row, -1),
        *p.max(row, 0),
        p.any(row > 3),
        p.logsumexp(row, 0),
        p.log_softmax(row, -1),
        p.layer_norm(row, (weight.shape[0],), weight),
        p.rms_norm(row, (weight.shape[0],)),
    )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3000, 3), (40, 1500), (5, 300, 70), (2, 100_000)])
def test_map_equals_the_loop_over_rows_bit_for_bit(rng, shape, order):
    xs = np.asarray(rng.standard_normal(shape, np.float32), order=order)
    weight = rng.standard_normal(shape[-1], np.float32)
    mapped = local.run(lambda p, xs, w: p.map(lambda row: statistics(p, row, w), xs), xs, weight)
    for index in (0, len(xs) - 1):
        for together, alone in zip(mapped, local.run(statistics, xs[index], weight), strict=True):
            assert_same(together[index, ...], alone)


def test_map_over_rows_of_rank_0():
    xs = np.arange(5, dtype=np.float32)
    outputs = local.map(lambda x: (x.sum(), x.mean(0), *x.max(0), x.var(correction=0)), xs)
    for actual, expected in zip(outputs, [xs, xs, xs, np.zeros(5, int), xs * 0], strict=True):
        assert_same(actual, expected)


def test_a_growing_accumulator_compiles_nothing_new(own, compilations, rng):
    @kw.function
    def summary(p):
        rows = p["rows"]
        return rows.mean(0), rows.std(0), rows.argmax(0), rows.logsumexp(0), rows.sum()

    rows = rng.standard_normal((12, 4))
    with own.session() as s:
        s.accumulator("rows", (4,), "float64")
        for length, row in enumerate(rows, 1):
            s.copy_index("rows", row, length - 1)
            if length < 3:
                continue
            actual, seen = s.run(summary), rows[:length]
            log_total = np.logaddexp.reduce(seen)
            wanted = seen.mean(0), seen.std(0, ddof=1), seen.argmax(0), log_total, seen.sum()
            for result, expected in zip(actual, wanted, strict=True):
                np.testing.assert_allclose(np.asarray(result), expected, 1e-12)
            if length == 4:
                before = compilations()
        assert compilations() == before
