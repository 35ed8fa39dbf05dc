"""Makes, resizes and removes whole tables. These are no program's steps: only the server's."""

from collections.abc import Mapping

from kernelwire.errors import InvalidArgument, Reason, show_name
from kernelwire_server.operators.checks import check_rank
from kernelwire_server.operators.planned_state import PlannedState
from kernelwire_server.operators.registry import Effect, operator
from kernelwire_server.operators.rows import forget
from kernelwire_server.operators.sizes import larger, smaller
from kernelwire_server.operators.tables.definition import (
    EPISODES,
    HEAD,
    INDEX,
    KEYED,
    PRIORITIES,
    RING,
    SUMS,
    Definition,
    Layout,
)
from kernelwire_server.operators.tables.keyed import make_index
from kernelwire_server.operators.tables.planned_table import PlannedTable, create_member
from kernelwire_server.operators.tables.rings import make_sums


@operator(effect=Effect.WRITES)
def table_create(
    session: PlannedState, table: str, definition: Definition, layouts: Mapping[str, Layout]
) -> tuple[()]:
    if session.table_of(f"{table}/{HEAD}"):  # Another caller was quicker.
        return ()
    for member, layout in {**definition.internals, **layouts}.items():
        check_rank(f"a tensor of the rows of column {show_name(member)}", len(layout.row_shape) + 1)
        _check_free(session, f"{table}/{member}")
        create_member(session, table, definition, member, layout)
    _derive(PlannedTable(session, table))
    return ()


@operator(effect=Effect.WRITES)
def table_migrate(session: PlannedState, table: str, definition: Definition) -> tuple[()]:
    """Of the plain rings that were a table before the server knew any. Their rows stay in place."""
    if session.table_of(f"{table}/{HEAD}"):
        return ()
    for member in SUMS, EPISODES:
        _check_free(session, f"{table}/{member}")
    for member in HEAD, EPISODES:
        create_member(session, table, definition, member, definition.internals[member])
    for member in *definition.columns, PRIORITIES:
        if (version := session.find_named(f"{table}/{member}")) is None:
            raise session.missing(f"{table}/{member}")
        version.table, version.restated = definition.mark_of(member), True
    return table_restore(session, table)


@operator(effect=Effect.WRITES)
def table_restore(session: PlannedState, table: str) -> tuple[()]:
    """Once its tensors are there. What follows from the others is not trusted, but made again."""
    target = PlannedTable(session, table)
    definition, spine = target.definition, target.spine
    for member in *definition.internals, *definition.columns:
        if member in (HEAD, SUMS, INDEX):
            continue
        slot, dtype, shape, _, _ = (version := target[member]).view
        layout = Layout(shape[1:], dtype)
        if not (
            shape
            and slot.device is session.plan.cpu
            and layout == definition.internals.get(member, layout)
            and (version.keep_last, version.max_rows) == (definition.keep_last(member), None)
        ):
            raise InvalidArgument(f"{show_name(version.name)} has another layout than its table's")
    for version in map(target.__getitem__, definition.columns):
        if (version.first_index, version.end) != (spine.first_index, spine.end):
            raise InvalidArgument(
                f"its columns hold different rows: {show_name(version.name)} ends at "
                f"{version.end} and {show_name(spine.name)} at {spine.end}, and they start at "
                f"{version.first_index} and {spine.first_index}"
            )
    _derive(target)
    return ()


@operator(effect=Effect.SHRINKS)
def table_set_capacity(
    session: PlannedState, table: str, definition: Definition, forget_before: int
) -> tuple[()]:
    """To that of `definition`. Its rows stay in place."""
    old = PlannedTable(session, table)
    old.check_kind("change its capacity", RING)
    _check_same(old.definition._replace(capacity=definition.capacity), definition)
    for member in HEAD, EPISODES, PRIORITIES, *definition.columns:
        version = old.to_write(member)
        version.table, version.keep_last = definition.mark_of(member), definition.keep_last(member)
        kept = version.keep_last or 0
        if member not in (HEAD, EPISODES):
            kept = smaller(kept, larger(version.end - forget_before, 0))
        forget(version, larger(version.view.shape[0] - kept, 0))
    make_sums(PlannedTable(session, table))
    return ()


@operator(effect=Effect.FREES)
def table_drop(session: PlannedState, table: str, definition: Definition) -> tuple[()]:
    _check_same(PlannedTable(session, table).definition, definition)
    for member in *definition.internals, *definition.columns:
        session.drop(f"{table}/{member}")
    return ()


def _check_same(found: Definition, expected: Definition) -> None:
    if found != expected:
        raise InvalidArgument("it has just been declared anew", Reason.NAME_TAKEN)


def _derive(target: PlannedTable) -> None:
    if target.kind == KEYED:
        make_index(target, target.length)
    else:
        make_sums(target)


def _check_free(session: PlannedState, name: str) -> None:
    if session.held[name]:
        raise InvalidArgument(
            f"name {show_name(name)} is taken, by no table; drop it first", Reason.NAME_TAKEN
        )
