"""Which sizes of a call's inputs are left to run time.

A size is dynamic from the first call if a function's signature says so, and otherwise once it has
had a second value.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from kernelwire_server.compiler.graph import Graph, Inline, Input, Variable
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.operators.sizes import Tape

Pattern: TypeAlias = tuple[int | None, ...]
"""The sizes of the operands that `can_vary`, with None for each dynamic one."""

_Axes: TypeAlias = set[tuple[int, int]]
"""The place of an operand, and one of its dimensions."""

# Lowering has yet to refuse functions that nest too deep.
_MOST_FUNCTIONS = 100


def can_vary(view: View[Any]) -> bool:
    """Whether its strides follow from its shape. Only `local` has inputs whose strides don't."""
    return not view.offset and view.strides == contiguous(None, view.dtype, view.shape).strides


def pattern_for(graph: Graph, operands: Sequence[Input], earlier: Pattern | None) -> Pattern:
    """What to compile for. `earlier` is what the program was last compiled for."""
    views = list(_varying(operands))
    if earlier is None:
        declared = _declared(graph, len(operands) - len(graph.literals), {})
        return tuple(
            None if (at, axis) in declared else size
            for at, view in views
            for axis, size in enumerate(view.shape)
        )
    sizes = [size for _, view in views for size in view.shape]
    return tuple(old if old == new else None for old, new in zip(earlier, sizes, strict=True))


def input_layouts(
    tape: Tape, operands: Sequence[Input], pattern: Pattern, first: int
) -> dict[int, View[Any]]:
    """The layout of each inline operand. Their sizes are the code's arguments from `first` on."""
    layouts = {at: each.view for at, each in enumerate(operands) if isinstance(each, Inline)}
    if None not in pattern:  # Such code is found by its shapes, and needs no guards.
        return layouts
    arguments = enumerate(pattern, first)
    for at, view in _varying(operands):
        shape = []
        for value, (position, static) in zip(view.shape, arguments, strict=False):
            size = tape.dimension(position, value)
            shape.append(size if static is None else int(size))
        layouts[at] = contiguous(view.storage, view.dtype, tuple(shape))
    return layouts


def _varying(operands: Sequence[Input]) -> Iterator[tuple[int, View[Any]]]:
    for at, operand in enumerate(operands):
        if isinstance(operand, Inline) and can_vary(operand.view):
            yield at, operand.view


def _declared(graph: Graph, inputs: int, known: dict[Graph, _Axes]) -> _Axes:
    """Those that its signature leaves open, or that of a function that it passes an operand to."""
    if graph in known:
        return known[graph]
    axes = known[graph] = {
        (at, axis)
        for at, parameter in enumerate(graph.parameters)
        for axis, size in enumerate(parameter.shape)
        if size.min != size.max
    }
    places: dict[Variable, int] = {n: at for at, n in enumerate(graph.block.parameters[:inputs])}
    places |= {number: inputs + number for number in range(len(graph.literals))}
    for step in graph.block.steps if graph.callees and len(known) < _MOST_FUNCTIONS else ():
        if step.operator == "run" and "function" in step.options:
            function, passed = step.options["function"], step.options["inputs"]
            count = len(function.block.parameters) - len(function.constants)
            for at, axis in _declared(function, count, known):
                if at < len(passed) and isinstance(passed[at], Variable) and passed[at] in places:
                    axes.add((places[passed[at]], axis))
    return axes
