"""Keeps a convolution's layout, in which each pixel's channels lie together, for the next one."""

import contextlib
from collections.abc import Callable
from typing import Any

from kernelwire.dtypes import DType, Shape
from kernelwire.errors import InvalidArgument
from kernelwire_server.operators.plan import Origin, Plan, Planned
from kernelwire_server.operators.sizes import known_equal


def channel_axis(view: Planned) -> int | None:
    """Of a convolution's result, or of what has kept its layout. None if it is the last anyway."""
    if view.storage.channels_last:
        for axis, (size, stride) in enumerate(zip(view.shape[:-1], view.strides, strict=False)):
            if known_equal(stride, 1) and not known_equal(size, 1):
                return axis
    return None


def moved_back(view: Planned, axis: int) -> Planned:
    """Undoes `View.moved_last`, for a result that later steps should keep in this layout."""
    last = len(view.shape) - 1
    view.storage.channels_last |= view.storage.origin is Origin.OWN
    return view.permuted((*range(axis), last, *range(axis, last)))


def empty_like(plan: Plan, like: Planned, dtype: DType, shape: Shape) -> Planned:
    """A result of the current step, of `like`'s rank."""
    if (axis := channel_axis(like)) is None:
        return plan.empty(dtype, shape)
    return moved_back(plan.empty(dtype, (*shape[:axis], *shape[axis + 1 :], shape[axis])), axis)


def lower_pointwise(lower: Callable[..., Any], operands: dict[str, Planned]) -> Any:
    """Runs an operator that treats all its elements alike, in the order of their memory."""
    rank = max(len(view.shape) for view in operands.values())
    axes = (channel_axis(view) for view in operands.values() if len(view.shape) == rank)
    axis = next((each for each in axes if each is not None), None)
    if axis is None or any(view.shape and view.storage.weak for view in operands.values()):
        return lower(**operands)

    def moved(view: Planned) -> Planned:
        padded = (1,) * (rank - len(view.shape)) + view.shape
        return view.broadcast(padded).moved_last(axis) if view.shape else view

    with contextlib.suppress(InvalidArgument):
        return moved_back(lower(**{name: moved(view) for name, view in operands.items()}), axis)
    return lower(**operands)  # Its error shows the shapes as they were given.
