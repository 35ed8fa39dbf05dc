"""A cluster, as its users hold it."""

import functools
import os
import re
import secrets
from collections.abc import Callable
from typing import Any, TypeVar

import ray

import kernelwire as kw
from kernelwire.api.tables.columns import Columns
from kernelwire.api.writer import drain_writers
from kernelwire.errors import Error, FailedPrecondition, InvalidArgument, NotFound, show_name
from kernelwire.inputs.arguments import integer, text
from kernelwire.process.retry_policy import RetryPolicy
from kernelwire.tracing.operators import TensorLike
from kernelwire.transport.endpoint import Endpoint
from kernelwire_ray.actors import coordinator, names
from kernelwire_ray.aio import AsyncCluster
from kernelwire_ray.coordinator_client import CoordinatorClient
from kernelwire_ray.directory import ShardDirectory
from kernelwire_ray.hashing import MOST_SHARDS, PartId
from kernelwire_ray.tables.layout import Declaration
from kernelwire_ray.tables.operation import CatalogClient
from kernelwire_ray.tables.table import ShardedTable
from kernelwire_server.config import Config

T = TypeVar("T")

_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_OWN_FLAGS = (
    "listen",
    "token",
    "token_file",
    "allow_anonymous",
    "admin",
    "tls_cert",
    "tls_key",
    "tls_client_ca",
)


def start(
    name: str, shards: int | None = None, *, timeout: float | None = None, **flags: Any
) -> "Cluster":
    """Start a cluster that outlives this process, or join it if what is given agrees.

    `flags` are each shard's, as for `kernelwire_server.serve`. By default there are as many shards
    as `state_dir` has, or else one for each node. `timeout` is as for `kernelwire.connect`.
    """
    count, flags = None if shards is None else _count(shards), _checked(flags)
    client = _client_of(name)
    coordinator.create(name, count, flags, secrets.token_urlsafe(24))
    try:
        return _joined(client, timeout, count, flags)
    except Error:
        if not client.ask("is_running"):
            client.stop()
        raise


def attach(name: str, *, timeout: float | None = None) -> "Cluster":
    """Join a running cluster, from any driver, task or actor."""
    client = _client_of(name)
    if not names.find(name):
        raise NotFound(f"no cluster named {show_name(name)} is running")
    return _joined(client, timeout, None, None)


