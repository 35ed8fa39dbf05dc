"""A table's columns: the rings that hold them, and the checks on what goes in.

The server knows no tables. Column `c` of table `t` is the ring `t/c`, beside `t/.priority`. The
empty `t/.columns` has a checksum of their names as its shape, so that no call writes only some.
"""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import FLOAT64, Array, DType, Shape, as_dtype
from kernelwire.errors import InvalidArgument, show_name, show_shape
from kernelwire.inputs.arguments import integers, real, text
from kernelwire.inputs.arrays import Input, as_array
from kernelwire.inputs.rows import Cell, Kind, copy_row
from kernelwire.tracing.operators import DTypeLike, TensorLike
from kernelwire.tracing.program import Program
from kernelwire.v1.tensor_pb2 import TensorInfo

Columns: TypeAlias = Mapping[str, tuple[int | Sequence[int], DTypeLike]]
Layouts: TypeAlias = dict[str, tuple[Shape, DType]]
Row: TypeAlias = Mapping[str, TensorLike]

_PRIORITY = ".priority"


class Schema:
    def __init__(self, name: str, columns: Layouts, capacity: int) -> None:
        self.name = name
        self.columns = columns
        self.capacity = capacity
        self.priorities = f"{name}/{_PRIORITY}"
        self.rings = [self.priorities, *(f"{name}/{column}" for column in columns)]
        self.marker = f"{name}/.columns"
        self._checksum = zlib.crc32("/".join(sorted(columns)).encode())
        self._labels = [(column, f"column {show_name(column)}") for column in columns]
        self._keys = columns.keys()

    def __str__(self) -> str:
        columns = {name: (shape, dtype.name) for name, (shape, dtype) in self.columns.items()}
        return f"table {show_name(self.name)} has the columns {columns}"

    @classmethod
    def found(cls, name: str, tensors: Iterable[TensorInfo]) -> Self | None:
        rings = {
            column: info
            for info in tensors
            for table, _, column in [info.name.rpartition("/")]
            if table == name and info.keep_last
        }
        if (priorities := rings.pop(_PRIORITY, None)) is None:
            return None
        extent = priorities.keep_last, priorities.first_index, priorities.shape[0]
        columns = {
            column: (tuple(info.shape[1:]), wire.dtype_numbered(info.dtype))
            for column, info in rings.items()
            if (info.keep_last, info.first_index, info.shape[0]) == extent
        }
        return cls(name, columns, priorities.keep_last)

    def confirm(self, p: Program) -> None:
        """A step that fails if the table has other columns."""
        p.accumulator(self.marker, self._checksum, "uint8")

    def confirm_level(self, p: Program) -> None:
        """A step that fails unless all the rings hold the same keys."""
        (first, length), *others = [(p.first_index(ring), p[ring].shape[0]) for ring in self.rings]
        gaps: Any = sum(abs(start - first) + abs(rows - length) for start, rows in others)
        require(
            p,
            gaps == 0,
            "its columns hold different rows, since one of their rings was written alone; "
            "undo that write, or drop the table",
        )

    def declare(self, p: Program) -> None:
        self.confirm(p)
        for ring, layout in zip(self.rings, [((), FLOAT64), *self.columns.values()], strict=True):
            p.accumulator(ring, *layout, keep_last=self.capacity)

    def copied(self, row: Row, priority: float) -> tuple[list[Kind], list[Cell]]:
        """A cell for each ring."""
        if type(row) is not dict or row.keys() != self._keys:
            self._check_columns("row", row)
        if type(priority) is not float:
            priority = real("priority", priority)
        if not 0 <= priority < math.inf:
            _refuse_priority("priority is", priority)
        kinds: list[Kind] = [float]
        cells = [priority]
        for column, label in self._labels:
            copy_row(label, row[column], kinds, cells)
        return kinds, cells

    def blocks(self, rows: Row, priorities: TensorLike) -> list[Input]:
        """A block for each ring."""
        self._check_columns("rows", rows)
        blocks = {label: as_array(label, rows[column]) for column, label in self._labels}
        shapes = {label: block.array.shape for label, block in blocks.items()}
        (length, *others) = {shape[:1] for shape in shapes.values()}
        if others or not length:
            given = ", ".join(f"{label} is {show_shape(shape)}" for label, shape in shapes.items())
            raise InvalidArgument(f"{given}; they must be blocks with one number of rows")
        return [Input(checked_priorities(priorities, *length)), *blocks.values()]

    def _check_columns(self, argument: str, row: Row) -> None:
        if not isinstance(row, Mapping):
            raise InvalidArgument(
                f"{argument} is of type {type(row).__name__}; it must be a dict, and {self}"
            )
        if missing := [column for column in self.columns if column not in row]:
            raise InvalidArgument(f"{argument} is missing column {show_name(missing[0])}; {self}")
        if extra := [str(column) for column in row if column not in self.columns]:
            raise InvalidArgument(f"{argument} has unknown column {show_name(extra[0])}; {self}")


def require(p: Program, condition: Any, message: str) -> None:
    p._apply("require", {"condition": condition}, 0, message=message)


def parsed(columns: Columns) -> Layouts:
    layouts = {}
    for column, layout in columns.items() if isinstance(columns, Mapping) else [("", None)]:
        if not isinstance(layout, tuple | list) or len(layout) != 2:
            raise InvalidArgument("columns must be a dict that gives each column a (shape, dtype)")
        shown = show_name(text("a column's name", column))
        if not column or column.startswith(".") or "/" in column:
            raise InvalidArgument(
                f"a column is named {shown}; a name can't be empty, start with '.' or have a '/'"
            )
        layouts[column] = integers(f"the shape of {shown}", layout[0]), as_dtype(layout[1])
    return layouts


def checked_priorities(priorities: TensorLike, count: int) -> Array:
    """One number stands for them all."""
    weights = as_array("priorities", priorities).array.astype(FLOAT64)
    if weights.shape not in ((), (count,), (count, 1)):
        raise InvalidArgument(
            f"priorities is {show_shape(weights.shape)}; it must have one for each of {count} rows"
        )
    if not (fine := (weights >= 0) & (weights < math.inf)).all():
        _refuse_priority("priorities has", weights[~fine][0])
    return np.broadcast_to(weights.reshape(-1), count)


def _refuse_priority(subject: str, value: float) -> NoReturn:
    raise InvalidArgument(f"{subject} {value}; a priority must be finite, and can't be negative")
