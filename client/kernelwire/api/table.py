"""A table: rings that are written together, and functions that sample them."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernelwire.api.link import Link
from kernelwire.api.schema import Columns, Row, Schema, checked_priorities, parsed, require
from kernelwire.api.writer import Batching
from kernelwire.dtypes import INT64, Array
from kernelwire.errors import (
    DeadlineExceeded,
    InvalidArgument,
    NotFound,
    Reason,
    show_name,
    show_shape,
)
from kernelwire.inputs.arguments import integer, optional_integer, text
from kernelwire.inputs.arrays import Input, as_array
from kernelwire.inputs.rows import stacked
from kernelwire.tracing.function import Function
from kernelwire.tracing.operators import TensorLike
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced
from kernelwire.v1.tensor_pb2 import TensorInfo

_BLOCKS_PER_DRAW, _WIDEST_BLOCK = 32, 64


class Batch(NamedTuple):
    """Rows that were drawn from a table."""

    keys: Array
    probabilities: Array
    """The chance that one draw had of giving each."""
    rows: dict[str, Array]


class Table:
    """Rows of several columns, with a priority each. Threads may share it."""

    def __init__(
        self, link: Link, name: str, columns: Columns | None, capacity: int | None
    ) -> None:
        capacity = optional_integer("capacity", capacity)
        self._link = link
        self._schema = schema = _joined_or_declared(link, text("name", name), columns, capacity)
        self.name, self.columns, self.capacity = name, schema.columns, schema.capacity
        self._extend, self._uniformly, self._by_priority, self._reprioritize = (
            Function(functools.partial(steps, schema))
            for steps in (_extend, _draw_uniformly, _draw_by_priority, _reprioritize)
        )

    def __len__(self) -> int:
        return self._priorities().shape[0]

    def __repr__(self) -> str:
        return f"<Table {self.name!r} in session {self._link.session_id!r}>"

    def append(self, row: Row, priority: float = 1.0) -> int:
        """Add one row, and return its key."""
        kinds, cells = self._schema.copied(row, priority)
        return self._write(*map(stacked, kinds, zip(cells, strict=True)))

    def extend(self, rows: Row, priorities: TensorLike = None) -> int:
        """Add a block of rows for each column, and return the key of the first row."""
        return self._write(*self._schema.blocks(rows, 1.0 if priorities is None else priorities))

    def writer(self) -> "TableWriter":
        """Appends rows in batches, in the background. Use it in a `with` block."""
        return TableWriter(self)

    def sample(
        self, count: int, prioritized: bool = False, min_rows: int = 1, seed: int | None = None
    ) -> Batch:
        """Draw rows with replacement, uniformly or in proportion to their priorities.

        It waits until the table has `min_rows`, or until the timeout.
        """
        count, min_rows = integer("count", count), max(integer("min_rows", min_rows), 1)
        if count < 1:
            raise InvalidArgument(f"count is {count}; it must be at least 1")
        if min_rows > self.capacity:
            raise InvalidArgument(f"min_rows is {min_rows}, past the capacity of {self.capacity}")
        seed = int.from_bytes(os.urandom(7)) if seed is None else integer("seed", seed)
        function = self._by_priority if prioritized else self._uniformly
        draw = functools.partial(self._run, function, count, seed)
        deadline = self._link.endpoint.retry_policy().deadline
        waited = False
        while True:
            try:
                length, keys, *rest = draw()
                if length >= min_rows:
                    chances = rest.pop() if prioritized else np.full(count, 1 / int(length))
                    return Batch(keys, chances, dict(zip(self.columns, rest, strict=True)))
            except InvalidArgument:  # As from an empty table.
                if waited and len(self) >= min_rows:
                    raise
            self._wait_for(min_rows, deadline)
            waited = True

    def update_priorities(self, keys: TensorLike, priorities: TensorLike) -> None:
        """Forgotten keys are skipped. If a key repeats, its last priority counts."""
        given = np.atleast_1d(as_array("keys", keys).array)
        if given.ndim > 1 or (given.size and given.dtype.kind not in "iu"):
            raise InvalidArgument(
                f"keys is {given.dtype} {show_shape(given.shape)}; it must be a list of integers"
            )
        weights, indices = checked_priorities(priorities, len(given)), given.astype(INT64)
        if not indices.size:
            return
        if indices.min() < 0:
            raise InvalidArgument(f"keys has {given[indices.argmin()]}, which is no row's key")
        order = indices.argsort(kind="stable")
        self._run(self._reprioritize, indices[order], weights[order])

    def drop(self) -> None:
        """Remove the table from its session."""
        own = {*self._schema.rings, self._schema.marker}
        names = [info.name for info in self._link.describe() if info.name in own]
        self._run(functools.partial(_drop, names or [self._schema.marker]))

    def _priorities(self) -> TensorInfo:
        return self._link.describe(name=self._schema.priorities)[0]

    def _write(self, *blocks: Input) -> int:
        return int(self._run(self._extend, *blocks))

    def _run(self, steps: Callable[..., Any], *tensors: TensorLike) -> Any:
        """Errors speak of the table, since its steps are not the caller's."""
        try:
            return _run(self._link, steps, *tensors)
        except (InvalidArgument, NotFound) as error:
            problem = error.problem
            if error.reason is Reason.NAME_TAKEN:  # Only `Schema.confirm` declares a name.
                problem = "it has been declared with other columns; join it afresh"
            raise error.reworded(f"table {show_name(self.name)}: {problem}") from None

    def _wait_for(self, rows: int, deadline: float | None) -> None:
        priorities = self._priorities()
        stream = self._link.follow_stream(priorities.name, priorities.first_index + rows - 1)
        try:
            stream.next_block(deadline)
        except DeadlineExceeded:
            raise DeadlineExceeded(
                f"the deadline passed before table {show_name(self.name)} had min_rows ({rows})"
            ) from None
        finally:
            stream.close()


