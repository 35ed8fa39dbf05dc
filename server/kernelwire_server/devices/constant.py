"""A function's constant, held in the layout that its compiled code wants."""

import math
import threading
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from kernelwire.dtypes import FLOAT32, UINT8, Shape
from kernelwire_server._native import Buffer, Cancel, OverBudget, Reservation
from kernelwire_server.devices.cpu import Cpu, view_of
from kernelwire_server.devices.view import View, contiguous

PANEL = 16
"""The filters that lie side by side in a packed weight, as `Engine.convolve` takes it."""

# Two compilations must not both make a layout.
_changing = threading.RLock()


class Budget(Protocol):
    """An owner's account."""

    def claim(self, kind: Any, nbytes: int) -> Reservation: ...
    def claim_if_free(self, kind: Any, nbytes: int) -> Reservation | None: ...


class Packing(NamedTuple):
    """The view of a constant's floats as `[groups, filters, *kernel, channels]`."""

    shape: Shape
    strides: Shape


@dataclass(slots=True, weakref_slot=True, eq=False)
class Copy:
    packing: Packing | None
    buffer: Buffer
    charge: Reservation | None


class Constant:
    """It keeps the copy that was last asked for. Any other lasts only while code holds it."""

    __slots__ = (
        "__weakref__",
        "_budget",
        "_cpu",
        "_earlier",
        "_latest",
        "_packs",
        "digest",
        "nbytes",
    )

    def __init__(self, cpu: Cpu, digest: bytes, plain: Copy, budget: Budget | None = None) -> None:
        self.digest = digest
        self.nbytes = plain.buffer.nbytes
        self._cpu, self._budget = cpu, budget
        self._latest = plain
        self._earlier: tuple[weakref.ref[Copy], ...] = ()
        self._packs = True

    @property
    def copies(self) -> list[Copy]:
        return [self._latest, *filter(None, (each() for each in self._earlier))]

    def plain(self) -> Copy:
        """The bytes as they came."""
        with _changing:
            if (copy := self._find(None)) is None:
                charge = self._budget.claim("functions", self.nbytes) if self._budget else None
                copy = Copy(None, self._cpu.allocate(UINT8, (self.nbytes,)), charge)
                for plain, panels in _parts(copy, self._latest):
                    self._cpu.copy(panels, plain, Cancel())
            return self._keep(copy)

    def packed(self, packing: Packing) -> Copy | None:
        """None if there is no room to make it. It then stays plain, so as to be held only once."""
        with _changing:
            if (copy := self._find(packing)) is None:
                source = self.plain()
                if not (self._packs and (copy := self._room_for(packing))):
                    self._packs = False
                    return None
                if margin := margin_of(packing.shape, _panels(copy)):
                    zero = view_of(np.zeros((), FLOAT32))
                    self._cpu.copy(zero.broadcast(margin.shape), margin, Cancel())
                for plain, panels in _parts(source, copy):
                    self._cpu.copy(plain, panels, Cancel())
            return self._keep(copy)

    def _find(self, packing: Packing | None) -> Copy | None:
        return next((each for each in self.copies if each.packing == packing), None)

    def _keep(self, copy: Copy) -> Copy:
        self._earlier = tuple(weakref.ref(each) for each in self.copies if each is not copy)
        self._latest = copy
        return copy

    def _room_for(self, packing: Packing) -> Copy | None:
        nbytes = math.prod(packed_shape(packing.shape)) * FLOAT32.itemsize
        charge = self._budget.claim_if_free("functions", nbytes) if self._budget else None
        if self._budget and not charge:
            return None
        try:
            return Copy(packing, self._cpu.pool.allocate(nbytes), charge)
        except OverBudget:
            return None


def packed_shape(shape: Shape) -> Shape:
    groups, filters, *depth = shape
    return groups, -(-filters // PANEL), *depth, PANEL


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


def margin_of(shape: Shape, packed: View[Any]) -> View[Any] | None:
    """What the filters leave of the last panel. It must hold zeros."""
    full = shape[1] // PANEL
    rest = shape[1] - full * PANEL
    return packed.sliced(1, full, 1).sliced(len(shape), rest, PANEL - rest) if rest else None


def _panels(copy: Copy) -> View[Buffer]:
    assert copy.packing
    return contiguous(copy.buffer, FLOAT32, packed_shape(copy.packing.shape))


def _parts(plain: Copy, packed: Copy) -> list[tuple[View[Any], View[Any]]]:
    assert packed.packing
    return matching_parts(View(plain.buffer, FLOAT32, *packed.packing), _panels(packed))
