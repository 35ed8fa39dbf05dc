"""Memory that can be had back, and the one order in which it gives way."""

import itertools
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernelwire_server._native import Reservation

_FIRST_LOOK = 16


@dataclass(slots=True)
class Entry:
    key: Any
    nbytes: int
    value: Any = None
    owner: str = ""
    charges: list[Reservation] = field(default_factory=list)
    versions: Sequence[object] = ()
    """Of the served functions that it holds on to."""
    used_at: float = field(default_factory=time.monotonic)


class Victim(NamedTuple):
    """An entry that may be evicted. It doesn't hold the value, which would keep its memory."""

    used_at: float
    cache: "Lru"
    key: Any


class Lru:
    """Entries in the order of their last use.

    It takes no lock, so that `local` works in a forked child. Each change is atomic under the GIL.
    """

    def __init__(self) -> None:
        self.evictions = 0
        self._entries: OrderedDict[Hashable, Entry] = OrderedDict()

    @property
    def pooled_bytes(self) -> int:
        """What is reported as pooled, and not as in use."""
        return 0

    def get(self, key: Hashable) -> Any:
        """It counts as a use."""
        try:
            self._entries.move_to_end(key)
            entry = self._entries[key]
        except KeyError:
            return None
        entry.used_at = time.monotonic()
        return entry.value

    def remove(self, key: Any) -> bool:
        return self._entries.pop(key, None) is not None

    def victims(self, nbytes: int) -> tuple[list[Victim], int]:
        """The oldest that can go, until they take so many bytes, and what they would free."""
        victims, total = [], 0
        entries = self._oldest_first()
        while total < nbytes and (entry := next(entries, None)):
            if self._can_evict(entry.key):
                victims.append(Victim(entry.used_at, self, entry.key))
                total += entry.nbytes
        return victims, total

    def evict(self, key: Any) -> None:
        self.evictions += self.remove(key)

    def _can_evict(self, key: Any) -> bool:
        return True

    def _add(self, entry: Entry) -> None:
        self.remove(entry.key)
        self._entries[entry.key] = entry

    def _oldest_first(self) -> Iterator[Entry]:
        """From copies, since other threads change the order, and no more of them than is read."""
        start, stop = 0, _FIRST_LOOK
        while True:
            try:
                entries = list(itertools.islice(self._entries.values(), start, stop))
            except RuntimeError:  # One of them did so just then.
                continue
            if not entries:
                return
            yield from entries
            start, stop = stop, stop * 4


def by_age(victims: list[Victim]) -> list[Victim]:
    return sorted(victims, key=lambda victim: victim.used_at)
