"""The slicing family. A slice is a view; it is copied only when something needs it contiguous."""

from collections.abc import Mapping, Sequence
from types import EllipsisType

from kernelwire.dtypes import BOOL, INT32, INT64, UINT8, UINT64
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.operators.checks import axis_of, check_rank
from kernelwire_server.operators.indexing import as_index, take_at
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.registry import TensorSubscript, operator
from kernelwire_server.operators.shapes import size_of
from kernelwire_server.operators.sizes import INT64_MAX, Size, larger, smaller


@operator()
def slice_copy(
    plan: Plan,
    input: Planned,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Planned:
    axis = axis_of(input, dim)
    return input.sliced(axis, *_window(input.shape[axis], start, end, step), step)


@operator(positions=("start",))
def narrow_copy(plan: Plan, input: Planned, dim: int, start: int, length: int) -> Planned:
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


@operator(positions=("index",))
def select_copy(plan: Plan, input: Planned, dim: int, index: int) -> Planned:
    axis = axis_of(input, dim)
    size = input.shape[axis]
    from_end = index < 0
    if (index < -size) if from_end else (index >= size):
        raise InvalidArgument(f"index {index} is out of range for a dimension of size {size}")
    return input.selected(axis, index + size if from_end else index)


@operator(literals=("src",))
def slice_scatter(
    plan: Plan,
    input: Planned,
    src: Planned,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Planned:
    axis = axis_of(input, dim)
    size = input.shape[axis]
    start, count = _window(size, start, end, step)
    out = plan.empty(input.dtype, input.shape)
    window = out.sliced(axis, start, count, step)
    if src.shape != window.shape:
        raise InvalidArgument(
            f"src is {show_shape(src.shape)} and the slice of input is "
            f"{show_shape(window.shape)}; they must be equal"
        )
    if src.storage.weak:
        src = plan.cast(src, input.dtype)

    # A dense window hides what is under it, so only the parts around it are copied.
    after = start + count
    for first, length in [(0, start), (after, size - after)] if step == 1 else [(0, size)]:
        if isinstance(length, Size) or length:
            plan.emit("copy", input.sliced(axis, first, length), out.sliced(axis, first, length))
    plan.emit("copy", src, window)
    return out


@operator(literals=("tensors",), positions=("subscripts",))
def index(
    plan: Plan,
    input: Planned,
    subscripts: Sequence[int | slice | EllipsisType | TensorSubscript | None],
    tensors: Sequence[Planned] = (),
) -> Planned:
    check_rank("the result", sum([item is None for item in subscripts]))
    consumed = sum([item is not None and item is not ... for item in subscripts])
    if consumed > len(input.shape):
        raise InvalidArgument(f"{consumed} subscripts are too many for {show_shape(input.shape)}")
    if sum([item is ... for item in subscripts]) > 1:
        raise InvalidArgument("subscripts can have only one ellipsis")

    view, axis = input, 0
    indices: dict[int, Planned] = {}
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
        elif not isinstance(item, TensorSubscript):
            view = select_copy(plan, view, axis, item)
        elif (tensor := _integers(tensors, item.position)).storage.formula and not tensor.shape:
            view = select_copy(plan, view, axis, size_of("a subscript", tensor))
        else:
            indices[axis] = _as_subscript(plan, tensor)
            axis += 1
    return take_at(plan, view, indices, _place_of(indices)) if indices else view


def _integers(tensors: Sequence[Planned], position: int) -> Planned:
    if position >= len(tensors):
        raise InvalidArgument(
            f"a subscript names tensor {position}, and tensors has {len(tensors)}"
        )
    tensor = tensors[position]
    is_size = not tensor.shape and tensor.storage.formula
    if tensor.dtype == BOOL or (tensor.dtype == UINT8 and not is_size):
        raise InvalidArgument(
            f"a subscript is a {tensor.dtype} mask, so the result's shape would depend on its "
            "values; use `where` to keep the shape"
        )
    return tensor


def _as_subscript(plan: Plan, tensor: Planned) -> Planned:
    """It may have any integer dtype, as an array in PyTorch's brackets may."""
    if tensor.dtype.kind not in "iu" or tensor.dtype == INT32:
        return as_index(plan, "a subscript", tensor)
    signed = plan.cast(tensor, INT64)
    if tensor.dtype == UINT64:
        plan.require(signed, 0, INT64_MAX, "a uint64 subscript is out of range for an int64")
    return signed


def _place_of(indices: Mapping[int, Planned]) -> int:
    """How many of the other dimensions precede those that the tensors make.

    Tensors side by side keep their place, and otherwise they go first. As in PyTorch, but not in
    NumPy, integers have no say in it, and nor have tensors of rank 0.
    """
    kept = [sum([other not in indices for other in range(axis)]) for axis in indices]
    places = {place for place, index in zip(kept, indices.values(), strict=True) if index.shape}
    return places.pop() if len(places) == 1 else 0


def _window(size: int, start: int | None, end: int | None, step: int) -> tuple[int, int]:
    """A slice's first position, and how many it has."""
    if step <= 0:
        raise InvalidArgument(f"step is {step}; it must be positive")
    first = 0 if start is None else _clamped(start, size)
    span = size - first if end is None else larger(_clamped(end, size) - first, 0)
    return first, span if step == 1 else (span - 1) // step + 1


def _clamped(bound: int, size: int) -> int:
    return larger(bound + size, 0) if bound < 0 else smaller(bound, size)
