"""Where calls go, and what the next one should tell the server on the way."""

import collections
import functools
import itertools
import secrets
from typing import TypeVar

from kernelwire.transport.endpoint import Endpoint
from kernelwire.transport.prepared import REQUEST_ID_BYTES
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
        numbers = itertools.count(secrets.randbits(4 * REQUEST_ID_BYTES - 1))
        self.new_request_id = map((b"%%0%dx" % REQUEST_ID_BYTES).__mod__, numbers).__next__
        """A forked child can't use this target, so it repeats none."""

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
