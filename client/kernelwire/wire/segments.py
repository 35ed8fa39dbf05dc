"""How both sides find, choose and map shared-memory segments. For Linux."""

import ctypes
import functools
import mmap
import os

from kernelwire.errors import Reason, Unavailable

_MAP_FIXED = 0x10


def socket_address(name: str) -> str:
    return "\0" + name[1:] if name.startswith("@") else name


def arena_gone() -> Unavailable:
    return Unavailable(
        "the client's shared memory is gone; open it again", Reason.SHARED_MEMORY_GONE
    )


def suits(segment_bytes: int, nbytes: int) -> bool:
    return nbytes <= segment_bytes <= max(2 * nbytes, mmap.PAGESIZE)


def map_segment(descriptor: int, size: int) -> mmap.mmap:
    """As `mmap.mmap`, which before Python 3.13 would keep a copy of the descriptor open.

    The segment takes the place of an anonymous mapping, whose object then owns it.
    """
    memory = mmap.mmap(-1, size)
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
    call_libc("mmap", start_of(memory), size, access, flags, descriptor, 0)
    return memory


def start_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def call_libc(name: str, *arguments: int) -> int:
    function = getattr(_libc(), name)
    function.restype = ctypes.c_long
    if (result := int(function(*map(ctypes.c_long, arguments)))) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
