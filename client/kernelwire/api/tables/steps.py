"""The programs of a table's calls."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelwire.dtypes import Array
from kernelwire.inputs.arguments import integer, texts
from kernelwire.inputs.arrays import as_array
from kernelwire.tracing.operators import TensorLike
from kernelwire.tracing.program import Program, Served
from kernelwire.tracing.runner import as_template
from kernelwire.tracing.trace import Trace
from kernelwire.tracing.traced import Traced

Request: TypeAlias = tuple[Trace, Sequence[Array]]
"""A template and its arrays, or else a whole trace."""
Where: TypeAlias = Callable[[Mapping[str, Traced]], TensorLike]

_WRITING = frozenset({"extend", "upsert", "delete", "update_priorities", "pop"})
# How many results each step has beside the columns' rows. The others give no rows.
_BESIDE_ROWS = {"get": 0, "pop": 1, "sample": 2, "search": 3}


class Steps(NamedTuple):
    table: str
    columns: tuple[str, ...]
    keyed: bool
    guard: str = ""
    """A named tensor, without which each call fails."""

    def record(
        self, p: Program, method: str, operands: dict[str, TensorLike], options: dict[str, Any]
    ) -> list[Traced]:
        if self.guard:
            p[self.guard]
        p._writes |= method in _WRITING
        if method in _BESIDE_ROWS:
            results = _BESIDE_ROWS[method] + len(self.columns)
        else:
            results = 2 if method == "extend" else 0
        columns = {} if method == "update_priorities" else {"columns": self.columns}
        return p._step(
            f"table_{method}", operands, results, {"table": self.table} | columns | options
        )

    def request(self, method: str, operands: dict[str, TensorLike], **options: Any) -> Request:
        template = _template(self, method, (*operands,), (*options.items(),))
        inputs = list(map(as_array, operands, operands.values()))
        if any(each.weak for each in inputs):
            return template.bound(inputs), ()
        return template, [each.array for each in inputs]

    def search(
        self,
        served: Served,
        column: str,
        query: TensorLike,
        k: int,
        where: Where | None,
        metric: str,
    ) -> Request:
        options = {**texts(column=column, metric=metric), "k": integer("k", k)}
        operands = {"query": as_array("query", query)}
        if where is None:
            return self.request("search", operands, **options)

        def filtered(p: Program) -> list[Traced]:
            body, read = p._row_function(where, self.columns + (".key",) * self.keyed)
            return self.record(
                p, "search", operands, {"where": body, "where_columns": read} | options
            )

        return Program.trace(filtered, (), served, copies=True), ()


def found_by(search: Sequence[Array]) -> list[Array]:
    """The keys, the scores and the rows among a search's outputs, without their padding."""
    count, *padded = search
    if count == padded[0].shape[-1]:
        return padded
    hits = (*[slice(None)] * (padded[0].ndim - 1), slice(int(count)))
    return [array[hits].copy() for array in padded]


@functools.lru_cache(256)
def _template(
    steps: Steps, method: str, operands: tuple[str, ...], options: tuple[tuple[str, Any], ...]
) -> Trace:
    def record(p: Program, *inputs: Traced) -> list[Traced]:
        tensors, fields = dict(zip(operands, inputs, strict=True)), dict(options)
        if "after" in tensors:  # As an input, it leaves the program the same from call to call.
            fields["after"] = tensors.pop("after")
        return steps.record(p, method, tensors, fields)

    return as_template(Program.trace(record, [np.empty(0) for _ in operands]), operands)
