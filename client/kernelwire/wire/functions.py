"""How functions and their constants are named."""

import hashlib
from collections.abc import Sequence

import numpy as np

from kernelwire.dtypes import Array, DType, Shape
from kernelwire.wire.tensors import dtype_number

PIN = "/"
"""In a served function's pinned name. No file's name has it."""
IDS, TOKENS, WRITER = "ids", "tokens", "writer"
"""A language model's one input, and the tensors in its state that a conversation reads."""


def file_of(name: str) -> str:
    """A served function's plain name, from that or its pinned one."""
    return name.partition(PIN)[0]


def digest(array: Array) -> bytes:
    """Of a contiguous array's bytes."""
    return hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest()


def function_name(
    program: bytes,
    forms: Sequence[tuple[DType, Shape, bool, DType | None]],
    digests: Sequence[bytes],
) -> str:
    """From its program, and each constant's dtype, shape, `weak`, `counts_as` and digest."""
    described = [
        (dtype_number(dtype), *shape, weak if kind is None else -dtype_number(kind))
        for dtype, shape, weak, kind in forms
    ]
    parts = [repr(described).encode(), *digests, program]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]
