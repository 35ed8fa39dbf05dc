"""Turns a graph and one call's operands into an executable."""

import copy
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from kernelwire_server._native import Buffer, Code
from kernelwire_server.compiler.cache import ENTRY_BYTES, STEP_BYTES
from kernelwire_server.compiler.dynamic_sizes import Pattern, input_layouts
from kernelwire_server.compiler.effects import Effects, effects_of
from kernelwire_server.compiler.epilogues import with_epilogues
from kernelwire_server.compiler.executable import Executable, ValueCheck, size_in
from kernelwire_server.compiler.fusion import fuse
from kernelwire_server.compiler.graph import Graph, Inline, Input
from kernelwire_server.compiler.lowering import Lowering
from kernelwire_server.compiler.outputs import for_caller, for_session
from kernelwire_server.compiler.packed_products import with_packed_products
from kernelwire_server.compiler.row_groups import with_row_groups
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.devices.device import Accelerator, Legend
from kernelwire_server.devices.view import View
from kernelwire_server.operators.plan import (
    CONTROL,
    Formula,
    Instruction,
    Origin,
    Plan,
    Planned,
    Slot,
    Source,
)
from kernelwire_server.operators.planned_state import (
    Blocked,
    PlannedState,
    Resident,
    run_time_sizes,
)
from kernelwire_server.operators.sizes import Size


class Residents(NamedTuple):
    """What a call's session holds under each name that the call mentions."""

    session_id: str
    held: Mapping[str, Resident | None]


