"""The tensors of a program that is being recorded."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from kernelwire.errors import InvalidArgument, show_name
from kernelwire.inputs.arguments import Symbolic, integer
from kernelwire.tracing.operators import Indexed, Operators
from kernelwire.tracing.syntax import TensorSyntax
from kernelwire.v1 import program_pb2

_NUMPY_NAMES = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "negative": "neg",
    "absolute": "abs",
    "invert": "bitwise_not",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}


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

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:  # type: ignore[override]
        """`np.minimum(t, 9)` is a step, and so is `array + t`, which NumPy sends here too."""
        name = _NUMPY_NAMES.get(ufunc.__name__, ufunc.__name__)
        if method != "__call__" or options or not hasattr(TensorSyntax, name):
            raise InvalidArgument(
                f"a traced tensor has no values for this call of np.{ufunc.__name__}; "
                "use its own methods"
            )
        if name in ("mul", "div") and inputs[1] is self:  # These two round as PyTorch's do.
            return (self.__rmul__ if name == "mul" else self.__rtruediv__)(inputs[0])
        return getattr(self._program, name)(*inputs)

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


class TracedRow(Mapping[str, Traced]):
    """A table's row. Each column becomes a parameter of the block when it is first read."""

    def __init__(
        self,
        program: "Operators[Traced, Indexed[Traced]]",
        block: program_pb2.Program,
        columns: Sequence[str],
        variables: Iterator[str],
    ) -> None:
        self.read: dict[str, Traced] = {}
        self._program, self._block = program, block
        self._columns, self._variables = columns, variables

    def __getitem__(self, column: str) -> Traced:
        if column not in self._columns:
            raise InvalidArgument(
                f"where reads an unknown column {show_name(str(column))}; "
                f"the table has the columns {[*self._columns]}"
            )
        if column not in self.read:
            self._block.parameters.append(variable := next(self._variables))
            self.read[column] = Traced(self._program, self._block, variable)
        return self.read[column]

    def __contains__(self, column: object) -> bool:
        return column in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def outside(argument: str) -> InvalidArgument:
    return InvalidArgument(
        f"{argument} is a traced tensor used outside its program, loop body or branch; "
        "return it from there, and use the result"
    )
