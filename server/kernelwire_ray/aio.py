"""A cluster with `await`, as `kernelwire.aio` is the SDK with it."""

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import kernelwire as kw
from kernelwire.api.awaitable import Table

if TYPE_CHECKING:
    from kernelwire_ray.cluster import Cluster


class AsyncCluster:
    """`Cluster`, with awaitable methods. Its sessions and tables are those of `kernelwire.aio`."""

    def __init__(self, cluster: "Cluster") -> None:
        self._cluster = cluster
        self._client = client = kw.aio.Client(cluster._client)
        self.run, self.attach = client.run, client.attach

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        """The other methods run on a thread."""
        if name.startswith("_") or not callable(method := getattr(self._cluster, name)):
            raise AttributeError(name)
        return lambda *given, **named: self._client._wait(
            functools.partial(method, *given, **named)
        )

    def session(
        self, id: str | None = None, ttl: float | None = None, durable: bool | None = None
    ) -> kw.aio.Opening:
        return kw.aio.Opening(self._client, lambda: self._cluster.session(id, ttl, durable))

    async def table(self, *given: Any, **named: Any) -> Table:
        wait = self._client._wait
        return Table(wait, await wait(functools.partial(self._cluster.table, *given, **named)))
