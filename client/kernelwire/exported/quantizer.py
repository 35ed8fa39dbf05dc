"""Chooses the weights of an export that `from_torch(weights=)` quantizes."""

from collections.abc import Mapping
from typing import Any

import torch

from kernelwire.errors import InvalidArgument
from kernelwire.exported.aten import name_of
from kernelwire.exported.passes.folding import base_of
from kernelwire.quantized import Quantized, quantize

# The weight's place among an operator's arguments, and whether it is [inputs, outputs].
_WEIGHTS = {
    "aten.linear": (1, False),
    "aten.embedding": (0, False),
    "aten.mm": (1, True),
    "aten.matmul": (1, True),
    "aten.addmm": (2, True),
}
_DTYPES = torch.float32, torch.float16, torch.bfloat16


class Unquantizable(InvalidArgument):
    """The fault is in a weight's values, not in an operator."""


class Quantizer:
    def __init__(self, format: str) -> None:
        self._format = format
        self._known: dict[object, Quantized] = {}
        """By their place in memory, so that tied weights stay one."""

    def arguments_of(self, node: Any, constants: Mapping[Any, Any]) -> Any:
        """The node's, with its weight quantized if that is a constant and becomes smaller."""
        if (name := name_of(node.target)) not in _WEIGHTS:
            return node.args
        place, is_transposed = _WEIGHTS[name]
        matrix = constants.get(node.args[place])
        if matrix is None or matrix.ndim != 2 or matrix.dtype not in _DTYPES or not matrix.numel():
            return node.args
        matrix = matrix.T if is_transposed else matrix
        key = matrix.data_ptr(), matrix.dtype, matrix.shape, matrix.stride()
        if key not in self._known:
            try:
                self._known[key] = quantize(matrix, self._format)
            except InvalidArgument as error:
                raise Unquantizable(f"the weight {base_of(node.args[place])}: {error}") from None
        if (weight := self._known[key]).nbytes >= matrix.nbytes:
            return node.args
        arguments = list(node.args)
        arguments[place] = weight.T if is_transposed else weight
        return tuple(arguments)
