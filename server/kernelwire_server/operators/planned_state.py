"""A session's tensors as one program sees them, step by step. Nothing here touches their memory."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernelwire.dtypes import DType, Shape
from kernelwire.errors import Error, InvalidArgument, NotFound, Reason, show_name
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.devices.device import Device
from kernelwire_server.devices.records import TensorSpec
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.operators.plan import Origin, Plan, Planned, Refusal, Slot, Source

COLUMN, INTERNAL = "column", "internal"
"""The `TensorSpec.table` of a table's tensors, but for the one that has its definition."""


class Blocked(Error):
    """The call can't go on until one of the session's tensors changes. It has changed nothing."""

    place: int
    """Of that tensor, among the call's names."""


class Resident(NamedTuple):
    """A tensor that a session holds, without its elements."""

    spec: TensorSpec
    strides: Shape | None
    """A result's. A named tensor has none, since it is contiguous."""


class Journal(NamedTuple):
    """Where an `update` notes what it replaces, since only the run knows its indices."""

    places: Planned
    """The rows' numbers in the tensor's memory, on the CPU."""
    rows: Planned
    filled: Planned
    """A bool on the CPU, set before the tensor changes."""
    shift: int
    """What a place lacks to be an index."""


@dataclass(eq=False)
class PlannedVersion:
    """One version of a name, with its shape as of the step being checked."""

    name: str
    view: Planned
    created: bool
    label: str
    """The step that made it, or that last wrote to it."""
    max_rows: int | None = None
    keep_last: int | None = None
    first_index: int = 0
    table: str = ""
    skipped: int = 0
    """The rows at the start of its memory that a ring has forgotten in this program."""
    writes: list[tuple[int, int, int]] = field(default_factory=list)
    """Each one's first element in memory, their count, and the same element counted by index."""
    journals: list[Journal] = field(default_factory=list)
    cut: int | None = None
    """The lowest end that a truncation has left."""
    prepared: bool = False
    """It is new, and the session provides its memory, in zeros."""
    overwrites: bool = False
    """Whether a write may replace rows."""
    restated: bool = False
    """Its `first_index`, `keep_last` or `table` has changed, perhaps with none of its rows."""
    counted: Planned | None = None
    """Where the run leaves its length, which is at most that of `view`."""

    @property
    def end(self) -> int:
        """The index of the next row."""
        return self.first_index + self.view.shape[0]

    def set_window(self, skipped: int, length: int) -> None:
        slot, dtype, (_, *row_shape), _, _ = self.view
        self.skipped = skipped
        self.view = contiguous(slot, dtype, (length, *row_shape), skipped * math.prod(row_shape))


class PlannedState:
    def __init__(
        self,
        plan: Plan,
        devices: Devices,
        session_id: str,
        held: Mapping[str, Resident | None],
        sizes_of: Callable[[str], Sequence[int]],
    ) -> None:
        self.plan = plan
        self.devices = devices
        self.versions: list[PlannedVersion] = []
        self.current: dict[str, PlannedVersion | None] = {}
        """The names that the program has touched. None is one that it dropped."""
        self.added_names = self.most_added_names = 0
        self.protect: Callable[[Planned], None]
        """Copies the windows that later steps read, if the given rows are about to change them."""
        self.map: Callable[[Any, Sequence[Planned]], Sequence[Planned]]
        """Lowers a block as the body of a `map` over these tensors."""
        self.session_id = session_id
        self.held = held
        self._sizes_of = sizes_of
        """What `run_time_sizes` gives for a name, each as a `Size`."""

    def find(self, name: str) -> PlannedVersion | None:
        """A named tensor or a result."""
        if name not in self.current and (held := self.held[name]):
            spec, (length, first_index) = held.spec, (*self._sizes_of(name), 0, 0)[:2]
            dtype, shape = spec.dtype, (length, *spec.shape[1:]) if grows(held) else spec.shape
            slot = self.given(self.devices.get(spec.device), dtype, shape)
            slot.texture = spec.texture
            if held.strides is None:
                view = contiguous(slot, dtype, shape)
            else:
                view = View(slot, dtype, shape, held.strides)
            settings = spec.max_rows, spec.keep_last, first_index, spec.table
            self._track(PlannedVersion(name, view, False, "", *settings))
        if (version := self.current.get(name)) and version.counted:
            raise InvalidArgument(
                f"the length of {show_name(name)} isn't known after an upsert or a delete; "
                "use its table in another call"
            )
        return version

    def find_named(self, name: str) -> PlannedVersion | None:
        return None if self._is_result(name) else self.find(name)

    def given(self, device: Device, dtype: DType, shape: Shape) -> Slot:
        """Memory that the session provides before the run."""
        return self.plan.slot(device, dtype, shape, Source.GIVEN, Origin.RESIDENT)

    def create(self, name: str, view: Planned) -> PlannedVersion:
        if self._is_result(name):
            raise unchanging(name)
        if not self._exists(name):
            self.added_names += 1
            self.most_added_names = max(self.most_added_names, self.added_names)
        return self._track(PlannedVersion(name, view, True, self.plan.label))

    def drop(self, name: str) -> None:
        if self.current.get(name, self.held[name]) is None:
            raise self.missing(name)
        self.current[name] = None
        self.added_names -= 1

    def table_of(self, name: str) -> str:
        """Its `TensorSpec.table`, if it has a tensor."""
        if name in self.current:
            return version.table if (version := self.current[name]) else ""
        return held.spec.table if (held := self.held[name]) else ""

    def end_before(self, name: str) -> int:
        """Of a ring, as the program found it."""
        length, first_index = self._sizes_of(name)
        return first_index + length

    def blocked_on(self, name: str) -> Refusal:
        place = list(self.held).index(name)

        def refusal(**fields: int) -> Blocked:
            error = Blocked("the call must wait for rows or for room")
            error.place = place
            return error

        return refusal

    def missing(self, name: str) -> NotFound:
        return missing_tensor(self.session_id, name)

    def _exists(self, name: str) -> bool:
        return not self._is_result(name) and self.current.get(name, self.held[name]) is not None

    def _is_result(self, name: str) -> bool:
        held = self.held[name]
        return held is not None and held.strides is not None

    def _track(self, version: PlannedVersion) -> PlannedVersion:
        slot = version.view.storage
        slot.origin, slot.anchored = Origin.RESIDENT, True
        self.versions.append(version)
        self.current[version.name] = version
        return version


def grows(held: Resident) -> bool:
    """Whether it can take rows, so that its length is left to run time."""
    return held.strides is None and bool(held.spec.shape) and not held.spec.texture


def run_time_sizes(held: Resident | None) -> tuple[int, ...]:
    """Its length if it grows and, for a ring, its first index too."""
    if held is None or not grows(held):
        return ()
    spec = held.spec
    return (spec.shape[0], spec.first_index) if spec.keep_last else spec.shape[:1]


def unchanging(name: str) -> InvalidArgument:
    return InvalidArgument(f"name {show_name(name)} is a result, which never changes")


def in_a_table(name: str) -> InvalidArgument:
    table = name.rpartition("/")[0]
    return InvalidArgument(
        f"name {show_name(name)} belongs to table {show_name(table)}, and writing it alone would "
        "put the table out of step; use the table's own calls"
    )


def missing_tensor(session_id: str, name: str) -> NotFound:
    return NotFound(
        f"session {show_name(session_id)} has no tensor named {show_name(name)}",
        Reason.TENSOR_NOT_FOUND,
    )
