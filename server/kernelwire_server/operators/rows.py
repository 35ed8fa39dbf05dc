"""The writes to a named tensor's rows, of which the steps on accumulators and tables are made.

They go straight into memory that the session grows before the run. A ring's rows are a window that
slides along its memory, so they are contiguous, and a write that forgets rows changes none. The
session gives back what the window has left behind.
"""

import functools
import math

from kernelwire.dtypes import BOOL, FLOATS, INT64, DType, Shape
from kernelwire.errors import InvalidArgument, show_name, show_shape
from kernelwire_server.devices.device import Device
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import two_devices
from kernelwire_server.operators.expression import scalar
from kernelwire_server.operators.indexing import spread
from kernelwire_server.operators.plan import Origin, Plan, Planned, Source, is_literal
from kernelwire_server.operators.planned_state import (
    Journal,
    PlannedState,
    PlannedVersion,
)
from kernelwire_server.operators.promotion import check_holds
from kernelwire_server.operators.sizes import INT64_MAX, larger, smaller
from kernelwire_server.operators.storing import check_storable


def create(
    session: PlannedState, name: str, device: Device, dtype: DType, shape: Shape
) -> PlannedVersion:
    version = session.create(name, contiguous(session.given(device, dtype, shape), dtype, shape))
    version.prepared = True
    return version


def writable(session: PlannedState, version: PlannedVersion) -> PlannedVersion:
    """The version to give the functions below."""
    view = version.view
    if not view.shape or view.storage.texture:
        what = "a texture" if view.storage.texture else "of rank 0"
        raise InvalidArgument(f"name {show_name(version.name)} is {what}, so it can't take rows")
    if version.created and not version.prepared:
        # The run makes a tensor that was put, too late for it to be grown.
        version = create(session, version.name, view.storage.device, view.dtype, view.shape)
        _store(session, version, view, 0)
    version.label = session.plan.label
    return version


def write(
    session: PlannedState, version: PlannedVersion, rows: Planned, index: int | None = None
) -> None:
    """At `index`, or else at the end."""
    plan = session.plan
    count, old_end = rows.shape[0], version.end
    start = old_end if index is None else index
    check_place(version, start, start + count)
    _grow(plan, version, count if index is None else larger(start + count - old_end, 0))

    plan.device = version.view.storage.device
    rows, first = plan.cast(rows, version.view.dtype), start
    if version.keep_last and (surplus := count - version.keep_last) > 0:
        rows, first = rows.sliced(0, surplus, version.keep_last), start + surplus
    if index is not None or version.cut is not None:
        version.overwrites, rows = True, apart(plan, rows, version)
    if index is not None and version.cut is not None:  # Skipped rows may lie on truncated ones.
        gap = smaller(larger(old_end, version.first_index), start)
        zero = plan.cast(scalar(plan, 0, rows.dtype), rows.dtype)
        _store(session, version, zero.broadcast((start - gap, *rows.shape[1:])), gap)
    _store(session, version, rows, first)


def append_zeros(session: PlannedState, version: PlannedVersion, count: int) -> None:
    """For a primitive to fill in."""
    zero = scalar(session.plan, 0, version.view.dtype)
    write(session, version, zero.broadcast((count, *version.view.shape[1:])))


def make_room(session: PlannedState, version: PlannedVersion, count: int) -> None:
    """Add so many rows, which `scatter` may fill. They need no journal, and cost nothing unused."""
    start = version.end
    _grow(session.plan, version, count)
    _note_write(version, version.view.sliced(0, start - version.first_index, count), start)


def forget(version: PlannedVersion, count: int) -> None:
    """A ring's oldest rows."""
    version.set_window(version.skipped + count, version.view.shape[0] - count)
    version.first_index += count
    version.restated = True


def open_journal(session: PlannedState, version: PlannedVersion, length: int) -> Journal:
    """For so many changes in place. Its places count from the start of `memory_of`."""
    plan, (slot, dtype, (_, *row_shape), _, _) = session.plan, version.view
    session.protect(version.view)
    journal = Journal(
        provided(plan, plan.cpu, INT64, (length,)),
        provided(plan, slot.device, dtype, (length, *row_shape)),
        provided(plan, plan.cpu, BOOL, ()),
        version.first_index - version.skipped,
    )
    version.journals.append(journal)
    return journal


def save(session: PlannedState, version: PlannedVersion, places: Planned) -> Planned:
    """Keep these rows of `memory_of` for an undo. Gives the places on the tensor's device."""
    plan, journal = session.plan, open_journal(session, version, places.shape[0])
    plan.emit("copy", places, journal.places)
    plan.device, shape = version.view.storage.device, journal.rows.shape
    places = plan.cast(journal.places, INT64)
    index = spread(places, shape, 0)
    plan.emit("gather", memory_of(version), index, journal.rows, options=(-len(shape),))
    plan.emit("copy", scalar(plan, True, BOOL), journal.filled)
    return places


def scatter(plan: Plan, version: PlannedVersion, places: Planned, rows: Planned) -> None:
    """Onto rows that were saved, or that `make_room` added. Of repeats, the last counts."""
    index = spread(places, rows.shape, 0)
    plan.emit("scatter", index, rows, memory_of(version), options=(-len(rows.shape), False))


def memory_of(version: PlannedVersion) -> Planned:
    """Its rows, after those that it has forgotten in this program."""
    slot, dtype, (length, *row_shape), _, _ = version.view
    return contiguous(slot, dtype, (version.skipped + length, *row_shape))


def apart(plan: Plan, rows: Planned, version: PlannedVersion) -> Planned:
    return plan.copy(rows) if rows.storage is version.view.storage else rows


def provided(plan: Plan, device: Device, dtype: DType, shape: Shape) -> Planned:
    return contiguous(plan.slot(device, dtype, shape, Source.GIVEN, Origin.BORROWED), dtype, shape)


def fitted_if_empty(rows: Planned, version: PlannedVersion | None) -> Planned:
    """`[]` fits rows of any shape."""
    if version and rows.storage.weak and rows.shape == (0,):
        return contiguous(rows.storage, rows.dtype, (0, *version.view.shape[1:]))
    return rows


def check_place(version: PlannedVersion, start: int, end: int) -> None:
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


def check_rows_fit(plan: Plan, argument: str, rows: Planned, version: PlannedVersion) -> None:
    name, target = version.name, version.view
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
    _note_write(version, window, index)


def _note_write(version: PlannedVersion, window: Planned, index: int) -> None:
    version.writes.append((window.offset, window.size, index * math.prod(window.shape[1:])))
