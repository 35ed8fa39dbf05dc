"""The table of operators, by the name that their step has in `program.proto`."""

import enum
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from kernelwire_server.operators.plan import Planned

Definition = TypeVar("Definition", bound=Callable[..., Planned | tuple[Planned, ...]])


class Effect(enum.Flag):
    """What a step does to the session's tensor or table that it names."""

    NONE = 0
    READS = enum.auto()
    WRITES = enum.auto()
    FREES = enum.auto()
    SHRINKS = enum.auto()
    TAKES = enum.auto()
    """It removes the rows that it gives, so its reply must not be lost."""


class TensorSubscript(NamedTuple):
    """A subscript that is one of the step's `tensors`."""

    position: int


class Operator(NamedTuple):
    lower: Callable[..., Planned | tuple[Planned, ...]]
    """Takes the `Plan` or, with an effect, the `PlannedState`, and then its message's fields."""
    required: tuple[str, ...]
    effect: Effect = Effect.NONE
    literals: tuple[str, ...] = ()
    """The operands that stay weak, for the operator to cast. Others get their default dtype."""
    positions: tuple[str, ...] = ()
    """The integers that change from call to call, and so arrive at run time."""
    pointwise: bool = False
    """Each element of its one result follows from those of the operands at the same place."""


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str | None = None,
    effect: Effect = Effect.NONE,
    literals: tuple[str, ...] = (),
    positions: tuple[str, ...] = (),
    pointwise: bool = False,
) -> Callable[[Definition], Definition]:
    def register(lower: Definition) -> Definition:
        OPERATORS[name or lower.__name__] = Operator(
            lower, required_by(lower), effect, literals, positions, pointwise
        )
        return lower

    return register


pointwise = functools.partial(operator, pointwise=True)


def required_by(lower: Callable[..., Any]) -> tuple[str, ...]:
    _, *parameters = inspect.signature(lower).parameters.values()
    return tuple(parameter.name for parameter in parameters if parameter.default is parameter.empty)
