"""Shares a ring's capacity among its parts. No row moves between them, so keys and episodes last.

Each part is a ring with an equal share. One that is given more, for a long episode or from before a
resize, keeps its extra rows until the whole table is full, and then forgets them as others arrive.
"""

import functools
import time

from kernelwire.api.link import Link
from kernelwire.v1.tables_pb2 import TableRequest, TableSetCapacityRequest
from kernelwire_ray.tables.layout import Layout
from kernelwire_ray.tables.parts import Parts
from kernelwire_ray.tables.stored import StoredTable

# A part is widened by this much of its share beyond its need, so that it needn't ask for each row.
_SLACK = 1 / 16


def spread(table: StoredTable, shards: int) -> None:
    """Give a part to each shard that has none. Those of shards that leave take no more episodes."""
    layout = table.get().but(shards=(shards,))
    for shard in sorted(set(range(shards)) - {part.shard for part in layout.parts}):
        if layout.share_of(shard):
            layout = table.with_part(layout, shard)
    for part, link in zip(layout.parts, table.parts(layout).links, strict=True):
        if _capacity_of(table, link) < (share := layout.share_of(part.shard)):
            _set_capacity(table, link, share)
    table.change(layout)


def widen(table: StoredTable, at: int, rows: int) -> Layout:
    """So that a part can take these rows, and forget only as many as the whole table must."""

    def work(parts: Parts) -> Layout:
        layout, lengths = parts.layout, [length for length, _ in parts.extents()]
        assert layout.capacity
        free = max(layout.capacity - sum(lengths), 0)
        slack = int(layout.share_of(layout.parts[at].shard) * _SLACK)
        needed = min(max(rows, lengths[at] + min(rows + slack, free)), layout.capacity)
        if _capacity_of(table, parts.links[at]) < needed:
            _set_capacity(table, parts.links[at], needed)
        table.widened[layout.parts[at].number] = time.monotonic()
        return layout.but(is_full=layout.is_full or rows > free)

    return table.change(table.get(), work)


def trim(table: StoredTable) -> None:
    """Forget the rows that the table has past its capacity, from the parts that have too many."""
    parts = table.parts(layout := table.get())
    assert layout.capacity
    capacities, extents = [_capacity_of(table, link) for link in parts.links], parts.extents()
    shares = [layout.share_of(part.shard) for part in layout.parts]
    surplus = sum(length for length, _ in extents) - layout.capacity
    if surplus > 0 and not layout.is_full:
        parts = table.parts(layout := table.change(layout.but(is_full=True)))
    emptied = {}
    # Those with the oldest extra rows come first.
    ages = [
        (bool(share), table.widened.get(part.number, 0))
        for part, share in zip(layout.parts, shares, strict=True)
    ]
    for at in sorted(range(len(ages)), key=ages.__getitem__):
        length, end = extents[at]
        forgotten = max(min(length - shares[at], surplus), 0)
        surplus -= forgotten
        if not (kept := max(length - forgotten, shares[at])):
            emptied[at] = end
        elif layout.is_full and kept < capacities[at]:
            _set_capacity(table, parts.links[at], kept)
    if emptied:
        table.change(layout, functools.partial(_without, emptied))
    table.needs_tending = capacities != shares


def _without(emptied: dict[int, int], parts: Parts) -> Layout:
    """Unless an episode has gone on in one meanwhile."""
    ends = [end for _, end in parts.extents()]
    kept = (part for at, part in enumerate(parts.layout.parts) if emptied.get(at) != ends[at])
    return parts.layout.but(parts=tuple(kept))


def _capacity_of(table: StoredTable, link: Link) -> int:
    request = TableRequest(table=table.name, **link.fields)
    capacity: int = link.endpoint.call("Tables/Describe", request, link.session_id).capacity
    return capacity


def _set_capacity(table: StoredTable, link: Link, capacity: int) -> None:
    request = TableSetCapacityRequest(table=table.name, capacity=capacity, **link.fields)
    link.endpoint.call("Tables/SetCapacity", request, link.session_id)
