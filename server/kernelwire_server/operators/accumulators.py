"""The steps that change rows. They go straight into memory that the session grows before the run.

A ring's rows are a window that slides along its memory, so they are contiguous, and a write that
forgets rows changes none. The session gives back what the window has left behind.
"""

import functools
import math

from kernelwire.dtypes import BOOL, FLOATS, INT64, DType, Shape
from kernelwire.errors import InvalidArgument, Reason, show_name, show_shape
from kernelwire_server.devices.device import Device
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import check_rank, check_size, two_devices
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.indexing import as_index, spread
from kernelwire_server.operators.named import put
from kernelwire_server.operators.plan import Origin, Plan, Planned, Source, is_literal
from kernelwire_server.operators.planned_state import (
    Journal,
    PlannedState,
    PlannedVersion,
    unchanging,
)
from kernelwire_server.operators.promotion import check_holds, dtype_of
from kernelwire_server.operators.registry import Effect, operator
from kernelwire_server.operators.shapes import tensor_of
from kernelwire_server.operators.sizes import INT64_MAX, larger, smaller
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
        version = _create(session, name, target, dtype, (0, *row_shape))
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
    return _write(session, name, _fitted_if_empty(value, session.find_named(name)), None)


@operator(effect=Effect.SHRINKS, positions=("index",))
def truncate(session: PlannedState, name: str, index: int) -> tuple[()]:
    _check_index(index)
    version = _writable(session, _existing(session, name))
    length = smaller(larger(index - version.first_index, 0), version.view.shape[0])
    version.set_window(version.skipped, length)
    version.cut = version.end if version.cut is None else smaller(version.cut, version.end)
    return ()


@operator(effect=Effect.WRITES, literals=("indices", "rows"))
def update(session: PlannedState, name: str, indices: Planned, rows: Planned) -> tuple[()]:
    plan, version = session.plan, _writable(session, _existing(session, name))
    slot, dtype, (length, *row_shape), _, _ = version.view
    rows = _fitted_if_empty(rows, version)
    if len(indices.shape) > 1 or rows.shape[: len(indices.shape)] != indices.shape:
        raise InvalidArgument(
            f"indices is {show_shape(indices.shape)} and rows is {show_shape(rows.shape)}; "
            "they must be a list of indices with a row for each, or one index with one row"
        )
    if not indices.shape:
        indices, rows = indices.unsqueezed(0), rows.unsqueezed(0)
    _check_rows_fit(plan, "rows", name, rows, version.view)

    plan.device = plan.cpu
    indices = plan.cast(as_index(plan, "indices", indices), INT64)
    message = "index {value} names no row; the tensor has those from {low} to {high}"
    plan.require(indices, version.first_index, version.end - 1, message)
    shift = version.first_index - version.skipped
    journal = Journal(
        _provided(plan, plan.cpu, INT64, indices.shape),
        _provided(plan, slot.device, dtype, (indices.shape[0], *row_shape)),
        _provided(plan, plan.cpu, BOOL, ()),
        shift,
    )
    places = compute(plan, "sub", INT64, indices, scalar(plan, shift, INT64))
    plan.emit("copy", places, journal.places)

    plan.device = slot.device
    rows = _apart(plan, plan.cast(rows, dtype), version)
    session.protect(version.view)
    memory = contiguous(slot, dtype, (version.skipped + length, *row_shape))
    index, axis = spread(plan.cast(journal.places, INT64), rows.shape, 0), -len(rows.shape)
    plan.emit("gather", memory, index, journal.rows, options=(axis,))
    plan.emit("copy", scalar(plan, True, BOOL), journal.filled)
    plan.emit("scatter", index, rows, memory, options=(axis, False))
    version.journals.append(journal)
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
) -> tuple[()]:
    """`put`, with an accumulator's settings. It is no step of a program: only Restore runs it."""
    if session.find(name) and not overwrite:
        raise InvalidArgument(
            f"name {show_name(name)} exists already, and overwrite is not set", Reason.NAME_TAKEN
        )
    put(session, value, name, device, storage)
    if (max_rows, keep_last, first_index) != (None, None, 0):
        version = _existing(session, name)
        _check_limits(max_rows, keep_last)
        _check_index(first_index)
        has_rows = value.shape and not version.view.storage.texture
        if not has_rows or (value.shape[0] > keep_last if keep_last else first_index):
            raise InvalidArgument(
                f"{show_name(name)} is {show_shape(value.shape)}, which can't have "
                f"max_rows={max_rows}, keep_last={keep_last} and first_index={first_index}"
            )
        version.max_rows, version.keep_last, version.first_index = max_rows, keep_last, first_index
        _check_place(version, first_index, version.end)
    return ()


@operator(effect=Effect.READS)
def first_index(session: PlannedState, name: str) -> Planned:
    if (version := session.find(name)) is None:
        raise session.missing(name)
    return tensor_of(session.plan, version.first_index, weak=True)


