"""Segments that a client keeps for a moment, since asking for one takes as long as filling it."""

import collections
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelwire.dtypes import Array
from kernelwire.process import finalizers
from kernelwire.transport.same_host.mapping import Mapping

_LARGEST_BYTES = 4 << 20
_MOST = 8


@dataclass(eq=False)
class Segment:
    number: int
    mapping: Mapping
    users: set[object] = field(default_factory=set)
    """A token of each call that names it, until the reply. A call that failed may still be
    running, and a forked child maps it too, so theirs stay: it can never be used again."""
    handed_out: Callable[[], Array | None] = lambda: None
    """The base of the user's arrays in it, while there are any."""


class Lease(NamedTuple):
    segment: Segment
    memory: Array
    """All of it. The segment goes back to the server when this and its views are dropped."""


class SegmentCache:
    """Whoever takes one owns it, and to drop it is always right. So a Ctrl-C loses none."""

    def __init__(self) -> None:
        self.leases: collections.deque[Lease] = collections.deque(maxlen=_MOST)

    def add(self, lease: Lease) -> None:
        if lease.memory.size <= _LARGEST_BYTES:
            self.leases.append(lease)
            finalizers.later(self.leases.clear)

    def take(self) -> dict[int, Lease]:
        """All that nothing reads, by number."""
        found = {}
        for _ in range(len(self.leases)):
            try:
                lease = self.leases.popleft()
            except IndexError:  # Another thread was quicker.
                break
            if lease.segment.handed_out() is not None:
                self.add(lease)
            elif not lease.segment.users:
                found[lease.segment.number] = lease
        return found
