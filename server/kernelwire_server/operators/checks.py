"""Argument checks that operators share. The caller adds the operator's name to an error."""

from collections.abc import Collection

from kernelwire import dtypes
from kernelwire.dtypes import MAX_RANK, DType, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import View

NUMBERS = (dtypes.UINT8, *dtypes.SIGNED, *dtypes.FLOATS)
"""The dtypes that PyTorch does arithmetic in."""


def check_rank(argument: str, rank: int) -> None:
    if rank > MAX_RANK:
        raise InvalidArgument(f"{argument} has {rank} dimensions, and the limit is {MAX_RANK}")


def check_size(argument: str, dtype: DType, shape: Shape) -> int:
    """The size in bytes. Strides must fit an int64 even where another dimension is empty."""
    span = dtype.itemsize
    for size in shape:
        if size < 0:
            raise InvalidArgument(
                f"{argument} has shape {show_shape(shape)}; sizes can't be negative"
            )
        span *= size or 1
    if span >= 2**63:
        raise InvalidArgument(
            f"{argument} has shape {show_shape(shape)}, whose size in bytes overflows an int64"
        )
    return 0 if 0 in shape else span


def check_dtype(argument: str, dtype: DType, allowed: Collection[DType]) -> None:
    if dtype not in allowed:
        names = ", ".join(option.name for option in allowed)
        raise InvalidArgument(f"{argument} is {dtype}; it must be one of {names}")


def axis_of(input: View[object], dim: int, argument: str = "dim") -> int:
    """`dim` counted from 0."""
    rank, dim = len(input.shape), int(dim)
    if rank == 0:
        raise InvalidArgument("input has rank 0; it must have at least one dimension")
    if not -rank <= dim < rank:
        raise InvalidArgument(
            f"{argument} is {dim} and input is {show_shape(input.shape)}; "
            f"{argument} must be from {-rank} to {rank - 1}"
        )
    return dim % rank


def broadcast_shape(**shapes: Shape) -> Shape:
    first, *rest = [shape for shape in shapes.values() if shape] or [()]
    # Tuples compare their items before their lengths, which would guard on unrelated sizes.
    if all(len(shape) == len(first) and shape == first for shape in rest):
        return first
    result = [1] * max(map(len, shapes.values()))
    for shape in shapes.values():
        for axis, size in enumerate(shape, -len(shape)):
            # A size that is fixed goes first, so that a run-time one is tested only if it must be.
            if size is result[axis] or (type(size) is int and size == 1):
                continue
            if result[axis] == 1:
                result[axis] = size
            elif size not in (result[axis], 1):
                given = ", ".join(f"{name} is {show_shape(s)}" for name, s in shapes.items())
                raise InvalidArgument(
                    f"{given}; they don't broadcast: at dimension {axis}, sizes {result[axis]} "
                    f"and {size} must be equal or 1"
                )
    return tuple(result)


def two_devices(first: str, first_device: str, second: str, second_device: str) -> InvalidArgument:
    return InvalidArgument(
        f"{first} is on {first_device} and {second} is on {second_device}; "
        "move one with put(tensor, device=...)"
    )
