"""Seeded programs of writes against the plain model, with failures, kept results and restarts."""

import contextlib
import copy

import numpy as np
import pytest

import kernelwire as kw
from support.processes import ServerProcess
from support.ring_model import Model, Refused, random_step
from support.tensors import assert_same
from support.vulkan import require_device

# Large rows turn the ring's memory and cross the store's pages, and are read in place.
LAYOUTS = [
    ((), "uint8", 5),
    ((3,), "float16", 1),
    ((2, 3), "int64", None),
    ((0,), "float32", 4),
    ((2500,), "float32", 9),
    ((3001,), "int16", None),
    ((40_000,), "float32", 8),
]


def try_program(s, rng, model):
    """Gives the model as the program leaves it."""
    after, steps, expected, refused = copy.copy(model), [], [], False
    for _ in range(rng.choice([1, 1, 2, 4])):
        steps.append(step := random_step(rng, after))
        expected.append(after.array())
        try:
            expected.append(getattr(after, step[0])(*step[1]))
        except Refused:
            refused = True
            break
    fails_late, reads = rng.random() < 0.2, rng.random() < 0.5

    def program(p):
        outputs = []
        for method, arguments in steps:
            outputs += [p["t"] if reads else None, getattr(p, method)("t", *arguments)]
        if fails_late:
            outputs.append(p.index_select(np.ones(2), 0, np.array([2])))
        return {at: output for at, output in enumerate(outputs) if output is not None}

    if refused or fails_late:
        with pytest.raises(kw.InvalidArgument, match=r"forgotten|names no row|out of range"):
            s.run(program)
        return model
    for at, output in s.run(program).items():
        assert_same(output, np.asarray(expected[at]))
    return after


def exercise(s, rng, layout, rounds, device="cpu", between=lambda: None):
    row_shape, dtype, keep_last = layout
    model, kept = Model(*layout), []
    t = s.accumulator("t", row_shape, dtype, keep_last=keep_last, device=device)
    for _ in range(rounds):
        model = try_program(s, rng, model)
        if between():
            kept.clear()
        assert t.first_index == model.first_index
        assert_same(t.numpy(), model.array())
        for result, values in kept:
            assert_same(result.numpy(), values)
        if rng.random() < 0.25:
            kept = [*kept[-1:], (t[:], model.array())] if rng.random() < 0.6 else []


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_on_the_cpu(server, rng, layout):
    with kw.connect(server.address) as k, k.session() as s:
        exercise(s, rng, layout, 100)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_on_vulkan(server, rng, layout):
    with kw.connect(server.address) as k, k.session() as s:
        require_device(k, "vulkan")
        exercise(s, rng, layout, 80, "vulkan")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "device"),
    [(LAYOUTS[0], "cpu"), (LAYOUTS[4], "cpu"), (LAYOUTS[5], "cpu"), (LAYOUTS[4], "vulkan")],
    ids=str,
)
def test_durable_with_kills(tmp_path, rng, layout, device):
    flags = "--state-dir", tmp_path / "state", "--listen", f"unix:{tmp_path}/s"
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(ServerProcess(*flags))]

        def maybe_kill():
            if kills := rng.random() < 0.08:
                servers[-1].kill()
                servers.append(stack.enter_context(ServerProcess(*flags)))
            return kills

        k = stack.enter_context(kw.connect(servers[0].address))
        require_device(k, device)
        exercise(k.session("stored", durable=True), rng, layout, 100, device, maybe_kill)
        assert len(servers) > 2
