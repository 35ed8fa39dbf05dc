"""The steps that read a table of any kind."""

from collections.abc import Sequence
from typing import Any

from kernelwire.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT64
from kernelwire.errors import (
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    Reason,
    show_name,
    show_shape,
)
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import NUMBERS, check_dtype
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.plan import Planned, refusing
from kernelwire_server.operators.planned_state import PlannedState
from kernelwire_server.operators.random import rand
from kernelwire_server.operators.registry import Effect, operator
from kernelwire_server.operators.sizes import larger, smaller
from kernelwire_server.operators.tables.definition import (
    EPISODES,
    INDEX,
    KEYED,
    KEYS,
    QUEUE,
    RING,
    SUMS,
)
from kernelwire_server.operators.tables.planned_table import PlannedTable

# In the order of `Metric` in `native/core/isa.h`.
_METRICS = ("dot", "cosine", "l2")
_NO_KEY = refusing("it has no row with the key {value}", NotFound, Reason.KEY_NOT_FOUND)
_NO_PRIORITY = refusing(
    "its priorities are all zero; make one positive, or sample uniformly", reason=Reason.NO_PRIORITY
)
_NOTHING = refusing("it has nothing to draw yet", FailedPrecondition, Reason.NOTHING_TO_DRAW)


@operator(effect=Effect.READS, literals=("keys",))
def table_get(
    session: PlannedState, table: str, columns: Sequence[str], keys: Planned
) -> tuple[Planned, ...]:
    plan, target = session.plan, PlannedTable(session, table, columns)
    vector, spine = target.keys(keys), target.spine
    if target.kind == KEYED:
        places = plan.empty(INT64, vector.shape)
        views = spine.view, target[INDEX].view, vector, places
        plan.emit("find_keys", *views, options=(plan.tag(_NO_KEY),))
    else:
        plan.require(vector, spine.first_index, spine.end - 1, _NO_KEY)
        places = compute(plan, "sub", INT64, vector, scalar(plan, spine.first_index, INT64))
    places = contiguous(places.storage, INT64, keys.shape)
    return tuple(target.rows_at(column, places) for column in columns)


@operator(effect=Effect.READS, literals=("seed",), positions=("count", "min_rows", "length"))
def table_sample(
    session: PlannedState,
    table: str,
    columns: Sequence[str],
    count: int,
    prioritized: bool = False,
    min_rows: int = 1,
    length: int | None = None,
    seed: Planned | None = None,
    no_wait: bool = False,
) -> tuple[Planned, ...]:
    plan, target = session.plan, PlannedTable(session, table, columns)
    if count < 1:
        raise InvalidArgument(f"count is {count}; it must be at least 1")
    if prioritized:
        target.check_kind("have priorities", RING, QUEUE)
    if length is not None:
        target.check_kind("have episodes", RING)
    needs = {
        "min_rows": (min_rows := larger(min_rows, 1)),
        "length": 1 if length is None else length,
    }
    for argument, rows in needs.items():
        target.check_within_capacity(argument, smaller(rows, 1) if no_wait else rows)
    if no_wait and needs["length"] > target.length:  # Before it takes memory for the windows.
        raise _NOTHING()
    shares = rand(plan, (count,), FLOAT64, seed)
    waiting = _NOTHING if no_wait else session.blocked_on(target.spine.name)
    if target.length < min_rows:
        raise waiting()

    # Uniform draws read only how many priorities there are, and single rows need no episodes.
    priorities = scalar(plan, 1, FLOAT64).broadcast((target.length,))
    sums, levels, episodes = priorities, 0, scalar(plan, 0, INT64).broadcast((0,))
    if prioritized:
        priorities, sums, levels = target.spine.view, target[SUMS].view, target.definition.levels
    if length is not None:
        stored = target[EPISODES].view
        episodes = contiguous(stored.storage, INT64, (stored.size,), stored.offset)
    rows = 1 if length is None else length
    probabilities, places = plan.empty(FLOAT64, (count,)), plan.empty(INT64, (count * rows,))
    tags = plan.tag(waiting), plan.tag(_NO_PRIORITY)
    options = target.spine.first_index, levels, rows, prioritized, *tags
    plan.emit("draw", priorities, sums, episodes, shares, probabilities, places, options=options)
    last = places
    if length is not None:
        places = contiguous(places.storage, INT64, (count, length))
        last = places.selected(1, length - 1)
    return _keys_at(target, last), probabilities, *(target.rows_at(c, places) for c in columns)


