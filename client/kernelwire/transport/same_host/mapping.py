"""A client's mapping of a shared-memory segment. For Linux."""

import functools
import mmap

from kernelwire.process.finalizers import when_dropped
from kernelwire.wire.segments import call_libc, map_segment, start_of

_PROT_NONE, _MREMAP_MAYMOVE, _MREMAP_FIXED = 0, 1, 2


class Mapping:
    """A client's segment, which can turn into private memory with no copy."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.memory = map_segment(descriptor, size)
        self.addresses = range(start := start_of(self.memory), start + size)
        self.shared = True
        # It takes no memory, and is made now because the descriptor won't stay open.
        self._private = [call_libc("mmap", 0, size, _PROT_NONE, mmap.MAP_PRIVATE, descriptor, 0)]
        when_dropped(self.memory, functools.partial(_unmap, self._private, size))

    def make_private(self) -> None:
        """From now on a write copies its page. The swap is atomic, so threads may be writing."""
        self.shared, size = False, len(self.addresses)
        while self._private:
            private = self._private.pop()
            call_libc("mprotect", private, size, mmap.PROT_READ | mmap.PROT_WRITE)
            flags = _MREMAP_MAYMOVE | _MREMAP_FIXED
            call_libc("mremap", private, size, size, flags, self.addresses.start)


def _unmap(addresses: list[int], size: int) -> None:
    for address in addresses:
        call_libc("munmap", address, size)
