"""Caches of what the server can make or be sent again, each within a share of the memory limit."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from kernelwire.errors import ResourceExhausted
from kernelwire_server._native import BufferPool, OverBudget
from kernelwire_server.compiler.graph import FunctionVersion
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.devices.lru import Entry, Lru, Victim

LIMIT_SHARE = 8

# What the objects of a decoded or a compiled program take, measured and rounded up.
ENTRY_BYTES = 2048
STEP_BYTES = 1024


class Cache(Lru):
    def __init__(self, cpu: Cpu, limit: int) -> None:
        super().__init__()
        self.waiting: list[Entry] = []
        self._cpu = cpu
        self._share = BufferPool(limit)
        cpu.caches.append(self)

    @property
    def pooled_bytes(self) -> int:
        return self._share.in_use

    def put(
        self,
        key: Hashable,
        value: Any,
        nbytes: int,
        owner: str,
        versions: Sequence[FunctionVersion] = (),
    ) -> None:
        """If memory is short it waits for `settle`, since a refused call may displace nothing."""
        share = self._share
        if nbytes > share.limit:
            return
        self.remove(key)
        for victim in self.victims(nbytes + share.in_use - share.limit)[0]:
            self.evict(victim.key)
        with contextlib.suppress(OverBudget):  # Another thread was quicker.
            entry = Entry(key, nbytes, value, owner, [share.reserve(nbytes)], versions)
            if charge := self._cpu.reserve_if_free(nbytes):
                entry.charges.append(charge)
                self._add(entry)
            else:
                self.waiting.append(entry)

    def settle(self, succeeded: bool) -> None:
        """After a call: the least recently used give way for the entries that wait, or those go."""
        waiting, self.waiting = self.waiting, []
        for entry in waiting if succeeded else ():
            with contextlib.suppress(ResourceExhausted):
                entry.charges.append(self._cpu.reserve(entry.nbytes))
                self._add(entry)

    def remove_if(self, holds: Callable[[Entry], bool]) -> None:
        for entry in list(filter(holds, self._oldest_first())):
            self.remove(entry.key)

    def values_using(self, version: FunctionVersion) -> list[Any]:
        """The least recently used first."""
        return [each.value for each in self._oldest_first() if version in each.versions]

    def victims_of(self, owner: str) -> list[Victim]:
        entries = self._oldest_first()
        return [Victim(each.used_at, self, each.key) for each in entries if each.owner == owner]
