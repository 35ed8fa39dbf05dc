"""Runs a program that has no session. Its plan can serve again for inputs of the same layout."""

from collections.abc import Sequence
from typing import Any

from kernelwire_server._native import Cancel
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.devices.view import View
from kernelwire_server.operators.plan import Origin, Plan
from kernelwire_server.programs.executor import execute, make_room
from kernelwire_server.programs.lowering import Lowering
from kernelwire_server.programs.outputs import Destination, anywhere, for_caller
from kernelwire_server.programs.program import Inline, Operand, Program

_PLANS_PER_PROGRAM = 4


def run_stateless(
    cpu: Cpu,
    program: Program,
    inputs: Sequence[Operand],
    cancel: Cancel,
    destination: Destination = anywhere,
) -> list[View]:
    # A weak input's values take part in the checks, so its plan is its own.
    layouts = tuple([x.view[1:] for x in inputs if isinstance(x, Inline) and not x.weak])
    plans = program.plans if program.plans is not None and len(layouts) == len(inputs) else {}
    # A plan holds its memory while it runs, so it is out of the table meanwhile.
    prepared: _Prepared = plans.pop(layouts, None) or _Prepared(cpu, program, inputs)
    outputs = prepared.run(inputs, cancel, destination)
    if len(plans) >= _PLANS_PER_PROGRAM:
        plans.clear()
    plans[layouts] = prepared
    return outputs


def rehearse_stateless(
    cpu: Cpu, program: Program, inputs: Sequence[Operand], cancel: Cancel, input_bytes: int
) -> None:
    """Check a call whose inputs are still to come, and make room for it and them."""
    plan = Plan(cpu)
    lowering = Lowering(plan)
    outputs = lowering.lower(program, [lowering.view(operand) for operand in inputs])
    make_room(plan, for_caller(plan, outputs, anywhere), cancel, input_bytes)


class _Prepared:
    def __init__(self, cpu: Cpu, program: Program, inputs: Sequence[Operand]) -> None:
        self._plan = plan = Plan(cpu)
        lowering = Lowering(plan)
        views = [lowering.view(operand) for operand in inputs]
        self._inputs = [view.storage for view in views]
        for slot in self._inputs:
            slot.origin, slot.storage = Origin.BORROWED, None
        self._outputs = for_caller(plan, lowering.lower(program, views), anywhere)
        used = {view.storage for instruction in plan.scopes[0] for view in instruction.views}
        self._constants = [(slot, slot.storage) for slot in used if slot.storage is not None]

    def run(self, inputs: Sequence[Any], cancel: Cancel, destination: Destination) -> list[View]:
        for slot, storage in self._constants:
            slot.storage = storage
        for slot, operand in zip(self._inputs, inputs, strict=True):
            slot.storage = operand.view.storage
        for view, storage in zip(self._outputs, destination(self._outputs), strict=True):
            view.storage.storage = storage
        outputs = execute(self._plan, self._outputs, cancel)
        for slot in self._inputs:
            slot.storage = None
        for view in self._outputs:
            view.storage.storage = None
        return outputs
