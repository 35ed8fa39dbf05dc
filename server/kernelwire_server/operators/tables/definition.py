"""What a table is, and the named tensors that hold it. The store and dumps keep this layout."""

import functools
import json
from collections.abc import Iterable
from typing import NamedTuple, Self

from kernelwire.dtypes import FLOAT64, INT64, UINT8, DType, Shape
from kernelwire.errors import InvalidArgument, NotFound, Reason, show_name
from kernelwire_server.operators.planned_state import COLUMN, INTERNAL
from kernelwire_server.operators.sizes import INT64_MAX

RING, QUEUE, KEYED = KINDS = "ring", "queue", "keyed"

HEAD = ".columns"
"""Empty. Its `TensorSpec.table` is the definition."""
PRIORITIES, SUMS = ".priority", ".sums"
"""Of a ring or a queue. `native/tables/sum_tree.h` describes the sums."""
EPISODES = ".episodes"
"""Of a ring. For the rows that each write added to an episode: the first key, the key after the
last, and the key of the row before them in the episode, or -1. A lone row may have no entry."""
KEYS, INDEX = ".key", ".index"
"""Of a keyed table. `native/tables/keys.cpp` describes the index."""

MOST_COLUMNS = 1000
SUMMED = 32
"""How many priorities, or sums, make up a sum."""
_MOST_LEVELS = 11


class Layout(NamedTuple):
    row_shape: Shape
    dtype: DType


class Definition(NamedTuple):
    kind: str
    capacity: int | None
    columns: tuple[str, ...]

    @classmethod
    def of_mark(cls, mark: str) -> Self | None:
        """From a `TensorSpec.table`. None if that is no definition."""
        return None if mark in ("", COLUMN, INTERNAL) else cls(*_fields_of(mark))

    @property
    def mark(self) -> str:
        return json.dumps(self._asdict(), ensure_ascii=False, separators=(",", ":"))

    @property
    def spine(self) -> str:
        """The member that has a row for each of the table's, whatever its columns."""
        return KEYS if self.kind == KEYED else PRIORITIES

    @property
    def levels(self) -> int:
        """Of sums."""
        return sum(SUMMED**level <= (self.capacity or 0) for level in range(1, _MOST_LEVELS + 1))

    @property
    def internals(self) -> dict[str, Layout]:
        if self.kind == KEYED:
            return {HEAD: Layout((), UINT8), KEYS: Layout((), INT64), INDEX: Layout((), INT64)}
        episodes = {EPISODES: Layout((3,), INT64)} if self.kind == RING else {}
        numbers = Layout((), FLOAT64)
        return {HEAD: Layout((), UINT8), PRIORITIES: numbers, SUMS: numbers, **episodes}

    def sums_within(self, rows: int) -> int:
        """How many are complete once there have been so many rows."""
        return sum(rows // SUMMED**level for level in range(1, self.levels + 1))

    def keep_last(self, member: str) -> int | None:
        if member == SUMS:
            return self.sums_within(self.capacity or 0) + self.levels + 1
        return None if self.kind == KEYED or member == HEAD else self.capacity

    def mark_of(self, member: str) -> str:
        return self.mark if member == HEAD else INTERNAL if member.startswith(".") else COLUMN

    def check(self) -> None:
        if self.capacity is not None and not 1 <= self.capacity <= INT64_MAX:
            raise InvalidArgument(f"capacity is {self.capacity}; it must be at least 1")
        if not self.columns or (self.capacity is None and self.kind != KEYED):
            raise InvalidArgument("it is new, so it needs columns and, unless keyed, a capacity")
        if len(self.columns) > MOST_COLUMNS:
            raise InvalidArgument(f"it has {len(self.columns)} columns, past {MOST_COLUMNS}")
        for at, column in enumerate(self.columns):
            if not column or column.startswith(".") or "/" in column:
                raise InvalidArgument(
                    f"a column is named {show_name(column)}; a name can't be empty, start with '.' "
                    "or have a '/'"
                )
            if column in self.columns[:at]:
                raise InvalidArgument(f"two columns are named {show_name(column)}")


def member_names(table: str, columns: Iterable[str]) -> list[str]:
    """Of every tensor that a table of any kind with these columns may have. The head is first."""
    return [f"{table}/{each}" for each in (HEAD, PRIORITIES, SUMS, EPISODES, KEYS, INDEX, *columns)]


def missing_table(session_id: str, table: str) -> NotFound:
    return NotFound(
        f"session {show_name(session_id)} has no table named {show_name(table)}",
        Reason.TABLE_NOT_FOUND,
    )


@functools.lru_cache(64)
def _fields_of(mark: str) -> tuple[str, int | None, tuple[str, ...]]:
    """A restore may bring any text."""
    try:
        fields = json.loads(mark)
    except (ValueError, RecursionError):
        fields = None
    match fields:
        case {"kind": kind, "capacity": int() | None as capacity, "columns": [*columns]} if (
            kind in KINDS and all(isinstance(each, str) for each in columns)
        ):
            definition = Definition(kind, capacity, tuple(columns))
            definition.check()
            if definition.mark == mark:
                return definition
    raise InvalidArgument(f"table is {show_name(mark)}, which is no table's definition")
