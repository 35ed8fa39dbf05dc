"""The durable tensors in the CPU's memory, which can leave it since the disk has them too."""

from typing import Protocol

from kernelwire_server.devices.lru import Entry, Lru


class Owner(Protocol):
    def can_unload(self, name: str) -> bool:
        """Whether nothing else holds the tensor's memory, so that unloading would free it."""

    def unload(self, name: str) -> bool: ...


class Unloader(Lru):
    def note(self, owner: Owner, name: str, nbytes: int) -> None:
        """The tensor was just used, and takes this much memory."""
        if nbytes:
            self._add(Entry((owner, name), nbytes))
        else:
            self.remove((owner, name))

    def evict(self, key: tuple[Owner, str]) -> None:
        owner, name = key
        self.evictions += owner.unload(name)

    def _can_evict(self, key: tuple[Owner, str]) -> bool:
        owner, name = key
        return owner.can_unload(name)
