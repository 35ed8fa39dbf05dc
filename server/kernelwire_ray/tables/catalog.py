"""A cluster's tables, in its coordinator."""

import contextlib
import time
from collections.abc import Iterator

from kernelwire.errors import (
    Error,
    InvalidArgument,
    NotFound,
    Reason,
    ResourceExhausted,
    Unavailable,
    show_name,
)
from kernelwire.process.retry_policy import timeout
from kernelwire.transport.endpoint import Endpoint
from kernelwire_ray.actors.shards import Shards
from kernelwire_ray.tables import ring_shares
from kernelwire_ray.tables.layout import SLICES, Declaration, Layout
from kernelwire_ray.tables.stored import LostPart, StoredTable

# A keyed table's calls wait while about so much of it moves, and then run for as long as that took.
_STEP_BYTES = 8 << 20
_LONGEST_REST_SECONDS = 1
_CHORE_TIMEOUT_SECONDS = 10


class Catalog:
    def __init__(self, endpoint: Endpoint, shards: Shards) -> None:
        self._endpoint, self._shards = endpoint, shards
        self._tables: dict[str, StoredTable] = {}
        self._has_listed = False

    def names(self) -> list[str]:
        return sorted({part.table for part in self._shards.part_ids()})

    def declare(self, wanted: Declaration) -> Layout:
        """Make the table, or join it."""
        with self._held(wanted.name) as table:
            if not table.verified() and (wanted.columns or wanted.capacity is not None):
                self._create(table, wanted)
            wanted.check(layout := table.get())
            return layout

    def refresh(self, stale: Layout) -> Layout:
        """For a caller whom a part has refused."""
        with self._held(stale.name) as table:
            if table.layout == stale:
                table.load()
            return table.get()

    def make_room(self, stale: Layout, at: int, rows: int) -> tuple[Layout, bool]:
        """For a write that a part was too full for. False if the layout has changed meanwhile."""
        with self._held(stale.name) as table:
            table.verified()  # Or a shard that is away would keep the others' parts locked.
            if (layout := table.get()) != stale:
                return layout, False
            if layout.keyed:
                return table.change(layout.but(favoured_part=at, favoured_rows=rows)), True
            return ring_shares.widen(table, at, rows), True

    def trim(self, name: str) -> None:
        """For a ring's writer who has used the room that it was given."""
        with self._held(name) as table:
            ring_shares.trim(table)

    def drop(self, name: str) -> None:
        with self._held(name) as table:
            table.drop()

    def spread(self, shards: int) -> None:
        """Every table, over so many shards. One that is being made may have too few or too many."""
        for name in sorted({*self._tables, *self.names()}):
            try:
                while seconds := self._step(name, shards):
                    time.sleep(min(seconds, _LONGEST_REST_SECONDS))
            except LostPart:
                self._table(name).delete_parts_from(shards)
            except NotFound as error:  # A shard has restarted, and the next attempt will see it.
                raise Unavailable(str(error)) from None

    def tend(self) -> None:
        """Open the tables that were left locked, and trim the rings."""
        with timeout(_CHORE_TIMEOUT_SECONDS):
            for name in () if self._has_listed else self.names():
                self._table(name).needs_tending = True
        self._has_listed = True
        for table in [each for each in self._tables.copy().values() if each.needs_tending]:
            with contextlib.suppress(Error), timeout(_CHORE_TIMEOUT_SECONDS), table.held():
                try:
                    if table.get().keyed:
                        table.needs_tending = False
                    else:
                        ring_shares.trim(table)
                except (NotFound, LostPart) as error:
                    is_gone = isinstance(error, LostPart) or error.reason is Reason.TABLE_NOT_FOUND
                    table.layout, table.needs_tending = None, not is_gone

    def _create(self, table: StoredTable, wanted: Declaration) -> None:
        name, columns, capacity, keyed, durable = wanted
        if capacity is not None and capacity < 1:
            raise InvalidArgument(
                f"table {show_name(name)}: capacity is {capacity}; it must be at least 1"
            )
        if not columns or not (capacity or keyed):
            raise InvalidArgument(
                f"table {show_name(name)}: it is new, so it needs columns and, unless keyed, "
                "a capacity"
            )
        count = self._shards.plan.shards
        layout = Layout(
            name, columns, capacity, bool(keyed), bool(durable), (count,) * (SLICES if keyed else 1)
        )
        try:
            for shard in range(count if keyed else min(count, capacity or 0)):
                layout = table.with_part(layout, shard)
        except (InvalidArgument, ResourceExhausted) as error:
            table.load()
            raise error.reworded(
                f"table {show_name(name)}, on each of {count} shards: {error}"
            ) from None
        table.change(layout)

    def _step(self, name: str, shards: int) -> float:
        """Gives how long the table was locked, or 0 if there is no more to do."""
        with self._held(name) as table:
            began, layout = time.monotonic(), table.verified()
            if layout is None:
                return 0
            if not layout.keyed:
                if layout.shards != (shards,):
                    ring_shares.spread(table, shards)
            elif len(layout.parts) < shards:
                for shard in range(len(layout.parts), shards):
                    layout = table.with_part(layout, shard)
                table.change(layout)
            elif set(layout.shards) != {shards}:
                self._move_slices(table, layout, shards)
            elif len(layout.parts) > shards:
                kept = layout.parts[:shards]
                table.change(
                    layout.but(favoured_part=0), lambda parts: parts.layout.but(parts=kept)
                )
            return time.monotonic() - began if table.layout is not layout else 0

    def _move_slices(self, table: StoredTable, layout: Layout, shards: int) -> None:
        rows = sum(length for length, _ in table.parts(layout).extents())
        slices, slice_bytes, nbytes = list(layout.shards), rows * layout.row_bytes / SLICES, 0.0
        for at, count in enumerate(slices):
            if count != shards and nbytes < _STEP_BYTES:
                nbytes += slice_bytes * abs(count - shards) / max(count, shards)
                slices[at] = shards
        try:
            table.move_rows(layout, tuple(slices))
        except ResourceExhausted as error:
            table.load()
            raise error.reworded(
                f"table {show_name(layout.name)} doesn't fit {shards} shards: {error}"
            ) from None

    @contextlib.contextmanager
    def _held(self, name: str) -> Iterator[StoredTable]:
        with (table := self._table(name)).held():
            yield table

    def _table(self, name: str) -> StoredTable:
        if name not in self._tables:
            self._tables.setdefault(name, StoredTable(name, self._endpoint, self._shards))
        return self._tables[name]
