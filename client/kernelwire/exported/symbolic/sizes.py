"""PyTorch's symbolic sizes: what an input declares of them, and their values in a call."""

import copy
from collections.abc import Iterable
from typing import Any, Self

import sympy
import torch

from kernelwire.exported.symbolic.numbers import Arithmetic, Number, Origin
from kernelwire.tracing.traced import Traced
from kernelwire.v1.signature_pb2 import Dimension


class Sizes:
    """Reads each symbolic size once: from an input that has it, or else from the first to ask."""

    def __init__(self, arithmetic: Arithmetic, inputs: Iterable[tuple[Any, Traced]]) -> None:
        """Each input comes with the example that stood for it in the export."""
        self.arithmetic = arithmetic
        self._read: dict[Any, Number] = {}
        self._places = {
            size.node.expr: (value, axis)
            for example, value in reversed(list(inputs))
            for axis, size in enumerate(getattr(example, "shape", ()))
            if isinstance(size, torch.SymInt)
        }

    def nested(self) -> Self:
        """For a body or a branch, whose steps those after it can't use."""
        inner = copy.copy(self)
        inner.arithmetic, inner._read = self.arithmetic.nested(), self._read.copy()
        return inner

    def of(self, tensor: Traced, axis: int, example: Any) -> Any:
        """A Python number, or a traced one."""
        size = example.shape[axis]
        if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
            return int(size)
        if (term := size.node.expr) not in self._read:
            tensor, axis = self._places.get(term, (tensor, axis))
            self._read[term] = Number(tensor.shape[axis], int, Origin.SHAPES)
        return self._read[term]


class Known(Traced):
    """A traced tensor whose dtype and rank the export gives."""

    def __init__(self, traced: Traced, example: Any, sizes: Sizes) -> None:
        super().__init__(traced._program, traced._block, traced._variable)
        self.example = example
        self.dtype, self.ndim = example.dtype, example.ndim
        self._sizes = sizes

    @property
    def sizes(self) -> list[Any]:
        return [self._sizes.of(self, axis, self.example) for axis in range(self.ndim)]


def dimension_of(size: Any, ranges: dict[Any, Any]) -> Dimension:
    if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
        return Dimension(min=int(size), max=int(size))
    if (line := line_of(size.node.expr)) is None:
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


def line_of(term: Any) -> tuple[Any, int, int] | None:
    """If it is `scale * symbol + offset`, those three."""
    offset, rest = term.as_coeff_Add()
    scale, symbol = rest.as_coeff_Mul()
    is_line = isinstance(symbol, sympy.Symbol) and scale > 0
    return (symbol, int(scale), int(offset)) if is_line else None