@operator(effect=Effect.READS, literals=("query",), positions=("k",))
def table_search(
    session: PlannedState,
    table: str,
    columns: Sequence[str],
    column: str,
    query: Planned,
    k: int,
    metric: str = "dot",
    where: Any = None,
    where_columns: Sequence[str] = (),
) -> tuple[Planned, ...]:
    plan, target = session.plan, PlannedTable(session, table, [*columns, column])
    vectors, kind = target[column].view, metric.strip().lower()
    if kind not in _METRICS:
        raise InvalidArgument(f"metric is {show_name(metric)}; it must be 'dot', 'cosine' or 'l2'")
    if k < 0:
        raise InvalidArgument(f"k is {k}; it can't be negative")
    _check_query(f"column {show_name(column)}", vectors, query)
    queries = plan.cast(query if len(query.shape) == 2 else query.unsqueezed(0), FLOAT32)
    queries = queries if queries.is_contiguous else plan.copy(queries)
    mask = scalar(plan, True, BOOL).broadcast((0,))
    if where is not None:
        mask = _mask(target, where, where_columns)

    shape = (queries.shape[0], smaller(k, target.length))
    found, scores = plan.empty(INT64, (1,)), plan.empty(FLOAT32, shape)
    places = plan.empty(INT64, shape)
    views = vectors, mask, queries, found, scores, places
    plan.emit("nearest", *views, options=(_METRICS.index(kind),))
    if len(query.shape) == 1:
        scores, places = scores.selected(0, 0), places.selected(0, 0)
    rows = (target.rows_at(each, places) for each in columns)
    return found.selected(0, 0), _keys_at(target, places), scores, *rows


def _check_query(label: str, vectors: Planned, query: Planned) -> None:
    check_dtype(label, vectors.dtype, (FLOAT32, FLOAT16, BFLOAT16))
    check_dtype("query", query.dtype, NUMBERS)
    row = show_shape(vectors.shape[1:])
    if len(vectors.shape) != 2 or vectors.shape[1] == 0:
        raise InvalidArgument(f"{label} has rows of shape {row}; only vectors can be searched")
    if len(query.shape) not in (1, 2) or query.shape[-1] != vectors.shape[1]:
        raise InvalidArgument(
            f"query is {show_shape(query.shape)} and {label} has rows of shape {row}; "
            "query must be one such vector, or a matrix of them"
        )


def _mask(target: PlannedTable, where: Any, columns: Sequence[str]) -> Planned:
    plan = target.plan
    if not columns or len(columns) != len(where.parameters):
        raise InvalidArgument(
            f"where has {len(where.parameters)} parameters for {len(columns)} where_columns; "
            "it needs one for each, and at least one"
        )
    target.check_known(column for column in columns if (column, target.kind) != (KEYS, KEYED))
    mask, *others = target.session.map(where, [target[column].view for column in columns])
    plan.device, plan.depth, plan.anchored = plan.cpu, 0, True
    if others or mask.dtype != BOOL or any(size != 1 for size in mask.shape[1:]):
        given = ", ".join(f"{each.dtype} {show_shape(each.shape[1:])}" for each in (mask, *others))
        raise InvalidArgument(f"where gives {given} for a row; it must give one bool")
    return plan.cast(contiguous(mask.storage, BOOL, mask.shape[:1]), BOOL)  # Onto the CPU.


def _keys_at(target: PlannedTable, places: Planned) -> Planned:
    if target.kind == KEYED:
        return target.rows_at(KEYS, places)
    first = scalar(target.plan, target.spine.first_index, INT64)
    return compute(target.plan, "add", INT64, places, first)
