"""Which sizes of a call's inputs are left to run time."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from kernelwire_server.compiler.graph import Graph, Inline, Input
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.operators.sizes import Tape

Pattern: TypeAlias = tuple[int | None, ...]
"""The sizes of the operands that `can_vary`, with None for each dynamic one."""


def can_vary(view: View[Any]) -> bool:
    """Whether its strides follow from its shape. Only `local` has inputs whose strides don't."""
    return not view.offset and view.strides == contiguous(None, view.dtype, view.shape).strides


def pattern_for(graph: Graph, operands: Sequence[Input], earlier: Pattern | None) -> Pattern:
    return tuple(size for _, view in _varying(operands) for size in view.shape)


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
            size = tape.argument(position, value)
            shape.append(size if static is None else int(size))
        layouts[at] = contiguous(view.storage, view.dtype, tuple(shape))
    return layouts


def _varying(operands: Sequence[Input]) -> Iterator[tuple[int, View[Any]]]:
    for at, operand in enumerate(operands):
        if isinstance(operand, Inline) and can_vary(operand.view):
            yield at, operand.view
