"""Copies single rows quickly, and stacks those of one kind into a block."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from kernelwire.dtypes import BOOL, FLOAT64, INT64, DType, Shape
from kernelwire.inputs.arrays import Input, as_array

Kind: TypeAlias = type | tuple[DType, Shape, bool, DType | None]
"""The type of a Python number, or else a row's dtype and shape, and its `weak` and `counts_as`."""
Cell: TypeAlias = Any
"""The number itself, or the row's bytes."""

_NUMBERS = {float: FLOAT64, int: INT64, bool: BOOL}
_COMMON = frozenset(map(np.dtype, "fdeb?Bhil"))


def copy_row(argument: str, row: Any, kinds: list[Kind], cells: list[Cell]) -> None:
    """Add it to the lists. As `as_array`, with short cuts for what a loop is likely to give."""
    kind = type(row)
    if (kind is np.ndarray or isinstance(row, np.generic)) and (dtype := row.dtype) in _COMMON:
        kinds.append((dtype, row.shape, False, None))
        cells.append(row.tobytes())
    elif kind is float or kind is bool or (kind is int and abs(row) < 2**63):
        kinds.append(kind)
        cells.append(row)
    else:
        array, weak, counts_as = as_array(argument, row)
        kinds.append((array.dtype, array.shape, weak, counts_as))
        cells.append(array.tobytes())


def row_bytes(cells: Sequence[Cell]) -> int:
    return sum(len(cell) if type(cell) is bytes else INT64.itemsize for cell in cells)


def stacked(kind: Kind, cells: Sequence[Cell]) -> Input:
    if isinstance(kind, type):
        return Input(np.array(cells, _NUMBERS[kind]), weak=True)
    dtype, shape, weak, counts_as = kind
    return Input(np.ndarray((len(cells), *shape), dtype, b"".join(cells)), weak, counts_as)
