"""Elementwise steps, from which operators are built. The compiler fuses them into chains."""

import numpy as np

from kernelwire.dtypes import INT64, DType
from kernelwire_server.devices.cpu import view_of
from kernelwire_server.devices.device import Device, Node
from kernelwire_server.operators.checks import broadcast_shape
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.sizes import Size


def compute(plan: Plan, op: str, dtype: DType, *operands: Planned) -> Planned:
    """One node, on operands that broadcast and have the dtypes that `op` takes.

    It runs on the CPU if they are all there, and outside the loops that none of them varies with.
    """
    shape, depth = operands[0].shape, plan.floor
    device: Device = plan.cpu
    for view in operands:
        slot = view.storage
        if view.shape and view.shape is not shape:
            shape = broadcast_shape(input=shape, other=view.shape)
        if slot.device is plan.device:
            device = slot.device
        if slot.depth > depth:
            depth = slot.depth
    if device is not plan.cpu:
        operands = tuple(plan.cast(view, view.dtype) for view in operands)
    out = plan.allocate(device, dtype, shape, depth, plan.anchored and device is plan.device)
    emit_node(plan, op, operands, out)
    return out


def emit_node(plan: Plan, op: str, operands: tuple[Planned, ...], out: Planned) -> None:
    node = Node(op, out.dtype, *range(len(operands)))
    sources = [view.broadcast(out.shape) for view in operands]
    plan.emit("elementwise", *sources, out, options=((node,),))


def scalar(plan: Plan, value: float, dtype: DType) -> Planned:
    """A number or a size, as a tensor of rank 0 on the CPU that is not weak."""
    if isinstance(value, Size):
        size = plan.size(value)
        return size if dtype == INT64 else plan.copy(size, dtype)
    with np.errstate(over="ignore"):
        return plan.constant(view_of(np.array(value).astype(dtype)))


def positions(plan: Plan, count: int) -> Planned:
    """The int64s from 0 to `count - 1`, on the CPU."""
    one, from_one = scalar(plan, 1, INT64), plan.allocate(plan.cpu, INT64, (count,))
    plan.emit("scan", one.broadcast((count,)), from_one, options=(-1,))
    return compute(plan, "sub", INT64, from_one, one)
