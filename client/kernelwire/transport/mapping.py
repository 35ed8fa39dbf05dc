"""Maps a shared-memory segment. For Linux."""

import ctypes
import functools
import mmap
import os

from kernelwire.process.finalizers import when_dropped

_PROT_NONE, _MAP_FIXED, _MREMAP_MAYMOVE, _MREMAP_FIXED = 0, 0x10, 1, 2


def map_segment(descriptor: int, size: int) -> mmap.mmap:
    """As `mmap.mmap`, which before Python 3.13 would keep a copy of the descriptor open.

    The segment takes the place of an anonymous mapping, whose object then owns it.
    """
    memory = mmap.mmap(-1, size)
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
    _call("mmap", _start_of(memory), size, access, flags, descriptor, 0)
    return memory


class Mapping:
    """A client's segment, which can turn into private memory with no copy."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.memory = map_segment(descriptor, size)
        self.addresses = range(start := _start_of(self.memory), start + size)
        self.shared = True
        # It takes no memory, and is made now because the descriptor won't stay open.
        self._private = [_call("mmap", 0, size, _PROT_NONE, mmap.MAP_PRIVATE, descriptor, 0)]
        when_dropped(self.memory, functools.partial(_unmap, self._private, size))

    def make_private(self) -> None:
        """From now on a write copies its page. The swap is atomic, so threads may be writing."""
        self.shared, size = False, len(self.addresses)
        while self._private:
            private = self._private.pop()
            _call("mprotect", private, size, mmap.PROT_READ | mmap.PROT_WRITE)
            flags = _MREMAP_MAYMOVE | _MREMAP_FIXED
            _call("mremap", private, size, size, flags, self.addresses.start)


def _unmap(addresses: list[int], size: int) -> None:
    for address in addresses:
        _call("munmap", address, size)


def _start_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _call(name: str, *arguments: int) -> int:
    function = getattr(_libc(), name)
    function.restype = ctypes.c_long
    if (result := int(function(*map(ctypes.c_long, arguments)))) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
