"""Chooses the weights of an export that `from_torch(weights=)` quantizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator

from kernelwire.errors import InvalidArgument
from kernelwire.exported.aten import name_of
from kernelwire.exported.passes.folding import ancestors_of, memory_of
from kernelwire.quantized import LARGEST, Quantized, bytes_for, quantize

# The weight's place among an operator's arguments, and whether it is [inputs, outputs].
_WEIGHTS = {
    "aten.linear": (1, False),
    "aten.embedding": (0, False),
    "aten.mm": (1, True),
    "aten.matmul": (1, True),
    "aten.addmm": (2, True),
}
# Past these, a value such as a mask's could round to infinity.
_LARGEST = {torch.float32: LARGEST, torch.bfloat16: LARGEST, torch.float16: 60_000}


class Quantizer:
    def __init__(self, format: str, names: Mapping[Any, str], fine: Sequence[Any]) -> None:
        """`names` has the model's own name for each weight's node. Those in `fine` get int8."""
        self._format, self._names = format, names
        self._fine = {each.detach().cpu().data_ptr() for each in fine}
        self._known: dict[object, Quantized] = {}
        """By their place in memory, so that tied weights stay one."""

    def operands(self, nodes: Sequence[Any]) -> list[Any]:
        """Those that it can quantize if they are constant."""
        return [node.args[place] for node in nodes if (place := _place_in(node)) is not None]

    def arguments(self, nodes: Sequence[Any], constants: Mapping[Any, Any]) -> dict[Any, list[Any]]:
        """For each node whose weight it has quantized, the arguments with that in its place."""
        # A branch or a loop's body makes its own choice for the weights that it takes.
        nodes = [
            node
            for node in nodes
            if node not in constants and not isinstance(node.target, HigherOrderOperator)
        ]
        needed_as_floats = {
            memory_of(operand, constants)
            for node in nodes
            for operand in node.all_input_nodes
            if (place := _place_in(node)) is None or operand is not node.args[place]
        }
        changed = {}
        for node in nodes:
            if (place := _place_in(node)) is None or (operand := node.args[place]) not in constants:
                continue
            if memory_of(operand, constants) in needed_as_floats:
                continue
            matrix, is_transposed = constants[operand], _WEIGHTS[name_of(node.target)][1]
            if weight := self._quantized(operand, matrix.T if is_transposed else matrix):
                changed[node] = list(node.args)
                changed[node][place] = weight.T if is_transposed else weight
        return changed

    def _quantized(self, operand: Any, matrix: Any) -> Quantized | None:
        key = matrix.data_ptr(), matrix.dtype, matrix.shape, matrix.stride()
        format = "int8" if matrix.data_ptr() in self._fine else self._format
        if key not in self._known and bytes_for(matrix.shape, format) < matrix.nbytes:
            if not (largest := matrix.abs().max()).isfinite():
                names = sorted(filter(None, map(self._names.get, ancestors_of([operand]))))
                raise InvalidArgument(
                    f"the weight from {', '.join(names) or operand} has a NaN or an infinity, so "
                    "it can't be quantized"
                )
            if largest.item() <= _LARGEST[matrix.dtype]:
                self._known[key] = quantize(matrix, format)
        return self._known.get(key)


def _place_in(node: Any) -> int | None:
    if (found := _WEIGHTS.get(name_of(node.target))) is None:
        return None
    example = node.args[found[0]].meta["val"]
    return found[0] if example.ndim == 2 and example.dtype in _LARGEST else None
