"""The one cache: decoded programs, executables and functions, within the memory limit."""

import contextlib
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple

from kernelwire_server._native import BufferPool, OverBudget, Reservation
from kernelwire_server.devices.cpu import Cpu

_LIMIT_SHARE = 8
_MOST_BYTES = 64 << 20

# What the objects of a decoded or a compiled program take, measured and rounded up.
ENTRY_BYTES = 4096
STEP_BYTES = 1024


class _Entry(NamedTuple):
    value: Any
    charges: tuple[Reservation, Reservation]


class Shelf:
    """Entries that leave in the order of their last use.

    It takes no lock, so that `local` works in a forked child. Each step is atomic under the GIL.
    """

    def __init__(self, cpu: Cpu) -> None:
        self.evictions = 0
        self._pool = cpu.pool
        self._share = BufferPool(min(cpu.memory_limit // _LIMIT_SHARE, _MOST_BYTES))
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()

    @property
    def nbytes(self) -> int:
        return self._share.in_use

    def get(self, key: Hashable) -> Any:
        try:
            self._entries.move_to_end(key)
            return self._entries[key].value
        except KeyError:
            return None

    def put(self, key: Hashable, value: Any, nbytes: int) -> None:
        """Only older entries give way for it. Without room, it is not kept."""
        while nbytes <= self._share.limit:
            with contextlib.suppress(OverBudget):
                charges = self._share.reserve(nbytes), self._pool.reserve(nbytes)
                self._entries[key] = _Entry(value, charges)
                return
            if not self._evict():
                return

    def give_up(self, nbytes: int) -> bool:
        target, evicted = self._pool.in_use - nbytes, self._evict()
        while self._pool.in_use > target and self._evict():
            pass
        return evicted

    def _evict(self) -> bool:
        try:
            self._entries.popitem(last=False)
        except KeyError:
            return False
        self.evictions += 1
        return True


class Cache:
    def __init__(self, cpu: Cpu) -> None:
        self.programs = Shelf(cpu)
        """Graphs and executables, which the server can make again."""
        self.functions = Shelf(cpu)
        """Apart, so that a run of one-off programs doesn't make clients send their constants."""
        cpu.pooled.append(self)

    @property
    def spare_bytes(self) -> int:
        return self.programs.nbytes + self.functions.nbytes

    def give_up(self, nbytes: int) -> bool:
        """Functions give way later, with their constants."""
        return self.programs.give_up(nbytes)
