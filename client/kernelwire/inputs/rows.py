"""Copies single rows quickly, and stacks those of one kind into a block."""

import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from kernelwire.dtypes import BOOL, FLOAT64, INT64, DType, Shape
from kernelwire.inputs.arrays import Input, as_array

Kind: TypeAlias = tuple[DType, Shape, bool, DType | None]
"""A row's dtype and shape, and its `weak` and `counts_as`."""

_NUMBERS: dict[type, tuple[Kind, Any]] = {
    float: ((FLOAT64, (), True, None), struct.Struct("d").pack),
    int: ((INT64, (), True, None), struct.Struct("q").pack),
    bool: ((BOOL, (), True, None), struct.Struct("?").pack),
}


def copied(argument: str, row: Any) -> tuple[Kind, bytes]:
    """As `as_array`, with short cuts for what a loop is likely to give."""
    kind = type(row)
    if (kind is np.ndarray or isinstance(row, np.generic)) and row.dtype.char in "fdeb?Bhil":
        return (row.dtype, row.shape, False, None), row.tobytes()
    if (number := _NUMBERS.get(kind)) and (kind is float or abs(row) < 2**63):
        return number[0], number[1](row)
    array, weak, counts_as = as_array(argument, row)
    return (array.dtype, array.shape, weak, counts_as), array.tobytes()


def stacked(kind: Kind, rows: Sequence[bytes]) -> Input:
    dtype, shape, weak, counts_as = kind
    return Input(np.ndarray((len(rows), *shape), dtype, b"".join(rows)), weak, counts_as)
