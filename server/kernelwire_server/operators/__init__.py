"""Stateless operators. Each checks its arguments, infers its result and lowers to primitives."""

from kernelwire_server.operators import along_dim, elementwise, layout, products, slicing
from kernelwire_server.operators.registry import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator", "along_dim", "elementwise", "layout", "products", "slicing"]
