"""A cluster with `await`, as `kernelwire.aio` is the SDK with it."""

import functools
from typing import TYPE_CHECKING, Any

import kernelwire as kw
from kernelwire.api.awaitable import Table

if TYPE_CHECKING:
    from kernelwire_ray.cluster import Cluster


class AsyncCluster:
    """`Cluster`, with awaitable methods. Its sessions and tables are those of `kernelwire.aio`."""

    def __init__(self, cluster: "Cluster") -> None:
        self._cluster, self._client = cluster, kw.aio.Client(cluster._client)
        self.run, self.info, self.functions = (
            self._client.run,
            self._client.info,
            self._client.functions,
        )
        self.attach = self._client.attach

    def session(
        self, id: str | None = None, ttl: float | None = None, durable: bool | None = None
    ) -> kw.aio.Opening:
        return kw.aio.Opening(self._client, lambda: self._cluster.session(id, ttl, durable))

    async def table(self, *arguments: Any, **options: Any) -> Table:
        wait = self._client._wait
        return Table(
            wait, await wait(functools.partial(self._cluster.table, *arguments, **options))
        )

    async def sessions(self) -> list[str]:
        return await self._client._wait(self._cluster.sessions)

    async def addresses(self) -> list[str]:
        return await self._client._wait(self._cluster.addresses)

    async def resize(self, shards: int) -> None:
        await self._client._wait(self._cluster.resize, shards)
