"""What operators lower to: a list of primitives over memory that is not yet allocated.

Nothing runs while a plan is built, so a whole program is checked before any of it has an effect.
"""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelwire.dtypes import INT64, Array, DType, Shape
from kernelwire.errors import (
    Error,
    InvalidArgument,
    Reason,
    ResourceExhausted,
    show_bytes,
    show_shape,
)
from kernelwire_server._native import Cancel
from kernelwire_server.devices.constant import Constant, Lease
from kernelwire_server.devices.cpu import Cpu, array_of, view_of
from kernelwire_server.devices.device import Device, Node, labelled
from kernelwire_server.devices.view import HostView, View, contiguous
from kernelwire_server.operators.checks import check_size
from kernelwire_server.operators.sizes import Tape, current

# A larger constant is cast at each run, so that executables stay small.
_FOLDED_BYTES = 256
# A step that is fused takes no memory, but still takes time. This many times the limit is refused.
_FUSED_MULTIPLE = 64


class Source(enum.IntEnum):
    """Where a slot's memory comes from, in the order of `native/runtime/code.h`."""

    GIVEN = 0
    HOST = 1
    DEVICE = 2
    ROW = 3


class Origin(enum.Enum):
    OWN = enum.auto()
    """The plan's, so it can become an output or a named tensor without a copy."""
    BORROWED = enum.auto()
    """Spoken for: a constant, an input that the caller lends, a loop's row, or an output."""
    RESIDENT = enum.auto()
    """A session's."""


@dataclass(slots=True, eq=False)
class Slot:
    """A block of memory. Unless it is given, it lasts from its first use to its last."""

    number: int
    device: Device
    dtype: DType
    shape: Shape
    nbytes: int
    source: Source
    origin: Origin
    depth: int = 0
    """How many loops it varies with."""
    anchored: bool = False
    """It derives from a resident tensor, so it never changes device by itself."""
    texture: bool = False
    channels_last: bool = False
    """It has the layout of a convolution's result, which the steps that read it keep."""
    padded: "Padded | None" = None
    weak: bool = False
    """It holds Python's numbers, which adapt to where they are used."""
    counts_as: DType | None = None
    """A weak slot's dtype, if it is not the default of its kind."""
    formula: "Formula | None" = None
    """Set for an integer of rank 0 that can serve as a size."""


class Formula(NamedTuple):
    """How a slot's value follows from those of others, before anything runs."""

    compute: Callable[..., int]
    operands: tuple[Slot, ...] = ()


class Padded(NamedTuple):
    """What a slot holds if it is another view with zeros around it."""

    whole: View[None]
    inside: "Planned"
    before: Shape
    """The zeros at the start of each dimension."""


Planned: TypeAlias = View[Slot]
"""An operand. Any of its sizes may be a `Size`."""

Instruction: TypeAlias = tuple[str, tuple[Planned, ...], tuple[Any, ...], str]
"""A primitive, its views, its options, and the label of its step."""

CONTROL = frozenset({"loop", "branch", "end"})
"""The instructions that open or close a body. They write to none of their views."""

Refusal: TypeAlias = Callable[..., Error]
"""Makes the error for an `OutOfRange`, from its `value`, `low` and `high`."""


@dataclass(slots=True)
class OpenLoop:
    """A `map` or a `scan` whose body is being lowered."""

    row_number: Callable[[], Planned]
    takes_single_rows: bool = False
    """Otherwise its body runs on a block of rows at a time."""


