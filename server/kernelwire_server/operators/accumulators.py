"""The steps that write rows. They go straight into memory that the session grows before the run."""

import functools
import math

from kernelwire.dtypes import FLOATS, DType, Shape
from kernelwire.errors import InvalidArgument, show_name, show_shape
from kernelwire_server.devices.device import Device
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import check_rank, check_size, two_devices
from kernelwire_server.operators.drafts import Draft, Drafts
from kernelwire_server.operators.plan import Plan, Planned, is_literal
from kernelwire_server.operators.promotion import check_holds, dtype_of
from kernelwire_server.operators.registry import Effect, operator
from kernelwire_server.operators.shapes import tensor_of
from kernelwire_server.operators.sizes import larger


@operator(effect=Effect.WRITES)
def accumulator(
    drafts: Drafts,
    name: str,
    row_shape: Shape,
    dtype: DType,
    max_rows: int | None = None,
    device: str = "cpu",
) -> tuple[()]:
    check_rank("a tensor of row_shape's rows", len(row_shape) + 1)
    check_size("row_shape", dtype, row_shape)
    if max_rows is not None and (max_rows := int(max_rows)) < 0:
        raise InvalidArgument(f"max_rows is {max_rows}; it can't be negative")
    target = drafts.devices.get(device or "cpu")
    draft = drafts.find_named(name)
    if draft is None:
        _create(drafts, name, target, dtype, (0, *row_shape), max_rows)
        return ()
    view = draft.view
    same_rows = bool(view.shape) and (view.dtype, view.shape[1:]) == (dtype, row_shape)
    if not (same_rows and draft.max_rows == max_rows and view.storage.device is target):
        raise InvalidArgument(
            f"name {show_name(name)} is already {view.dtype} {show_shape(view.shape)} on "
            f"{view.storage.device.name} with max_rows={draft.max_rows}; drop it to declare another"
        )
    return ()


@operator(effect=Effect.WRITES, literals=("value",), positions=("index",))
def copy_index(drafts: Drafts, name: str, value: Planned, index: int | None = None) -> Planned:
    if index is not None and index < 0:
        raise InvalidArgument(f"index is {index}; it can't be negative")
    return _write(drafts, name, value.unsqueezed(0), index)


@operator(effect=Effect.WRITES, literals=("value",))
def extend(drafts: Drafts, name: str, value: Planned) -> Planned:
    if not value.shape:
        raise InvalidArgument("value has rank 0; it must hold rows along its first dimension")
    if value.storage.weak and value.shape == (0,) and (draft := drafts.find_named(name)):
        value = contiguous(value.storage, value.dtype, (0, *draft.view.shape[1:]))  # `[]` fits any.
    return _write(drafts, name, value, None)


def _write(drafts: Drafts, name: str, rows: Planned, index: int | None) -> Planned:
    plan = drafts.plan
    check_rank("a tensor of value's rows", len(rows.shape))
    draft = drafts.find_named(name) or _create(
        drafts, name, rows.storage.device, dtype_of(rows), (0, *rows.shape[1:]), None
    )
    _check_rows_fit(plan, name, rows, draft.view)
    if draft.created and not draft.prepared:
        put = draft.view  # The run makes a tensor that was put, too late for it to be grown.
        draft = _create(drafts, name, put.storage.device, put.dtype, put.shape, None)
        plan.emit("copy", put, draft.view)
        draft.writes.append((0, put.size))
    slot, dtype, (length, *row_shape), _, _ = draft.view
    count, start = rows.shape[0], length if index is None else index
    end = start + count
    if draft.max_rows is not None and end > draft.max_rows:
        raise InvalidArgument(
            f"index {end - 1} is past the max_rows ({draft.max_rows}) of {show_name(name)}"
        )
    shape = (end if index is None else larger(length, end), *row_shape)
    slot.nbytes = math.prod(shape) * dtype.itemsize
    plan.check_fits(f"{show_name(name)}, grown to index {end - 1},", slot, shape)
    draft.view, draft.label = draft.view._replace(shape=shape), plan.label

    plan.device = slot.device
    rows, window = plan.cast(rows, dtype), draft.view.sliced(0, start, count)
    if index is not None:
        draft.overwrites = True
        if rows.storage is slot:
            rows = plan.copy(rows)
        drafts.protect(window)
    plan.emit("copy", rows, window)
    draft.writes.append((window.offset, window.size))
    return tensor_of(plan, start, weak=False)


def _create(
    drafts: Drafts, name: str, device: Device, dtype: DType, shape: Shape, max_rows: int | None
) -> Draft:
    view = contiguous(drafts.given(device, dtype, shape), dtype, shape)
    draft = drafts.create(name, view, max_rows)
    draft.prepared = True
    return draft


def _check_rows_fit(plan: Plan, name: str, rows: Planned, target: Planned) -> None:
    source, device = rows.storage, target.storage.device
    if not target.shape or target.storage.texture:
        what = "a texture" if target.storage.texture else "of rank 0"
        raise InvalidArgument(f"name {show_name(name)} is {what}, so it can't take rows")
    if rows.shape[1:] != target.shape[1:]:
        raise InvalidArgument(
            f"value has rows of shape {show_shape(rows.shape[1:])} and {show_name(name)} has rows "
            f"of shape {show_shape(target.shape[1:])}; they must be equal"
        )
    if rows.dtype != target.dtype and not (source.weak and target.dtype in FLOATS):
        if not is_literal(rows):
            raise InvalidArgument(
                f"value is {rows.dtype} and {show_name(name)} is {target.dtype}; "
                "they must have one dtype"
            )
        plan.check(rows, functools.partial(check_holds, "value", dtype=target.dtype))
    if source.anchored and source.device is not device:
        raise two_devices("value", source.device.name, show_name(name), device.name)
