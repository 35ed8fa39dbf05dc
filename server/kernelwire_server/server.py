"""Assembles the layers into a running server."""

import contextlib
import logging
import resource
import sys
import threading
from collections.abc import Callable, Sized
from pathlib import Path
from typing import Any, Self

import grpc

from kernelwire import wire
from kernelwire.errors import InvalidArgument
from kernelwire_server._native import ISA, usable_cpus
from kernelwire_server.config import Config, parse_size
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.limits import Limits, default_memory_limit
from kernelwire_server.process_memory import (
    SHORTEST_PAUSE_SECONDS,
    MemoryWatch,
    keep_chunk_buffers_warm,
)
from kernelwire_server.service.admission import Admission
from kernelwire_server.service.served.watcher import SCAN_SECONDS, Watcher
from kernelwire_server.service.service import Service
from kernelwire_server.sessions.registry import IsElsewhere
from kernelwire_server.sessions.store.store import ERASURE_PAUSE_SECONDS, Store
from kernelwire_server.transport.addresses import Address
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.follower_sender import FollowerSender
from kernelwire_server.transport.gateway import Gateway
from kernelwire_server.transport.metrics import Metrics
from kernelwire_server.transport.rpc.access import Access, server_credentials
from kernelwire_server.transport.rpc.placement import Placement
from kernelwire_server.transport.rpc.rpcs import Rpcs
from kernelwire_server.transport.rpc.services import add_services
from kernelwire_server.transport.same_host.arenas import Arenas
from kernelwire_server.transport.same_host.local_sockets import LocalSockets
from kernelwire_server.transport.same_host.segment_socket import SegmentSocket
from kernelwire_server.workers import Workers

_log = logging.getLogger(__name__)

_SWEEP_SECONDS = 0.25
_WARM_BUFFER_SECONDS = 10

_GRPC_OPTIONS = [
    *wire.TRANSPORT_OPTIONS,
    # Otherwise a second server would silently share the port, and split the sessions.
    ("grpc.so_reuseport", 0),
    # Left to tune itself, gRPC takes in whole messages of calls that nobody has admitted yet.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 << 20),
    ("grpc.http2.max_frame_size", 1 << 20),
    # Find dead clients, whose results would otherwise stay, and let clients look for us too.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.keepalive_permit_without_calls", 1),
]


