"""A client that searches the table whenever a line tells it when, and answers with its count."""

import sys
import time

import numpy as np

import kernelwire as kw

WIDTH = 384


@kw.function(batch=True)
def search(p: kw.Program, query: kw.Traced) -> tuple[kw.Traced, kw.Traced]:
    return p.topk(p["table"] @ query, 10)


def main() -> None:
    query = np.random.default_rng().standard_normal(WIDTH, np.float32)
    with kw.connect(sys.argv[1]) as k:
        s = k.attach("search")
        s.run(search, query)
        print(0, flush=True)
        for line in sys.stdin:
            (start, end), count = map(float, line.split()), 0
            time.sleep(max(start - time.monotonic(), 0))
            while s.run(search, query) and time.monotonic() < end:
                count += 1
            print(count, flush=True)


if __name__ == "__main__":
    main()
