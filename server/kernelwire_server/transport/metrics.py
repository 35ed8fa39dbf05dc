"""Prometheus metrics. Labels come from fixed sets, owners' names and files' names, not calls."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from kernelwire.errors import FailedPrecondition, InvalidArgument
from kernelwire_server.service.census import census
from kernelwire_server.service.served.catalog import Catalog
from kernelwire_server.service.served.usage import SECONDS_BUCKETS
from kernelwire_server.service.served.watcher import Watcher
from kernelwire_server.transport.addresses import Address
from kernelwire_server.transport.backend import Backend

_BATCH_BUCKETS = [2**power for power in range(9)]


class Metrics:
    def __init__(self, address: Address) -> None:
        if address.port is None:
            raise InvalidArgument("--metrics-listen must be HOST:PORT")
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self._calls = prometheus.Counter(
            "kernelwire_calls", "Finished calls.", ["method", "code"], registry=registry
        )
        self._latency = prometheus.Histogram(
            "kernelwire_call_seconds",
            "Time from a call's first message to its last.",
            ["method"],
            buckets=SECONDS_BUCKETS,
            registry=registry,
        )
        traffic = prometheus.Counter(
            "kernelwire_bytes", "Bytes in messages and segments.", ["direction"], registry=registry
        )
        self._received, self._sent = traffic.labels("received"), traffic.labels("sent")
        try:
            self._http, _ = prometheus.start_http_server(address.port, address.host, registry)
        except OSError as error:
            raise FailedPrecondition(
                f"can't listen on {address}: {error.strerror}; choose another --metrics-listen"
            ) from None
        self.address = address._replace(port=self._http.server_port)

    def watch(self, backend: Backend, sockets: Sized, watcher: Watcher | None) -> None:
        self._registry.register(_OnScrape(lambda: _state(backend, sockets)))
        if watcher:
            self._registry.register(_OnScrape(lambda: _functions(backend.service.served, watcher)))

    def record(self, method: str, code: str, seconds: float, received: int, sent: int) -> None:
        self._calls.labels(method, code).inc()
        self._latency.labels(method).observe(seconds)
        self._received.inc(received)
        self._sent.inc(sent)

    def close(self) -> None:
        self._http.shutdown()
        self._http.server_close()


class _OnScrape(Collector):
    def __init__(self, read: Callable[[], Iterator[Metric]]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        return self._read()


def _holdings(backend: Backend) -> Iterator[Metric]:
    service = backend.service
    use = GaugeMetricFamily("kernelwire_memory_use_bytes", "Where the memory is.", labels=["kind"])
    for kind, nbytes in census(service, backend.arenas.used_bytes).items():
        use.add_metric([kind], nbytes)
    held = GaugeMetricFamily(
        "kernelwire_owner_bytes", "What counts against an owner's limit.", labels=["owner", "kind"]
    )
    counts = GaugeMetricFamily("kernelwire_owner_sessions", "Live sessions.", labels=["owner"])
    owners = Counter(session.spec.owner for session in service.sessions.listed())
    for owner, account in service.accounts.copy().items():
        counts.add_metric([owner], owners[owner])
        for kind, nbytes in account.held.items():
            held.add_metric([owner, kind], nbytes)
    yield from (use, held, counts)
    if limit := service.limits.owner_memory_bytes:
        yield GaugeMetricFamily("kernelwire_owner_limit_bytes", "--owner-memory-limit.", limit)


def _functions(served: Catalog, watcher: Watcher) -> Iterator[Metric]:
    changes = CounterMetricFamily(
        "kernelwire_function_files", "Changes to the --functions folder.", labels=["outcome"]
    )
    for outcome, count in watcher.changes.items():
        changes.add_metric([outcome], count)
    calls = CounterMetricFamily(
        "kernelwire_function_calls", "Runs of a served function.", labels=["function", "code"]
    )
    seconds = HistogramMetricFamily(
        "kernelwire_function_seconds", "Time of its successful runs.", labels=["function"]
    )
    batches = HistogramMetricFamily(
        "kernelwire_function_batch_size", "For each, the calls in its batch.", labels=["function"]
    )
    for name, usage in served.usage.copy().items():
        for code, count in usage.calls.copy().items():
            calls.add_metric([name, code], count)
        times, sizes = usage.by_seconds.copy(), usage.by_batch_size.copy()
        seconds.add_metric([name], _cumulative(SECONDS_BUCKETS, times), usage.seconds)
        total = sum(size * count for size, count in sizes.items())
        batches.add_metric([name], _cumulative(_BATCH_BUCKETS, sizes), total)
    yield from (changes, calls, seconds, batches)


def _cumulative(bounds: Sequence[float], counts: Mapping[Any, int]) -> list[tuple[str, int]]:
    return [
        (
            str(float(bound)).replace("inf", "+Inf"),
            sum(count for value, count in counts.items() if value <= bound),
        )
        for bound in (*bounds, math.inf)
    ]


def _state(backend: Backend, sockets: Sized) -> Iterator[Metric]:
    yield from _holdings(backend)
    service = backend.service
    devices, sessions, compiler = service.devices, service.sessions, service.compiler
    in_use, pooled = devices.cpu.memory_use()
    memory = GaugeMetricFamily(
        "kernelwire_memory_bytes", "Tensor memory.", labels=["device", "state"]
    )
    memory.add_metric(["cpu", "in_use"], in_use)
    memory.add_metric(["cpu", "pooled"], pooled)
    memory.add_metric(["cpu", "limit"], devices.cpu.memory_limit)
    if vulkan := devices.opened_vulkan:
        memory.add_metric(["vulkan", "in_use"], vulkan.memory_in_use)
        memory.add_metric(["vulkan", "limit"], vulkan.memory_limit)
    yield memory
    yield GaugeMetricFamily("kernelwire_sessions", "Live sessions.", len(sessions))
    yield GaugeMetricFamily(
        "kernelwire_lines", "Open local sockets to clients on this host.", len(sockets)
    )
    yield CounterMetricFamily(
        "kernelwire_compilations", "Programs compiled.", compiler.compilations
    )
    yield CounterMetricFamily(
        "kernelwire_batched_calls",
        "Calls and turns that shared a product with another.",
        devices.cpu.native.batched_calls,
    )
    evictions = CounterMetricFamily(
        "kernelwire_evictions", "Sessions, durable tensors and functions let go.", labels=["kind"]
    )
    counts = sessions.evictions | {"function": service.functions.cache.evictions}
    for kind, count in counts.items():
        evictions.add_metric([kind], count)
    yield evictions
