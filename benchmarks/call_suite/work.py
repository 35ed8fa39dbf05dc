"""The small calls that are timed. Run as a program, it is one of a crowd that repeats them."""

import sys
import time
from collections.abc import Callable

import numpy as np
import redis

import kernelwire as kw

X = np.arange(16, dtype=np.float32)
ROW = np.arange(100, dtype=np.float32)


def calls(
    k: kw.Client, peer: redis.Redis, session: str = "calls"
) -> dict[str, Callable[[], object]]:
    s, row = k.session(session), {"row": ROW.tobytes()}
    peer.set("x", X.tobytes())
    return {
        "cumsum": lambda: k.cumsum(X, 0),
        "GET": lambda: peer.get("x"),
        "append": lambda: s.copy_index("rows", ROW),
        "XADD": lambda: peer.xadd("rows", row),
        "product": lambda: s.run(_product),
    }


@kw.function
def _product(p: kw.Program) -> kw.Traced:
    return (p["square"] @ p["square"]).sum()


def _obey(address: str, redis_path: str, session: str) -> None:
    """Each line of input names a call, and when to start and stop it. The answer is their count."""
    work = calls(kw.connect(address), redis.Redis(unix_socket_path=redis_path), session)
    for order in sys.stdin:
        name, start, end = order.split()
        call, count, end_at = work[name], 0, float(end)
        call()
        time.sleep(max(float(start) - time.monotonic(), 0))
        while time.monotonic() < end_at:
            call()
            count += 1
        print(count, flush=True)


if __name__ == "__main__":
    _obey(*sys.argv[1:])
