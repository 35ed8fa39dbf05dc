"""Which shard has a session, as a client last heard from the coordinator."""

import os
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeAlias

from kernelwire_ray.actors import names
from kernelwire_ray.hashing import home_of

# A call to it fails at once, and so has the shard looked up.
_NOWHERE = "unix-abstract:kernelwire-no-shard"


class ShardMap(NamedTuple):
    shards: int
    """Sessions are hashed over so many. During a resize, more may be running."""
    addresses: tuple[str, ...]
    nodes: tuple[str, ...]


Locate: TypeAlias = Callable[[str, int, float | None], tuple[ShardMap, int]]
"""As `Shards.locate`, with a timeout."""


class ShardDirectory:
    """The SDK's `Directory`. It asks only after a call has failed."""

    restart_seconds = names.RESTART_SECONDS

    def __init__(self, cluster: str, shard_map: ShardMap, locate: Locate, node: str) -> None:
        """Calls without a session go to a shard on `node`, if it has one."""
        self.cluster, self.map = cluster, shard_map
        self._locate, self._node = locate, node
        self._strays: dict[str, int] = {}
        """The sessions that were found away from home, and "" if the nearest shard was down."""

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled, (self.cluster, self.map, self._locate, self._node)

    def shard_of(self, session_id: str) -> int:
        return self._strays.get(session_id, self._home_of(session_id))

    def address_of(self, session_id: str) -> str:
        number, addresses = self.shard_of(session_id), self.map.addresses
        return (addresses[number] if number < len(addresses) else "") or _NOWHERE

    def addresses(self) -> Collection[str]:
        return self.map.addresses

    def look_up(self, session_id: str, timeout: float | None) -> None:
        shard_map, number = self._locate(session_id, self._home_of(""), timeout)
        self.update(shard_map)
        if number == self._home_of(session_id):
            self._strays.pop(session_id, None)
        else:
            self._strays[session_id] = number

    def update(self, shard_map: ShardMap) -> None:
        if shard_map != self.map:
            self.map, self._strays = shard_map, {}

    def server_of(self, session_id: str) -> str:
        return names.shard_label(self.cluster, self.shard_of(session_id))

    def _home_of(self, session_id: str) -> int:
        shards, _, nodes = self.map
        if session_id:
            return home_of(session_id, shards)
        near = [number for number in range(shards) if nodes[number] == self._node] or range(shards)
        return near[os.getpid() % len(near)]


def _unpickled(cluster: str, shard_map: ShardMap, locate: Locate, node: str) -> ShardDirectory:
    return ShardDirectory(cluster, shard_map, locate, names.this_node() or node)
