"""Programs on resident tensors, transport included, beside the same work in process."""

import argparse
import functools
import itertools
from typing import Any

import numpy as np
import torch

import kernelwire as kw
from harness import Figure, kernelwire_server, memory, report
from timing import medians, milliseconds

rng = np.random.default_rng(0)


def map_rows(k: kw.Client) -> Figure:
    xs, bias = rng.standard_normal((10_000, 64), np.float32), rng.standard_normal(64, np.float32)
    rows, torch_bias = torch.from_numpy(xs), torch.from_numpy(bias)
    calls = {
        "ours": lambda: k.run(
            lambda p, xs, b: p.map(lambda row: p.cumsum(p.add(row, b), 0), xs), xs, bias
        ),
        "torch": lambda: torch.stack([torch.cumsum(row + torch_bias, 0) for row in rows]),
    }
    np.testing.assert_allclose(calls["ours"](), calls["torch"](), rtol=1e-6, atol=1e-6)
    ours, loop = medians(calls, turn=0.1).values()
    return Figure(
        "`map` of add then cumsum, 10,000 × 64 float32",
        f"{milliseconds(ours)} ms",
        f"eager PyTorch loop, {milliseconds(loop)} ms",
        loop / ours,
        "faster",
        at_least=5,
    )


def append(k: kw.Client, server_pid: int) -> list[Figure]:
    row = rng.standard_normal(64, np.float32)
    with k.session() as s:
        s.extend("short", np.tile(row, (1000, 1)))
        before, block = memory(server_pid), np.tile(row, (500, 1))
        for _ in range(2000):
            s.extend("long", block)
        # Short turns keep the short accumulator near its starting length.
        calls = {name: lambda name=name: s.copy_index(name, row) for name in ("short", "long")}
        short, long = medians(calls, rounds=31, turn=0.005).values()
        grown, held = memory(server_pid) - before, len(s["long"]) * row.nbytes
        assert np.array_equal(s["long"][-1].numpy(), row)
    return [
        Figure(
            "append at row 1,000,000",
            f"{milliseconds(long)} ms",
            f"at row 1,000, {milliseconds(short)} ms",
            long / short,
            "the time",
            at_most=1.2,
        ),
        Figure(
            "growth of the server's resident memory",
            f"{grown / 2**20:.0f} MiB",
            f"the rows held, {held / 2**20:.0f} MiB",
            grown / held,
            "the size",
            at_most=1.1,
        ),
    ]


def search(k: kw.Client) -> Figure:
    embeddings = rng.standard_normal((200_000, 384), np.float32)
    query = rng.standard_normal((1, 384), np.float32)

    def with_numpy() -> np.ndarray:
        scores = (query @ embeddings.T)[0]
        best = np.argpartition(scores, -10)[-10:]
        return best[np.argsort(-scores[best])]

    with k.session() as s:
        table = s.put(embeddings, "table")
        calls = {
            "ours": lambda: s.run(lambda p, q, t: p.topk(q @ t.T, 10), query, table)[1][0],
            "numpy": with_numpy,
        }
        assert np.array_equal(calls["ours"](), with_numpy())
        ours, numpy = medians(calls, rounds=11, turn=0.1).values()
    return Figure(
        "top 10 of 200,000 × 384 resident float32",
        f"{milliseconds(ours)} ms",
        f"NumPy in process, {milliseconds(numpy)} ms",
        ours / numpy,
        "the time",
        at_most=1.1,
    )


def chain(x: Any, weight: Any, steps: int, bias: float = 0.5) -> Any:
    for _ in range(steps // 4):
        x = (x * weight + bias - x) * 0.25
    return x


def long_programs(k: kw.Client) -> list[Figure]:
    x, weight = rng.standard_normal((2, 16), np.float32)
    tensors = torch.from_numpy(x), torch.from_numpy(weight)
    function = kw.function(lambda p, x: chain(x, weight, 4000))
    # The digits of a counter, as more steps, make each program one that the server hasn't seen.
    digits = (f"{count:b}" for count in itertools.count())

    def new_program(p: kw.Program, x: kw.Traced) -> kw.Traced:
        for digit in next(digits):
            x = x + 0 if digit == "0" else x * 1
        return chain(x, weight, 1000)

    calls = {
        "function": lambda: k.run(function, x),
        "torch": lambda: chain(*tensors, 4000),
        "new": lambda: k.run(new_program, x),
        "short torch": lambda: chain(*tensors, 1000),
    }
    assert np.array_equal(calls["function"](), calls["torch"]())
    ours, eager, new, short_eager = medians(calls, rounds=11, turn=0.1).values()
    return [
        Figure(
            "a function of 4,000 steps on 16 floats",
            f"{milliseconds(ours)} ms",
            f"eager PyTorch, {milliseconds(eager)} ms",
            eager / ours,
            "faster",
            at_least=3,
        ),
        Figure(
            "the first call of a program of 1,000 such steps",
            f"{milliseconds(new)} ms",
            f"eager PyTorch, {milliseconds(short_eager)} ms",
            new / short_eager,
            "the time",
            at_most=28,
        ),
    ]


def layers(k: kw.Client) -> list[Figure]:
    """Each layer appends its input to a cache of its own, and attends over the last 32 rows."""
    x = rng.standard_normal(64, np.float32)

    def model(kind: str) -> kw.Function:
        def run(p: kw.Program, x: kw.Traced) -> kw.Traced:
            for name in (f"{kind}/{layer}" for layer in range(24)):
                if kind != "read":
                    p.copy_index(name, x, 63 if kind == "replaced" else None)
                tail = p[name][-32:]
                x = (tail @ x).softmax(0) @ tail
            return x

        return kw.function(run)

    with k.session() as s:
        calls = {"append": lambda: s.copy_index("rows", x)}
        for kind in ("growing", "replaced", "read"):
            for layer in range(24):
                s.put(rng.standard_normal((64, 64), np.float32) / 8, f"{kind}/{layer}")
            calls[kind] = functools.partial(s.run, model(kind), x)
        one, growing, replaced, read = medians(calls, rounds=31, turn=0.03).values()
    return [
        Figure(
            "24 layers that each append, and attend over a tail",
            f"{milliseconds(growing)} ms",
            f"{peer}, {milliseconds(seconds)} ms",
            growing / seconds,
            "the time",
            at_most=target,
        )
        for peer, seconds, target in [
            ("one append", one, 3),
            ("fixed caches, a row replaced", replaced, 1.3),
            ("fixed caches, only read", read, 1.3),
        ]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--publish", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    with kernelwire_server() as server, kw.connect(server.address) as k:
        figures = [*append(k, server.pid), map_rows(k), search(k), *long_programs(k), *layers(k)]
    report("programs", figures, options.publish)


if __name__ == "__main__":
    main()
