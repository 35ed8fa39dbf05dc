"""Chooses the durable tensors that leave memory when it is short."""

import threading
from collections import OrderedDict
from typing import Protocol

from kernelwire_server._native import Cancel
from kernelwire_server.devices.device import raise_if_stopped


class Owner(Protocol):
    def can_unload(self, name: str) -> bool:
        """Whether nothing else holds the tensor's memory, so that unloading would free it."""

    def unload(self, name: str) -> bool: ...


class Unloader:
    def __init__(self) -> None:
        self.unloaded = 0
        self._lock = threading.Lock()
        self._sizes: OrderedDict[tuple[Owner, str], int] = OrderedDict()
        """Of the durable tensors in the CPU's memory, the least recently used first."""
        self._total = 0

    def note(self, owner: Owner, name: str, nbytes: int) -> None:
        """The tensor was just used, and takes this much memory."""
        with self._lock:
            self._total += nbytes - self._sizes.pop((owner, name), 0)
            if nbytes:
                self._sizes[owner, name] = nbytes

    def free(self, nbytes: int, cancel: Cancel) -> bool:
        """Unload this many bytes or, if there aren't so many, none."""
        chosen, missing = [], nbytes
        with self._lock:
            if self._total < nbytes:
                return False
            for (owner, name), size in self._sizes.items():
                if owner.can_unload(name):
                    chosen.append((owner, name))
                    if (missing := missing - size) <= 0:
                        break
        if missing > 0:
            return False
        for owner, name in chosen:
            raise_if_stopped(cancel)
            if owner.unload(name):
                self.unloaded += 1
        return True
