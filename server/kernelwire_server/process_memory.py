"""Bounds the memory that the pool can't see: gRPC's buffers, and what malloc keeps.

gRPC reads a whole message before it reports the size, so nothing can be reserved for one that is on
its way. Many large ones at once show only in the size of the process.
"""

import ctypes
import gc
import mmap
import os
import platform
from collections.abc import Callable

from kernelwire import wire

# Room for threads, Python's objects and a message of the largest size, with its copy.
_HEADROOM_BYTES = 192 << 20
# This far below the ceiling, what is merely unreleased goes first, so that no call pays for it.
_MARGIN_BYTES = 96 << 20
_GROWTH_BYTES = 8 << 20
# Loopback delivers a few tens of megabytes in the shorter time. Far from the ceiling, the watch can
# pause for longer, so that an idle server stays idle.
SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 0.5
_FASTEST_BYTES_A_SECOND = 16 << 30

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_ARENAS = 4
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_chunk_buffers_warm() -> None:
    """Else glibc unmaps each chunk's buffers, and an upload takes half as long again.

    Each arena then keeps a few for good, so their number is bounded. Call it before threads start.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, _ARENAS)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 4 * wire.CHUNK_BYTES)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 8 * wire.CHUNK_BYTES)


class MemoryWatch:
    """Calls `shed` whenever the process grows while it is past its ceiling. For Linux."""

    def __init__(self, limit: int, shed: Callable[[], None]) -> None:
        self._shed = shed
        self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        gc.freeze()  # Collections needn't walk the modules again.
        self._last_acted_at = self._resident_bytes()
        self._ceiling = self._last_acted_at + limit + _HEADROOM_BYTES

    def check(self) -> float:
        """Gives the seconds until it should check again."""
        resident, ceiling = self._resident_bytes(), self._ceiling
        if resident > max(ceiling - _MARGIN_BYTES, self._last_acted_at + _GROWTH_BYTES):
            if resident > ceiling:
                self._shed()
            self.release()
            self._last_acted_at = resident
        self._last_acted_at = min(self._last_acted_at, resident)
        soonest = (ceiling - _MARGIN_BYTES - resident) / _FASTEST_BYTES_A_SECOND
        return min(max(soonest, SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)

    def release(self) -> None:
        """Give the system what is no longer used. gRPC leaves cancelled calls in cycles."""
        gc.collect()
        if _GLIBC:
            _GLIBC.malloc_trim(0)

    def _resident_bytes(self) -> int:
        # One system call, since under load each one ends in a wait for the interpreter's lock.
        return int(os.pread(self._statm, 256, 0).split()[1]) * mmap.PAGESIZE
