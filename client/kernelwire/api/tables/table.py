"""A table's calls. Each is a program of one step or, inside a traced function, one of its steps."""

import contextlib
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelwire.api.link import Link, Resident
from kernelwire.api.tables.columns import (
    Columns,
    Layouts,
    Row,
    as_cell,
    as_keys,
    check_names,
    decoded,
    encoded,
)
from kernelwire.api.tables.pops import Pop, Pops
from kernelwire.api.tables.steps import Steps, Where, found_by
from kernelwire.api.tables.writer import TableWriter, refuse_in_function
from kernelwire.dtypes import INT64, Array
from kernelwire.errors import (
    DeadlineExceeded,
    Error,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    show_name,
)
from kernelwire.inputs.arguments import Elsewhere, integer, optional_integer, text
from kernelwire.inputs.arrays import Input
from kernelwire.tracing.operators import TensorLike
from kernelwire.tracing.operators.base import given, listed
from kernelwire.tracing.program import recording
from kernelwire.tracing.trace import Trace
from kernelwire.v1.tables_pb2 import TableCreateRequest, TableInfo, TableRequest

_REFUSALS = InvalidArgument, NotFound, ResourceExhausted, DeadlineExceeded


class Batch(NamedTuple):
    """Rows that were drawn or popped from a table."""

    keys: Array
    probabilities: Array
    """The chance that one draw had of giving each. For a pop, that is 1."""
    rows: dict[str, Array]


class Hits(NamedTuple):
    """What a search has found, best first."""

    keys: Array
    scores: Array
    rows: dict[str, Array]


