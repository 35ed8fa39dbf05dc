"""The slicing family. A slice is a view; it is copied only when something needs it contiguous."""

from collections.abc import Sequence
from types import EllipsisType

from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import View
from kernelwire_server.operators.checks import axis_of, check_rank
from kernelwire_server.operators.plan import Plan
from kernelwire_server.operators.registry import operator


@operator()
def slice_copy(
    plan: Plan,
    input: View,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> View:
    axis = axis_of(input, dim)
    positions = _positions(input.shape[axis], start, end, step)
    return input.sliced(axis, positions.start, len(positions), step)


@operator()
def narrow_copy(plan: Plan, input: View, dim: int, start: int, length: int) -> View:
    axis = axis_of(input, dim)
    size = input.shape[axis]
    if not -size <= start <= size:
        raise InvalidArgument(
            f"start is {start} and dimension {axis} has size {size}; "
            f"start must be from {-size} to {size}"
        )
    first = start + size if start < 0 else start
    if not 0 <= length <= size - first:
        raise InvalidArgument(
            f"length is {length}, start is {start} and dimension {axis} has size {size}; "
            f"length must be from 0 to {size - first}"
        )
    return input.sliced(axis, first, length)


@operator()
def select_copy(plan: Plan, input: View, dim: int, index: int) -> View:
    axis = axis_of(input, dim)
    size = input.shape[axis]
    if not -size <= index < size:
        raise InvalidArgument(f"index {index} is out of range for a dimension of size {size}")
    return input.selected(axis, index % size)


@operator(literals=("src",))
def slice_scatter(
    plan: Plan,
    input: View,
    src: View,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> View:
    axis = axis_of(input, dim)
    size = input.shape[axis]
    positions = _positions(size, start, end, step)
    out = plan.empty(input.dtype, input.shape)
    window = out.sliced(axis, positions.start, len(positions), step)
    if src.shape != window.shape:
        raise InvalidArgument(
            f"src is {show_shape(src.shape)} and the slice of input is "
            f"{show_shape(window.shape)}; they must be equal"
        )
    if src.storage.literal is not None:
        src = plan.cast(src, input.dtype)

    # A dense window hides what is under it, so only the parts around it are copied.
    after = positions.start + len(positions)
    for first, length in (
        [(0, positions.start), (after, size - after)] if step == 1 else [(0, size)]
    ):
        if length:
            plan.emit("copy", input.sliced(axis, first, length), out.sliced(axis, first, length))
    plan.emit("copy", src, window)
    return out


@operator()
def index(plan: Plan, input: View, subscripts: Sequence[int | slice | EllipsisType | None]) -> View:
    check_rank("the result", subscripts.count(None))
    consumed = sum(isinstance(item, int | slice) for item in subscripts)
    if consumed > len(input.shape):
        raise InvalidArgument(f"{consumed} subscripts are too many for {show_shape(input.shape)}")
    if subscripts.count(...) > 1:
        raise InvalidArgument("subscripts can have only one ellipsis")

    view, axis = input, 0
    for item in subscripts:
        if item is ...:
            axis += len(input.shape) - consumed
        elif item is None:
            view = view.unsqueezed(axis)
            axis += 1
        elif isinstance(item, slice):
            step = 1 if item.step is None else item.step
            view = slice_copy(plan, view, axis, item.start, item.stop, step)
            axis += 1
        else:
            view = select_copy(plan, view, axis, item)
    return view


def _positions(size: int, start: int | None, end: int | None, step: int) -> range:
    if step <= 0:
        raise InvalidArgument(f"step is {step}; it must be positive")
    return range(size)[start:end:step]
