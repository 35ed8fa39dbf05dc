"""A follower in a process of its own. Each line of input names a store, and how many rows to await.

A row starts with the time at which its writer began, and the answer is the median delay.
"""

import statistics
import sys
import time
from collections.abc import Iterator

import numpy as np
import redis

import kernelwire as kw


def from_redis(peer: redis.Redis) -> Iterator[float]:
    last = b"0"
    while True:
        ((_, entries),) = peer.xread({"events": last}, block=0)
        for last, fields in entries:  # noqa: B007
            yield np.frombuffer(fields[b"row"])[0]


def main(address: str, redis_path: str) -> None:
    follower = kw.connect(address).attach("rings").follow("events", 0)
    stamps = {
        "ours": (row[0] for _, rows in follower for row in rows),
        "redis": from_redis(redis.Redis(unix_socket_path=redis_path)),
    }
    print("ready", flush=True)
    for order in sys.stdin:
        store, count = order.split()
        delays = [-next(stamps[store]) + time.monotonic() for _ in range(int(count))]
        print(statistics.median(delays), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
