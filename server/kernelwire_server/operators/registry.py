"""The table of operators, by the name that their step has in `program.proto`."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from kernelwire_server.devices.view import View

Definition = TypeVar("Definition", bound=Callable[..., View | tuple[View, ...]])


class Operator(NamedTuple):
    lower: Callable[..., View | tuple[View, ...]]
    required: tuple[str, ...]
    literals: tuple[str, ...]
    """The operands that stay weak, for the operator to cast. Others get their default dtype."""

    @classmethod
    def of(cls, lower: Callable[..., Any], literals: tuple[str, ...] = ()) -> "Operator":
        """`lower` takes a context, and then the fields of the operator's message."""
        _, *parameters = inspect.signature(lower).parameters.values()
        return cls(lower, tuple(p.name for p in parameters if p.default is p.empty), literals)


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str | None = None, literals: tuple[str, ...] = ()
) -> Callable[[Definition], Definition]:
    def register(lower: Definition) -> Definition:
        OPERATORS[name or lower.__name__] = Operator.of(lower, literals)
        return lower

    return register
