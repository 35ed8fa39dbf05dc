"""Weights in the panels that `convolve` reads."""

from kernelwire.dtypes import FLOAT32
from kernelwire_server.devices.constant import (
    Constant,
    Packing,
    margin_of,
    matching_parts,
    packed_shape,
)
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.expression import scalar
from kernelwire_server.operators.plan import Plan, Planned


def packed(plan: Plan, filters: Planned) -> Planned:
    """Of float32 `[groups, filters, *kernel, channels]`. Only a constant is packed just once."""
    if found := packed_constant(plan, filters):
        return found
    panels = plan.allocate(plan.cpu, FLOAT32, packed_shape(filters.shape))
    if margin := margin_of(filters.shape, panels):
        plan.emit("copy", scalar(plan, 0, FLOAT32).broadcast(margin.shape), margin)
    for part in matching_parts(filters, panels):
        plan.emit("copy", *part)
    return panels


def packed_constant(plan: Plan, filters: Planned) -> Planned | None:
    packing = packing_of(plan, filters)
    if packing is None or (copy := plan.held[filters.storage].packed(packing)) is None:
        return None
    plan.copies.append(copy)
    return plan.constant(contiguous(copy.buffer, FLOAT32, packed_shape(filters.shape)))


def packing_of(plan: Plan, filters: Planned) -> Packing | None:
    """None unless they are all of a function's constant, each element once."""
    constant: Constant | None = plan.held.get(filters.storage)
    numbers = *filters.shape, *filters.strides, filters.offset
    if constant is None or any(type(each) is not int for each in numbers):
        return None
    sizes = zip(filters.shape, filters.strides, strict=True)
    strides = tuple(stride if size > 1 else 0 for size, stride in sizes)
    order = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
    is_all = filters.nbytes == constant.nbytes and filters.permuted(tuple(order)).is_contiguous
    return Packing(filters.shape, strides) if is_all else None
