"""`batch=True`. Callers repeat their calls until the metrics show that some were merged."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import kernelwire as kw

RNG = np.random.default_rng(0)
# Whole numbers, so that no order of a sum changes it.
TABLE = RNG.integers(-9, 9, (40_000, 24)).astype(np.float32)
WIDE = RNG.standard_normal((2048, 256), np.float32)


@pytest.fixture
def k(own):
    """On local sockets, calls as quick as these run one at a time."""
    return own


@pytest.fixture
def crowd(watched):
    """Runs `caller(number, rng)` on six threads, again and again, until many have shared a run."""

    def run(caller, shared=60):
        done, goal = threading.Event(), watched.metric("kernelwire_batched_calls_total") + shared

        def repeat(number):
            rng = np.random.default_rng(number)
            while not done.is_set():
                caller(number, rng)

        with ThreadPoolExecutor(6) as pool:
            callers, deadline = [pool.submit(repeat, n) for n in range(6)], time.monotonic() + 60
            while not any(each.done() for each in callers) and time.monotonic() < deadline:
                if watched.metric("kernelwire_batched_calls_total") >= goal:
                    break
                time.sleep(0.05)
            done.set()
            for each in callers:
                each.result()
        assert watched.metric("kernelwire_batched_calls_total") >= goal

    return run


def often(step, x):
    """So that a call lasts long enough for others to arrive."""
    return sum(step(x + n) for n in range(20))


def layers(weight):
    def forward(p, x):
        hidden = often(lambda x: (p.linear(x, weight, WIDE[:, 0]) + x[:, :1]).relu(), x)
        return p.linear(hidden[:, :256].sin(), weight)

    return forward


@pytest.mark.parametrize("format", ["float32", "int8"])
def test_scans_share_their_products_whichever_branches_they_take(k, crowd, format):
    weight = WIDE[:256] / 16 if format == "float32" else kw.quantize(WIDE[:256] / 16, format)

    @kw.function(batch=True)
    def recurrence(p, xs):
        def step(h, x):
            return p.cond(x[0, 0] > 0, lambda: (p.linear(h, weight) + x).tanh(), lambda: h + x), h

        return p.scan(step, xs[0], xs)[1]

    inputs = [RNG.standard_normal((50 * n, n % 3 + 1, 256), np.float32) for n in range(1, 7)]
    alone = [k.run(recurrence, xs) for xs in inputs]

    def caller(number, rng):
        np.testing.assert_array_equal(k.run(recurrence, inputs[number]), alone[number])

    crowd(caller, shared=20)


@pytest.mark.parametrize("format", ["float32", "int8", "int4"])
def test_calls_of_any_length_get_the_bits_that_they_would_alone(k, crowd, compilations, format):
    weight = WIDE if format == "float32" else kw.quantize(WIDE, format)
    model = kw.function(layers(weight), batch=True)
    inputs = [RNG.standard_normal((rows, 256), np.float32) for rows in (2, 3, 1, 5, 17, 32, 33, 70)]
    alone = [k.run(model, x) for x in inputs]
    before = compilations()

    def caller(number, rng):
        at = rng.integers(len(inputs))
        np.testing.assert_array_equal(k.run(model, inputs[at]), alone[at])

    crowd(caller)
    assert compilations() == before


PRODUCTS = {
    "table @ vector": (lambda t, q: t @ q[0], "float32"),
    "table @ columns": (lambda t, q: t @ q.T, "float32"),
    "rows @ table.T": (lambda t, q: q @ t.T, "float32"),
    "with an epilogue": (lambda t, q: abs(t @ q[0]) + t[:, 0], "float32"),
    "strided rows": (lambda t, q: q[:, ::2] @ t[::3, ::2].T, "float64"),
    "integers": (lambda t, q: t @ q.T, "int32"),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_with_a_session_s_tensor(s, crowd, name):
    product, dtype = PRODUCTS[name]
    function = kw.function(lambda p, q: often(partial(product, p["table"]), q), batch=True)
    s.put(table := TABLE.astype(dtype), "table")

    queries = [RNG.integers(-9, 9, (1 + number % 3, 24)).astype(dtype) for number in range(6)]
    expected = [often(partial(product, table), each) for each in queries]

    def caller(number, rng):
        np.testing.assert_array_equal(s.run(function, queries[number]), expected[number])

    crowd(caller)


def test_products_in_a_map_and_in_a_program_that_runs_the_function(k, crowd):
    inner = kw.function(lambda p, xs: p.map(lambda x: (x @ TABLE.T).amax(), xs), batch=True)
    layer = kw.function(
        lambda p, x: often(lambda x: p.linear(x, TABLE[:9000]).amax(), x), batch=True
    )

    def caller(number, rng):
        xs = rng.integers(-9, 9, (1 + number, 24)).astype(np.float32)
        most, each = k.run(lambda p, xs: (p.run(layer, xs), p.run(inner, xs)), xs)
        assert most == often(lambda x: (x @ TABLE[:9000].T).max(), xs)
        np.testing.assert_array_equal(each, (xs @ TABLE.T).max(1))

    crowd(caller)


def test_sessions_share_weights_and_nothing_else(k, crowd):
    @kw.function(batch=True)
    def score(p, x):
        query = often(lambda x: p.linear(x, TABLE), x)[:24].sign()
        return p.copy_index("best", (p["table"] @ query).amax())

    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(k.session()) for _ in range(6)]
        tables, expected = [TABLE[:2000] + n for n in range(6)], [[] for _ in sessions]
        for s, table in zip(sessions, tables, strict=True):
            s.put(table, "table")

        def caller(number, rng):
            x = rng.integers(-9, 9, 24).astype(np.float32)
            assert sessions[number].run(score, x) == len(expected[number])
            query = np.sign(often(lambda x: TABLE[:24] @ x, x))
            expected[number].append((tables[number] @ query).max())

        crowd(caller)
        assert [s["best"].numpy().tolist() for s in sessions] == expected


@pytest.mark.parametrize("format", ["float32", "int8"])
def test_an_error_a_nan_or_a_deadline_is_its_caller_s_own(k, crowd, format):
    forward = layers(WIDE if format == "float32" else kw.quantize(WIDE, format))

    @kw.function(batch=True)
    def model(p, x, at):
        p.extend("log", x[:, 0])
        return forward(p, forward(p, x)[:, at][:, :1] + x)

    x, at = WIDE[:2], np.array([7])
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(k.session()) for _ in range(6)]
        alone, *_ = (s.run(model, x, at) for s in sessions)

        def caller(number, rng):
            s = sessions[number]
            if number == 0:
                with pytest.raises(kw.InvalidArgument, match="index 5000 is out of"):
                    s.run(model, x, np.array([5000]))
            elif number == 1:
                assert np.isnan(s.run(model, x * np.float32([[np.nan], [np.inf]]), at)).all()
            elif number == 2:
                with contextlib.suppress(kw.DeadlineExceeded), kw.timeout(rng.uniform(1e-4, 3e-3)):
                    np.testing.assert_array_equal(s.run(model, x, at), alone)
            else:
                np.testing.assert_array_equal(s.run(model, x, at), alone)

        crowd(caller, shared=100)
        assert len(sessions[0]["log"]) == 2


def test_long_work_of_one_call_holds_up_no_other(k, watched):
    @kw.function(batch=True)
    def model(p, x, count):
        rows = p.linear(x, WIDE).expand(count, -1)
        most = p.map(lambda one: p.map(lambda other: (one * other).sin().amax(), rows).amax(), rows)
        return p.linear(x + most[0], WIDE)

    def endless():
        with contextlib.suppress(kw.Unavailable, kw.FailedPrecondition):  # Its client closes.
            slow.run(model, WIDE[:1], 10_000)

    expected = [k.run(model, WIDE[:1], count) for count in (2, 3)][-1]
    with ThreadPoolExecutor(1) as pool, kw.connect(watched.address) as slow:
        running = pool.submit(endless)
        for _ in range(20):
            time.sleep(0.01)
            np.testing.assert_array_equal(k.run(model, WIDE[:1], 3), expected)
        assert not running.done(), running.result()


def test_each_call_draws_its_own_numbers_and_keeps_its_own_results(s, crowd):
    function, draws = kw.function(lambda p, x: (TABLE @ x, p.rand(4)), batch=True), []

    def caller(number, rng):
        scores, draw = s.run(function, TABLE[number], keep=True)
        np.testing.assert_array_equal(scores.numpy(), TABLE @ TABLE[number])
        draws.append(tuple(draw.numpy()))

    crowd(caller, shared=10)
    assert len(set(draws)) == len(draws)
