"""What a session holds."""

import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernelwire.dtypes import Shape
from kernelwire_server._native import Reservation
from kernelwire_server.devices.view import HostView
from kernelwire_server.operators.drafts import TensorSpec as TensorSpec

# What a name, a receipt or a session costs in Python objects, charged to the memory limit.
ENTRY_BYTES = 1024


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


class Named(NamedTuple):
    """One version of a named tensor, which is contiguous. Versions may share their storage."""

    spec: TensorSpec
    storage: Any
    """None while the elements are only in the durable store."""
    readers: Readers
    charge: Reservation | None
    strides: None = None

    def grown(self, length: int, storage: Any) -> "Named":
        """The next version. Every append makes one, so this skips the constructors."""
        name, dtype, shape, device, texture, max_rows = self.spec
        fields = name, dtype, (length, *shape[1:]), device, texture, max_rows
        spec = tuple.__new__(TensorSpec, fields)
        return tuple.__new__(Named, (spec, storage, self.readers, self.charge, None))


class Result(NamedTuple):
    """An output that was kept. It never changes."""

    spec: TensorSpec
    storage: Any
    strides: Shape
    pin: Pin | None
    holder: str
    charge: Reservation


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
    charge: Reservation | None = None
    reply_charge: Reservation | None = None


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
