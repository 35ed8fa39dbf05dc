"""Shares a ring's capacity among its parts. No row moves between them, so keys and episodes last.

Each part is a ring with an equal share. One that is given more, for a long episode or from before a
resize, keeps its extra rows until the whole table is full, and then forgets them as others arrive.
The other parts make way for an extend that is longer than a share.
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
        layout, (lengths, ends) = parts.layout, zip(*parts.extents(), strict=True)
        assert layout.capacity
        free = max(layout.capacity - sum(lengths), 0)
        share = layout.share_of(layout.parts[at].shard)
        needed = max(rows, lengths[at] + min(rows + int(share * _SLACK), free))
        needed = min(needed, layout.capacity)
        if _capacity_of(table, parts.links[at]) < needed:
            _set_capacity(table, parts.links[at], needed)
        table.widened[layout.parts[at].number] = time.monotonic()
        if rows > share > 0:
            before = {part.number: end for part, end in zip(layout.parts, ends, strict=True)}
            table.boundaries += [before, before | {layout.parts[at].number: ends[at] + rows}]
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
    emptied, outdated = {}, _outdated(table, layout, extents, max(surplus, 0))
    surplus -= sum(outdated)
    # Those with the oldest extra rows come first.
    ages = [
        (bool(share), table.widened.get(part.number, 0))
        for part, share in zip(layout.parts, shares, strict=True)
    ]
    for at in sorted(range(len(ages)), key=ages.__getitem__):
        length, end = extents[at][0] - outdated[at], extents[at][1]
        forgotten = max(min(length - shares[at], surplus), 0)
        surplus -= forgotten
        if not (kept := max(length - forgotten, shares[at])):
            emptied[at] = end
        elif layout.is_full and (kept < capacities[at] or outdated[at]):
            _set_capacity(table, parts.links[at], kept, forget_before=end - length)
    if emptied:
        table.change(layout, functools.partial(_without, emptied))
    table.needs_tending = capacities != shares


def _outdated(
    table: StoredTable, layout: Layout, extents: list[tuple[int, int]], surplus: int
) -> list[int]:
    """How many surplus rows each part has before a boundary. Between two, they go evenly."""
    numbers, counts = [part.number for part in layout.parts], [0] * len(extents)
    firsts = {number: end - length for number, (length, end) in zip(numbers, extents, strict=True)}
    table.boundaries = [
        ends for ends in table.boundaries if any(ends.get(n, 0) > firsts[n] for n in numbers)
    ]
    for ends in table.boundaries:
        older = [
            max(min(ends.get(number, 0) - firsts[number], length) - count, 0)
            for number, (length, _), count in zip(numbers, extents, counts, strict=True)
        ]
        total = sum(older)
        for at, rows in enumerate(older):
            taken = rows and rows * min(surplus, total) // total
            counts[at], total, surplus = counts[at] + taken, total - rows, surplus - taken
    return counts


def _without(emptied: dict[int, int], parts: Parts) -> Layout:
    """Unless an episode has gone on in one meanwhile."""
    ends = [end for _, end in parts.extents()]
    kept = (part for at, part in enumerate(parts.layout.parts) if emptied.get(at) != ends[at])
    return parts.layout.but(parts=tuple(kept))


def _capacity_of(table: StoredTable, link: Link) -> int:
    request = TableRequest(table=table.name, **link.fields)
    capacity: int = link.endpoint.call("Tables/Describe", request, link.session_id).capacity
    return capacity


def _set_capacity(table: StoredTable, link: Link, capacity: int, forget_before: int = 0) -> None:
    request = TableSetCapacityRequest(
        table=table.name, capacity=capacity, forget_before=forget_before, **link.fields
    )
    link.endpoint.call("Tables/SetCapacity", request, link.session_id)
