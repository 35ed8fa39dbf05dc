"""Checks a program's steps, and has each operator add its primitives to the plan."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from kernelwire import wire
from kernelwire.dtypes import FLOAT32, MAX_RANK
from kernelwire.errors import Error, InvalidArgument, show_name
from kernelwire_server.compiler.branches import lower_cond
from kernelwire_server.compiler.graph import (
    BOUNDS,
    Block,
    Graph,
    Inline,
    Malformed,
    Operand,
    SizeArgument,
    Step,
    Stored,
    step_label,
)
from kernelwire_server.compiler.loop import LoopBuilder
from kernelwire_server.compiler.pacing import paced
from kernelwire_server.compiler.scope import Scope
from kernelwire_server.compiler.signature import conformed
from kernelwire_server.compiler.working_memory import WorkingMemory
from kernelwire_server.devices.constant import Constant
from kernelwire_server.devices.device import labelled
from kernelwire_server.devices.view import View
from kernelwire_server.operators import OPERATORS, named
from kernelwire_server.operators.channels_last import lower_pointwise
from kernelwire_server.operators.checks import check_rank, two_devices
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.planned_state import PlannedState
from kernelwire_server.operators.promotion import dtype_of
from kernelwire_server.operators.registry import Effect, Operator, required_by
from kernelwire_server.operators.shapes import size_of


class Lowering:
    def __init__(self, plan: Plan, session: PlannedState | None, positions: Sequence[int]) -> None:
        self._plan = plan
        self._session = session
        self._positions = positions
        self._scopes: list[Scope] = []
        """The program's, then that of each function that is being inlined."""
        self._bodies: list[str] = []
        """What errors call each open body."""
        self._constants: dict[int, Planned] = {}
        self._memory = WorkingMemory(plan)

    def lower(
        self, graph: Graph, inputs: Sequence[Planned], literals: Sequence[Planned], outer: str = ""
    ) -> list[Planned]:
        """The program's outputs. `outer` labels the step that runs it as a function."""
        graph.check_inputs(len(inputs))
        if not self._scopes:
            self._memory.is_optional = _only_frees(graph.effect)
        if graph.parameters:
            inputs = conformed(self._plan, graph.parameters, inputs)
        self._scopes.append(scope := Scope(graph.block))
        scope.variables.update(enumerate(literals))
        outputs = self._block(graph.block, [*inputs, *map(self.view, graph.constants)], outer, True)
        self._scopes.pop()
        return outputs

    def view(self, operand: Operand) -> Planned:
        if isinstance(operand, Inline):
            if (view := self._constants.get(id(operand))) is None:
                view = self._constants[id(operand)] = self._constant(operand)
                view.storage.weak, view.storage.counts_as = operand.weak, operand.counts_as
            return view
        if isinstance(operand, Stored):
            if self._session is None:
                raise InvalidArgument(f"the ref to {show_name(operand.name)} names no session")
            return named.get(self._session, operand.name)
        return self._scopes[-1].get(operand)

    def protect(self, rows: Planned) -> None:
        for scope in self._scopes:
            scope.protect(self._plan, rows)

    def map(self, body: Block, xs: Sequence[Planned]) -> tuple[Planned, ...]:
        return self._loop("map body", body, xs, ())

    def _loop(
        self, kind: str, body: Block, xs: Sequence[Planned], init: Sequence[Planned]
    ) -> tuple[Planned, ...]:
        loop = LoopBuilder(self._plan, xs, init)
        if len(body.parameters) != len(loop.arguments):
            given = f"{len(init)} init and {len(xs)} xs" if init else f"{len(xs)} xs"
            raise Malformed(f"body has {len(body.parameters)} parameters for {given}")
        return loop.finish(self._body(kind, body, loop.arguments))

    def _body(self, kind: str, body: Block, arguments: Sequence[Planned]) -> list[Planned]:
        if len(self._bodies) >= wire.MAP_DEPTH:
            raise Malformed(str(wire.maps_too_deep()))
        variables = self._scopes[-1].variables
        defined_outside, functions = len(variables), len(self._scopes)
        self._bodies.append(kind)
        try:
            return self._block(body, arguments, self._plan.label, False)
        finally:  # Lowering goes on after an error in a branch.
            self._bodies.pop()
            del self._scopes[functions:]
            while len(variables) > defined_outside:
                variables.popitem()

    def _constant(self, operand: Inline) -> Planned:
        view: View[Any] = operand.view
        if not isinstance(view.storage, Constant):
            return self._plan.constant(view)
        is_weight = view.dtype == FLOAT32 and len(view.shape) > 1 and not operand.weak
        return self._plan.hold(view, may_pack=is_weight)

    def _block(
        self, block: Block, inputs: Sequence[Planned], outer: str, is_top: bool
    ) -> list[Planned]:
        plan, scope = self._plan, self._scopes[-1]
        scope.define(block.parameters, inputs)
        results: Sequence[Planned] = ()
        numbered = bool(outer) or len(block.steps) > 1
        for position, step in enumerate(paced(block.steps)):
            label = step_label(step.operator, position, numbered)
            plan.label = f"{outer}: {label}" if outer else label
            if is_top:
                scope.position = position
            try:
                results = self._step(step, scope)
                if step.results:
                    scope.define(step.results, results)
            except Error as error:
                raise labelled(label, error) from None
            self._memory.cover()
        if outer:
            plan.label = outer
        if block.outputs is not None:
            results = [scope.get(name) for name in block.outputs]
        # A function's caller may still use a size as one.
        return list(results) if outer and is_top else [self._settled(view) for view in results]

    def _step(self, step: Step, scope: Scope) -> Sequence[Planned]:
        context: Any = self._plan
        operator = OPERATORS.get(step.operator)
        if operator is None:
            operator, context = _NESTING[step.operator], self
        elif operator.effect:
            if (context := self._session) is None:
                raise InvalidArgument("this needs a session, and the call names none")
            if self._bodies and "table" in step.options:
                raise Malformed(f"a {self._bodies[-1]} can't use a table; read its columns instead")
            if self._bodies and operator.effect is not Effect.READS:
                raise Malformed(f"a {self._bodies[-1]} can't write; write its result instead")

        options = step.options
        for where in step.sizes:
            source = where.source
            if isinstance(source, int):
                options = _with_size(options, where, self._positions[source])
            else:
                options = _with_size(options, where, size_of(where.field, scope.get(source)))
        for name in operator.required:
            if name not in step.operands and name not in options:
                raise Malformed(f"{name} is required")

        known = scope.variables
        operands = {
            name: (type(operand) is str and known.get(operand)) or self.view(operand)
            for name, operand in step.operands.items()
        }
        lists = [name for name in options if type(options[name]) is list and context is not self]
        for name in lists:
            operands |= {f"{name}[{at}]": self.view(each) for at, each in enumerate(options[name])}
        self._place(operands, operator)
        for name in lists:
            items = [operands.pop(f"{name}[{at}]") for at in range(len(options[name]))]
            options = {**options, name: items}
        lowered: Any
        if operator.pointwise and any(view.storage.channels_last for view in operands.values()):
            lowered = lower_pointwise(partial(operator.lower, context, **options), operands)
        else:
            lowered = operator.lower(context, **options, **operands)
        results: Sequence[Planned] = (lowered,) if type(lowered) is View else lowered
        for view in results:
            if len(view.shape) > MAX_RANK:
                check_rank("the result", len(view.shape))
        return results

    def _place(self, operands: dict[str, Planned], operator: Operator) -> None:
        """A step runs on its resident operands' device, outside the loops it doesn't vary with."""
        plan = self._plan
        plan.device, plan.depth, plan.anchored = plan.cpu, plan.floor, False
        anchor = ""
        for name, view in operands.items():
            slot = view.storage
            if slot.depth > plan.depth:
                plan.depth = slot.depth
            if slot.anchored:
                if anchor and slot.device is not plan.device:
                    raise two_devices(anchor, plan.device.name, name, slot.device.name)
                anchor, plan.device, plan.anchored = name, slot.device, True
        for name, view in operands.items():
            slot = view.storage
            stays = slot.device is plan.device
            if slot.weak:
                stays = name.partition("[")[0] in operator.literals
            if not stays:
                operands[name] = plan.cast(view, dtype_of(view))

    def _map(self, body: Block, xs: Sequence[Operand]) -> tuple[Planned, ...]:
        return self.map(body, self._tensors(xs))

    def _scan(
        self, body: Block, init: Sequence[Operand], xs: Sequence[Operand]
    ) -> tuple[Planned, ...]:
        return self._loop("scan body", body, self._tensors(xs), self._tensors(init))

    def _cond(
        self, pred: Planned, true_branch: Block, false_branch: Block, operands: Sequence[Operand]
    ) -> tuple[Planned, ...]:
        views, branches = list(map(self.view, operands)), []
        for name, block in ("true_branch", true_branch), ("false_branch", false_branch):
            if len(block.parameters) != len(views):
                raise Malformed(
                    f"{name} has {len(block.parameters)} parameters for {len(views)} operands"
                )
            if not block.outputs:
                raise Malformed(f"{name} has no outputs")
            branches.append(partial(self._branch, name, block, views))
        return lower_cond(self._plan, pred, *branches)

    def _branch(self, name: str, block: Block, operands: Sequence[Planned]) -> list[Planned]:
        label = self._plan.label
        self._plan.label = f"{label}: {name}"
        try:
            return self._body("branch", block, operands)
        except Error as error:
            raise labelled(name, error) from None
        finally:
            self._plan.label = label

    def _run(self, function: Graph, inputs: Sequence[Operand]) -> tuple[Planned, ...]:
        if len(self._scopes) > wire.FUNCTION_DEPTH:
            raise InvalidArgument(f"functions nest past the limit of {wire.FUNCTION_DEPTH}")
        views = [self.view(operand) for operand in inputs]
        return tuple(self.lower(function, views, (), self._plan.label))

    def _tensors(self, operands: Sequence[Operand]) -> list[Planned]:
        return [self._settled(self.view(operand)) for operand in operands]

    def _settled(self, view: Planned) -> Planned:
        return self._plan.copy(view, dtype_of(view)) if view.storage.weak else view


_NESTING = {
    lower.__name__.removeprefix("_"): Operator(lower, required_by(lower))
    for lower in (Lowering._map, Lowering._scan, Lowering._cond, Lowering._run)
}


def _only_frees(effect: Effect) -> bool:
    return (
        bool(effect & (Effect.FREES | Effect.SHRINKS | Effect.TAKES)) and not effect & Effect.WRITES
    )


def _with_size(options: Mapping[str, Any], where: SizeArgument, size: int) -> dict[str, Any]:
    """The decoder has seen that the place exists."""
    if where.item is None:
        return {**options, where.field: size}
    items = list(options[where.field])
    if where.bound:
        old = items[where.item]
        bounds = dict(zip(BOUNDS, (old.start, old.stop, old.step), strict=True))
        items[where.item] = slice(*(bounds | {where.bound: size}).values())
    else:
        items[where.item] = size
    return {**options, where.field: tuple(items)}