class Cluster:
    """Threads may share it, and it can be pickled or inherited. A pickle holds the token."""

    def __init__(
        self,
        coordinator: CoordinatorClient,
        directory: ShardDirectory,
        token: str,
        timeout: float | None,
    ) -> None:
        self.name, self.token = coordinator.cluster, token
        self._coordinator, self._directory = coordinator, directory
        self._endpoint = Endpoint(directory, token, timeout=timeout, has_answered=True)
        self._client = kw.Client(self._endpoint)
        self._catalog = CatalogClient(self._endpoint, coordinator, directory)

    def __repr__(self) -> str:
        return f"<Cluster {self.name!r}>"

    @functools.cached_property
    def aio(self) -> AsyncCluster:
        """The same cluster, with `await`."""
        return AsyncCluster(self)

    def run(self, fn: Callable[..., Any] | str, *tensors: TensorLike, **named: Any) -> Any:
        """As `Client.run`: on this node's shard if it has one, and else on any."""
        return self._client.run(fn, *tensors, **named)

    def info(self) -> kw.Info:
        """Of the shard that `run` uses."""
        return self._client.info()

    def functions(self) -> list[str]:
        return self._client.functions()

    def session(
        self, id: str | None = None, ttl: float | None = None, durable: bool | None = None
    ) -> kw.Session:
        """As `Client.session`. It lives on one shard, and its handles follow it if it moves."""
        return self._client.session(_own_id(id), ttl, durable)

    def attach(self, id: str) -> kw.Session:
        """Join a session that exists."""
        return self._client.attach(id)

    def sessions(self) -> list[str]:
        seconds = self._endpoint.retry_policy().remaining()
        ids: list[str] = self._coordinator.ask("sessions", seconds, timeout=seconds)
        return ids

    def dump(self, id: str, path: str | os.PathLike[str], **options: Any) -> None:
        """As `Client.dump`."""
        self._client.dump(id, path, **options)

    def restore(self, id: str, source: Any, **options: Any) -> None:
        """As `Client.restore`."""
        self._client.restore(_own_id(id), source, **options)

    def table(
        self,
        name: str,
        columns: Columns | None = None,
        capacity: int | None = None,
        *,
        keyed: bool | None = None,
        queue: bool | None = None,
        durable: bool | None = None,
    ) -> ShardedTable:
        """As `Session.table`, over all the shards. `capacity` is that of the whole table."""
        if queue:
            raise InvalidArgument(
                "a queue can't be sharded, since a pop over several shards could lose rows or "
                "break their order; keep it on one, with cluster.session(id).table(..., queue=True)"
            )
        wanted = Declaration.of(name, columns, capacity, keyed, durable)
        layout = self._catalog.ask("declare", self._endpoint.retry_policy(), wanted)
        return ShardedTable(self._catalog, layout, tuple(wanted.columns or ()))

    def tables(self) -> list[str]:
        listed: list[str] = self._catalog.ask("names", self._endpoint.retry_policy())
        return listed

    def drop_table(self, name: str) -> None:
        """Even one that has lost a part, and so can't be joined."""
        self._catalog.ask("drop", self._endpoint.retry_policy(), text("name", name))

    def addresses(self) -> list[str]:
        """Where each shard listens now. Callers need `token`."""
        seconds = self._endpoint.retry_policy().remaining()
        self._directory.update(self._coordinator.ask("addresses", seconds, timeout=seconds))
        return list(self._directory.map.addresses)

    def resize(self, shards: int) -> None:
        """Add or remove shards, while calls go on. It returns once all has moved.

        The move goes on if this process ends. Only a `kernelwire.timeout` block bounds the wait.
        """
        seconds = RetryPolicy(None).remaining()
        self._directory.update(self._coordinator.ask("resize", _count(shards), timeout=seconds))

    def replace_shard(self, number: int) -> None:
        """Give up the data of a shard whose folder is gone for good, and start it empty."""
        self._coordinator.ask("replace_shard", integer("number", number))

    def stop(self) -> None:
        """End the shards, for every client. Their folders stay."""
        drain_writers(self._endpoint)
        self._coordinator.stop()


def _client_of(name: str) -> CoordinatorClient:
    if not _NAME.fullmatch(text("name", name)):
        raise InvalidArgument(
            f"name is {show_name(name)}; use up to 100 letters, digits, '_', '.' and '-', "
            "and start with none of the last two"
        )
    if not ray.is_initialized():
        try:
            ray.init("auto")
        except ConnectionError:
            raise FailedPrecondition(
                "Ray isn't running here; run `ray start`, or call ray.init() first"
            ) from None
    if not names.this_node():
        raise FailedPrecondition("Ray can't work in a forked child; use the parent's handles")
    return CoordinatorClient(name, ray.get_runtime_context().gcs_address)


def _joined(client: CoordinatorClient, timeout: float | None, *wanted: Any) -> Cluster:
    token, shard_map = client.ask("join", *wanted)
    directory = ShardDirectory(client.cluster, shard_map, client.locate, names.this_node())
    return Cluster(client, directory, token, timeout)


def _own_id(id: T) -> T:
    if isinstance(id, str) and PartId.parse(id):
        raise InvalidArgument(f"id is {show_name(id)}, and such ids are the sharded tables'")
    return id


def _count(shards: int) -> int:
    if not 1 <= (count := integer("shards", shards)) <= MOST_SHARDS:
        raise InvalidArgument(f"shards is {count}; it must be from 1 to {MOST_SHARDS}")
    return count


def _checked(flags: dict[str, Any]) -> dict[str, Any]:
    """Each node reads a path for itself, and its actors have another working folder."""
    flags = {flag: value for flag, value in flags.items() if value is not None}
    for flag in flags.keys() & _OWN_FLAGS:
        raise InvalidArgument(
            f"{flag} can't be set: each shard listens on its node's address, without TLS, and "
            "needs the token that the cluster makes"
        )
    Config(**flags)
    for flag in flags.keys() & {"state_dir", "functions"}:
        path = os.fspath(flags[flag])
        flags[flag] = path if path.startswith("~") else os.path.abspath(path)
    return flags
