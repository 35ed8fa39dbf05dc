"""Runs a plan."""

import math
from collections.abc import Sequence

from kernelwire.dtypes import Shape
from kernelwire.errors import ResourceExhausted, show_bytes
from kernelwire_server._native import Cancel, OverBudget, Stopped
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.operators.plan import NEVER, Instruction, Origin, Plan, Slot


def execute(plan: Plan, outputs: Sequence[View], cancel: Cancel) -> list[View]:
    """The outputs, on real storage."""
    make_room(plan, outputs, cancel)
    run_instructions(plan.cpu, plan.scopes[0], (), cancel)
    if plan.accelerator:
        plan.accelerator.finish(cancel)
    return [_bind(view, ()) for view in outputs]


def make_room(plan: Plan, outputs: Sequence[View], cancel: Cancel, extra: int = 0) -> None:
    """If memory is short, unload for the whole plan and `extra` bytes at once, or refuse it."""
    for view in outputs:
        view.storage.last_use = NEVER
    if plan.total_bytes + extra > plan.cpu.room:
        nbytes, label = _peak(plan.cpu, plan.scopes[0])
        try:
            plan.cpu.make_room(nbytes + extra, cancel)
        except ResourceExhausted as error:
            raise ResourceExhausted(f"{label}: {error}" if label else str(error)) from None


def _peak(cpu: Cpu, instructions: Sequence[Instruction], depth: int = 0) -> tuple[int, str]:
    """The most that they allocate at one time, with one row of a loop, and the step that does."""
    live: dict[Slot, int] = {}
    held, peak = 0, (0, "")
    for instruction in instructions:
        slots = {view.storage for view in instruction.views}
        held += instruction.claims
        for slot in slots.difference(live):
            is_row = depth and slot.origin is Origin.BORROWED
            if slot.storage is None and slot.device is cpu and slot.depth == depth and not is_row:
                live[slot] = math.prod(slot.shape) * slot.dtype.itemsize
                held += live[slot]
        if (now := held + _peak(cpu, instruction.body, depth + 1)[0]) > peak[0]:
            peak = now, instruction.label
        held -= sum(live.pop(slot, 0) for slot in slots if _ends_at(slot, instruction))
    return peak


def _ends_at(slot: Slot, instruction: Instruction) -> bool:
    return slot.last_use == instruction.serial and slot.origin is not Origin.RESIDENT


def run_instructions(
    cpu: Cpu, instructions: Sequence[Instruction], rows: Shape, cancel: Cancel
) -> None:
    """`rows` has the size of the current block in each loop around the instructions."""
    for instruction in instructions:
        raise_if_stopped(cancel)
        try:
            _run(cpu, instruction, rows, cancel)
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
            if _ends_at(view.storage, instruction):
                view.storage.storage = None


def _run(cpu: Cpu, instruction: Instruction, rows: Shape, cancel: Cancel) -> None:
    views = [_bind(view, rows) for view in instruction.views]
    while True:
        try:
            return instruction.action(*views, *instruction.options, cancel)
        except OverBudget as error:  # For scratch. A kernel can start again, as its sources stay.
            if not cpu.reclaim(error.args[0], cancel):
                raise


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
