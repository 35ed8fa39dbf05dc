"""A session's tensors as one program sees them, step by step. Nothing here touches their memory."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from kernelwire.dtypes import DType, Shape
from kernelwire.errors import InvalidArgument, NotFound, show_name
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.devices.device import Device
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.operators.plan import Origin, Plan, Planned, Slot, Source


class TensorSpec(NamedTuple):
    """All of a resident tensor but its elements."""

    name: str
    dtype: DType
    shape: Shape
    device: str
    texture: bool = False
    max_rows: int | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Held(Protocol):
    """A tensor that a session holds."""

    @property
    def spec(self) -> TensorSpec: ...

    @property
    def strides(self) -> Shape | None:
        """A result's. A named tensor has none, since it is contiguous."""


@dataclass(eq=False)
class Draft:
    """One version of a name, with its shape as of the step being checked."""

    name: str
    view: Planned
    max_rows: int | None
    created: bool
    label: str
    """The step that made it, or that last wrote to it."""
    writes: list[tuple[int, int]] = field(default_factory=list)
    """The first element of each, and their count."""
    prepared: bool = False
    """It is new, and the session provides its memory, in zeros."""
    overwrites: bool = False
    """Whether a write may replace rows."""


class Drafts:
    def __init__(
        self,
        plan: Plan,
        devices: Devices,
        session_id: str,
        held: Mapping[str, Held | None],
        length_of: Callable[[str], int],
    ) -> None:
        self.plan = plan
        self.devices = devices
        self.versions: list[Draft] = []
        self.current: dict[str, Draft | None] = {}
        """The names that the program has touched. None is one that it dropped."""
        self.added_names = self.most_added_names = 0
        self.protect: Callable[[Planned], None]
        """Copies the windows that later steps read, if the given rows are about to change them."""
        self._session_id = session_id
        self._held = held
        self._length_of = length_of

    def find(self, name: str) -> Draft | None:
        """A named tensor or a result."""
        if name not in self.current and (held := self._held[name]):
            _, dtype, shape, device, texture, max_rows = held.spec
            if grows(held):
                shape = (self._length_of(name), *shape[1:])
            slot = self.given(self.devices.get(device), dtype, shape)
            slot.texture = texture
            if held.strides is None:
                view = contiguous(slot, dtype, shape)
            else:
                view = View(slot, dtype, shape, held.strides)
            self._track(Draft(name, view, max_rows, False, ""))
        return self.current.get(name)

    def find_named(self, name: str) -> Draft | None:
        return None if self._is_result(name) else self.find(name)

    def given(self, device: Device, dtype: DType, shape: Shape) -> Slot:
        """Memory that the session provides before the run."""
        return self.plan.slot(device, dtype, shape, Source.GIVEN, Origin.RESIDENT)

    def create(self, name: str, view: Planned, max_rows: int | None = None) -> Draft:
        if self._is_result(name):
            raise InvalidArgument(f"name {show_name(name)} is a result, which never changes")
        if not self._exists(name):
            self.added_names += 1
            self.most_added_names = max(self.most_added_names, self.added_names)
        return self._track(Draft(name, view, max_rows, True, self.plan.label))

    def drop(self, name: str) -> None:
        if not self._exists(name):
            raise self.missing(name)
        self.current[name] = None
        self.added_names -= 1

    def missing(self, name: str) -> NotFound:
        return missing_tensor(self._session_id, name)

    def _exists(self, name: str) -> bool:
        return not self._is_result(name) and self.current.get(name, self._held[name]) is not None

    def _is_result(self, name: str) -> bool:
        held = self._held[name]
        return held is not None and held.strides is not None

    def _track(self, draft: Draft) -> Draft:
        slot = draft.view.storage
        slot.origin, slot.anchored = Origin.RESIDENT, True
        self.versions.append(draft)
        self.current[draft.name] = draft
        return draft


def grows(held: Held) -> bool:
    """Whether it can take rows, so that its length is left to run time."""
    return held.strides is None and bool(held.spec.shape) and not held.spec.texture


def missing_tensor(session_id: str, name: str) -> NotFound:
    return NotFound(f"session {show_name(session_id)} has no tensor named {show_name(name)}")
