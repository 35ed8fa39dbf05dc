"""Time calls through deploy/haproxy.cfg beside the same calls straight to a replica.

docs/deployment.md describes the method, and `--publish` refreshes its table.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import kernelwire as kw
from timing import Call, medians, milliseconds, publish, table

ROOT = Path(__file__).parent.parent
SESSION = "benchmark"


def calls(k: kw.Client) -> dict[str, Call]:
    s = k.session(SESSION)
    small, medium, large = (np.ones(size, np.uint8) for size in (64, 1 << 20, 64 << 20))
    return {
        "`cumsum` of 64 B": partial(k.cumsum, small, 0),
        "`copy_index` of 64 B": partial(s.copy_index, "rows", small, 0),
        "1 MiB there and back": partial(k.slice_copy, medium),
        "64 MiB there and back": partial(k.slice_copy, large),
    }


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def cost_per_call(call: Call, clock: Callable[[], float]) -> float:
    count, before, end = 0, clock(), time.perf_counter() + 0.5
    while time.perf_counter() < end:
        call()
        count += 1
    return (clock() - before) / count


def measure(direct: kw.Client, proxied: kw.Client, proxy_pid: int) -> str:
    rows = []
    for (name, straight), through in zip(
        calls(direct).items(), calls(proxied).values(), strict=True
    ):
        times = medians({"direct": straight, "proxied": through}, turn=0.05)
        cpu = cost_per_call(through, partial(cpu_seconds, proxy_pid))
        ratio = f"{times['proxied'] / times['direct']:.1f}×"
        rows.append([name, *map(milliseconds, times.values()), ratio, milliseconds(cpu)])
    return table(["Call", "Direct, ms", "Proxied, ms", "Ratio", "HAProxy's CPU, ms"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--publish", action="store_true", help="write the table into docs/")
    arguments = parser.parse_args()

    sys.path.append(str(ROOT / "tests"))
    from shipping.cluster import Cluster, replica_of

    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), "--threads", 1) as cluster:
        cluster.start()
        with (
            cluster.direct(replica_of(SESSION), timeout=60, shared_memory=False) as direct,
            kw.connect(cluster.address, timeout=60) as proxied,
        ):
            report = measure(direct, proxied, cluster.proxy.pid)
    print(report)
    if arguments.publish:
        publish(ROOT / "docs/deployment.md", "proxy", report)


if __name__ == "__main__":
    main()
