"""The steps that change a ring or a queue."""

import struct
from collections.abc import Sequence

from kernelwire.dtypes import FLOAT64, INT64
from kernelwire.errors import InvalidArgument, Reason, ResourceExhausted, show_bytes, show_shape
from kernelwire_server.operators.expression import compute, positions, scalar
from kernelwire_server.operators.indexing import as_index
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.planned_state import PlannedState
from kernelwire_server.operators.registry import Effect, operator
from kernelwire_server.operators.rows import append_zeros, forget, write
from kernelwire_server.operators.shapes import tensor_of
from kernelwire_server.operators.sizes import INT64_MAX, current, smaller
from kernelwire_server.operators.tables.definition import (
    EPISODES,
    KEYED,
    PRIORITIES,
    QUEUE,
    RING,
    SUMS,
)
from kernelwire_server.operators.tables.planned_table import PlannedTable

# The bits of the largest float64. Those of every valid priority lie from 0 to here.
_LARGEST_BITS = 0x7FEF_FFFF_FFFF_FFFF
# A pop's reply is kept for a retry, in the store too.
_MOST_POPPED_BYTES = 256 << 20
# Past this, a journal of changes to the sums may not outgrow the sums themselves.
_MOST_JOURNALED_SUMS = 1 << 16


@operator(
    effect=Effect.WRITES,
    literals=("rows", "priorities", "episode_starts"),
    positions=("after", "min_kept"),
)
def table_extend(
    session: PlannedState,
    table: str,
    columns: Sequence[str],
    rows: Sequence[Planned],
    priorities: Planned | None = None,
    after: int | None = None,
    episode_starts: Planned | None = None,
    partial: bool = False,
    min_kept: int | None = None,
) -> tuple[Planned, Planned]:
    plan, target = session.plan, PlannedTable(session, table, columns)
    if target.kind == KEYED:
        raise InvalidArgument("it is keyed, so use upsert")
    blocks = target.blocks(columns, rows)
    count, key = blocks[0].shape[0], target.spine.end
    blocks.append(_priorities(plan, priorities, count))
    if is_linked := after is not None or episode_starts is not None:
        target.check_kind("have episodes", RING)
    if min_kept is not None and smaller(min_kept, target.length + count) > (target.capacity or 0):
        raise InvalidArgument(
            f"it would forget some of its last min_kept ({min_kept}) rows, since its capacity is "
            f"{target.capacity}",
            Reason.TABLE_FULL,
        )
    if target.kind == QUEUE:
        count = _fitting(target, count, partial)
    elif count > (0 if is_linked else 1):  # A lone row needs no entry.
        write(session, target.to_write(EPISODES), _runs(plan, key, count, after, episode_starts))
    for member, block in zip([*columns, PRIORITIES], blocks, strict=True):
        write(session, target.to_write(member), block.sliced(0, 0, count))
    append_sums(target, key)
    return tensor_of(plan, key, weak=False), tensor_of(plan, count, weak=False)


@operator(effect=Effect.WRITES, literals=("keys", "priorities"))
def table_update_priorities(
    session: PlannedState, table: str, keys: Planned, priorities: Planned
) -> tuple[()]:
    plan, target = session.plan, PlannedTable(session, table)
    target.check_kind("have priorities", RING, QUEUE)
    keys, spine = target.keys(keys), target.spine
    count, first, levels = keys.shape[0], spine.first_index, target.definition.levels
    priorities = _priorities(plan, priorities, count)
    plan.require(keys, 0, spine.end - 1, "keys has {value}, which is no row's key")
    if target.length == 0:
        return ()
    journal, options = target.journal(PRIORITIES, count), (first - spine.skipped,)
    plan.emit("store_priorities", keys, priorities, *journal, options=options)
    changes = count * levels
    if changes > _MOST_JOURNALED_SUMS and changes > target[SUMS].view.shape[0]:
        make_sums(target)
    elif levels and target[SUMS].view.shape[0]:
        journal = target.journal(SUMS, changes)
        plan.emit("update_sums", spine.view, keys, *journal, options=(first, levels))
    return ()


