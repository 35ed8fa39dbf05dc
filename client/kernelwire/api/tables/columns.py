"""Reads a table's columns, and its rows as users hold them."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, TypeAlias

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import FLOAT64, DType, Shape, as_dtype
from kernelwire.errors import InvalidArgument, show_name
from kernelwire.inputs.arguments import integers, text
from kernelwire.inputs.arrays import Input, as_array
from kernelwire.tracing.operators import DTypeLike, TensorLike
from kernelwire.v1.tables_pb2 import ColumnInfo

Columns: TypeAlias = Mapping[str, tuple[int | Sequence[int], DTypeLike]]
Layouts: TypeAlias = dict[str, tuple[Shape, DType]]
Row: TypeAlias = Mapping[str, TensorLike]


def encoded(columns: Columns) -> list[ColumnInfo]:
    infos = []
    for column, layout in columns.items() if isinstance(columns, Mapping) else [("", None)]:
        if not isinstance(layout, tuple | list) or len(layout) != 2:
            raise InvalidArgument("columns must be a dict that gives each column a (shape, dtype)")
        shape = integers(f"the shape of {show_name(text('a column name', column))}", layout[0])
        dtype = wire.dtype_number(as_dtype(layout[1]))
        infos.append(ColumnInfo(name=column, row_shape=shape, dtype=dtype))
    return infos


def decoded(infos: Sequence[ColumnInfo]) -> Layouts:
    return {each.name: (tuple(each.row_shape), wire.dtype_numbered(each.dtype)) for each in infos}


def check_names(argument: str, row: Row, columns: Layouts) -> None:
    if not hasattr(row, "keys"):  # As `dict` asks, so that a DataFrame counts.
        problem = f"is of type {type(row).__name__}; it must be a dict"
    elif missing := [column for column in columns if column not in row]:
        problem = f"is missing column {show_name(missing[0])}"
    elif extra := [str(column) for column in dict(row) if column not in columns]:
        problem = f"has unknown column {show_name(extra[0])}"
    else:
        return
    raise InvalidArgument(f"{argument} {problem}; the table has the columns {[*columns]}")


def as_keys(keys: Any) -> Any:
    return list(keys) if isinstance(keys, Set) else keys


def as_cell(label: str, value: Any) -> Input:
    """NumPy's float64 numbers adapt to their column as Python's floats do. Its arrays don't."""
    cell = as_array(label, value)
    if cell.array.dtype == FLOAT64 and isinstance(value, np.float64 | list | tuple):
        return Input(cell.array, weak=True)
    return cell
