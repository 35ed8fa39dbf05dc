"""What operators lower to: a list of primitives over memory that is not yet allocated.

An operand is a `View` whose storage is a `Slot`. Nothing runs while a plan is built, so a whole
program is checked before any of it has an effect.
"""

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelwire.dtypes import Array, DType, Shape
from kernelwire.errors import ResourceExhausted, show_bytes, show_shape
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.devices.device import Device
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.operators.checks import check_size

NEVER = -1


class Origin(enum.Enum):
    OWN = enum.auto()
    """The plan's, so it can become an output or a named tensor without a copy."""
    BORROWED = enum.auto()
    """Spoken for: an input that the caller lends, a loop's row, or an output already."""
    RESIDENT = enum.auto()
    """A session's."""


@dataclass(slots=True, eq=False)
class Slot:
    """A block of memory, allocated at its first use and freed after its last."""

    device: Device
    dtype: DType
    shape: Shape
    depth: int = 0
    """How many `map` loops it varies with."""
    anchored: bool = False
    """It derives from a resident tensor, so it never changes device by itself."""
    origin: Origin = Origin.OWN
    storage: Any = None
    texture: bool = False
    literal: Array | None = None
    """The values, if they are weakly typed."""
    counts_as: DType | None = None
    """A literal's dtype, if it is not the default of its kind."""
    last_use: int = NEVER
    """The serial of the instruction after which it is freed."""
    # Where the current block of rows lies in the storage, while a loop runs.
    offset: int = 0
    row_strides: Shape = ()
    nbytes: int = field(init=False)
    """`shape`'s size, until a named tensor grows."""

    def __post_init__(self) -> None:
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize


@dataclass(slots=True, eq=False)
class Instruction:
    """Calls `action(*views, *options, cancel)` on real storage."""

    action: Callable[..., None]
    views: tuple[View, ...]
    options: tuple[Any, ...]
    label: str
    serial: int
    claims: int = 0
    """CPU memory that the action takes for the rest of the call, beside its views' slots."""
    body: Sequence["Instruction"] = ()
    """What it runs, if it is a loop with any rows."""


class Plan:
    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.scopes: list[list[Instruction]] = [[]]
        """The top level's instructions, then those of each open `map` body."""
        self.accelerator: Device | None = None
        self.label = ""
        """The current step, as errors name it."""
        # Where the current step's results go.
        self.device: Device = cpu
        self.depth = 0
        self.anchored = False
        self.total_bytes = 0
        """Of every slot and claim. The plan never holds more at once, loops aside."""
        self._serial = 0

    def place_like(self, slot: Slot) -> None:
        self.device, self.depth, self.anchored = slot.device, slot.depth, slot.anchored

    def empty(self, dtype: DType, shape: Shape, texture: bool = False) -> View:
        """A result of the current step."""
        return self._new(
            Slot(self.device, dtype, shape, self.depth, self.anchored, texture=texture)
        )

    def constant(self, scalar: Array) -> View:
        slot = Slot(self.cpu, scalar.dtype, (), origin=Origin.BORROWED, storage=scalar)
        return View(slot, scalar.dtype, (), ())

    def emit(self, primitive: str, *views: View, options: tuple[Any, ...] = ()) -> None:
        """Run a device primitive. The last view is a destination."""
        slot = views[-1].storage
        self.append(getattr(slot.device, primitive), views, options, slot.depth)

    def append(
        self,
        action: Callable[..., None],
        views: tuple[View, ...] = (),
        options: tuple[Any, ...] = (),
        depth: int = 0,
    ) -> None:
        self._serial += 1
        for view in views:
            view.storage.last_use = self._serial
        self.scopes[depth].append(Instruction(action, views, options, self.label, self._serial))

    def claim(self, device: Device, nbytes: int) -> None:
        """Say that the last instruction at the top level takes this much for itself."""
        if device is self.cpu:
            self.scopes[0][-1].claims += nbytes
            self.total_bytes += nbytes

    def copy(self, src: View, dtype: DType | None = None, device: Device | None = None) -> View:
        """A contiguous copy. One copy can cast or change device, but not both."""
        slot = src.storage
        device = device or slot.device
        dtype = src.dtype if dtype is None else dtype
        dst = self._new(Slot(device, dtype, src.shape, slot.depth, slot.anchored))
        self.transfer(src, dst)
        return dst

    def transfer(self, src: View, dst: View) -> None:
        source, target = src.storage.device, dst.storage.device
        if source is target:
            action = target.copy
        else:
            action = target.upload if source is self.cpu else source.download
        self.append(action, (src, dst), (), dst.storage.depth)

    def cast(self, view: View, dtype: DType) -> View:
        """`view` in that dtype, on the current step's device, and no longer weak."""
        if view.dtype != dtype or view.storage.literal is not None:
            view = self.copy(view, dtype)
        return view if view.storage.device is self.device else self.copy(view, device=self.device)

    def uses(self, device: Device) -> None:
        if device is not self.cpu:
            self.accelerator = device

    def check_fits(self, what: str, slot: Slot, shape: Shape) -> None:
        """Refuse, before anything runs, a slot that could never be allocated."""
        device = slot.device
        if slot.nbytes > device.memory_limit:
            flag = "--memory-limit" if device is self.cpu else "--gpu-memory-limit"
            raise ResourceExhausted(
                f"{what} is {slot.dtype} {show_shape(shape)} and needs "
                f"{show_bytes(slot.nbytes)}, past the {device.name} memory limit of "
                f"{show_bytes(device.memory_limit)}; use smaller tensors or raise {flag}"
            )
        if 0 in shape:
            check_size(what, slot.dtype, shape)

    def _new(self, slot: Slot) -> View:
        self.check_fits("the result", slot, slot.shape)
        self.uses(slot.device)
        self.total_bytes += slot.nbytes
        return contiguous(slot, slot.dtype, slot.shape)


def is_whole(view: View) -> bool:
    """Whether the view is all of a slot that the plan owns, in order."""
    slot = view.storage
    return slot.origin is Origin.OWN and view.nbytes == slot.nbytes and view.is_contiguous