@operator(effect=Effect.TAKES, positions=("count",))
def table_pop(
    session: PlannedState, table: str, columns: Sequence[str], count: int
) -> tuple[Planned, ...]:
    plan, target = session.plan, PlannedTable(session, table, columns)
    target.check_kind("pop", QUEUE)
    target.check_whole(columns)
    target.check_within_capacity("count", count)
    windows = [target[column].view.sliced(0, 0, count) for column in columns]
    if (nbytes := sum(window.nbytes for window in windows)) > _MOST_POPPED_BYTES:
        raise ResourceExhausted(
            f"{count} rows take {show_bytes(current(nbytes))}, past the limit of "
            f"{show_bytes(_MOST_POPPED_BYTES)} for one pop; take fewer at a time"
        )
    if target.length < count:
        raise session.blocked_on(target.spine.name)()
    first = scalar(plan, target.spine.first_index, INT64)
    results = compute(plan, "add", INT64, positions(plan, count), first), *map(plan.copy, windows)
    for member in *columns, PRIORITIES:
        forget(target.to_write(member), count)
    return results


def make_sums(target: PlannedTable) -> None:
    """All of them anew."""
    first = target.spine.first_index
    target.create(SUMS).first_index = target.definition.sums_within(first)
    append_sums(target, first)


def append_sums(target: PlannedTable, old_end: int) -> None:
    """Those that the priorities from this key on complete."""
    definition, spine = target.definition, target.spine
    if (count := definition.sums_within(spine.end) - definition.sums_within(old_end)) > 0:
        append_zeros(target.session, sums := target.to_write(SUMS), count)
        options = spine.first_index, definition.levels, old_end
        target.plan.emit("append_sums", spine.view, sums.view, options=options)


def _fitting(queue: PlannedTable, count: int, partial: bool) -> int:
    """How many of so many rows it takes now."""
    assert queue.capacity
    together = count + queue.spine.end - queue.session.end_before(queue.spine.name)
    if not partial and together > queue.capacity:
        raise InvalidArgument(
            f"{together} rows can never fit its capacity of {queue.capacity} at once; "
            "send fewer, or use a writer"
        )
    room = queue.capacity - queue.length
    if room < (smaller(count, 1) if partial else count):
        raise queue.session.blocked_on(queue.spine.name)()
    return smaller(count, room) if partial else count


def _priorities(plan: Plan, priorities: Planned | None, count: int) -> Planned:
    """As a float64 for each of so many rows."""
    if priorities is None:
        return scalar(plan, 1, FLOAT64).broadcast((count,))
    shape = priorities.shape
    if shape and (len(shape) > 2 or shape[0] != count or shape[1:] not in ((), (1,))):
        raise InvalidArgument(
            f"priorities is {show_shape(shape)}; it must have one for each of {count} rows"
        )
    given = plan.cast(priorities.selected(1, 0) if len(shape) == 2 else priorities, FLOAT64)
    weights = compute(plan, "add", FLOAT64, given, scalar(plan, 0, FLOAT64))  # -0.0 becomes 0.0.
    plan.require(weights._replace(dtype=INT64), 0, _LARGEST_BITS, _bad_priority)
    return weights if shape else weights.broadcast((count,))


def _bad_priority(value: int, **bounds: int) -> InvalidArgument:
    (priority,) = struct.unpack("d", struct.pack("q", value))
    return InvalidArgument(
        f"priorities has {priority}; a priority must be finite, and can't be negative"
    )


def _runs(plan: Plan, key: int, count: int, after: int | None, starts: Planned | None) -> Planned:
    """The new rows of `EPISODES`."""
    if after is not None and after >= key:
        raise InvalidArgument(f"after is {after}, which is no row's key")
    if starts is not None and len(starts.shape) != 1:
        raise InvalidArgument(f"episode_starts is {show_shape(starts.shape)}; it must be a list")
    more = 0 if starts is None else starts.shape[0]
    runs = plan.empty(INT64, (more + 1, 3))
    begins, ends, previous = (runs.selected(1, at) for at in range(3))
    if starts is not None:
        starts = plan.cast(as_index(plan, "episode_starts", starts), INT64)
        plan.require(starts, 1, count - 1, "episode_starts has {value}; each must be 1 to {high}")
        keys = compute(plan, "add", INT64, starts, scalar(plan, key, INT64))
        plan.emit("copy", keys, begins.sliced(0, 1, more))
        plan.emit("copy", keys, ends.sliced(0, 0, more))
        plan.emit("copy", scalar(plan, -1, INT64).broadcast(previous.shape), previous)
    plan.emit("copy", scalar(plan, key, INT64), begins.selected(0, 0))
    plan.emit("copy", scalar(plan, key + count, INT64), ends.selected(0, more))
    plan.emit("copy", scalar(plan, -1 if after is None else after, INT64), previous.selected(0, 0))
    if starts is not None:
        lengths = compute(plan, "sub", INT64, ends, begins)
        plan.require(lengths, 1, INT64_MAX, "episode_starts must be in ascending order")
    return runs
