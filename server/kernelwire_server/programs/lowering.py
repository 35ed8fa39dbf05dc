"""Checks a program and lowers it to a plan."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from kernelwire.errors import Error, InvalidArgument, show_name
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.view import View
from kernelwire_server.operators import OPERATORS, Operator
from kernelwire_server.operators.checks import check_rank
from kernelwire_server.operators.plan import Origin, Plan, Slot
from kernelwire_server.operators.promotion import dtype_of
from kernelwire_server.programs.loop import LoopBuilder
from kernelwire_server.programs.program import (
    Inline,
    Operand,
    Program,
    Resident,
    Step,
    Variable,
    inputs_mismatch,
    step_label,
    variables_read,
)


class State(Protocol):
    """A session, as a program sees it."""

    @property
    def steps(self) -> Mapping[str, Operator]:
        """The session's own operators, which take the state as their context."""

    def get(self, name: str) -> View: ...


class Lowering:
    def __init__(self, plan: Plan, state: State | None = None) -> None:
        self.plan = plan
        self.state = state
        self._variables: dict[str, View] = {}
        self._names_on: dict[Slot, list[str]] = {}
        self._last_reader: dict[str, int] = {}
        self._position = 0

    def lower(self, program: Program, inputs: Sequence[View]) -> list[View]:
        """The program's outputs."""
        if len(program.steps) > 1:
            for position, step in enumerate(program.steps):
                self._last_reader.update(dict.fromkeys(variables_read(step), position))
        self._last_reader.update(dict.fromkeys(program.outputs or (), len(program.steps)))
        return self._block(program, inputs, None)

    def view(self, operand: Operand) -> View:
        if isinstance(operand, Inline):
            view = operand.view
            origin = Origin.OWN if operand.owned else Origin.BORROWED
            slot = Slot(self.plan.cpu, view.dtype, view.shape, 0, False, origin, view.storage)
            if operand.weak:
                # In a rehearsal there are no values yet, and so none that a check could refuse.
                slot.literal = array_of(view) if view.storage.nbytes else np.zeros(1, view.dtype)
                slot.counts_as = operand.counts_as
            return view.on(slot)
        if isinstance(operand, Resident):
            if self.state is None:
                raise InvalidArgument(f"the ref to {show_name(operand.name)} names no session")
            return self.state.get(operand.name)
        if operand.name not in self._variables:
            raise InvalidArgument(
                f"variable {show_name(operand.name)} is neither a parameter nor the result of an "
                "earlier step"
            )
        return self._variables[operand.name]

    def detach(self, slot: Slot) -> None:
        """Copy the windows on `slot` that later steps read, since it is about to be overwritten."""
        for name in self._names_on.pop(slot, ()):
            view = self._variables.get(name)
            if view and view.storage is slot and self._last_reader.get(name, -1) > self._position:
                self._variables[name] = self.plan.copy(view)

    def _block(self, program: Program, inputs: Sequence[View], outer: str | None) -> list[View]:
        """Lower the top level or, given the label of its step as `outer`, a `map` body."""
        if len(inputs) != len(program.parameters):
            raise inputs_mismatch(len(program.parameters), len(inputs))
        self._define(program.parameters, inputs)
        results: Sequence[View] = ()
        for position, step in enumerate(program.steps):
            label = step_label(step.operator, position, outer is not None or len(program.steps) > 1)
            if outer is None:
                self._position = position
            self.plan.label = label if outer is None else f"{outer}: {label}"
            try:
                results = self._step(step)
                if step.results:
                    self._define(step.results, results)
            except Error as error:
                raise type(error)(f"{label}: {error}") from None
        if program.outputs is not None:
            results = [self.view(Variable(name)) for name in program.outputs]
        return [self._settled(view) for view in results]

    def _step(self, step: Step) -> Sequence[View]:
        context: Any = self.plan
        if step.operator == "map":
            operator, context = _MAP, self
        elif step.operator in OPERATORS:
            operator = OPERATORS[step.operator]
        elif self.state is None:
            raise InvalidArgument("this needs a session, and the call names none")
        elif len(self.plan.scopes) > 1 and step.operator != "get":
            raise InvalidArgument("a map body can't write; write the map's result instead")
        else:
            operator, context = self.state.steps[step.operator], self.state
        for name in operator.required:
            if name not in step.arguments:
                raise InvalidArgument(f"{name} is required")

        operands = {
            name: self.view(argument)
            for name, argument in step.arguments.items()
            if isinstance(argument, Operand)
        }
        self._place(operands)
        for name, view in operands.items():
            slot = view.storage
            if slot.literal is None:
                if slot.device is not self.plan.device:
                    operands[name] = self.plan.cast(view, view.dtype)
            elif name not in operator.literals:
                operands[name] = self.plan.cast(view, dtype_of(view))

        lowered = operator.lower(context, **(step.arguments | operands))
        results = (lowered,) if isinstance(lowered, View) else lowered
        for view in results:
            check_rank("the result", len(view.shape))
        return results

    def _place(self, operands: Mapping[str, View]) -> None:
        """A step runs on its resident operands' device, outside the loops it doesn't vary with."""
        plan = self.plan
        plan.device, plan.depth, plan.anchored = plan.cpu, 0, False
        anchor = ""
        for name, view in operands.items():
            slot = view.storage
            if slot.depth > plan.depth:
                plan.depth = slot.depth
            if slot.anchored:
                if anchor and slot.device is not plan.device:
                    raise two_devices(anchor, plan.device.name, name, slot.device.name)
                anchor, plan.device, plan.anchored = name, slot.device, True

    def _map(self, body: Program, xs: Sequence[Operand]) -> tuple[View, ...]:
        label = self.plan.label
        loop = LoopBuilder(self.plan, [self._settled(self.view(operand)) for operand in xs])
        defined_outside = len(self._variables)
        results = self._block(body, loop.rows, label)
        while len(self._variables) > defined_outside:
            self._variables.popitem()
        self.plan.label = label
        return loop.finish(results)

    def _settled(self, view: View) -> View:
        return view if view.storage.literal is None else self.plan.copy(view, dtype_of(view))

    def _define(self, names: Sequence[str], views: Sequence[View]) -> None:
        if len(names) != len(views):
            raise InvalidArgument(f"results has {len(names)} names for {len(views)} tensors")
        for name, view in zip(names, views, strict=True):
            if name in self._variables:
                raise InvalidArgument(f"variable {show_name(name)} is defined twice")
            self._variables[name] = view
            self._names_on.setdefault(view.storage, []).append(name)


_MAP = Operator.of(Lowering._map)


def two_devices(first: str, first_device: str, second: str, second_device: str) -> InvalidArgument:
    return InvalidArgument(
        f"{first} is on {first_device} and {second} is on {second_device}; "
        "move one with put(tensor, device=...)"
    )
