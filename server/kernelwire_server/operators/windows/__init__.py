"""Operators that slide a window over their input."""

from kernelwire_server.operators.windows import convolution, pooling

__all__ = ["convolution", "pooling"]
