"""Runs a plan."""

from collections.abc import Sequence

from kernelwire.dtypes import Shape
from kernelwire.errors import ResourceExhausted, show_bytes
from kernelwire_server._native import Cancel, OverBudget, Stopped
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.operators.plan import NEVER, Instruction, Origin, Plan


def execute(plan: Plan, outputs: Sequence[View], cancel: Cancel) -> list[View]:
    """The outputs, on real storage."""
    for view in outputs:
        view.storage.last_use = NEVER
    run_instructions(plan.scopes[0], (), cancel)
    if plan.accelerator:
        plan.accelerator.finish(cancel)
    return [_bind(view, ()) for view in outputs]


def run_instructions(instructions: Sequence[Instruction], rows: Shape, cancel: Cancel) -> None:
    """`rows` has the size of the current block in each loop around the instructions."""
    for instruction in instructions:
        raise_if_stopped(cancel)
        try:
            instruction.action(
                *[_bind(view, rows) for view in instruction.views], *instruction.options, cancel
            )
        except Stopped:
            raise_if_stopped(cancel)
            raise
        except OverBudget as error:
            raise ResourceExhausted(
                f"{instruction.label}: the kernel needs {show_bytes(error.args[0])} of scratch "
                "memory, past the memory limit; delete some tensors or raise --memory-limit"
            ) from None
        except ResourceExhausted as error:
            if instruction.label and not str(error).startswith(instruction.label):
                raise ResourceExhausted(f"{instruction.label}: {error}") from None
            raise
        for view in instruction.views:
            slot = view.storage
            if slot.last_use == instruction.serial and slot.origin is not Origin.RESIDENT:
                slot.storage = None


def _bind(view: View, rows: Shape) -> View:
    slot = view.storage
    if slot.storage is None:
        shape = rows + slot.shape
        slot.storage = slot.device.allocate(slot.dtype, shape, slot.texture)
        if rows:
            slot.row_strides = contiguous(None, slot.dtype, shape).strides[: len(rows)]
    if not rows:
        return view.on(slot.storage)
    strides = slot.row_strides + (0,) * (len(rows) - slot.depth) + view.strides
    return View(slot.storage, view.dtype, rows + view.shape, strides, slot.offset + view.offset)
