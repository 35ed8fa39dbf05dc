"""Many clients that search at once. Run as a script, this is one of them."""

import contextlib
import statistics
import subprocess
import sys
import time

import numpy as np

import kernelwire as kw
from harness import Figure

WIDTH, TOP, CLIENTS, SECONDS = 384, 10, 16, 2


@kw.function(batch=True)
def batched(p: kw.Program, query: kw.Traced) -> tuple[kw.Traced, kw.Traced]:
    return p.topk(p["vectors"] @ query, TOP)


def against_one(work: str, address: str, way: str) -> Figure:
    """In the session "search", `way` is "batched" for the tensor "vectors", or a table's name."""
    with contextlib.ExitStack() as stack:
        command = [sys.executable, __file__, address, way]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        clients = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(CLIENTS)]
        for client in clients:
            client.stdout.readline()

        def rate(count: int) -> float:
            start = time.monotonic() + 0.1
            for client in clients[:count]:
                print(start, file=client.stdin, flush=True)
            return sum(int(client.stdout.readline()) for client in clients[:count]) / SECONDS

        rounds = [(rate(1), rate(CLIENTS)) for _ in range(5)]
    one, many = map(statistics.median, zip(*rounds, strict=True))
    return Figure(work, f"{many:,.0f}/s", f"one client, {one:,.0f}/s", many / one, "the rate", 4)


def main(address: str, way: str) -> None:
    """Each line says when to start, and is answered with the number of searches."""
    query = np.random.default_rng().standard_normal(WIDTH, np.float32)
    with kw.connect(address) as k:
        s = k.attach("search")
        table = None if way == "batched" else s.table(way)

        def search() -> object:
            return s.run(batched, query) if table is None else table.search("vector", query, TOP)

        search()
        print(0, flush=True)
        for start in map(float, sys.stdin):
            time.sleep(max(start - time.monotonic(), 0))
            count = 0
            while search() and time.monotonic() < start + SECONDS:
                count += 1
            print(count, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