class Assembly:
    def __init__(
        self, devices: Devices, graph: Graph, residents: Residents | None, arguments: Sequence[int]
    ) -> None:
        """`arguments` has the run-time sizes of each name, and then those of the prepared call."""
        self._plan = Plan(devices.cpu)
        self._graph = graph
        self._arguments = arguments
        self._inputs: dict[int, Planned] = {}
        self._size_inputs: dict[int, int] = {}
        self._devices = devices
        self._residents = residents

    @property
    def has_unpacked(self) -> bool:
        return self._plan.has_unpacked

    def compile(self, operands: Sequence[Input], pattern: Pattern, keeps: bool) -> Executable:
        """`operands` are the call's inputs, and then the graph's literals."""
        plan, graph, residents = self._plan, self._graph, self._residents
        numbers = itertools.count()
        sizes = {
            name: [self._argument(next(numbers)) for _ in run_time_sizes(held)]
            for name, held in (residents.held.items() if residents else ())
        }
        session = residents and PlannedState(plan, self._devices, *residents, sizes.__getitem__)
        first = next(numbers)
        layouts = input_layouts(plan.tape, operands, pattern, first)
        positions = list(map(self._argument, range(first + len(pattern), len(self._arguments))))
        lowering = Lowering(plan, session, positions)
        try:
            if session:
                session.protect, session.map = lowering.protect, lowering.map
            views = [
                self._input(at, operand, layouts[at])
                if isinstance(operand, Inline)
                else lowering.view(operand)
                for at, operand in enumerate(operands)
            ]
            count = len(operands) - len(graph.literals)
            outputs = lowering.lower(graph, views[:count], views[count:])
            placed = [(for_session if keeps else for_caller)(plan, view) for view in outputs]
            return self._executable(placed, session)
        except Blocked as blocked:
            plan.scopes = [[]]
            return self._executable([], None)._replace(waits_for=blocked.place)
        finally:
            # Cycles would hold the call's tensors until the next garbage collection.
            plan.tape.clear()
            plan.loops.clear()
            for view in self._inputs.values():
                view.storage.formula = None
            if session:
                del session.protect, session.map

    def _argument(self, position: int) -> int:
        return self._plan.tape.argument(position, self._arguments[position])

    def _input(self, position: int, operand: Inline, view: View[Any]) -> Planned:
        origin = Origin.OWN if operand.owned else Origin.BORROWED
        slot = self._plan.slot(self._plan.cpu, view.dtype, view.shape, Source.GIVEN, origin)
        slot.weak, slot.counts_as = operand.weak, operand.counts_as
        if not view.shape and view.dtype.kind in "iu":
            slot.formula = Formula(functools.partial(self._size_input, position, operand))
        self._inputs[position] = planned = view.on(slot)
        return planned

    def _size_input(self, position: int, operand: Inline) -> int:
        at = self._size_inputs.setdefault(position, len(self._arguments) + len(self._size_inputs))
        return self._plan.tape.argument(at, size_in(operand))

    def _executable(self, outputs: list[Planned], session: PlannedState | None) -> Executable:
        plan, results, effects = self._plan, list(outputs), Effects()
        kept = {view.storage for view in outputs}
        instructions, size_slots = fuse(plan, kept, bool(self._graph.name)), {}
        instructions = with_packed_products(plan, instructions)
        instructions = with_epilogues(instructions, kept, plan.cpu)
        accelerators = {slot.device for slot in plan.slots} - {plan.cpu}
        if not accelerators:
            instructions = with_row_groups(instructions)
        if session or plan.sizes or plan.oversized or plan.function_constants:
            used = {view.storage for _, views, _, _ in instructions for view in views}
            used.update(kept, [slot for slot, _, _ in plan.checks])
            for slot, refusal in plan.oversized.items():
                if slot in used:
                    raise copy.copy(refusal)  # Or its traceback would hold the plan in a cycle.
            size_slots = {slot.number: size for slot, size in plan.sizes.items() if slot in used}
            if session:
                effects = effects_of(session, self._graph.state, used, results)
            for slot in (used & plan.function_constants.keys()) - plan.constants.keys():
                plan.keep_plain(slot)
        constants = {slot.number: view.storage for slot, view in plan.constants.items()}
        legend, accelerator = Legend([label for _, _, _, label in instructions]), None
        for device in accelerators:
            homes = [(s.device, (s.dtype, s.shape) if s.texture else None) for s in plan.slots]
            calls = [self._call(each) for each in instructions]
            lasting = self._lasting_uploads(instructions, {view.storage for view in results})
            legend = Legend(legend.labels, calls, homes, constants.items(), lasting)
            accelerator = cast(Accelerator, device)
        code = Code(
            plan.tape.steps,
            [(slot.source, slot.nbytes, slot.depth) for slot in plan.slots],
            instructions,
            list(self._inputs.values()),
            results,
            constants,
            size_slots,
            effects,
            accelerator,
        )
        operands = {view.storage: position for position, view in self._inputs.items()}
        uncharged = sum(each.nbytes for each in constants.values() if isinstance(each, np.ndarray))
        return Executable(
            code=code,
            leases=plan.leases,
            legend=legend,
            accelerator=accelerator,
            size_inputs=list(self._size_inputs),
            checks=[ValueCheck(operands.get(s), s.number, f, label) for s, f, label in plan.checks],
            seeds=[slot.number for slot in plan.seeds],
            refusals=plan.refusals,
            outputs=len(outputs),
            writes=[(write.name, write.label) for write in effects.writes],
            drops=effects.drops,
            added_names=session.added_names if session else 0,
            most_added_names=session.most_added_names if session else 0,
            nbytes=ENTRY_BYTES + code.nbytes + len(instructions) * STEP_BYTES // 4 + uncharged,
        )

    def _lasting_uploads(self, instructions: list[Instruction], results: set[Slot]) -> set[int]:
        plan, positions = self._plan, set()
        writes = Counter(views[-1].storage for _, views, _, _ in instructions if views)
        for position, (primitive, views, _, _) in enumerate(instructions):
            if primitive == "copy" and (constant := plan.constants.get(views[0].storage)):
                src, dst = views
                slot = dst.storage
                only_read = writes[slot] == 1 and slot not in results and not slot.texture
                is_new = slot.source is Source.DEVICE and slot.depth == 0 and only_read
                is_all = type(slot.nbytes) is int and slot.nbytes == src.nbytes == constant.nbytes
                if is_new and is_all and isinstance(constant.storage, Buffer):
                    positions.add(position)
        return positions

    def _call(self, instruction: Instruction) -> tuple[Callable[..., None] | None, tuple[Any, ...]]:
        primitive, views, options, _ = instruction
        if primitive in CONTROL:
            return None, ()
        cpu, source, target = self._plan.cpu, views[0].storage.device, views[-1].storage.device
        if source is not target:
            return target.upload if source is cpu else source.download, ()
        # The job has the options that are sizes.
        options = tuple(None if type(each) is Size else each for each in options)
        return getattr(cpu.engine if target is cpu else target, primitive), options
