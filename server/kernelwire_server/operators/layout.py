"""Operators that keep the elements and change their arrangement or dtype."""

import math

from kernelwire.dtypes import DType, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import axis_of, check_rank, check_size
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.registry import operator


@operator(literals=("input",))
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
    ranked = input if input.shape else input.unsqueezed(0)
    first, second = axis_of(ranked, dim0, "dim0"), axis_of(ranked, dim1, "dim1")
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
