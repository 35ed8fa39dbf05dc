"""A session's tensors as one program sees them, and the steps that read and write them."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from kernelwire.dtypes import INT64, DType, Shape
from kernelwire.errors import InvalidArgument, show_name, show_shape
from kernelwire_server._native import Cancel, Reservation
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.devices.device import Device
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.limits import check_name
from kernelwire_server.operators import Operator
from kernelwire_server.operators.checks import check_rank, check_size
from kernelwire_server.operators.plan import Origin, Plan, Slot, is_whole
from kernelwire_server.operators.promotion import check_holds, dtype_of
from kernelwire_server.programs.lowering import Lowering, two_devices
from kernelwire_server.programs.program import Operand, Program
from kernelwire_server.sessions.records import (
    ENTRY_BYTES,
    Named,
    Pin,
    Readers,
    TensorChange,
    TensorSpec,
)
from kernelwire_server.sessions.results import missing_tensor
from kernelwire_server.sessions.session import Session

UndoLog: TypeAlias = list[Callable[[], object]]

_ON_DISK = object()
"""Stands for storage until it is loaded. With None, it would count as the plan's to allocate."""


@dataclass(eq=False)
class Draft:
    """A named tensor, with its shape as of the step being checked."""

    slot: Slot
    shape: Shape
    max_rows: int | None
    readers: Readers
    charge: Reservation | None
    change: TensorChange | None = None
    unshared: bool = False

    @property
    def view(self) -> View:
        return contiguous(self.slot, self.slot.dtype, self.shape)

    def record(self, name: str) -> Named:
        slot = self.slot
        spec = TensorSpec(
            name, slot.dtype, self.shape, slot.device.name, slot.texture, self.max_rows
        )
        return Named(spec, slot.storage, self.readers, self.charge)


