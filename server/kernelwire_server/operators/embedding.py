"""A weight's rows, by their numbers."""

from collections.abc import Sequence

from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.operators.indexing import as_index, take
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.quantized import quantized_weight
from kernelwire_server.operators.registry import operator


@operator(literals=("input",))
def embedding(
    plan: Plan,
    input: Planned,
    weight: Planned,
    scales: Planned | None = None,
    quantized_shape: Sequence[int] = (),
) -> Planned:
    quantized = quantized_weight(plan, weight, scales, quantized_shape)
    if len(shape := (quantized or weight).shape) != 2:
        raise InvalidArgument(f"weight is {show_shape(shape)}; it must have 2 dimensions")
    input = as_index(plan, "input", input)
    message = "input has the index {value}, which is out of range for weight's rows, 0 to {high}"
    plan.require(input, 0, shape[0] - 1, message)
    return quantized.rows_at(input) if quantized else take(plan, weight, 0, input)