def _write(session: PlannedState, name: str, rows: Planned, index: int | None) -> Planned:
    plan = session.plan
    check_rank("a tensor of value's rows", len(rows.shape))
    if (version := session.find_named(name)) is None:
        check_storable(plan, "value", rows, None)
        version = _create(session, name, rows.storage.device, dtype_of(rows), (0, *rows.shape[1:]))
    version = _writable(session, version)
    _check_rows_fit(plan, "value", name, rows, version.view)
    count, old_end = rows.shape[0], version.end
    start = old_end if index is None else index
    _check_place(version, start, start + count)
    _grow(plan, version, count if index is None else larger(start + count - old_end, 0))

    plan.device = version.view.storage.device
    rows, first = plan.cast(rows, version.view.dtype), start
    if version.keep_last and (surplus := count - version.keep_last) > 0:
        rows, first = rows.sliced(0, surplus, version.keep_last), start + surplus
    if index is not None or version.cut is not None:
        version.overwrites, rows = True, _apart(plan, rows, version)
    if index is not None and version.cut is not None:  # Skipped rows may lie on truncated ones.
        gap = smaller(larger(old_end, version.first_index), start)
        zero = plan.cast(scalar(plan, 0, rows.dtype), rows.dtype)
        _store(session, version, zero.broadcast((start - gap, *rows.shape[1:])), gap)
    _store(session, version, rows, first)
    return tensor_of(plan, start, weak=False)


def _grow(plan: Plan, version: PlannedVersion, count: int) -> None:
    slot, dtype, (length, *row_shape), _, _ = version.view
    end, top = version.end + count, version.skipped + length
    if version.keep_last:
        top += smaller(count, version.keep_last)  # Rows that are forgotten at once take no memory.
        length = smaller(length + count, version.keep_last)
        version.first_index = end - length
        version.set_window(top - length, length)
    else:
        version.set_window(0, top := top + count)
    nbytes = top * math.prod(row_shape) * dtype.itemsize
    slot.nbytes = nbytes if version.cut is None else larger(slot.nbytes, nbytes)
    plan.check_fits(
        f"{show_name(version.name)}, grown to index {end - 1},", slot, version.view.shape
    )


def _store(session: PlannedState, version: PlannedVersion, rows: Planned, index: int) -> None:
    window = version.view.sliced(0, index - version.first_index, rows.shape[0])
    if version.overwrites:
        session.protect(window)
    session.plan.emit("copy", rows, window)
    version.writes.append((window.offset, window.size, index * math.prod(rows.shape[1:])))


def _apart(plan: Plan, rows: Planned, version: PlannedVersion) -> Planned:
    return plan.copy(rows) if rows.storage is version.view.storage else rows


def _existing(session: PlannedState, name: str) -> PlannedVersion:
    if version := session.find_named(name):
        return version
    raise unchanging(name) if session.find(name) else session.missing(name)


def _writable(session: PlannedState, version: PlannedVersion) -> PlannedVersion:
    view = version.view
    if not view.shape or view.storage.texture:
        what = "a texture" if view.storage.texture else "of rank 0"
        raise InvalidArgument(f"name {show_name(version.name)} is {what}, so it can't take rows")
    if version.created and not version.prepared:
        # The run makes a tensor that was put, too late for it to be grown.
        version = _create(session, version.name, view.storage.device, view.dtype, view.shape)
        _store(session, version, view, 0)
    version.label = session.plan.label
    return version


def _create(
    session: PlannedState, name: str, device: Device, dtype: DType, shape: Shape
) -> PlannedVersion:
    version = session.create(name, contiguous(session.given(device, dtype, shape), dtype, shape))
    version.prepared = True
    return version


def _provided(plan: Plan, device: Device, dtype: DType, shape: Shape) -> Planned:
    return contiguous(plan.slot(device, dtype, shape, Source.GIVEN, Origin.BORROWED), dtype, shape)


def _fitted_if_empty(rows: Planned, version: PlannedVersion | None) -> Planned:
    """`[]` fits rows of any shape."""
    if version and rows.storage.weak and rows.shape == (0,):
        return contiguous(rows.storage, rows.dtype, (0, *version.view.shape[1:]))
    return rows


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


def _check_place(version: PlannedVersion, start: int, end: int) -> None:
    name = show_name(version.name)
    if version.max_rows is not None and end > version.max_rows:
        raise InvalidArgument(
            f"index {end - 1} is past the max_rows ({version.max_rows}) of {name}"
        )
    if not version.keep_last:
        return
    if start < version.first_index:
        raise InvalidArgument(
            f"index {start} is forgotten: {name} keeps its rows from {version.first_index} on"
        )
    # The store counts a ring's bytes from its first row ever.
    most = INT64_MAX // larger(math.prod(version.view.shape[1:]) * version.view.dtype.itemsize, 1)
    if end > most:
        raise InvalidArgument(f"index {end - 1} is past {most - 1}, the last that {name} can have")


def _check_rows_fit(plan: Plan, argument: str, name: str, rows: Planned, target: Planned) -> None:
    source, device = rows.storage, target.storage.device
    if rows.shape[1:] != target.shape[1:]:
        raise InvalidArgument(
            f"{argument} has rows of shape {show_shape(rows.shape[1:])} and {show_name(name)} has "
            f"rows of shape {show_shape(target.shape[1:])}; they must be equal"
        )
    if source.weak and target.dtype in FLOATS:
        check_storable(plan, argument, rows, target.dtype)
    elif rows.dtype != target.dtype:
        if not is_literal(rows):
            raise InvalidArgument(
                f"{argument} is {rows.dtype} and {show_name(name)} is {target.dtype}; "
                "they must have one dtype"
            )
        plan.check(rows, functools.partial(check_holds, argument, dtype=target.dtype))
    if source.anchored and source.device is not device:
        raise two_devices(argument, source.device.name, show_name(name), device.name)
