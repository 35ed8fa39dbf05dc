"""Weights in the panels that `convolve` reads, from `[groups, filters, *kernel, channels]`."""

from kernelwire.dtypes import FLOAT32
from kernelwire_server.devices.constant import Packing, packed_shape, packing_copies
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.expression import scalar
from kernelwire_server.operators.plan import Plan, Planned


def packed_at_each_run(plan: Plan, filters: Planned) -> Planned:
    panels = plan.allocate(plan.cpu, FLOAT32, packed_shape(filters.shape))
    for copy in packing_copies(filters, panels, scalar(plan, 0, FLOAT32)):
        plan.emit("copy", *copy)
    return panels


def packed_constant(plan: Plan, filters: Planned) -> Planned | None:
    if (packing := packing_of(plan, filters)) is None:
        return None
    if (lease := plan.function_constants[filters.storage].packed(packing)) is None:
        return None
    plan.leases.append(lease)
    return plan.constant(contiguous(lease.buffer, FLOAT32, packed_shape(filters.shape)))


def packing_of(plan: Plan, filters: Planned) -> Packing | None:
    """None unless they are all of a function's constant, each element once."""
    constant = plan.function_constants.get(filters.storage)
    numbers = *filters.shape, *filters.strides, filters.offset
    if constant is None or any(type(each) is not int for each in numbers):
        return None
    sizes = zip(filters.shape, filters.strides, strict=True)
    strides = tuple(stride if size > 1 else 0 for size, stride in sizes)
    order = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
    is_all = filters.nbytes == constant.nbytes and filters.permuted(tuple(order)).is_contiguous
    return Packing(filters.shape, strides) if is_all else None
