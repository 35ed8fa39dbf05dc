"""Shared-memory segments, and who is using each.

Every client has an arena of its own, and a segment never leaves its arena. A segment is reused
only when the client has released it and no call uses it.
"""

import contextlib
import io
import itertools
import mmap
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import InvalidArgument
from kernelwire.v1.tensor_pb2 import SharedRange
from kernelwire.wire.segments import arena_gone, map_segment
from kernelwire_server._native import Reservation, sealed_memory
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.sessions.accounts import Accounts

# Outputs that together are too large for a prepared reply get segments from this size on.
_CROWDED_BYTES = 16 << 10
_SEGMENTS_PER_CLIENT = 128
_OFFER_SECONDS = 60
_MADV_POPULATE_READ = 22


class Segment:
    def __init__(self, number: int, size: int, *charges: Reservation) -> None:
        self.number = number
        self.size = size
        self._charges = charges
        self.file = io.FileIO(sealed_memory(size))
        """Closed once the client has it."""
        self._mapping = map_segment(self.file.fileno(), size)
        self.memory: Array = np.frombuffer(self._mapping, np.uint8)
        self._mapped_bytes = 0
        self.calls = 0
        self.held = False
        self.offered_at: float | None = None
        self.used_at = time.monotonic()

    @property
    def free(self) -> bool:
        return not self.calls and not self.held and self.offered_at is None

    def map_pages(self, end: int) -> None:
        """A masked load from a page that isn't mapped yet is slow, and never maps it."""
        if end > self._mapped_bytes:
            self._mapped_bytes = end
            with contextlib.suppress(OSError):  # Before Linux 5.14.
                self._mapping.madvise(_MADV_POPULATE_READ, 0, end)

    def discard(self) -> None:
        """Free the pages, which the client's mapping would keep."""
        with contextlib.suppress(OSError):  # Some sandboxes can't. They go when the client unmaps.
            self._mapping.madvise(mmap.MADV_REMOVE)


@dataclass(eq=False)
class Arena:
    key: bytes
    owner: str
    read_releases: Callable[["Arena"], None]
    """Takes in those that the client has sent, which its next call may have overtaken."""
    segments: dict[int, Segment] = field(default_factory=dict)
    discarded: list[int] = field(default_factory=list)
    """Segments that the client should unmap."""
    closed: bool = False


