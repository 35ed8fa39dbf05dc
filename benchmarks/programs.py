"""Programs on resident tensors, transport included, beside the same work in process."""

import argparse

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--publish", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    with kernelwire_server() as server, kw.connect(server.address) as k:
        figures = [*append(k, server.pid), map_rows(k), search(k)]
    report("programs", figures, options.publish)


if __name__ == "__main__":
    main()