class TableWriter(Batching):
    """Appends to a table. Threads may share it."""

    def __init__(self, table: Table) -> None:
        super().__init__(table._link, table._write, len(table._schema.rings))
        self._copied = table._schema.copied

    def append(self, row: Row, priority: float = 1.0) -> None:
        """Copy the row, to be sent shortly. It blocks while the writer is too far ahead."""
        self._add(*self._copied(row, priority))


def _run(link: Link, steps: Callable[..., Any], *tensors: TensorLike) -> Any:
    trace = Program.trace(steps, tensors)
    return trace.restructure(link.call(trace).run())


def _joined_or_declared(
    link: Link, name: str, columns: Columns | None, capacity: int | None
) -> Schema:
    layouts, tensors = None if columns is None else parsed(columns), link.describe()
    if schema := Schema.found(name, tensors):
        if layouts not in (None, schema.columns) or capacity not in (None, schema.capacity):
            raise InvalidArgument(
                f"{schema} and a capacity of {schema.capacity}; "
                "ask for the same, or join it by its name alone"
            )
        return schema
    if columns is None and capacity is None:
        raise NotFound(f"session {show_name(link.session_id)} has no table named {show_name(name)}")
    if not layouts or capacity is None or capacity < 1:
        raise InvalidArgument(
            f"table {show_name(name)} is new, so it needs columns and a capacity of at least 1"
        )
    schema = Schema(name, layouts, capacity)
    if taken := [info.name for info in tensors if info.name in schema.rings]:
        raise InvalidArgument(f"name {show_name(taken[0])} is taken, by no table; drop it first")
    try:
        _run(link, schema.declare)
    except InvalidArgument:
        if not Schema.found(name, link.describe()):
            raise
        return _joined_or_declared(link, name, columns, capacity)  # Another caller was quicker.
    return schema


def _extend(schema: Schema, p: Program, *blocks: Traced) -> Traced:
    schema.confirm_level(p)
    for ring, block in zip(schema.rings, blocks, strict=True):
        key = p.extend(ring, block)
    schema.confirm(p)
    return key


def _draw_uniformly(schema: Schema, p: Program, count: Any, seed: Traced) -> list[Traced]:
    """The table's length, the keys, and the rows of each column."""
    length: Any = p[schema.priorities].shape[0]
    return [length, *_rows_at(schema, p, p.randint(0, length, (count,), seed=seed))]


def _draw_by_priority(schema: Schema, p: Program, count: Any, seed: Traced) -> list[Traced]:
    """As `_draw_uniformly`, and then the chances.

    Each draw picks a block by its sum, and then a row in it. That reads the priorities once, where
    one `multinomial` over them all would read them three times.
    """
    weights = p[schema.priorities]
    length: Any = weights.shape[0]
    width = (length // (count * _BLOCKS_PER_DRAW)).maximum(1).minimum(_WIDEST_BLOCK)
    whole = length // width * width
    blocks = weights[:whole].reshape(length // width, width)
    sums = p.cat([blocks.sum(1), weights[whole:].sum(0, keepdim=True)])
    total = sums.sum()
    require(p, total != 0, "its priorities are all zero; make one positive, or sample uniformly")
    starts = p.multinomial(sums, count, replacement=True, seed=seed) * width
    places = starts[:, None] + p.arange(width)
    inside = weights[places.minimum(length - 1)].masked_fill(places >= length, 0)
    places = starts + p.multinomial(inside, 1, seed=~seed)[:, 0]
    return [length, *_rows_at(schema, p, places), weights[places] / total]


def _rows_at(schema: Schema, p: Program, places: Traced) -> list[Traced]:
    schema.confirm_level(p)
    keys = places + p.first_index(schema.priorities)
    return [keys, *(p[ring][places] for ring in schema.rings[1:])]


def _reprioritize(schema: Schema, p: Program, keys: Traced, weights: Traced) -> None:
    """A forgotten key gives the oldest row its own priority. Keys ascend, so a real one wins."""
    first, oldest = p.first_index(schema.priorities), p[schema.priorities][:1].sum()
    p.update(schema.priorities, keys.maximum(first), p.where(keys < first, oldest, weights))


def _drop(names: list[str], p: Program) -> None:
    for name in names:
        p._write("drop", name, {}, 0)
