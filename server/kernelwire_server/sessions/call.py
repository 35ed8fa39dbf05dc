"""One run of a program, however it came."""

import enum
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from kernelwire.dtypes import Array
from kernelwire_server._native import Cancel, Tensor
from kernelwire_server.compiler.executable import Executable
from kernelwire_server.compiler.graph import Graph, Inline, Input
from kernelwire_server.compiler.prepared_call import PreparedCall
from kernelwire_server.devices.records import TensorSpec
from kernelwire_server.devices.view import HostView, View
from kernelwire_server.operators.registry import Effect

if TYPE_CHECKING:
    from kernelwire_server.sessions.session import LiveSession

Destination: TypeAlias = Callable[[Sequence[View[Any]]], Sequence[Array | None]]
"""Shown the outputs' dtypes and shapes before the program runs. It may give for each the memory to
write it to, or refuse the call."""

Version: TypeAlias = tuple[int, TensorSpec] | None
"""Tells a named tensor from what it was before, and holds none of its memory."""

_HARMLESS = (Effect.NONE, Effect.READS)


class Batching(enum.IntEnum):
    """As in `native/runtime/batches.h`."""

    NEVER = 0
    ONCE = 1
    IN_LOOP = 2


class Blockage(NamedTuple):
    """A call has changed nothing, and must wait for a named tensor to change."""

    name: str
    seen: Version
    need: Hashable
    """If one call is blocked, so is any other with the same need."""


class Upload(Protocol):
    """The elements of a call's inputs that are still to come."""

    nbytes: int
    leaves_sizes_known: bool
    """None of them may be a size, without which nothing can be checked."""

    def receive(self) -> list[Any]:
        """The call's `data`, whole."""


@dataclass(slots=True)
class Call:
    """A program to run and, afterwards, its reply. Most fields are those of `RunRequest`."""

    graph: Graph
    prepared: PreparedCall
    inputs: Sequence[Input]
    """Only their layouts count."""
    data: list[Any]
    """The storage of each inline input."""
    cancel: Cancel
    destination: Destination | None = None
    inline_bytes: int = -1
    """Outputs that take no more than this in all are not shown to `destination`."""
    request_id: str = ""
    fingerprint: int = 0
    """Tells a retry from another request under the same id."""
    settled: Sequence[str] = ()
    release: Sequence[str] = ()
    keep: Sequence[str] = ()
    holder: str = ""
    profile: dict[str, float] | None = None
    """If there is one, the run adds each step's seconds to it."""
    upload: Upload | None = None
    pauses_for_disk: bool = False
    """A durable write then waits for its commit with no thread."""
    batching: Batching = Batching.ONCE
    """It counts only if the graph `batches`."""
    batch_size: int = 1
    blocked_on: Blockage | None = None
    compiled: tuple[bytes, Executable] | None = None
    """What was compiled for it, and for which layouts. The cache may have no room for that."""
    ran: "tuple[LiveSession, bytes, Executable] | None" = None
    """Where it ran, the layouts that it found there, and its code."""
    outputs: Sequence[HostView] = ()
    """Contiguous. While one that views a named tensor exists, those rows stay as they are."""
    kept: Sequence[TensorSpec] = ()

    @property
    def writes(self) -> bool:
        return self.graph.effect not in _HARMLESS

    def operand(self, position: int) -> Input:
        """An input with its elements or, past them, one of the graph's literals."""
        if position >= len(self.inputs):
            return self.graph.literals[position - len(self.inputs)]
        if not isinstance(operand := self.inputs[position], Inline):
            return operand
        if len(self.data) < len(self.inputs):
            position = sum(isinstance(each, Inline) for each in self.inputs[:position])
        return Inline(operand.view.on(self.data[position]), *operand[1:])

    def operands(self) -> list[Input]:
        return [*filled(self.inputs, iter(self.data)), *self.graph.literals]


def version_of(tensor: Tensor | None) -> Version:
    return (tensor.identity, tensor.spec) if tensor else None


def filled(inputs: Sequence[Input], data: Iterator[Any]) -> list[Input]:
    """The inline ones take their storage from `data`."""
    return [
        each._replace(view=each.view.on(next(data))) if isinstance(each, Inline) else each
        for each in inputs
    ]


def data_of(inputs: Sequence[Input]) -> list[Any]:
    return [each.view.storage for each in inputs if isinstance(each, Inline)]
