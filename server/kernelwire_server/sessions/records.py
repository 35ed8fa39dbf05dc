"""What a session holds."""

import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernelwire.dtypes import Shape
from kernelwire_server._native import Reservation
from kernelwire_server.devices.view import HostView, View, contiguous
from kernelwire_server.operators.drafts import TensorSpec as TensorSpec

# What a name or a receipt costs in Python objects, charged to the memory limit.
ENTRY_BYTES = 1024
_MOST_CUTS = 32


class Pin:
    """While one exists, the rows of its tensor are not overwritten in place."""


class Readers:
    """Tracks the replies and results that still read a named tensor's storage."""

    __slots__ = ("_pins",)

    def __init__(self) -> None:
        self._pins: set[weakref.ref[Pin]] = set()

    def pin(self) -> Pin:
        pin = Pin()
        self._pins.add(weakref.ref(pin, self._pins.discard))
        return pin

    def __bool__(self) -> bool:
        return bool(self._pins)


class History(NamedTuple):
    """What a follower that was away needs to know of a named tensor."""

    identity: int = 0
    """Differs between a tensor and a later one with the same name."""
    cuts: tuple[tuple[int, int], ...] = ()
    """The number and index of each truncation that no later one went below."""

    @property
    def truncations(self) -> int:
        return self.cuts[-1][0] if self.cuts else 0

    def truncated(self, index: int) -> "History":
        cuts = [*(cut for cut in self.cuts if cut[1] < index), (self.truncations + 1, index)]
        if len(cuts) > _MOST_CUTS:  # Whoever missed so many goes back further than needed.
            cuts[:2] = [(cuts[1][0], cuts[0][1])]
        return History(self.identity, tuple(cuts))

    def rewound(self, index: int, truncations: int) -> int:
        """Where a follower at `index` goes on, if it has seen only so many truncations."""
        return min([index, *(at for number, at in self.cuts if number > truncations)])


class Named(NamedTuple):
    """One version of a named tensor, which is contiguous. Versions may share their storage.

    The storage may also hold forgotten rows before the tensor's, and truncated ones after them.
    """

    spec: TensorSpec
    storage: Any
    """None while the elements are only in the durable store."""
    readers: Readers
    charge: Reservation | None
    history: History
    skipped: int = 0
    strides: None = None

    @property
    def view(self) -> View[Any]:
        spec = self.spec
        return contiguous(self.storage, spec.dtype, spec.shape, self.skipped * spec.row_size)

    @property
    def extent(self) -> int:
        """The bytes of its storage up to the end of its rows."""
        return self.skipped * self.spec.row_bytes + self.spec.nbytes

    def resized(self, storage: Any, length: int, first_index: int, skipped: int) -> "Named":
        """The next version. Every append makes one, so this skips the constructors."""
        name, dtype, shape, device, texture, max_rows, keep_last, _, model = self.spec
        shape = (length, *shape[1:])
        fields = name, dtype, shape, device, texture, max_rows, keep_last, first_index, model
        spec = tuple.__new__(TensorSpec, fields)
        return tuple.__new__(
            Named, (spec, storage, self.readers, self.charge, self.history, skipped, None)
        )


class Result(NamedTuple):
    """An output that was kept. It never changes."""

    spec: TensorSpec
    storage: Any
    strides: Shape
    pin: Pin | None
    holder: str
    charges: tuple[Reservation, ...]
    skipped: int = 0


class Output(NamedTuple):
    """An output on its way to the caller: a contiguous CPU view."""

    view: HostView
    pin: Pin | None = None


class Receipt(NamedTuple):
    """The reply to a write, for a retry of it."""

    fingerprint: int
    outputs: list[tuple[TensorSpec, bytes]] | None
    """None if there was no room for them."""
    written_at: float
    charges: tuple[Reservation, ...] = ()
    reply_charges: tuple[Reservation, ...] = ()


class SessionSpec(NamedTuple):
    owner: str
    id: str
    incarnation: int
    ttl: float | None
    durable: bool


@dataclass
class TensorChange:
    replaced: bool = False
    """Put, dropped or new: nothing that was stored under the name still holds."""
    byte_ranges: list[tuple[int, int]] = field(default_factory=list)
    """Counted from the first row ever written."""
    cuts: list[int] = field(default_factory=list)
    """The index of each truncation."""
