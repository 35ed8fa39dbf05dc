"""PyTorch's symbolic sizes, as arithmetic on the sizes of a call's inputs."""

import copy
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, Self

import sympy
import torch

from kernelwire.tracing.traced import Traced
from kernelwire.v1.signature_pb2 import Dimension

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_EXACT_SCALE = 1 << 20

# By the names of sympy's classes, and of those that PyTorch adds.
FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": lambda a, b: (a + b + abs(a - b)) // 2,
    "Min": lambda a, b: (a + b - abs(a - b)) // 2,
    "FloatPow": operator.pow,
    "CeilDiv": lambda a, b: -(-a // b),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **{
        "Equality": operator.eq,
        "Unequality": operator.ne,
        "And": operator.and_,
        "Or": operator.or_,
    },
    **{"StrictLessThan": operator.lt, "LessThan": operator.le},
    **{"StrictGreaterThan": operator.gt, "GreaterThan": operator.ge},
}


class Unsupported(Exception):
    """Its text, if any, says which use of an operator it is."""


class Sizes:
    def __init__(self, inputs: Iterable[tuple[Any, Traced]]) -> None:
        """Each input comes with the example that stood for it in the export."""
        self._items: set[Any] = set()
        self._known: dict[Any, Any] = {}
        for example, value in inputs:
            is_tensor = isinstance(example, torch.Tensor)
            for axis, size in enumerate(example.shape if is_tensor else [example]):
                if (line := _line_of(size)) and line[0] not in self._known:
                    symbol, scale, offset = line
                    found = value.shape[axis] if is_tensor else value
                    plain = (scale, offset) == (1, 0)
                    self._known[symbol] = found if plain else (found - offset) // scale

    def nested(self) -> Self:
        """For a `map` body, whose steps those after it can't use."""
        inner = copy.copy(self)
        inner._known = self._known.copy()
        return inner

    def learn(self, number: Any, tensor: "Known", is_input: bool) -> Traced:
        """The result of `item`. Only an input of rank 0 can serve as a size."""
        self._known[number.node.expr] = value = tensor.reshape(()) if tensor.ndim else tensor
        if tensor.ndim or not is_input:
            self._items |= number.node.expr.free_symbols
        return value

    def comes_from_values(self, size: Any) -> bool:
        return isinstance(size, SYMBOLIC) and bool(self._items & size.node.expr.free_symbols)

    def follow_from_inputs(self, size: Any) -> bool:
        return all(symbol in self._known for symbol in size.node.expr.free_symbols)

    def of(self, size: Any) -> Any:
        """A Python number, or a traced one."""
        return self._value(size.node.expr) if isinstance(size, SYMBOLIC) else size

    def _value(self, term: Any) -> Any:
        if term not in self._known:
            self._known[term] = self._computed(term)
        return self._known[term]

    def _computed(self, term: Any) -> Any:
        kind = type(term).__name__
        if term.is_number or kind.startswith("Boolean"):
            return int(term) if term.is_Integer else float(term) if term.is_number else bool(term)
        if kind in ("TruncToInt", "FloorToInt", "CeilToInt"):
            top, bottom = self._ratio(term.args[0])
            return -(-top // bottom) if kind == "CeilToInt" else top // bottom
        values = [self._value(each) for each in term.args]
        if kind in FOLDS:
            return functools.reduce(FOLDS[kind], values)
        if kind in ("Pow", "PowByNatural") and type(values[1]) is int and values[1] > 0:
            return functools.reduce(operator.mul, values[:1] * values[1])
        if kind == "ToFloat":
            return values[0] * 1.0
        if kind == "OpaqueUnaryFn_sqrt":
            return values[0] ** 0.5
        raise Unsupported(
            "a size that depends on values" if term.is_Symbol else f"{kind} of a size"
        )

    def _ratio(self, term: Any) -> tuple[Any, Any]:
        """As two integers, since only integer arithmetic gives a size."""
        kind = type(term).__name__
        if term.is_integer:
            return self._value(term), 1
        if term.is_number and float(term * _EXACT_SCALE).is_integer():
            return float(term).as_integer_ratio()
        if kind == "ToFloat":
            return self._ratio(term.args[0])
        if kind not in ("Mul", "IntTrueDiv", "FloatTrueDiv"):
            raise Unsupported(f"a size rounded from {term}")
        (top, bottom), *rest = map(self._ratio, term.args)
        for pair in rest:
            above, below = pair if kind == "Mul" else reversed(pair)
            top, bottom = top * above, bottom * below
        return top, bottom


class Known(Traced):
    """A traced tensor whose dtype and rank the export gives."""

    def __init__(self, traced: Traced, example: Any, sizes: Sizes) -> None:
        super().__init__(traced._program, traced._block, traced._variable)
        self.example = example
        self.dtype, self.ndim = example.dtype, example.ndim
        self._sizes = sizes

    @property
    def sizes(self) -> list[Any]:
        return list(map(self._sizes.of, self.example.shape))


def dimension_of(size: Any, ranges: dict[Any, Any]) -> Dimension:
    if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
        return Dimension(min=int(size), max=int(size))
    if (line := _line_of(size)) is None:
        return Dimension()
    symbol, scale, offset = line
    bounds = ranges.get(symbol) or size.node.shape_env.var_to_range[symbol]
    # An export assumes that no size is under 2, but holds for 1 too. PyTorch takes it as well.
    least = 1 if bounds.lower == 2 else int(bounds.lower)
    return Dimension(
        min=max(least * scale + offset, 0),
        max=int(bounds.upper) * scale + offset if bounds.upper < 2**62 // scale else None,
        symbol=str(symbol),
        scale=None if scale == 1 else scale,
        offset=offset,
    )


def _line_of(size: Any) -> tuple[Any, int, int] | None:
    """If it is `scale * symbol + offset`, those three."""
    if not isinstance(size, torch.SymInt):
        return None
    offset, rest = size.node.expr.as_coeff_Add()
    scale, symbol = rest.as_coeff_Mul()
    is_line = isinstance(symbol, sympy.Symbol) and scale > 0
    return (symbol, int(scale), int(offset)) if is_line else None