class Table:
    """Rows of several columns: a ring, a queue or a keyed table. Threads may share it."""

    def __init__(
        self,
        link: Link,
        name: str,
        columns: Columns | None,
        capacity: int | None,
        keyed: bool | None,
        queue: bool | None,
    ) -> None:
        self._link, self.name = link, text("name", name)
        request = TableCreateRequest(
            columns=None if columns is None else encoded(columns),
            capacity=optional_integer("capacity", capacity),
        )
        for kind, flag in given(keyed=keyed, queue=queue).items():
            setattr(request, kind, bool(flag))
        if recording():  # A function may only join one.
            self._ask("Describe", TableRequest())
        info = self._ask("Create", request)
        self._set_columns(decoded(request.columns or info.columns))
        self.capacity = info.capacity if info.HasField("capacity") else None
        self.keyed, self.queue = info.keyed, info.queue
        self._steps = Steps(self.name, self._names, self.keyed)
        self._pops = Pops(link)

    def __len__(self) -> int:
        refuse_in_function("len", f"use p[{self.name + '/' + self._names[0]!r}].shape[0]")
        return self._ask("Describe", TableRequest()).length

    def __repr__(self) -> str:
        return f"<Table {self.name!r} in session {self._link.session_id!r}>"

    def append(self, row: Row, priority: float = 1.0) -> int:
        """Add one row, and return its key."""
        blocks = [
            cell._replace(array=cell.array[None]) if type(cell) is Input else cell[None]
            for cell in self._cells("row", row)
        ]
        return self._extend(blocks, priority)[0]

    def extend(self, rows: Row, priorities: TensorLike = None) -> int:
        """Add a block of rows for each column, as one episode, and return the key of the first."""
        return self._extend(self._cells("rows", rows), priorities)[0]

    def writer(self) -> TableWriter:
        """Appends rows in batches, in the background. Use it in a `with` block."""
        self._check_not_keyed()
        return TableWriter(self._link, self.columns, self._extend, self.queue)

    def upsert(self, keys: TensorLike, rows: Row) -> None:
        """Add or replace a keyed table's rows. If a key repeats, its last row counts."""
        self._run("upsert", {"keys": as_keys(keys), **listed("rows", self._cells("rows", rows))})

    def get(self, keys: TensorLike) -> dict[str, Array]:
        """The rows of each column. A missing key is NotFound."""
        return self._rows(self._run("get", {"keys": as_keys(keys)}))

    def delete(self, keys: TensorLike) -> None:
        """Remove a keyed table's rows. Missing keys are skipped."""
        self._run("delete", {"keys": as_keys(keys)})

    def search(
        self,
        column: str,
        query: TensorLike,
        k: int,
        where: Where | None = None,
        metric: str = "dot",
    ) -> Hits:
        """The `k` rows whose `column` best matches a vector, or each vector of a matrix.

        `metric` is "dot", "cosine" or "l2". `where` is traced, and gives a bool for a row.
        """
        refuse_in_function("search", "return the query, and search with it afterwards")
        request = self._steps.search(self._link.served.find, column, query, k, where, metric)
        keys, scores, *rows = found_by(self._call(*request))
        return Hits(keys, scores, self._rows(rows))

    def sample(
        self,
        count: int,
        prioritized: bool = False,
        min_rows: int = 1,
        seed: int | None = None,
        length: int | None = None,
    ) -> Batch:
        """Draw rows with replacement, uniformly or in proportion to their priorities.

        With `length`, each draw is so many consecutive rows of one episode. It waits until the
        table has `min_rows` and something to draw, or until the timeout.
        """
        options = {
            "count": integer("count", count),
            "prioritized": bool(prioritized),
            "min_rows": integer("min_rows", min_rows),
            "length": optional_integer("length", length),
        }
        seed = optional_integer("seed", seed)
        if recording():
            operands = given(seed=seed)
        else:  # With a seed in it, the server repeats a call more quickly.
            operands = {"seed": np.array(secrets.randbits(63) if seed is None else seed, INT64)}
        try:
            keys, probabilities, *rows = self._run("sample", operands, **options)
        except DeadlineExceeded as error:
            raise waited_for(error, min_rows, length) from None
        return Batch(keys, probabilities, self._rows(rows))

    def update_priorities(self, keys: TensorLike, priorities: TensorLike) -> None:
        """Forgotten keys are skipped. If a key repeats, its last priority counts."""
        self._run("update_priorities", {"keys": as_keys(keys), "priorities": priorities})

    def pop(self, count: int) -> Batch:
        """Take a queue's oldest rows. It waits until there are so many, or until the timeout.

        If a pop is interrupted just as it takes its rows, the next one of that count gets them.
        """
        with self._popping(count) as pop:
            return self._pop(pop)

    def drop(self) -> None:
        """Remove the table from its session."""
        refuse_in_function("drop", "drop it outside")
        policy = self._link.endpoint.retry_policy()
        try:
            self._ask("Drop", TableRequest(request_id=secrets.token_hex(12)), policy)
        except NotFound:
            if policy.attempts == 1:  # Otherwise an earlier attempt did it.
                raise

    def _set_columns(self, columns: Layouts) -> None:
        self.columns, self._names = columns, tuple(columns)
        self._labels = [f"column {show_name(column)}" for column in columns]

    def _check_not_keyed(self) -> None:
        if self.keyed:
            raise InvalidArgument(f"table {show_name(self.name)} is keyed, so use upsert")

    def _popping(self, count: int) -> contextlib.AbstractContextManager[Pop]:
        refuse_in_function("pop", "pass its rows to the function")
        return self._pops.next(integer("count", count))

    def _pop(self, pop: Pop) -> Batch:
        template, _ = self._steps.request("pop", {}, count=pop.count)
        call = self._link.call(template).under(pop.request_id)
        try:
            keys, *rows = call.run()
        except _REFUSALS as error:
            raise self._named(error) from None
        pop.is_repeated |= call.policy.attempts > 1
        return Batch(keys, np.ones(len(keys)), self._rows(rows))

    def _extend(
        self,
        blocks: Sequence[TensorLike],
        priorities: TensorLike,
        partial: bool = False,
        **episodes: Array,
    ) -> tuple[int, int]:
        """The first row's key, and how many rows were taken."""
        operands = listed("rows", blocks) | given(priorities=priorities) | episodes
        key, count = self._run("extend", operands, partial=partial)
        return (key, count) if recording() else (int(key), int(count))

    def _cells(self, argument: str, row: Row) -> list[Any]:
        """In the columns' order."""
        check_names(argument, row, self.columns)
        stays = Elsewhere if recording() else ()
        return [
            value if isinstance(value := row[column], stays) else as_cell(label, value)
            for column, label in zip(self._names, self._labels, strict=True)
        ]

    def _rows(self, arrays: Sequence[Array]) -> dict[str, Array]:
        return dict(zip(self._names, arrays, strict=True))

    def _run(self, method: str, operands: dict[str, TensorLike], **options: Any) -> list[Any]:
        if p := recording():
            p._residents.append(Resident(self._link, self.name))  # It must run on this session.
            return self._steps.record(p, method, operands, options)
        return self._call(*self._steps.request(method, operands, **options))

    def _call(self, trace: Trace, arrays: Sequence[Array] = ()) -> list[Any]:
        try:
            return self._link.run(trace, arrays)
        except _REFUSALS as error:
            raise self._named(error) from None

    def _ask(self, method: str, request: Any, policy: Any = None) -> TableInfo:
        link = self._link
        request.table, (request.session, request.incarnation) = self.name, link.session
        try:
            info: TableInfo = link.endpoint.call(
                f"Tables/{method}", request, link.session_id, policy
            )
        except _REFUSALS as error:
            raise self._named(error) from None
        return info

    def _named(self, error: Error) -> Error:
        """An error speaks of the table, since its steps are not the caller's."""
        return error.reworded(f"table {show_name(self.name)}: {error.problem}")


def waited_for(error: Error, min_rows: int, length: int | None) -> Error:
    wanted = f"min_rows ({min_rows})" + (f" and a window of {length}" if length else "")
    return error.reworded(f"{error}; a sample waits for {wanted}")
