"""Appends to a table in batches, and links the rows of each episode across them."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from kernelwire.api.link import Link
from kernelwire.api.tables.columns import Layouts, Row, as_cell, check_names
from kernelwire.api.writer import Batching
from kernelwire.dtypes import INT64
from kernelwire.errors import InvalidArgument, show_name
from kernelwire.inputs.arguments import real
from kernelwire.inputs.arrays import Input
from kernelwire.inputs.rows import Cell, Kind, copy_row
from kernelwire.tracing.program import recording

_Extend: TypeAlias = Callable[..., tuple[int, int]]
"""As `Table._extend`."""

_LISTS = frozenset({list, tuple})


class TableWriter(Batching):
    """Appends to a table. Threads may share it, but their rows then share its episodes."""

    def __init__(self, link: Link, columns: Layouts, extend: _Extend, is_queue: bool) -> None:
        sender = _Sender(extend)
        send = sender.send_what_fits if is_queue else sender.send_episodes
        super().__init__(link, send, 2 + len(columns))
        self._columns, self._names = columns, columns.keys()
        self._labels = [(column, f"column {show_name(column)}") for column in columns]
        self._episode = 0
        if is_queue:
            self._in_doubt = "may have, from the first on"

    def append(self, row: Row, priority: float = 1.0) -> None:
        """Copy the row, to be sent shortly. It blocks while the writer is too far ahead."""
        self._add(*self._copied(row, priority))

    def end_episode(self) -> None:
        """No window will have rows from both before and after this."""
        self._episode += 1

    def _copied(self, row: Row, priority: float) -> tuple[list[Kind], list[Cell]]:
        """Its priority, its episode's number and its columns. A wrong one is refused at once."""
        refuse_in_function("writer", "use the table's append")
        if type(row) is not dict or row.keys() != self._names:
            check_names("row", row, self._columns)
        if type(priority) is not float:
            priority = real("priority", priority)
        if not 0 <= priority < math.inf:
            raise InvalidArgument(
                f"priority is {priority}; a priority must be finite, and can't be negative"
            )
        kinds: list[Kind] = [float, int]
        cells = [priority, self._episode]
        for column, label in self._labels:
            if (kind := type(value := row[column])) is np.float64:
                value = float(value)
            copy_row(label, as_cell(label, value) if kind in _LISTS else value, kinds, cells)
        return kinds, cells


class _Sender:
    def __init__(self, extend: _Extend) -> None:
        self._extend = extend
        self._last_episode, self._last_key = -1, -1

    def send_what_fits(self, priorities: Input, episodes: Input, *blocks: Input) -> int:
        """To wait for room for them all could leave a consumer waiting for some of them."""
        return self._extend(blocks, priorities.array, partial=True)[1]

    def send_episodes(self, priorities: Input, episodes: Input, *blocks: Input) -> int:
        numbers = episodes.array
        links = {
            "after": np.array(self._last_key if numbers[0] == self._last_episode else -1, INT64)
        }
        if (starts := np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).size:
            links["episode_starts"] = starts
        key, count = self._extend(blocks, priorities.array, **links)
        self._last_episode, self._last_key = numbers[count - 1], key + count - 1
        return count


def refuse_in_function(call: str, advice: str) -> None:
    if recording():
        raise InvalidArgument(
            f"a table's {call} can't be a step of a traced function, and would otherwise happen "
            f"only once, while it is traced; {advice}"
        )