class Plan:
    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.tape = Tape()
        self.slots: list[Slot] = []
        self.scopes: list[list[Instruction]] = [[]]
        """The top level's instructions, then those of each open loop's body."""
        self.constants: dict[Slot, HostView] = {}
        self.function_constants: dict[Slot, Constant] = {}
        """A weight among them is in `constants` only once a step is known to read it plain."""
        self.leases: list[Lease] = []
        self.has_unpacked = False
        """Then earlier code may have gone stale."""
        self.sizes: dict[Slot, int] = {}
        """The slots of rank 0 that a run fills from a size."""
        self.checks: list[tuple[Slot, Callable[[Array], None], str]] = []
        self.oversized: dict[Slot, Error] = {}
        """The slots past the memory limit, each with its refusal unless fusion removes it."""
        self.seeds: list[Slot] = []
        """The slots of rank 0 that each run fills at random."""
        self.refusals: list[tuple[str, Refusal]] = []
        """With its step, each error that only the run can find."""
        self.loops: list[OpenLoop] = []
        self.floor = 0
        """The loops around the innermost open branch. What can fail must not move out of them."""
        self.label = ""
        """The current step, as errors name it."""
        # Where the current step's results go.
        self.device: Device = cpu
        self.depth = 0
        self.anchored = False
        self._folded: dict[tuple[Slot, DType], Planned] = {}

    def slot(
        self, device: Device, dtype: DType, shape: Shape, source: Source, origin: Origin
    ) -> Slot:
        nbytes = math.prod(shape) * dtype.itemsize
        self.slots.append(
            slot := Slot(len(self.slots), device, dtype, shape, nbytes, source, origin)
        )
        return slot

    def empty(self, dtype: DType, shape: Shape, texture: bool = False) -> Planned:
        """A result of the current step."""
        return self.allocate(self.device, dtype, shape, self.depth, self.anchored, texture)

    def allocate(
        self,
        device: Device,
        dtype: DType,
        shape: Shape,
        depth: int = 0,
        anchored: bool = False,
        texture: bool = False,
    ) -> Planned:
        if texture:
            shape = tuple(map(int, shape))
        source = Source.HOST if device is self.cpu else Source.DEVICE
        slot = self.slot(device, dtype, shape, source, Origin.OWN)
        slot.depth, slot.anchored, slot.texture = depth, anchored, texture
        try:
            self.check_fits("the result", slot, shape)
        except ResourceExhausted as error:
            if slot.nbytes > _FUSED_MULTIPLE * device.memory_limit:
                raise
            self.oversized[slot] = labelled(self.label, error)
        return contiguous(slot, dtype, shape)

    def constant(self, view: HostView) -> Planned:
        slot = self.slot(self.cpu, view.dtype, view.shape, Source.GIVEN, Origin.BORROWED)
        self._give(slot, view)
        return view.on(slot)

    def hold(self, view: View[Constant], may_pack: bool) -> Planned:
        """A function's constant."""
        slot = self.slot(self.cpu, view.dtype, view.shape, Source.GIVEN, Origin.BORROWED)
        self.function_constants[slot] = view.storage
        if not may_pack:
            self.keep_plain(slot)
        return view.on(slot)

    def keep_plain(self, slot: Slot) -> None:
        self.has_unpacked |= bool(self.function_constants[slot].packing)
        self.leases.append(lease := self.function_constants[slot].plain())
        self._give(slot, contiguous(lease.buffer, slot.dtype, slot.shape))

    def size(self, size: int) -> Planned:
        """An int64 of rank 0 that each run fills in."""
        slot = self.slot(self.cpu, INT64, (), Source.GIVEN, Origin.BORROWED)
        self.sizes[slot] = size
        return View(slot, INT64, (), ())

    def entropy(self) -> Planned:
        """An int64 of rank 0 on the CPU that is new in each run, and in each row of a loop."""
        slot = self.slot(self.cpu, INT64, (), Source.GIVEN, Origin.BORROWED)
        self.seeds.append(slot)
        key: Planned = View(slot, INT64, (), ())
        for depth, loop in enumerate(self.loops, 1):
            outer, key = key, self.allocate(self.cpu, INT64, (), depth)
            mix = (Node("random", INT64, 0, 1),)
            self.emit("elementwise", outer, loop.row_number(), key, options=(mix,))
        self.depth = len(self.loops)
        return key

    def emit(self, primitive: str, *views: Planned, options: tuple[Any, ...] = ()) -> None:
        """Run a device's primitive. The last view, usually a destination, says in which loop."""
        self.scopes[views[-1].storage.depth].append((primitive, views, options, self.label))

    def check(self, view: Planned, check: Callable[[Array], None]) -> None:
        """Have the values of a weak slot checked before anything runs."""
        if constant := self.constants.get(view.storage):
            check(array_of(constant))
        else:
            self.checks.append((view.storage, check, self.label))

    def require(self, view: Planned, low: int, high: int, refusal: Refusal | str) -> None:
        """Fail the run unless these integers or bools are all from `low` to `high`.

        A str is the message of an InvalidArgument, as for `refusing`.
        """
        slot, views = view.storage, [view]
        if slot.device is not self.cpu:
            views = [self._extreme(view, op) for op in ("max", "min") if 0 not in view.shape]
        tag = self.tag(refusing(refusal) if isinstance(refusal, str) else refusal)
        for each in views:
            scope = self.scopes[max(slot.depth, self.floor)]
            scope.append(("require", (each,), (low, high, tag), self.label))

    def tag(self, refusal: Refusal) -> int:
        """The number by which a primitive asks for it."""
        self.refusals.append((self.label, refusal))
        return len(self.refusals) - 1

    def copy(
        self, src: Planned, dtype: DType | None = None, device: Device | None = None
    ) -> Planned:
        """A contiguous copy. One copy can cast or change device, but not both."""
        slot = src.storage
        dtype = src.dtype if dtype is None else dtype
        dst = self.allocate(device or slot.device, dtype, src.shape, slot.depth, slot.anchored)
        self.emit("copy", src, dst)
        if slot.formula and not src.shape and dtype.kind in "iu":
            dst.storage.formula = Formula(lambda size: size, (slot,))
        return dst

    def cast(self, view: Planned, dtype: DType) -> Planned:
        """`view` in that dtype, on the current step's device, and no longer weak."""
        slot = view.storage
        if slot.weak and slot in self.constants and slot.nbytes <= _FOLDED_BYTES:
            view = self._fold(view, dtype)
        elif slot.weak or view.dtype != dtype:
            view = self.copy(view, dtype)
        return view if slot.device is self.device else self.copy(view, device=self.device)

    def check_fits(self, what: str, slot: Slot, shape: Shape) -> None:
        """Refuse, before anything runs, a slot that could never be allocated."""
        device = slot.device
        if slot.nbytes > device.memory_limit:
            flag = "--memory-limit" if device is self.cpu else "--gpu-memory-limit"
            raise ResourceExhausted(
                f"{what} is {slot.dtype} {show_shape(shape)} and needs "
                f"{show_bytes(current(slot.nbytes))}, past the {device.name} memory limit of "
                f"{show_bytes(device.memory_limit)}; use smaller tensors or raise {flag}",
                Reason.MEMORY_LIMIT,
            )
        if slot.nbytes == 0:
            check_size(what, slot.dtype, shape)

    def _give(self, slot: Slot, view: HostView) -> None:
        self.constants[slot] = view
        if not view.shape and view.dtype.kind in "iu":
            slot.formula = Formula(array_of(view).item)

    def _extreme(self, view: Planned, op: str) -> Planned:
        found = self.allocate(view.storage.device, view.dtype, (), view.storage.depth)
        self.emit("reduce", view, found, options=((), op, len(view.shape)))
        return self.copy(found, device=self.cpu)

    def _fold(self, view: Planned, dtype: DType) -> Planned:
        slot = view.storage
        if (folded := self._folded.get((slot, dtype))) is None:
            check_size("the result", dtype, slot.shape)
            values = view_of(np.empty(slot.shape, dtype))
            self.cpu.copy(self.constants[slot], values, Cancel())
            folded = self._folded[slot, dtype] = self.constant(values)
        if view.shape == slot.shape:
            return folded
        return contiguous(folded.storage, dtype, view.shape)  # A weak tensor only gains dimensions.


def refusing(
    message: str, kind: type[Error] = InvalidArgument, reason: Reason | None = None
) -> Refusal:
    """The message may have the fields `{value}`, `{low}` and `{high}`."""
    return lambda **fields: kind(message.format(**fields), reason)


def is_whole(view: Planned) -> bool:
    """Whether the view is all of a slot that the plan owns, in order."""
    slot = view.storage
    return slot.origin is Origin.OWN and view.nbytes == slot.nbytes and view.is_contiguous


def is_literal(view: Planned) -> bool:
    """Whether it is weak, with values that `Plan.check` can see before the run."""
    return view.storage.weak and view.storage.source is Source.GIVEN
