"""The operators. Each checks its arguments, infers its result and lowers to primitives."""

from kernelwire_server.operators import (
    accumulators,
    along_dim,
    elementwise,
    layout,
    named,
    products,
    shapes,
    slicing,
)
from kernelwire_server.operators.registry import OPERATORS

__all__ = [
    "OPERATORS",
    "accumulators",
    "along_dim",
    "elementwise",
    "layout",
    "named",
    "products",
    "shapes",
    "slicing",
]
