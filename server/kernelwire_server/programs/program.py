"""A program and its tensors, apart from how they travel."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from kernelwire.dtypes import DType
from kernelwire.errors import InvalidArgument
from kernelwire_server.devices.view import View


class Inline(NamedTuple):
    """A tensor that came with the call, in CPU memory."""

    view: View
    weak: bool = False
    owned: bool = False
    """Its storage is a pool buffer that nothing else will use."""
    counts_as: DType | None = None


class Variable(NamedTuple):
    """A parameter, or the result of an earlier step."""

    name: str


class Resident(NamedTuple):
    """A tensor in the call's session."""

    name: str


Operand: TypeAlias = Inline | Variable | Resident


class Step(NamedTuple):
    operator: str
    arguments: dict[str, Any]
    results: Sequence[str] = ()


class Program(NamedTuple):
    parameters: Sequence[str]
    steps: Sequence[Step]
    outputs: Sequence[str] | None
    """None stands for the results of the last step."""
    plans: dict[Any, Any] | None = None
    """Set on a program that will come again, to keep its plans by their inputs' layouts."""

    @classmethod
    def single(cls, operator: str, arguments: dict[str, Any]) -> "Program":
        return cls((), (Step(operator, arguments),), None)


def variables_read(step: Step) -> Iterator[str]:
    """The names that a step reads, in a `map` body too."""
    for argument in step.arguments.values():
        if isinstance(argument, Variable):
            yield argument.name
        elif isinstance(argument, list):
            yield from (item.name for item in argument if isinstance(item, Variable))
        elif isinstance(argument, Program):
            yield from argument.outputs or ()
            for inner in argument.steps:
                yield from variables_read(inner)


def step_label(operator: str, position: int, numbered: bool) -> str:
    """How an error names a step. A single call needs no number."""
    return f"step {position} ({operator})" if numbered else operator


def inputs_mismatch(parameters: int, inputs: int) -> InvalidArgument:
    return InvalidArgument(f"the program has {parameters} parameters and got {inputs} inputs")
