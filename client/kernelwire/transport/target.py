"""Where calls go, and what the next one should tell the server on the way."""

import collections
import functools
from typing import TypeVar

from kernelwire.transport.endpoint import Endpoint
from kernelwire.transport.served import ServedFunctions

T = TypeVar("T")

# So many names, and as many ids, fit in a message that is too small for the server to charge.
BATCH = 256


class Target:
    """A server, and perhaps one of its sessions."""

    def __init__(self, endpoint: Endpoint, session_id: str = "", incarnation: int = 0) -> None:
        self.endpoint = endpoint
        self.session_id = session_id
        self.session = session_id, incarnation
        self.served = ServedFunctions(endpoint, self.session)
        self.released: collections.deque[str] = collections.deque()
        """The results that the server may free."""
        self.settled = _settled_in(incarnation)
        """The request ids that the server may forget."""
        peer = endpoint.peer(session_id)
        self.address, self.sockets = peer.address, peer.sockets
        """Of the server that it called last. A forked child finds all those sockets closed."""

    def release(self, name: str) -> None:
        self.released.append(name)


def take_batch(items: collections.deque[T]) -> list[T]:
    batch: list[T] = []
    try:
        while items and len(batch) < BATCH:
            batch.append(items.popleft())
    except IndexError:  # Another thread took the last.
        pass
    return batch


@functools.lru_cache(1024)
def _settled_in(incarnation: int) -> collections.deque[bytes]:
    """They outlive a target, which may make only one write."""
    return collections.deque()
