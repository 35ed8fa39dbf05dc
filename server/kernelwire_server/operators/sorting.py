"""Putting elements in order, and finding where others belong in it."""

from kernelwire.dtypes import INT32, INT64
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.operators.along_dim import axis_from_end, ranked
from kernelwire_server.operators.checks import NUMBERS, check_dtype
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.promotion import result_type
from kernelwire_server.operators.registry import operator


@operator()
def sort(
    plan: Plan, input: Planned, dim: int = -1, descending: bool = False
) -> tuple[Planned, Planned]:
    options = axis_from_end(input, dim), bool(descending)
    values, indices = plan.empty(input.dtype, input.shape), plan.empty(INT64, input.shape)
    plan.emit("sort", ranked(input), ranked(values), ranked(indices), options=options)
    return values, indices


@operator()
def argsort(plan: Plan, input: Planned, dim: int = -1, descending: bool = False) -> Planned:
    return sort(plan, input, dim, descending)[1]


@operator(literals=("values",))
def searchsorted(
    plan: Plan,
    sorted_sequence: Planned,
    values: Planned,
    out_int32: bool = False,
    right: bool = False,
) -> Planned:
    if not sorted_sequence.shape:
        raise InvalidArgument("sorted_sequence has rank 0; it must have at least one dimension")
    batch, length = sorted_sequence.shape[:-1], sorted_sequence.shape[-1]
    if batch and batch != values.shape[:-1]:
        raise InvalidArgument(
            f"sorted_sequence is {show_shape(sorted_sequence.shape)} and values is "
            f"{show_shape(values.shape)}; unless sorted_sequence has 1 dimension, they may differ "
            "only in their last size"
        )
    if out_int32 and length >= 2**31 - 1:
        raise InvalidArgument(f"sorted_sequence has lines of {length}, too long for out_int32")
    dtype = result_type(sorted_sequence, values)
    check_dtype("the common dtype of sorted_sequence and values", dtype, NUMBERS)
    out = plan.empty(INT64, values.shape)
    lines, values = plan.cast(sorted_sequence, dtype), ranked(plan.cast(values, dtype))
    shared = (0,) * (len(values.shape) - len(lines.shape))
    lines = lines._replace(shape=(*values.shape[:-1], length), strides=shared + lines.strides)
    plan.emit("search", lines, values, ranked(out), options=(bool(right),))
    return plan.cast(out, INT32) if out_int32 else out
