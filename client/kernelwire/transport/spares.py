"""Segments that a client keeps for a moment, since asking for one takes as long as filling it."""

import collections
import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kernelwire.dtypes import Array
from kernelwire.process import finalizers

_LARGEST_BYTES = 4 << 20
_MOST = 8


@dataclass(eq=False)
class Segment:
    number: int
    addresses: range
    users: list[None] = field(default_factory=list)
    """One for each call that names it, until the reply. A call that failed may still be running,
    and a forked child maps it too, so those count for good: it can never be used again."""


class Held(NamedTuple):
    segment: Segment
    memory: Array
    """All of it. The segment goes back to the server when this and its views are dropped."""


class Spares:
    """Whoever takes one owns it, and to drop it is always right. So a Ctrl-C loses none."""

    def __init__(self) -> None:
        self._recent: collections.deque[tuple[Held, weakref.ref[Array] | None]]
        self._recent = collections.deque(maxlen=_MOST)

    def __bool__(self) -> bool:
        return bool(self._recent)

    def add(self, held: Held, reader: "weakref.ref[Array] | None" = None) -> None:
        if held.memory.size <= _LARGEST_BYTES:
            self._recent.append((held, reader))
            finalizers.later(self._recent.clear)

    def hand_out(self, held: Held) -> Array:
        """Its bytes, for a result. It is spare once they and their views are dropped."""
        memory = np.frombuffer(held.memory.data, np.uint8)
        self.add(held, weakref.ref(memory))
        return memory

    def take(self) -> dict[int, Held]:
        """All that nothing reads, by number."""
        found = {}
        for _ in range(len(self._recent)):
            try:
                held, reader = self._recent.popleft()
            except IndexError:  # Another thread was quicker.
                break
            if reader and reader() is not None:
                self.add(held, reader)
            elif not held.segment.users:
                found[held.segment.number] = held
        return found