class Server:
    """A running server. Leave its `with` block, or call `stop`, to shut it down cleanly."""

    addresses: list[str]
    """Where it listens, with the ports that it picked."""
    address: str
    """The first of them, as a client on this host would dial it."""
    devices: Devices
    service: Service
    metrics_address: str | None
    generated_token: str | None

    def __init__(
        self, config: Config, owns_process: bool = False, is_elsewhere: IsElsewhere | None = None
    ) -> None:
        """With `owns_process`, the size of the whole process is the server's to manage.

        A shard gives `is_elsewhere`, to refuse the sessions of other shards.
        """
        self._owns_process, self._is_elsewhere = owns_process, is_elsewhere
        self._stopped = threading.Event()
        with contextlib.ExitStack() as shutdown:
            self._start(config, shutdown)
            self._shutdown = shutdown.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def wait(self) -> None:
        while not self._stopped.wait(_SWEEP_SECONDS):
            pass  # Waking lets the main thread see a signal that another thread received.

    def reload(self) -> None:
        """Take in the changes to the `--functions` folder now, as SIGHUP does."""
        if self._watcher:
            self._watcher.scan(everything=True)

    def stop(self) -> None:
        """Refuse new calls, let those in flight finish, and free everything."""
        self._shutdown.close()

    def _start(self, config: Config, shutdown: contextlib.ExitStack) -> None:
        listen = Address.parse_all("--listen", config.listen)
        credentials = server_credentials(config)
        limits = _limits(config)
        if config.threads is not None and config.threads < 1:
            raise InvalidArgument(f"--threads is {config.threads}; it must be at least 1")

        if self._owns_process:
            keep_chunk_buffers_warm()
            _allow_many_descriptors()
        cpu = Cpu(config.threads or usable_cpus(), limits.memory_bytes)
        shutdown.callback(cpu.pool.trim)
        self.devices = devices = Devices(
            cpu, parse_size("--gpu-memory-limit", config.gpu_memory_limit), config.gpu_adapter
        )
        shutdown.callback(devices.close)
        state_dir = Path(config.state_dir) if config.state_dir else None
        store = Store(state_dir) if state_dir else None
        if store:
            shutdown.callback(store.close)
        self.service = service = Service(devices, limits, store)
        folder = Path(config.functions).expanduser() if config.functions else None
        self._watcher = watcher = (
            Watcher(service.served, service.compiler, folder) if folder else None
        )
        sessions = service.sessions
        sessions.is_elsewhere = self._is_elsewhere or sessions.is_elsewhere
        placement = Placement(sessions, state_dir)
        arenas = Arenas(cpu, limits.shared_memory_bytes, service.accounts)
        access = Access(config, exposed=not all(address.is_local for address in listen))
        self.generated_token = access.generated_token

        segment_socket = SegmentSocket.open(config.shm_socket, arenas)
        if segment_socket:
            shutdown.callback(segment_socket.close)
        metrics, self.metrics_address = None, None
        if config.metrics_listen:
            metrics = Metrics(Address.parse("--metrics-listen", config.metrics_listen))
            shutdown.callback(metrics.close)
            self.metrics_address = str(metrics.address)

        workers = Workers(2 * limits.streams)
        shutdown.callback(workers.shutdown)
        admission = Admission(limits, cpu, metrics.record if metrics else None)
        gateway = Gateway(limits, admission, workers)
        server = grpc.server(workers, options=_GRPC_OPTIONS)  # type: ignore[arg-type]
        # Its own threads, so that followers can't take those of calls.
        follower_sender_workers = Workers(limits.streams)
        shutdown.callback(follower_sender_workers.shutdown)
        follower_sender = FollowerSender(follower_sender_workers)
        shutdown.callback(follower_sender.close)
        backend = Backend(service, admission, arenas, segment_socket, workers, follower_sender)
        sockets: Sized = ()
        if segment_socket:
            sockets = LocalSockets(gateway, backend)
            shutdown.callback(sockets.close)
            segment_socket.open_socket = sockets.open
        if metrics:
            metrics.watch(backend, sockets, watcher)
        health = add_services(server, Rpcs(gateway, access, placement, workers), backend)
        bound = [address.bind(server, credentials) for address in listen]
        self.addresses, self.address = [str(address) for address in bound], bound[0].to_dial()
        server.start()

        def trim() -> None:
            cpu.pool.trim(_WARM_BUFFER_SECONDS)
            arenas.sweep(_WARM_BUFFER_SECONDS)

        def shed() -> None:
            gateway.shed()
            health.drop_waiting(SHORTEST_PAUSE_SECONDS)

        chores = [
            self._every(_SWEEP_SECONDS, gateway.sweep, health.drop_waiting, trim),
            self._every(_SWEEP_SECONDS, sessions.sweep),
            # This one waits for the disk.
            self._every(_SWEEP_SECONDS, lambda: sessions.expire(durable=True)),
        ]
        if watcher:
            chores.append(self._every(SCAN_SECONDS, watcher.scan))
            chores.append(self._every(SCAN_SECONDS, service.served.free_unused))
        if store:
            chores.append(self._every(ERASURE_PAUSE_SECONDS, store.erase))
        if self._owns_process and sys.platform == "linux":
            watch = MemoryWatch(limits.memory_bytes, shed)
            chores.append(self._every(SHORTEST_PAUSE_SECONDS, watch.check))
            chores.append(self._every(_WARM_BUFFER_SECONDS, watch.release))

        def stop_serving() -> None:
            _log.info("stopping")
            health.stop_serving()
            gateway.drain(config.shutdown_grace)
            self._stopped.set()
            for chore in chores:
                chore.join()
            sessions.close()
            server.stop(_SWEEP_SECONDS).wait()

        shutdown.callback(stop_serving)
        fields = {"addresses": self.addresses, "isa": ISA, "threads": cpu.engine.threads}
        _log.info("serving", extra={"fields": fields | {"memory_limit": limits.memory_bytes}})

    def _every(self, seconds: float, *chores: Callable[[], float | None]) -> threading.Thread:
        """A chore may give the length of the next pause."""

        def repeat() -> None:
            pause = seconds
            while not self._stopped.wait(pause):
                for chore in chores:
                    try:
                        pause = chore() or seconds
                    except Exception:
                        _log.exception("a background chore failed")

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        return thread


def serve(listen: str | list[str] = "127.0.0.1:0", **options: Any) -> Server:
    """Start a server in this process. Options are the command's flags, as `memory_limit="2GiB"`."""
    return Server(Config(listen, **options))


def _allow_many_descriptors() -> None:
    """Each client takes two sockets and its shared segments, and the usual soft limit is 1024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _limits(config: Config) -> Limits:
    memory = parse_size("--memory-limit", config.memory_limit) or default_memory_limit()
    quota = parse_size("--shm-quota", config.shm_quota) or memory // 4
    each = parse_size("--owner-memory-limit", config.owner_memory_limit) or 0
    return Limits(memory, quota, stall_seconds=config.stall_timeout, owner_memory_bytes=each)
