"""The steps that change a keyed table.

Its rows have no gaps: a new key goes at the end, and the last rows move into the places of deleted
ones. Only the run knows how many keys are new or gone, so it says what the length is.
"""

from collections.abc import Sequence

from kernelwire.dtypes import INT64
from kernelwire.errors import InvalidArgument, Reason
from kernelwire_server.operators.expression import compute, positions, scalar
from kernelwire_server.operators.plan import Planned, refusing
from kernelwire_server.operators.planned_state import PlannedState
from kernelwire_server.operators.registry import Effect, operator
from kernelwire_server.operators.rows import append_zeros, make_room, provided, save, scatter
from kernelwire_server.operators.sizes import larger, smaller
from kernelwire_server.operators.tables.definition import INDEX, KEYED, KEYS
from kernelwire_server.operators.tables.planned_table import PlannedTable

_FULL = refusing(
    "it would have {value} rows, past its capacity of {high}; delete some first",
    reason=Reason.TABLE_FULL,
)
_FEWEST_BUCKETS = 64
# A new index has so many buckets for each row. It lasts until it has under one, or over the most.
_BUCKETS_PER_ROW, _MOST_BUCKETS_PER_ROW = 2, 8
# The most links that one key changes.
_LINKS_PER_INSERT, _LINKS_PER_REMOVAL = 2, 4


@operator(effect=Effect.WRITES, literals=("keys", "rows"), positions=("max_length",))
def table_upsert(
    session: PlannedState,
    table: str,
    columns: Sequence[str],
    rows: Sequence[Planned],
    keys: Planned,
    max_length: int | None = None,
) -> tuple[()]:
    plan, target = session.plan, PlannedTable(session, table, columns)
    target.check_kind("upsert", KEYED)
    blocks = target.blocks(columns, rows if keys.shape else [row.unsqueezed(0) for row in rows])
    keys, length = target.keys(keys), target.length
    if (count := keys.shape[0]) != blocks[0].shape[0]:
        raise InvalidArgument(f"there are {count} keys for {blocks[0].shape[0]} rows")
    most, buckets = length + count, target[INDEX].view.shape[0] // 2
    if not most <= buckets <= _MOST_BUCKETS_PER_ROW * most + _FEWEST_BUCKETS:
        make_index(target, most)

    places, new_length = plan.empty(INT64, (count,)), provided(plan, plan.cpu, INT64, (1,))
    journal = target.journal(INDEX, _LINKS_PER_INSERT * count)
    plan.emit("insert_keys", target[KEYS].view, keys, places, new_length, *journal)
    for limit in target.capacity, max_length:
        if limit is not None:
            plan.require(new_length, 0, limit, _FULL)
    # The journals need only the rows that exist, so filling a new table takes no more memory.
    if count < length:
        replaced = compute(plan, "minimum", INT64, places, scalar(plan, length - 1, INT64))
    else:
        replaced = positions(plan, length)
    for member, block in zip([*columns, KEYS], [*blocks, keys], strict=True):
        save(session, version := target.to_write(member), replaced)
        make_room(session, version, count)
        scatter(plan, version, places, block)
        version.counted = new_length
    return ()


@operator(effect=Effect.SHRINKS, literals=("keys",))
def table_delete(
    session: PlannedState, table: str, columns: Sequence[str], keys: Planned
) -> tuple[()]:
    plan, target = session.plan, PlannedTable(session, table, columns)
    target.check_kind("delete", KEYED)
    target.check_whole(columns)
    keys = target.keys(keys)
    most = smaller(keys.shape[0], target.length)
    sources, gaps = plan.empty(INT64, (most,)), plan.empty(INT64, (most,))
    new_length = provided(plan, plan.cpu, INT64, (1,))
    journal = target.journal(INDEX, _LINKS_PER_REMOVAL * most)
    plan.emit("remove_keys", target[KEYS].view, keys, sources, gaps, new_length, *journal)
    for member in *columns, KEYS:
        moved, version = target.rows_at(member, sources), target.to_write(member)
        scatter(plan, version, save(session, version, gaps), moved)
        version.counted = new_length
    return ()


def make_index(target: PlannedTable, rows: int) -> None:
    """A new one, with room for so many rows and more."""
    index, buckets = target.create(INDEX), _BUCKETS_PER_ROW * rows
    if (capacity := target.capacity) is not None:  # Only one call's keys can pass that.
        buckets = smaller(buckets, larger(capacity, buckets - capacity))
    append_zeros(target.session, index, 2 * (buckets + _FEWEST_BUCKETS))
    target.plan.emit("link_keys", target[KEYS].view, index.view)
