"""A function's constant. It is held once, as it came or else packed for `convolve`."""

import math
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelwire.dtypes import FLOAT32, UINT8, Shape
from kernelwire.errors import ResourceExhausted
from kernelwire_server._native import Buffer, Cancel
from kernelwire_server.devices.cpu import Cpu, view_of
from kernelwire_server.devices.view import View, contiguous

PANEL = 16
"""The filters that lie side by side in a packed weight."""

PACKED_SHARE = 8
"""Changing a weight's layout needs room for both. One past this share of the limit stays plain."""

# Zeros fill the last panel, so a weight with few filters grows when it is packed.
_MOST_GROWTH = 4 / 3


class Packing(NamedTuple):
    """The view of a constant's floats as `[groups, filters, *kernel, channels]`."""

    shape: Shape
    strides: Shape


@dataclass(slots=True, weakref_slot=True, eq=False)
class Lease:
    """Compiled code's hold on a constant, in one layout."""

    constant: "Constant"
    buffer: Buffer

    @property
    def is_stale(self) -> bool:
        """Such code still works, but keeps a second copy alive."""
        return self.buffer is not self.constant.buffer


class Constant:
    """Its layout changes while no code holds it, or when some code needs it plain."""

    __slots__ = (
        "__weakref__",
        "_charges",
        "_cpu",
        "_lease",
        "_lock",
        "_note",
        "buffer",
        "digest",
        "nbytes",
        "packing",
    )

    def __init__(
        self,
        cpu: Cpu,
        digest: bytes,
        buffer: Buffer,
        charge: object = None,
        note: Callable[[int], object] = lambda nbytes: None,
    ) -> None:
        """`charge` is its owner's for the plain bytes, and `note` makes one for any padding."""
        self.digest, self.buffer, self.nbytes = digest, buffer, buffer.nbytes
        self.packing: Packing | None = None
        self._cpu, self._note, self._charges = cpu, note, [charge]
        self._lease: weakref.ref[Lease] | None = None
        self._lock = threading.Lock()

    def plain(self) -> Lease:
        with self._lock:
            return self._lease_as(None)

    def packed(self, packing: Packing) -> Lease | None:
        """None if code holds it in another layout, or if packing would take too much memory."""
        nbytes = math.prod(packed_shape(packing.shape)) * FLOAT32.itemsize
        if nbytes > min(self.nbytes * _MOST_GROWTH, self._cpu.memory_limit // PACKED_SHARE):
            return None
        with self._lock:
            if packing != self.packing and self._lease and self._lease():
                return None
            try:
                return self._lease_as(packing)
            except ResourceExhausted:
                return None

    def _lease_as(self, packing: Packing | None) -> Lease:
        if self.packing and packing != self.packing:
            plain = self._cpu.allocate(UINT8, (self.nbytes,))
            for rows, panels in matching_parts(*_views(self.packing, plain, self.buffer)):
                self._cpu.copy(panels, rows, Cancel())
            self._become(None, plain)
        if packing and not self.packing:
            packed = self._cpu.allocate(FLOAT32, packed_shape(packing.shape))
            zero = view_of(np.zeros((), FLOAT32))
            for src, dst in packing_copies(*_views(packing, self.buffer, packed), zero):
                self._cpu.copy(src, dst, Cancel())
            self._become(packing, packed)
        lease = (self._lease and self._lease()) or Lease(self, self.buffer)
        self._lease = weakref.ref(lease)
        return lease

    def _become(self, packing: Packing | None, buffer: Buffer) -> None:
        self.packing, self.buffer, self._lease = packing, buffer, None
        self._charges[1:] = [self._note(buffer.nbytes - self.nbytes)]


def packed_shape(shape: Shape) -> Shape:
    groups, filters, *depth = shape
    return groups, -(-filters // PANEL), *depth, PANEL


def packing_copies(
    plain: View[Any], packed: View[Any], zero: View[Any]
) -> list[tuple[View[Any], View[Any]]]:
    """Each source and destination. What the filters leave of the last panel gets zeros."""
    copies, full = matching_parts(plain, packed), plain.shape[1] // PANEL
    if rest := plain.shape[1] - full * PANEL:
        margin = packed.sliced(1, full, 1).sliced(len(plain.shape), rest, PANEL - rest)
        copies.append((zero.broadcast(margin.shape), margin))
    return copies


def matching_parts(plain: View[Any], packed: View[Any]) -> list[tuple[View[Any], View[Any]]]:
    """Views of the same elements in both: the full panels, and then what the last one has."""
    (groups, filters, *depth), (group_step, step, *steps) = plain.shape, plain.strides
    full, parts = filters // PANEL, []
    for first, count, width in (0, full, PANEL), (full, 1, filters - full * PANEL):
        if count and width:
            part = plain._replace(
                shape=(groups, count, *depth, width),
                strides=(group_step, PANEL * step, *steps, step),
                offset=plain.offset + first * PANEL * step,
            )
            parts.append((part, packed.sliced(1, first, count).sliced(len(depth) + 2, 0, width)))
    return parts


def _views(packing: Packing, plain: Buffer, packed: Buffer) -> tuple[View[Any], View[Any]]:
    return View(plain, FLOAT32, *packing), contiguous(packed, FLOAT32, packed_shape(packing.shape))