class Drafts:
    """Writes go straight to the tensors' storage, and leave in `undo` how to take them back.

    Lowering loads and charges nothing, so that a call that it refuses has displaced nothing.
    """

    def __init__(
        self, session: Session, plan: Plan, undo: UndoLog, borrow: Callable[[str], None]
    ) -> None:
        self.steps = _STEPS
        self.added_names = 0
        self.on_disk: dict[str, Slot] = {}
        """What must be loaded before the plan runs."""
        self._detach: Callable[[Slot], None]
        self._by_name: dict[str, Draft | None] = {}
        """The names that the program has touched. None is one that it dropped."""
        self._undo = undo
        self._borrow = borrow
        self._session = session
        self._plan = plan
        self._pin_makers: dict[Slot, Callable[[], Pin | None]] = {}

    def lower(self, program: Program, inputs: Sequence[Operand]) -> list[View]:
        lowering = Lowering(self._plan, self)
        self._detach = lowering.detach
        try:
            return lowering.lower(program, [lowering.view(operand) for operand in inputs])
        finally:
            del self._detach  # A cycle would hold tensors until the next garbage collection.

    def changes(self) -> Iterator[tuple[str, Named | None, TensorChange]]:
        """The new version of each name that was written, once the plan has run."""
        for name, draft in self._by_name.items():
            if draft is None:
                yield name, None, TensorChange(replaced=True)
            elif draft.change:
                yield name, draft.record(name), draft.change

    def exists(self, name: str) -> bool:
        return self._by_name.get(name, self._session.tensors.get(name)) is not None

    def pin(self, view: View) -> Pin | None:
        """What an output must hold to keep its values."""
        make = self._pin_makers.get(view.storage)
        return make() if make else None

    def get(self, name: str) -> View:
        if draft := self._draft(name):
            return draft.view
        result = self._session.results.get(name)
        view, spec = result.view, result.spec
        slot = Slot(result.device, spec.dtype, spec.shape, 0, True, Origin.RESIDENT, view.storage)
        slot.texture = spec.texture
        self._pin_makers[slot] = lambda: result.pin
        self._plan.uses(slot.device)
        return view.on(slot)

    def put(
        self, value: View, name: str | None = None, device: str = "", storage: str = ""
    ) -> View | tuple[()]:
        target = self._session.devices.get(device) if device else value.storage.device
        texture = _wants_texture(storage, target, value)
        if not (
            is_whole(value) and value.storage.device is target and value.storage.texture == texture
        ):
            self._plan.device, self._plan.anchored = target, True
            placed = self._plan.empty(value.dtype, value.shape, texture)
            self._plan.transfer(value, placed)
            value = placed
        if name is None:
            return value
        draft = self._create(name, value.storage, value.shape, None)
        draft.change = TensorChange(True, [(0, value.nbytes)])
        return ()

    def accumulator(
        self,
        name: str,
        row_shape: Shape,
        dtype: DType,
        max_rows: int | None = None,
        device: str = "cpu",
    ) -> tuple[()]:
        check_rank("a tensor of row_shape's rows", len(row_shape) + 1)
        check_size("row_shape", dtype, row_shape)
        if max_rows is not None and max_rows < 0:
            raise InvalidArgument(f"max_rows is {max_rows}; it can't be negative")
        target = self._session.devices.get(device or "cpu")
        draft = self._draft(name)
        if draft is None:
            self._create_empty(name, target, dtype, row_shape, max_rows)
            return ()
        slot = draft.slot
        same_rows = bool(draft.shape) and (slot.dtype, draft.shape[1:]) == (dtype, row_shape)
        if not (same_rows and draft.max_rows == max_rows and slot.device is target):
            raise InvalidArgument(
                f"name {show_name(name)} is already {slot.dtype} {show_shape(draft.shape)} on "
                f"{slot.device.name} with max_rows={draft.max_rows}; drop it to declare another"
            )
        return ()

    def copy_index(self, name: str, value: View, index: int | None = None) -> View:
        if index is not None and index < 0:
            raise InvalidArgument(f"index is {index}; it can't be negative")
        return self._write(name, value.unsqueezed(0), index)

    def extend(self, name: str, value: View) -> View:
        if not value.shape:
            raise InvalidArgument("value has rank 0; it must hold rows along its first dimension")
        if (
            value.shape == (0,)
            and value.storage.literal is not None
            and (draft := self._draft(name))
        ):
            value = contiguous(
                value.storage, value.dtype, (0, *draft.shape[1:])
            )  # `[]` fits any rows.
        return self._write(name, value, None)

    def drop(self, name: str) -> tuple[()]:
        if not self.exists(name):
            raise missing_tensor(self._session.spec.id, name)
        self._by_name[name] = None
        self.added_names -= 1
        return ()

    def _write(self, name: str, rows: View, index: int | None) -> View:
        plan = self._plan
        check_rank("a tensor of value's rows", len(rows.shape))
        draft = self._draft(name) or self._create_empty(
            name, rows.storage.device, dtype_of(rows), rows.shape[1:], None
        )
        slot = draft.slot
        _check_rows_fit(name, rows, draft.view)
        length, count = draft.shape[0], rows.shape[0]
        start = length if index is None else index
        if draft.max_rows is not None and start + count > draft.max_rows:
            raise InvalidArgument(
                f"index {start + count - 1} is past the max_rows ({draft.max_rows}) of "
                f"{show_name(name)}"
            )
        plan.device = slot.device
        rows = plan.cast(rows, slot.dtype)

        if start < length:
            if rows.storage is slot:
                rows = plan.copy(rows)
            self._detach(slot)
            copied = slot.nbytes if draft.readers and not draft.unshared else 0
            draft.unshared = True
            plan.append(functools.partial(_unshare, draft), (draft.view,))
            plan.claim(slot.device, copied)
            row = draft.view.sliced(0, start, 1)
            plan.append(functools.partial(_save, self._undo, slot.device), (row,))
            plan.claim(slot.device, row.nbytes)
        elif count:
            old_bytes = slot.nbytes
            draft.shape = (start + count, *draft.shape[1:])
            slot.nbytes = math.prod(draft.shape) * slot.dtype.itemsize
            plan.check_fits(
                f"{show_name(name)}, grown to index {start + count - 1},", slot, draft.shape
            )
            plan.append(functools.partial(_grow, self._undo, slot, old_bytes, slot.nbytes))
            plan.claim(slot.device, slot.nbytes - old_bytes)
        window = draft.view.sliced(0, start, count)
        plan.emit("copy", rows, window)

        draft.change = draft.change or TensorChange()
        first_byte = window.offset * slot.dtype.itemsize
        draft.change.byte_ranges.append((first_byte, first_byte + window.nbytes))
        return plan.constant(np.array(start, INT64))

    def _draft(self, name: str) -> Draft | None:
        if name not in self._by_name:
            if name not in self._session.tensors:
                return None
            self._borrow(name)
            spec, storage, readers, charge = self._session.tensors[name]
            device = self._session.devices.get(spec.device)
            self._plan.uses(device)
            slot = Slot(device, spec.dtype, spec.shape, storage=storage, texture=spec.texture)
            if storage is None:
                slot.storage, self.on_disk[name] = _ON_DISK, slot
            self._track(name, Draft(slot, spec.shape, spec.max_rows, readers, charge))
        return self._by_name[name]

    def _create_empty(
        self, name: str, device: Device, dtype: DType, row_shape: Shape, max_rows: int | None
    ) -> Draft:
        slot = Slot(device, dtype, (0, *row_shape))
        slot.storage = device.allocate(dtype, slot.shape)
        self._plan.uses(device)
        draft = self._create(name, slot, slot.shape, max_rows)
        draft.change = TensorChange(replaced=True)
        return draft

    def _create(self, name: str, slot: Slot, shape: Shape, max_rows: int | None) -> Draft:
        check_name("name", name)
        if name in self._session.results:
            raise InvalidArgument(f"name {show_name(name)} is a result, which never changes")
        if not self.exists(name):
            self.added_names += 1
            self._session.check_room(self.added_names)
        earlier = self._session.tensors.get(name)
        draft = Draft(slot, shape, max_rows, Readers(), earlier.charge if earlier else None)
        if draft.charge is None:
            self._plan.append(functools.partial(_charge, self._plan.cpu, draft))
            self._plan.claim(self._plan.cpu, ENTRY_BYTES)
        self._track(name, draft)
        return draft

    def _track(self, name: str, draft: Draft) -> None:
        draft.slot.origin, draft.slot.anchored = Origin.RESIDENT, True
        self._by_name[name] = draft
        self._pin_makers[draft.slot] = lambda: draft.readers.pin()