class Arenas:
    def __init__(self, cpu: Cpu, quota: int, accounts: Accounts) -> None:
        self.lock = threading.RLock()
        self._cpu = cpu
        self._quota = quota
        self._arenas: dict[bytes, Arena] = {}
        self._numbers = itertools.count(1)
        self._total = 0
        self._accounts = accounts
        cpu.spares.append(self)
        accounts.spares["shared_segments"] = self._give_up_own

    def __contains__(self, key: bytes) -> bool:
        return key in self._arenas

    @property
    def spare_bytes(self) -> int:
        with self.lock:
            segments = (s for arena in self._arenas.values() for s in arena.segments.values())
            return sum(segment.size for segment in segments if segment.free)

    @property
    def used_bytes(self) -> int:
        with self.lock:
            return self._total - self.spare_bytes

    def give_up(self) -> bool:
        with self.lock:
            before = self._total
            for arena in self._arenas.values():
                arena.read_releases(arena)
            self.sweep(0)
            return self._total < before

    def open(self, key: bytes, owner: str, read_releases: Callable[[Arena], None]) -> Arena:
        with self.lock:
            return self._arenas.setdefault(key, Arena(key, owner, read_releases))

    def close(self, arena: Arena) -> None:
        with self.lock:
            arena.closed = True
            del self._arenas[arena.key]
            for segment in list(arena.segments.values()):
                self.remove(arena, segment)

    def loan(self, key: bytes) -> "Loan":
        arena = self._arenas.get(key)
        if key and arena is None:
            raise arena_gone()
        return Loan(self, arena)

    def acquire(self, arena: Arena, nbytes: int) -> Segment | None:
        """A free segment, or None past the quota. Hold `lock` until it is marked as used."""
        fitting = [s for s in arena.segments.values() if s.free and wire.suits(s.size, nbytes)]
        if fitting:
            return min(fitting, key=lambda segment: (segment.size, -segment.used_at))
        # Rounding up, by an eighth at most, lets nearly equal sizes share segments.
        step = max(mmap.PAGESIZE, 1 << max(nbytes.bit_length() - 4, 0))
        size = -(-nbytes // step) * step
        if arena.closed or not 0 < size <= self._quota:
            return None
        if not self._has_room(arena, size):
            self._discard_free(arena, time.monotonic())
            if not self._has_room(arena, size):
                return None
        own = self._accounts[arena.owner].claim_if_free("shared_segments", size)
        if not (own and (charge := self._cpu.reserve_if_free(size))):
            return None
        try:
            segment = Segment(next(self._numbers), size, charge, own)
        except OSError:
            return None
        arena.segments[segment.number] = segment
        self._total += size
        return segment

    def remove(self, arena: Arena, segment: Segment) -> None:
        """Let go of a segment. Its pages stay if the client or a call may still read them."""
        del arena.segments[segment.number]
        self._total -= segment.size
        if segment.free:
            segment.discard()
            arena.discarded.append(segment.number)
        segment.file.close()

    def sweep(self, idle_seconds: float) -> None:
        """Discard the segments that have been free this long."""
        now = time.monotonic()
        with self.lock:
            for arena in self._arenas.values():
                for segment in arena.segments.values():
                    if segment.offered_at and now - segment.offered_at > _OFFER_SECONDS:
                        segment.offered_at = None
                self._discard_free(arena, now - idle_seconds)

    def _give_up_own(self, owner: str, nbytes: int) -> None:
        with self.lock:
            for arena in self._arenas.values():
                if arena.owner == owner:
                    arena.read_releases(arena)
                    self._discard_free(arena, time.monotonic())

    def _has_room(self, arena: Arena, size: int) -> bool:
        return (
            len(arena.segments) < _SEGMENTS_PER_CLIENT
            and size <= self._accounts[arena.owner].room
            and sum(segment.size for segment in arena.segments.values()) + size <= self._quota
            # Results that clients sit on must leave memory for everyone's work.
            and self._total + size <= max(self._quota, self._cpu.memory_limit // 2)
        )

    def _discard_free(self, arena: Arena, used_before: float) -> None:
        for segment in list(arena.segments.values()):
            if segment.free and segment.used_at <= used_before:
                self.remove(arena, segment)


class Loan:
    """The segments that one call uses, until `end` or the end of its `with` block."""

    def __init__(self, arenas: Arenas, arena: Arena | None) -> None:
        self._arenas = arenas
        self._arena = arena
        self._segments: set[Segment] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()

    def end(self) -> None:
        if self._arena:
            with self._arenas.lock:
                self._arena = None
                while self._segments:
                    segment = self._segments.pop()
                    segment.calls -= 1
                    segment.used_at = time.monotonic()

    def read(self, argument: str, where: SharedRange) -> Array:
        with self._arenas.lock:
            if self._arena and self._arena.closed:
                raise arena_gone()
            segment = self._arena.segments.get(where.segment) if self._arena else None
            if segment is None or not segment.held:
                raise InvalidArgument(
                    f"{argument} is in segment {where.segment}, which this client doesn't hold"
                )
            if where.offset + where.size > segment.size:
                raise InvalidArgument(
                    f"{argument} has offset {where.offset} and size {where.size}, out of range "
                    f"for a segment of {segment.size} bytes"
                )
            self._use(segment)
        segment.map_pages(where.offset + where.size)
        return segment.memory[where.offset : where.offset + where.size]

    def claim(self, sizes: Sequence[int], spare: Sequence[int]) -> list[Segment | None]:
        """A segment for each large output, if the caller has one to spare or an arena with room."""
        spare = spare[:_SEGMENTS_PER_CLIENT]
        crowded = sum(each for each in sizes if each <= wire.SHARED_BYTES) > wire.LOCAL_REPLY_BYTES
        most_inline = _CROWDED_BYTES if crowded else wire.SHARED_BYTES
        return [self._claim(each, spare) if each > most_inline else None for each in sizes]

    def offer(self, segment: Segment) -> int:
        """Keep a finished output for the client to take, unless it holds the segment already."""
        if not segment.held:
            segment.offered_at = time.monotonic()
        return segment.number

    def _claim(self, nbytes: int, spare: Sequence[int]) -> Segment | None:
        if not (arena := self._arena):
            return None
        with self._arenas.lock:
            lent = filter(None, map(arena.segments.get, spare))
            suitable = (s for s in lent if s.held and not s.calls and wire.suits(s.size, nbytes))
            segment = next(suitable, None) or self._arenas.acquire(arena, nbytes)
            if segment:
                self._use(segment)
            return segment

    def _use(self, segment: Segment) -> None:
        if segment not in self._segments:
            self._segments.add(segment)
            segment.calls += 1
