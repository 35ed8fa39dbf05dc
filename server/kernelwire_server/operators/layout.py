"""Operators that keep the elements and change their arrangement or dtype."""

import math

from kernelwire.dtypes import DType, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.operators.along_dim import ranked
from kernelwire_server.operators.checks import axis_of, check_rank, check_size
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.registry import operator, pointwise
from kernelwire_server.operators.sizes import larger


@pointwise(literals=("input",))
def to(plan: Plan, input: Planned, dtype: DType) -> Planned:
    return plan.cast(input, dtype)


@operator()
def permute(plan: Plan, input: Planned, dims: Shape) -> Planned:
    check_rank("dims", len(dims))
    rank = len(input.shape)
    axes = tuple(dim + rank if dim < 0 else dim for dim in map(int, dims))
    if sorted(axes) != list(range(rank)):
        raise InvalidArgument(
            f"dims is {show_shape(dims)} and input is {show_shape(input.shape)}; "
            "dims must name each of input's dimensions once"
        )
    return input.permuted(axes)


@operator()
def transpose(
    plan: Plan, input: Planned, dim0: int | None = None, dim1: int | None = None
) -> Planned:
    axes = list(range(len(input.shape)))
    if dim0 is None and dim1 is None:
        return input.permuted(tuple(reversed(axes)))
    if dim0 is None or dim1 is None:
        raise InvalidArgument("give both dim0 and dim1, or neither")
    first, second = axis_of(ranked(input), dim0, "dim0"), axis_of(ranked(input), dim1, "dim1")
    if first != second:
        axes[first], axes[second] = second, first
    return input.permuted(tuple(axes))


@operator()
def reshape(plan: Plan, input: Planned, shape: Shape) -> Planned:
    check_rank("shape", len(shape))
    sizes = shape
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
        sizes = tuple(input.size // known if size == -1 else size for size in shape)
    if any(size < 0 for size in sizes) or math.prod(sizes) != input.size:
        raise InvalidArgument(
            f"shape is {show_shape(shape)} and input is {show_shape(input.shape)}; shape must "
            f"hold exactly {input.size} elements, with at most one size left to infer as -1"
        )
    check_size("the result", input.dtype, sizes)
    if not input.is_contiguous:
        input = plan.copy(input)
    return contiguous(input.storage, input.dtype, sizes, input.offset)


@operator()
def flatten(plan: Plan, input: Planned, start_dim: int = 0, end_dim: int = -1) -> Planned:
    input = ranked(input)
    first, last = axis_of(input, start_dim, "start_dim"), axis_of(input, end_dim, "end_dim")
    if first > last:
        raise InvalidArgument(
            f"start_dim is {start_dim}, end_dim is {end_dim} and input is "
            f"{show_shape(input.shape)}; start_dim can't come after end_dim"
        )
    if first == last:
        return input
    merged = math.prod(input.shape[first : last + 1])
    return reshape(plan, input, (*input.shape[:first], merged, *input.shape[last + 1 :]))


@operator()
def squeeze(plan: Plan, input: Planned, dim: Shape = ()) -> Planned:
    input = ranked(input)
    for axis in reversed(_axes_of(input, dim, "dim") or range(len(input.shape))):
        if input.shape[axis] == 1:
            input = input.selected(axis, 0)
    return input


@operator()
def unsqueeze(plan: Plan, input: Planned, dim: int) -> Planned:
    rank, dim = len(input.shape), int(dim)
    if not -rank - 1 <= dim <= rank:
        raise InvalidArgument(
            f"dim is {dim} for a new dimension of {show_shape(input.shape)}; "
            f"dim must be from {-rank - 1} to {rank}"
        )
    return input.unsqueezed(dim % (rank + 1))


@operator()
def expand(plan: Plan, input: Planned, size: Shape) -> Planned:
    check_rank("size", len(size))
    added = len(size) - len(input.shape)
    pairs = list(zip(input.shape, size[max(added, 0) :], strict=False))
    if added < 0 or not all(wanted in (old, -1) or old == 1 for old, wanted in pairs):
        raise InvalidArgument(
            f"size is {show_shape(size)} and input is {show_shape(input.shape)}; size must end "
            "in input's sizes, of which only a 1 can change"
        )
    shape = (*size[:added], *(old if wanted == -1 else wanted for old, wanted in pairs))
    check_size("the result", input.dtype, shape)
    # Never allocated. As for a fused step, its limit bounds the work of those that read it.
    plan.empty(input.dtype, shape)
    return input.broadcast(shape)


@operator()
def flip(plan: Plan, input: Planned, dims: Shape = ()) -> Planned:
    axes = _axes_of(ranked(input), dims, "dims")
    strides, offset = list(input.strides), input.offset
    for axis in axes if input.shape else ():
        offset += larger(input.shape[axis] - 1, 0) * strides[axis]
        strides[axis] = -strides[axis]
    return View(input.storage, input.dtype, input.shape, tuple(strides), offset)


def _axes_of(input: Planned, dims: Shape, argument: str) -> list[int]:
    axes = sorted({axis_of(input, dim, argument) for dim in dims})
    if len(axes) < len(dims):
        raise InvalidArgument(f"{argument} is {show_shape(dims)}; it can't name a dimension twice")
    return axes