_STEPS = {
    "get": Operator.of(Drafts.get),
    "put": Operator.of(Drafts.put),
    "accumulator": Operator.of(Drafts.accumulator),
    "copy_index": Operator.of(Drafts.copy_index, literals=("value",)),
    "extend": Operator.of(Drafts.extend, literals=("value",)),
    "drop": Operator.of(Drafts.drop),
}


def _charge(cpu: Cpu, draft: Draft, cancel: Cancel) -> None:
    draft.charge = cpu.reserve(ENTRY_BYTES)


def _grow(undo: UndoLog, slot: Slot, old_bytes: int, new_bytes: int, cancel: Cancel) -> None:
    device, old = slot.device, slot.storage
    slot.storage = device.resize(old, new_bytes)
    if slot.storage is old:
        undo.append(lambda: device.resize(old, old_bytes))


def _unshare(draft: Draft, whole: View, cancel: Cancel) -> None:
    if draft.readers:
        draft.slot.storage = _clone(draft.slot.device, whole, cancel).storage
        draft.readers = Readers()


def _save(undo: UndoLog, device: Device, row: View, cancel: Cancel) -> None:
    saved = _clone(device, row, cancel)
    undo.append(lambda: device.copy(saved, row, Cancel()))


def _clone(device: Device, view: View, cancel: Cancel) -> View:
    clone = contiguous(device.allocate(view.dtype, view.shape), view.dtype, view.shape)
    device.copy(view, clone, cancel)
    return clone


def _wants_texture(storage: str, device: Device, value: View) -> bool:
    kind = storage.strip().lower() or "buffer"
    if kind not in ("buffer", "texture"):
        raise InvalidArgument(f"storage is {show_name(storage)}; it must be 'buffer' or 'texture'")
    if kind == "texture" and not device.fits_texture(value.dtype, value.shape):
        raise InvalidArgument(
            f"storage is 'texture', and a texture on {device.name} can't hold {value.dtype} "
            f"{show_shape(value.shape)}; use 'buffer'"
        )
    return kind == "texture"


def _check_rows_fit(name: str, rows: View, target: View) -> None:
    shown, device = show_name(name), target.storage.device
    if not target.shape or target.storage.texture:
        what = "a texture" if target.storage.texture else "of rank 0"
        raise InvalidArgument(f"name {shown} is {what}, so it can't take rows")
    if rows.shape[1:] != target.shape[1:]:
        raise InvalidArgument(
            f"value has rows of shape {show_shape(rows.shape[1:])} and {shown} has rows of shape "
            f"{show_shape(target.shape[1:])}; they must be equal"
        )
    source = rows.storage
    if source.literal is not None:
        check_holds("value", source.literal, target.dtype)
    elif rows.dtype != target.dtype:
        raise InvalidArgument(
            f"value is {rows.dtype} and {shown} is {target.dtype}; they must have one dtype"
        )
    if source.anchored and source.device is not device:
        raise two_devices("value", source.device.name, shown, device.name)
