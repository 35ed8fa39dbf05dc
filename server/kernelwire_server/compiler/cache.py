"""The one cache: decoded programs, executables and functions, within the memory limit."""

import contextlib
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, cast

from kernelwire_server._native import BufferPool, OverBudget, Reservation
from kernelwire_server.devices.cpu import Cpu

_LIMIT_SHARE = 8
_MOST_PROGRAM_BYTES = 64 << 20

# What the objects of a decoded or a compiled program take, measured and rounded up.
ENTRY_BYTES = 2048
STEP_BYTES = 1024


class Shelf:
    """Entries that leave in the order of their last use.

    It takes no lock, so that `local` works in a forked child. Each step is atomic under the GIL.
    """

    def __init__(self, cpu: Cpu, limit: int) -> None:
        self.evictions = 0
        self._cpu = cpu
        self._share = BufferPool(limit)
        self._entries: OrderedDict[Hashable, tuple[Any, tuple[Reservation, ...]]] = OrderedDict()

    @property
    def nbytes(self) -> int:
        return self._share.in_use

    def get(self, key: Hashable) -> Any:
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def put(self, key: Hashable, value: Any, nbytes: int) -> None:
        """Only older entries and pooled memory give way for it. Without room, it is not kept."""
        if nbytes > self._share.limit:
            return
        while True:
            fits = nbytes <= self._share.limit - self._share.in_use
            if fits and (charge := self._cpu.reserve_if_free(nbytes)):
                break
            if not self._evict():
                return
        with contextlib.suppress(OverBudget):  # Another thread was quicker.
            self._entries[key] = value, (charge, self._share.reserve(nbytes))

    def give_up(self, nbytes: int) -> bool:
        target, evicted = self._cpu.room + nbytes, self._evict()
        while self._cpu.room < target and self._evict():
            pass
        return evicted

    def forget(self, owner: str) -> None:
        """An entry's key starts with its owner, or with another key that does."""
        for key in self._entries.copy():
            first = cast(tuple[Any, ...], key)[0]
            if owner == (first[0] if type(first) is tuple else first):
                self.evictions += self._entries.pop(key, None) is not None

    def _evict(self) -> bool:
        try:
            self._entries.popitem(last=False)
        except KeyError:
            return False
        self.evictions += 1
        return True


class Cache:
    def __init__(self, cpu: Cpu) -> None:
        share = cpu.memory_limit // _LIMIT_SHARE
        self.programs = Shelf(cpu, min(share, _MOST_PROGRAM_BYTES))
        """Graphs and executables, which the server can make again."""
        self.functions = Shelf(cpu, share)
        """Apart, so that a run of one-off programs doesn't make clients send their constants."""
        cpu.pooled.append(self)

    @property
    def spare_bytes(self) -> int:
        return self.programs.nbytes + self.functions.nbytes

    def forget(self, owner: str) -> None:
        """Its programs go too, since they hold on to their functions."""
        self.programs.forget(owner)
        self.functions.forget(owner)

    def give_up(self, nbytes: int) -> bool:
        """Functions give way later, with their constants."""
        return self.programs.give_up(nbytes)
