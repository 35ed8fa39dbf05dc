"""All that the compiler needs to know of a call, apart from its session."""

import struct
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from kernelwire_server.compiler.dynamic_sizes import can_vary
from kernelwire_server.compiler.graph import Graph, Inline, Input


class PreparedCall(NamedTuple):
    """It depends only on a graph and its inputs' layouts, so it never goes out of date.

    It doesn't hold the graph, which would keep a function and its constants from being evicted.
    """

    keeps: bool
    """Its outputs stay in the session."""
    names: list[str]
    """The graph's, and then those of the stored inputs."""
    key: Hashable
    """Calls that have one key differ only in their names and `arguments`."""
    arguments: list[int]
    """The sizes of the inputs and literals that `can_vary`, and then the graph's positions."""
    shapes: bytes
    """The same sizes, as a key."""


def prepare(graph: Graph, inputs: Sequence[Input], in_session: bool, keeps: bool) -> PreparedCall:
    places = {name: at for at, name in enumerate(graph.names)}
    form: list[int] = [in_session, keeps, len(inputs)]
    sizes: list[int] = []
    for operand in (*inputs, *graph.literals):
        if not isinstance(operand, Inline):
            form += -1, places.setdefault(operand.name, len(places))
            continue
        view, weak, owned, counts_as = operand
        varies, counted = can_vary(view), -1 if counts_as is None else counts_as.num
        form += len(view.shape), view.dtype.num, weak, owned, counted, varies
        if varies:
            sizes += view.shape
        else:
            form += *view.shape, *view.strides, view.offset
    key = *graph.key, graph.linkage, _packed(form)
    return PreparedCall(keeps, list(places), key, sizes + graph.positions, _packed(sizes))


def _packed(numbers: list[int]) -> bytes:
    """Unlike a tuple, bytes remember their hash."""
    return struct.pack(f"{len(numbers)}q", *numbers)
