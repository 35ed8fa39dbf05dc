"""Reading and writing at the positions that a tensor names."""

import math
from collections.abc import Mapping

from kernelwire.dtypes import BOOL, INT32, INT64, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import View
from kernelwire_server.operators.along_dim import ranked
from kernelwire_server.operators.checks import NUMBERS, axis_of, broadcast_shape, check_dtype
from kernelwire_server.operators.creation import filler
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.promotion import dtype_of
from kernelwire_server.operators.registry import operator
from kernelwire_server.operators.sizes import larger, smaller

# The runtime counts a view's elements in bytes of the widest dtype, however it is broadcast.
_MOST_ELEMENTS = 2**60


@operator(literals=("index",))
def index_select(plan: Plan, input: Planned, dim: int, index: Planned) -> Planned:
    axis = axis_of(ranked(input), dim)
    index = _vector(as_index(plan, "index", index))
    if not input.shape and index.shape[0] != 1:
        raise InvalidArgument(f"input has rank 0, so index must have 1 element, not {index.size}")
    _require_within(plan, index, ranked(input), axis)
    out = take(plan, ranked(input), axis, index)
    return out if input.shape else out.selected(0, 0)


@operator(literals=("index",))
def gather(plan: Plan, input: Planned, dim: int, index: Planned) -> Planned:
    axis = axis_of(ranked(input), dim)
    if index.size == 0:  # PyTorch then asks nothing of its dtype and shape.
        return input._replace(shape=index.shape, strides=(0,) * len(index.shape))
    index = as_index(plan, "index", index)
    window = _window("input", input, index, axis)
    _require_within(plan, index, window, axis)
    out = plan.empty(input.dtype, index.shape)
    plan.emit("gather", window, ranked(index), ranked(out), options=(axis - len(window.shape),))
    return out


@operator(literals=("index", "src"))
def scatter(plan: Plan, input: Planned, dim: int, index: Planned, src: Planned) -> Planned:
    if src.storage.weak and not src.shape:
        src = filler(plan, "src", src, input.dtype).broadcast(index.shape)
    return _scatter(plan, input, dim, index, src, adds=False)


@operator(literals=("index", "src"))
def scatter_add(plan: Plan, input: Planned, dim: int, index: Planned, src: Planned) -> Planned:
    check_dtype("input", input.dtype, (BOOL, *NUMBERS))
    return _scatter(plan, input, dim, index, src, adds=True)


@operator(literals=("index", "source", "alpha"))
def index_add(
    plan: Plan,
    input: Planned,
    dim: int,
    index: Planned,
    source: Planned,
    alpha: Planned | None = None,
) -> Planned:
    axis = axis_of(ranked(input), dim)
    check_dtype("input", input.dtype, (BOOL, *NUMBERS))
    index = _vector(as_index(plan, "index", index))
    source = _like_input(plan, "source", source, input)
    shape = _with_sizes(ranked(input).shape, axis, index.shape)
    if len(source.shape) != len(input.shape) or ranked(source).shape != shape:
        raise InvalidArgument(
            f"source is {show_shape(source.shape)}, input is {show_shape(input.shape)} and index "
            f"is {show_shape(index.shape)}; source must have input's shape, but index's length in "
            f"dimension {axis}"
        )
    if alpha is not None:
        source = compute(
            plan, "mul", input.dtype, source, filler(plan, "alpha", alpha, input.dtype)
        )
    _require_within(plan, index, ranked(input), axis)
    return _scattered(plan, input, axis, spread(index, shape, axis), ranked(source), adds=True)


def as_index(plan: Plan, argument: str, index: Planned) -> Planned:
    """An empty list has no dtype of its own."""
    dtype = INT64 if index.storage.weak and index.size == 0 else dtype_of(index)
    check_dtype(argument, dtype, (INT32, INT64))
    return plan.cast(index, dtype)


