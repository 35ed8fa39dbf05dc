"""A table as one step sees it, and the checks on the arguments that several steps take."""

from collections.abc import Iterable, Sequence

from kernelwire.dtypes import INT64, UINT64
from kernelwire.errors import InvalidArgument, show_name, show_shape
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import check_rank
from kernelwire_server.operators.indexing import take
from kernelwire_server.operators.plan import Origin, Planned
from kernelwire_server.operators.planned_state import PlannedState, PlannedVersion
from kernelwire_server.operators.rows import (
    check_rows_fit,
    create,
    fitted_if_empty,
    memory_of,
    open_journal,
    writable,
)
from kernelwire_server.operators.sizes import INT64_MAX
from kernelwire_server.operators.tables.definition import (
    HEAD,
    KEYED,
    Definition,
    Layout,
    missing_table,
)

_KIND_NAMES = {"ring": "a ring", "queue": "a queue", "keyed": "keyed"}


class PlannedTable:
    def __init__(self, session: PlannedState, name: str, columns: Sequence[str] = ()) -> None:
        """`columns` are those that the step has bound."""
        self.session, self.plan, self.name = session, session.plan, name
        if (definition := Definition.of_mark(session.table_of(f"{name}/{HEAD}"))) is None:
            raise missing_table(session.session_id, name)
        self.definition, self.kind, self.capacity = definition, definition.kind, definition.capacity
        self.check_known(columns)
        self.plan.device, self.plan.anchored = self.plan.cpu, True

    def __getitem__(self, member: str) -> PlannedVersion:
        version = self.session.find_named(f"{self.name}/{member}")
        assert version, "only the table's own steps drop its tensors"
        return version

    @property
    def spine(self) -> PlannedVersion:
        return self[self.definition.spine]

    @property
    def length(self) -> int:
        return self.spine.view.shape[0]

    def create(self, member: str) -> PlannedVersion:
        """An empty one, in place of an internal member."""
        layout = self.definition.internals[member]
        return create_member(self.session, self.name, self.definition, member, layout)

    def to_write(self, member: str) -> PlannedVersion:
        return writable(self.session, self[member])

    def check_kind(self, work: str, *kinds: str) -> None:
        if self.kind not in kinds:
            wanted = " or ".join(_KIND_NAMES[kind] for kind in kinds)
            raise InvalidArgument(
                f"it is {_KIND_NAMES[self.kind]}, and only a table that is {wanted} can {work}"
            )

    def check_known(self, columns: Iterable[str]) -> None:
        for column in columns:
            if column not in self.definition.columns:
                raise InvalidArgument(
                    f"there is an unknown column {show_name(column)}; {self._has}"
                )

    def check_whole(self, columns: Sequence[str]) -> None:
        """A write must name each column once."""
        for column in self.definition.columns:
            if (count := columns.count(column)) != 1:
                problem = "is missing" if count == 0 else "is repeated"
                raise InvalidArgument(f"column {show_name(column)} {problem}; {self._has}")

    def check_within_capacity(self, argument: str, rows: int) -> None:
        if rows < 1:
            raise InvalidArgument(f"{argument} is {rows}; it must be at least 1")
        if self.capacity is not None and rows > self.capacity:
            raise InvalidArgument(f"{argument} is {rows}, past the capacity of {self.capacity}")

    def blocks(self, columns: Sequence[str], rows: Sequence[Planned]) -> list[Planned]:
        """In the columns' dtypes, and with one number of rows."""
        self.check_whole(columns)
        if len(rows) != len(columns):
            raise InvalidArgument(f"rows has {len(rows)} tensors for {len(columns)} columns")
        labels = [f"column {show_name(column)}" for column in columns]
        if not all(block.shape and block.shape[0] == rows[0].shape[0] for block in rows):
            shapes = zip(labels, rows, strict=True)
            given = ", ".join(f"{label} is {show_shape(block.shape)}" for label, block in shapes)
            raise InvalidArgument(f"{given}; they must be blocks with one number of rows")
        blocks = []
        for label, column, block in zip(labels, columns, rows, strict=True):
            check_rank(label, len(block.shape))
            block = fitted_if_empty(block, version := self[column])
            block = block if block.storage.weak else self.plan.cast(block, block.dtype)
            check_rows_fit(self.plan, label, block, version)
            blocks.append(self._unshared(self.plan.cast(block, version.view.dtype)))
        return blocks

    def keys(self, keys: Planned) -> Planned:
        """As a vector of int64s."""
        if len(keys.shape) > 1 or (keys.dtype.kind not in "iu" and keys.size):
            raise InvalidArgument(
                f"keys is {keys.dtype} {show_shape(keys.shape)}; it must be a list of integers"
            )
        vector = self.plan.cast(keys if keys.shape else keys.unsqueezed(0), INT64)
        if keys.dtype == UINT64:
            self.plan.require(vector, 0, INT64_MAX, _too_large)
        return self._unshared(vector)

    def rows_at(self, member: str, places: Planned) -> Planned:
        """`places` are contiguous, and count from the table's first row."""
        flat = contiguous(places.storage, INT64, (places.size,), places.offset)
        rows = take(self.plan, self[member].view, 0, flat)
        return contiguous(rows.storage, rows.dtype, (*places.shape, *rows.shape[1:]))

    def journal(self, member: str, changes: int) -> tuple[Planned, ...]:
        """The last views of a primitive that changes this member in place."""
        version = self.to_write(member)
        places, rows, filled, _ = open_journal(self.session, version, changes)
        return places, rows, filled, memory_of(version)

    def _unshared(self, view: Planned) -> Planned:
        """It may be a window on a column that the step is about to change in place."""
        in_place = self.kind == KEYED and view.storage.origin is Origin.RESIDENT
        return self.plan.copy(view) if in_place else view

    @property
    def _has(self) -> str:
        return f"it has the columns {', '.join(map(show_name, self.definition.columns[:20]))}"


def create_member(
    session: PlannedState, table: str, definition: Definition, member: str, layout: Layout
) -> PlannedVersion:
    shape = (0, *layout.row_shape)
    version = create(session, f"{table}/{member}", session.plan.cpu, layout.dtype, shape)
    version.table, version.keep_last = definition.mark_of(member), definition.keep_last(member)
    return version


def _too_large(value: int, **bounds: int) -> InvalidArgument:
    return InvalidArgument(f"keys has {value % 2**64}, which is out of range for an int64")
