"""Hands a short program's plan to the native module, which then repeats it without Python."""

from collections.abc import Sequence

from kernelwire.dtypes import Array
from kernelwire_server._native import Routine
from kernelwire_server.devices.cpu import Cpu, view_of
from kernelwire_server.devices.view import View
from kernelwire_server.operators.plan import Plan, Slot
from kernelwire_server.programs.lowering import Lowering
from kernelwire_server.programs.outputs import anywhere, for_caller
from kernelwire_server.programs.program import Inline, Program


def record(cpu: Cpu, program: Program, arrays: Sequence[Array]) -> Routine | None:
    """For one operator, on arrays that are laid out like these. None if it needs a constant."""
    plan = Plan(cpu)
    lowering = Lowering(plan)
    inputs = [lowering.view(Inline(view_of(array), False)) for array in arrays]
    outputs = for_caller(plan, lowering.lower(program, inputs), anywhere)
    numbers: dict[Slot, int] = {}

    def numbered(views: Sequence[View]) -> list[View]:
        return [view.on(numbers.setdefault(view.storage, len(numbers))) for view in views]

    inputs = numbered(inputs)
    steps = [(step.action.__name__, numbered(step.views), step.options) for step in plan.scopes[0]]
    outputs = numbered(outputs)
    blocks = list(numbers)[len(inputs) :]
    if any(slot.storage is not None for slot in blocks):
        return None
    return Routine(cpu.engine, inputs, [slot.nbytes for slot in blocks], steps, outputs)
