"""A table's calls, over all its parts."""

import contextlib
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from kernelwire.api.tables.columns import Row
from kernelwire.api.tables.steps import Where, found_by
from kernelwire.api.tables.table import Batch, Hits, Table
from kernelwire.api.tables.writer import TableWriter
from kernelwire.dtypes import FLOATS, INT64, Array
from kernelwire.errors import Error, InvalidArgument, show_name
from kernelwire.inputs.arguments import integer, optional_integer
from kernelwire.inputs.arrays import Input, as_array
from kernelwire.tracing.operators import TensorLike
from kernelwire.tracing.operators.base import given, listed
from kernelwire.tracing.program import recording
from kernelwire_ray.tables import sampling
from kernelwire_ray.tables.by_keys import by_keys
from kernelwire_ray.tables.layout import Layout
from kernelwire_ray.tables.operation import CatalogClient, Operation, View
from kernelwire_server.operators.promotion import check_holds
from kernelwire_server.operators.storing import check_no_overflow

# A writer's batch may take this much of a part's share, so that a small ring's parts fill evenly.
_BATCH_SHARE = 1 / 8


class ShardedTable(Table):
    """A `kernelwire.Table` whose rows lie on all the shards. A call is atomic on each of them."""

    def __init__(self, catalog: CatalogClient, layout: Layout, order: tuple[str, ...] = ()) -> None:
        self.name, self.capacity, self.durable = layout.name, layout.capacity, layout.durable
        self.keyed, self.queue = layout.keyed, False
        self._set_columns({column: layout.columns[column] for column in order or layout.columns})
        self._catalog = catalog
        self._views = [View(catalog.endpoint, layout, self._names)]
        """Its one item is the newest that any call has seen."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardedTable, (self._catalog, self._views[0].layout, self._names)

    def __len__(self) -> int:
        return self._operation().length()

    def __repr__(self) -> str:
        return f"<ShardedTable {self.name!r}>"

    def writer(self) -> TableWriter:
        self._check_not_keyed()
        episode_rows = 0

        def send(
            blocks: Sequence[Input], priorities: Array, after: Array, episode_starts: Any = ()
        ) -> tuple[int, int]:
            """A part takes the rest of an episode, or some whole ones, or the start of one."""
            nonlocal episode_rows
            share = self._views[0].layout.share_of(0)
            if after < 0 or episode_rows >= share:  # No part could hold more of it.
                after, episode_rows = np.array(-1), 0
            ends = [int(start) for start in episode_starts] or [len(priorities)]
            whole = sum(end <= share * _BATCH_SHARE for end in ends) if after < 0 else 0
            *starts, count = ends[: max(whole, 1)]
            count = min(count, share - episode_rows)
            episode_rows = 0 if starts else episode_rows + count
            blocks = [block._replace(array=block.array[:count]) for block in blocks]
            links = {"episode_starts": np.array(starts, INT64)} if starts else {}
            return self._extend(blocks, priorities[:count], False, after=after, **links)

        return TableWriter(self._views[0].links[0], self.columns, send, False)

    def upsert(self, keys: TensorLike, rows: Row) -> None:
        operation, cells = self._operation(), self._cells("rows", rows)
        # One shard would refuse a wrong number only after the others had taken their rows.
        for label, cell, (_, dtype) in zip(self._labels, cells, self.columns.values(), strict=True):
            if cell.weak:
                (check_no_overflow if dtype in FLOATS else check_holds)(label, cell.array, dtype)
        by_keys(operation, "upsert", keys, listed("rows", cells))

    def get(self, keys: TensorLike) -> dict[str, Array]:
        (_, first), *others = replies = by_keys(self._operation(), "get", keys, {})
        if not others:
            return self._rows(first)
        order = np.concatenate([places for places, _ in replies]).argsort()
        columns = zip(*(rows for _, rows in replies), strict=True)
        return self._rows([np.concatenate(blocks)[order] for blocks in columns])

    def delete(self, keys: TensorLike) -> None:
        by_keys(self._operation(), "delete", keys, {})

    def update_priorities(self, keys: TensorLike, priorities: TensorLike) -> None:
        operands = {"priorities": as_array("priorities", priorities)}
        by_keys(self._operation(), "update_priorities", keys, operands)

    def search(
        self,
        column: str,
        query: TensorLike,
        k: int,
        where: Where | None = None,
        metric: str = "dot",
    ) -> Hits:
        operation, replies = self._operation(), None
        while replies is None:
            view = operation.view
            replies = operation.on_each(
                view.steps.search(view.links[0].served.find, column, query, k, where, metric)
            )
        found = [found_by(reply) for reply in replies.values()]
        for hits, base in zip(found, view.router.bases, strict=True):
            hits[0] += base
        axis = found[0][0].ndim - 1
        keys, scores, *rows = (np.concatenate(each, axis) for each in zip(*found, strict=True))
        best = np.lexsort((keys, scores if metric.strip().lower() == "l2" else -scores))[..., :k]
        index = (np.arange(len(best))[:, None], best) if axis else (best,)
        return Hits(keys[index], scores[index], self._rows([each[index] for each in rows]))

    def sample(
        self,
        count: int,
        prioritized: bool = False,
        min_rows: int = 1,
        seed: int | None = None,
        length: int | None = None,
    ) -> Batch:
        count, min_rows = integer("count", count), integer("min_rows", min_rows)
        seed, length = optional_integer("seed", seed), optional_integer("length", length)
        sample = sampling.Sample(count, bool(prioritized), length, min_rows)
        keys, probabilities, *rows = sampling.draw(self._operation(), sample, seed)
        return Batch(keys, probabilities, self._rows(rows))

    def drop(self) -> None:
        self._catalog.ask("drop", self._operation().policy, self.name)

    def _popping(self, count: int) -> NoReturn:
        raise InvalidArgument(f"table {show_name(self.name)} is sharded, and only a queue can pop")

    def _extend(
        self,
        blocks: Sequence[TensorLike],
        priorities: TensorLike,
        partial: bool = False,
        **episodes: Array,
    ) -> tuple[int, int]:
        operation = self._operation()
        operands = listed("rows", blocks) | given(priorities=priorities) | episodes
        count = len(array) if (array := as_array("rows", blocks[0]).array).ndim else 0
        after, chosen = int(episodes.get("after", -1)), -1
        while True:
            layout, router = (view := operation.view).layout, view.router
            if episodes:
                at = router.place_of(after)
                operands["after"] = np.array(-1 if at is None else after - router.bases[at], INT64)
            # It keeps to a part that was given room for it. A stale layout's choice doesn't count.
            at = router.place_of(max(after, chosen if operation.has_made_room else -1))
            at = router.least_written() if at is None else at
            chosen = router.bases[at]
            kept = min(count, self.capacity or 0) if layout.is_full else self.capacity
            request = view.steps.request("extend", operands, min_kept=kept)
            router.note(at, count)  # Even if it fails, so that the next goes to another shard.
            if reply := operation.attempt({at: request}, {at: count}).get(at):
                if operation.has_made_room and layout.is_full:
                    with contextlib.suppress(Error):  # The coordinator will get to it by itself.
                        self._catalog.ask("trim", operation.policy, self.name)
                return router.bases[at] + int(reply[0]), count

    def _operation(self) -> Operation:
        if recording():
            raise InvalidArgument(
                f"table {show_name(self.name)} is sharded, so its calls can't be steps of a traced "
                "function, which runs on one shard; call it outside"
            )
        return Operation(self._catalog, self._views)
