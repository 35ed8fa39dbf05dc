"""The tensors of a program that is being recorded."""

from typing import Any, NoReturn

from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arguments import Symbolic, integer
from kernelwire.tracing.operators import Indexed, Operators
from kernelwire.tracing.syntax import TensorSyntax


class Traced(TensorSyntax["Traced", Indexed["Traced"]], Symbolic):
    """A tensor whose shape and values only the server will know.

    One that is a size, or an integer argument of rank 0, may stand wherever an integer does.
    """

    _put = "p.put"

    def __init__(
        self, program: "Operators[Traced, Indexed[Traced]]", block: object, variable: str
    ) -> None:
        self._program = program
        self._block = block
        self._variable = variable

    @property
    def _operators(self) -> "Operators[Traced, Indexed[Traced]]":
        return self._program

    @property
    def shape(self) -> "TracedShape":
        return TracedShape(self)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise InvalidArgument("a traced tensor has no values; return it from the program")

    __dlpack__ = __dlpack_device__ = __index__ = __array__


class TracedShape:
    """`shape[i]` is a size. The rank isn't known while tracing, so nothing else is."""

    def __init__(self, tensor: Traced) -> None:
        self._tensor = tensor

    def __getitem__(self, dim: int) -> Traced:
        if isinstance(dim, slice):
            iter(self)
        return self._tensor._program._one("size", {"input": self._tensor}, dim=integer("dim", dim))

    def __iter__(self, *other: object) -> NoReturn:
        raise InvalidArgument(
            "a traced shape isn't known whole; take one size at a time, as shape[0]"
        )

    __len__ = __eq__ = __iter__


def outside(argument: str) -> InvalidArgument:
    return InvalidArgument(
        f"{argument} is a traced tensor used outside its program or map body; "
        "return it from there, and use the result"
    )