def take_at(plan: Plan, table: Planned, indices: Mapping[int, Planned], place: int) -> Planned:
    """Index several axes at once. The indices' common shape goes at `place` among the other axes.

    The indexed axes become one that runs through memory, so that any layout is read in place.
    """
    broadcast_shape(**{f"subscript tensor {at}": i.shape for at, i in enumerate(indices.values())})
    for axis, index in indices.items():
        message = "index {value} is out of range; it must be from {low} to {high}"
        plan.require(index, -table.shape[axis], table.shape[axis] - 1, message)
    others = [axis for axis in range(len(table.shape)) if axis not in indices]
    table = table.permuted((*others[:place], *indices, *others[place:]))
    if len(indices) == 1:
        return take(plan, table, place, *indices.values())

    end = place + len(indices)
    sizes, strides = table.shape[place:end], table.strides[place:end]
    unit = math.gcd(*[stride if type(stride) is int else 1 for stride in strides]) or 1
    steps = [stride // unit for stride in strides]
    reaches = [(size - 1) * step for size, step in zip(sizes, steps, strict=True)]
    below = sum([larger(-reach, 0) for reach in reaches])
    length = (sum(reaches) + 2 * below + 1) * smaller(math.prod(sizes), 1)
    flat = scalar(plan, below, INT64)
    for index, size, step in zip(indices.values(), sizes, steps, strict=True):
        term = compute(
            plan, "mul", INT64, _from_start(plan, index, size), scalar(plan, step, INT64)
        )
        flat = compute(plan, "add", INT64, flat, term)
    merged = View(
        table.storage,
        table.dtype,
        (*table.shape[:place], length, *table.shape[end:]),
        (*table.strides[:place], unit, *table.strides[end:]),
        table.offset - below * unit,
    )
    return take(plan, merged, place, plan.cast(flat, INT64))


def take(plan: Plan, table: Planned, axis: int, index: Planned) -> Planned:
    """The slices that `index` names, with its dimensions in place of the axis."""
    if not index.shape:
        return take(plan, table, axis, index.unsqueezed(0)).selected(axis, 0)
    out = plan.empty(table.dtype, _with_sizes(table.shape, axis, index.shape))
    *batch, _ = index.shape
    src = table._replace(
        shape=_with_sizes(table.shape, axis, (*batch, table.shape[axis])),
        strides=_with_sizes(table.strides, axis, (*[0] * len(batch), table.strides[axis])),
    )
    if src.size >= _MOST_ELEMENTS:
        raise InvalidArgument(
            f"{show_shape(index.shape)} indices into {show_shape(table.shape)} are too many"
        )
    plan.emit(
        "gather", src, spread(index, out.shape, axis), out, options=(axis - len(table.shape),)
    )
    return out


def _scatter(
    plan: Plan, input: Planned, dim: int, index: Planned, src: Planned, adds: bool
) -> Planned:
    axis = axis_of(ranked(input), dim)
    src = _like_input(plan, "src", src, input)
    if index.size == 0:
        return input
    index = as_index(plan, "index", index)
    window, src = _window("input", input, index, axis), _window("src", src, index, None)
    _require_within(plan, index, window, axis)
    if window.shape == ranked(input).shape:
        return _scattered(plan, input, axis, ranked(index), src, adds)
    # The primitive needs a contiguous destination.
    part, out = _scattered(plan, window, axis, index, src, adds), _writable(plan, input)
    plan.emit("copy", part, out._replace(shape=part.shape))
    return out


def _scattered(
    plan: Plan, input: Planned, axis: int, index: Planned, src: Planned, adds: bool
) -> Planned:
    out = _writable(plan, input)
    plan.emit("scatter", index, src, ranked(out), options=(axis - len(index.shape), adds))
    return out


def _writable(plan: Plan, input: Planned) -> Planned:
    """A copy for each row of the loops that this step varies with, even if `input` doesn't."""
    out = plan.empty(input.dtype, input.shape)
    plan.emit("copy", input, out)
    return out


def _window(argument: str, view: Planned, index: Planned, axis: int | None) -> Planned:
    """The corner of `view` that has the shape of `index`, but all of the axis."""
    sizes, wanted = ranked(view).shape, ranked(index).shape
    if len(sizes) != len(wanted) or any(
        at != axis and wanted[at] > size for at, size in enumerate(sizes)
    ):
        exception = "" if axis is None else f" but {axis}"
        raise InvalidArgument(
            f"index is {show_shape(index.shape)} and {argument} is {show_shape(view.shape)}; index "
            f"must have {argument}'s rank, and be no larger in any dimension{exception}"
        )
    shape = wanted if axis is None else _with_sizes(wanted, axis, (sizes[axis],))
    return ranked(view)._replace(shape=shape)


def _require_within(plan: Plan, index: Planned, input: Planned, axis: int) -> None:
    message = f"index {{value}} is out of range; in dimension {axis} it must be from 0 to {{high}}"
    plan.require(index, 0, input.shape[axis] - 1, message)


def _like_input(plan: Plan, argument: str, view: Planned, input: Planned) -> Planned:
    if not view.storage.weak and view.dtype != input.dtype:
        raise InvalidArgument(
            f"{argument} is {view.dtype} and input is {input.dtype}; they must have one dtype"
        )
    return plan.cast(view, input.dtype)


def _vector(index: Planned) -> Planned:
    if len(index.shape) > 1:
        raise InvalidArgument(f"index is {show_shape(index.shape)}; it must have 1 dimension")
    return ranked(index)


def spread(index: Planned, shape: Shape, axis: int) -> Planned:
    """`index` from the axis on, and broadcast around it. Unlike `broadcast`, this adds no guard."""
    after = len(shape) - axis - len(index.shape)
    return index._replace(shape=shape, strides=(*[0] * axis, *index.strides, *[0] * after))


def _with_sizes(shape: Shape, axis: int, sizes: Shape) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _from_start(plan: Plan, index: Planned, size: int) -> Planned:
    index = plan.cast(index, INT64)
    is_negative = compute(plan, "lt", BOOL, index, scalar(plan, 0, INT64))
    wrapped = compute(plan, "add", INT64, index, scalar(plan, size, INT64))
    return compute(plan, "where", INT64, is_negative, wrapped, index)
