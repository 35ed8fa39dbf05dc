"""Maps a shared-memory segment. For Linux."""

import ctypes
import mmap
import os

_MAP_FIXED = 0x10


def map_segment(descriptor: int, size: int) -> mmap.mmap:
    """As `mmap.mmap`, which before Python 3.13 would keep a copy of the descriptor open.

    The segment takes the place of an anonymous mapping, whose object then owns it.
    """
    mapping = mmap.mmap(-1, size)
    address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping)))
    call = ctypes.CDLL(None, use_errno=True).mmap
    call.restype = ctypes.c_void_p
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
    placed = call(address, ctypes.c_size_t(size), access, flags, descriptor, ctypes.c_long(0))
    if placed != address.value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapping
