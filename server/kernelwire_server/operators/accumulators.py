"""The steps that declare accumulators and change their rows."""

from kernelwire.dtypes import INT64, DType, Shape
from kernelwire.errors import InvalidArgument, Reason, show_name, show_shape
from kernelwire_server.operators.checks import check_rank, check_size
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.indexing import as_index
from kernelwire_server.operators.named import placed
from kernelwire_server.operators.plan import Planned
from kernelwire_server.operators.planned_state import (
    COLUMN,
    PlannedState,
    PlannedVersion,
    in_a_table,
    unchanging,
)
from kernelwire_server.operators.promotion import dtype_of
from kernelwire_server.operators.registry import Effect, operator
from kernelwire_server.operators.rows import (
    apart,
    check_place,
    check_rows_fit,
    create,
    fitted_if_empty,
    save,
    scatter,
    writable,
    write,
)
from kernelwire_server.operators.shapes import tensor_of
from kernelwire_server.operators.sizes import larger, smaller
from kernelwire_server.operators.storing import check_storable


@operator(effect=Effect.WRITES)
def accumulator(
    session: PlannedState,
    name: str,
    row_shape: Shape,
    dtype: DType,
    max_rows: int | None = None,
    device: str = "cpu",
    keep_last: int | None = None,
) -> tuple[()]:
    check_rank("a tensor of row_shape's rows", len(row_shape) + 1)
    check_size("row_shape", dtype, row_shape)
    max_rows, keep_last = (None if each is None else int(each) for each in (max_rows, keep_last))
    _check_limits(max_rows, keep_last)
    target = session.devices.get(device or "cpu")
    version = session.find_named(name)
    if version is None:
        version = create(session, name, target, dtype, (0, *row_shape))
        version.max_rows, version.keep_last = max_rows, keep_last
        return ()
    view = version.view
    same_rows = bool(view.shape) and (view.dtype, view.shape[1:]) == (dtype, row_shape)
    same_limits = (version.max_rows, version.keep_last) == (max_rows, keep_last)
    if not (same_rows and same_limits and view.storage.device is target):
        raise InvalidArgument(
            f"name {show_name(name)} is already {view.dtype} {show_shape(view.shape)} on "
            f"{view.storage.device.name} with max_rows={version.max_rows} and "
            f"keep_last={version.keep_last}; drop it to declare another",
            Reason.NAME_TAKEN,
        )
    return ()


@operator(effect=Effect.WRITES, literals=("value",), positions=("index",))
def copy_index(
    session: PlannedState, name: str, value: Planned, index: int | None = None
) -> Planned:
    if index is not None:
        _check_index(index)
    return _write(session, name, value.unsqueezed(0), index)


@operator(effect=Effect.WRITES, literals=("value",))
def extend(session: PlannedState, name: str, value: Planned) -> Planned:
    if not value.shape:
        raise InvalidArgument("value has rank 0; it must hold rows along its first dimension")
    return _write(session, name, fitted_if_empty(value, session.find_named(name)), None)


@operator(effect=Effect.SHRINKS, positions=("index",))
def truncate(session: PlannedState, name: str, index: int) -> tuple[()]:
    _check_index(index)
    version = writable(session, _existing(session, name))
    if version.table:
        raise in_a_table(name)
    length = smaller(larger(index - version.first_index, 0), version.view.shape[0])
    version.set_window(version.skipped, length)
    version.cut = version.end if version.cut is None else smaller(version.cut, version.end)
    return ()


@operator(effect=Effect.WRITES, literals=("indices", "rows"))
def update(session: PlannedState, name: str, indices: Planned, rows: Planned) -> tuple[()]:
    plan, version = session.plan, writable(session, _existing(session, name))
    if version.table not in ("", COLUMN):
        raise in_a_table(name)
    rows = fitted_if_empty(rows, version)
    if len(indices.shape) > 1 or rows.shape[: len(indices.shape)] != indices.shape:
        raise InvalidArgument(
            f"indices is {show_shape(indices.shape)} and rows is {show_shape(rows.shape)}; "
            "they must be a list of indices with a row for each, or one index with one row"
        )
    if not indices.shape:
        indices, rows = indices.unsqueezed(0), rows.unsqueezed(0)
    check_rows_fit(plan, "rows", rows, version)

    plan.device = plan.cpu
    indices = plan.cast(as_index(plan, "indices", indices), INT64)
    message = "index {value} names no row; the tensor has those from {low} to {high}"
    plan.require(indices, version.first_index, version.end - 1, message)
    shift = scalar(plan, version.first_index - version.skipped, INT64)
    places = compute(plan, "sub", INT64, indices, shift)

    plan.device = version.view.storage.device
    rows = apart(plan, plan.cast(rows, version.view.dtype), version)
    scatter(plan, version, save(session, version, places), rows)
    return ()


@operator(effect=Effect.WRITES)
def restore(
    session: PlannedState,
    name: str,
    value: Planned,
    overwrite: bool,
    device: str = "",
    storage: str = "",
    max_rows: int | None = None,
    keep_last: int | None = None,
    first_index: int = 0,
    table: str = "",
) -> tuple[()]:
    """`put`, with an accumulator's settings. It is no step of a program: only Restore runs it."""
    if session.find(name) and not overwrite:
        raise InvalidArgument(
            f"name {show_name(name)} exists already, and overwrite is not set", Reason.NAME_TAKEN
        )
    if session.table_of(name) not in ("", table):
        raise InvalidArgument(
            f"name {show_name(name)} belongs to a table that is not the restored one; "
            "drop that table first",
            Reason.NAME_TAKEN,
        )
    version = session.create(name, placed(session, value, device, storage))
    version.table = table
    if (max_rows, keep_last, first_index) != (None, None, 0):
        _check_limits(max_rows, keep_last)
        _check_index(first_index)
        has_rows = value.shape and not version.view.storage.texture
        if not has_rows or (value.shape[0] > keep_last if keep_last else first_index):
            raise InvalidArgument(
                f"{show_name(name)} is {show_shape(value.shape)}, which can't have "
                f"max_rows={max_rows}, keep_last={keep_last} and first_index={first_index}"
            )
        version.max_rows, version.keep_last, version.first_index = max_rows, keep_last, first_index
        check_place(version, first_index, version.end)
    return ()


@operator(effect=Effect.READS)
def first_index(session: PlannedState, name: str) -> Planned:
    if (version := session.find(name)) is None:
        raise session.missing(name)
    return tensor_of(session.plan, version.first_index, weak=True)


def _write(session: PlannedState, name: str, value: Planned, index: int | None) -> Planned:
    plan = session.plan
    check_rank("a tensor of value's rows", len(value.shape))
    if (version := session.find_named(name)) is None:
        check_storable(plan, "value", value, None)
        shape = (0, *value.shape[1:])
        version = create(session, name, value.storage.device, dtype_of(value), shape)
    start = (version := writable(session, version)).end if index is None else index
    if version.table and (version.table != COLUMN or start + value.shape[0] > version.end):
        raise in_a_table(name)
    check_rows_fit(plan, "value", value, version)
    write(session, version, value, index)
    return tensor_of(plan, start, weak=False)


def _existing(session: PlannedState, name: str) -> PlannedVersion:
    if version := session.find_named(name):
        return version
    raise unchanging(name) if session.find(name) else session.missing(name)


def _check_limits(max_rows: int | None, keep_last: int | None) -> None:
    if max_rows is not None and max_rows < 0:
        raise InvalidArgument(f"max_rows is {max_rows}; it can't be negative")
    if keep_last is not None and keep_last < 1:
        raise InvalidArgument(f"keep_last is {keep_last}; it must be at least 1")
    if keep_last and max_rows is not None:
        raise InvalidArgument("max_rows refuses rows and keep_last forgets them; give only one")


def _check_index(index: int) -> None:
    if index < 0:
        raise InvalidArgument(f"index is {index}; it can't be negative")
