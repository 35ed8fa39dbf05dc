"""Operators that piece a result together, from several tensors or from one and a constant."""

from collections.abc import Sequence

from kernelwire.dtypes import BOOL, INT64, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.cpu import bytes_of
from kernelwire_server.operators.channels_last import empty_like
from kernelwire_server.operators.checks import axis_of, check_size
from kernelwire_server.operators.creation import filler
from kernelwire_server.operators.expression import compute, positions, scalar
from kernelwire_server.operators.layout import unsqueeze
from kernelwire_server.operators.plan import Padded, Plan, Planned
from kernelwire_server.operators.promotion import result_type
from kernelwire_server.operators.registry import operator
from kernelwire_server.operators.sizes import Size, larger, smaller


@operator()
def cat(plan: Plan, tensors: Sequence[Planned] = (), dim: int = 0) -> Planned:
    if not tensors:
        raise InvalidArgument("tensors is empty; it needs at least one tensor")
    for at, each in enumerate(tensors):
        if not each.shape:
            raise InvalidArgument(f"tensors[{at}] has rank 0; use `stack` to join such tensors")
    dtype = result_type(*tensors)

    # As in PyTorch, an empty vector joins anything, along any dimension.
    parts = dict(enumerate(tensors))
    if dim not in (0, -1) or any(len(each.shape) > 1 for each in tensors):
        parts = {at: each for at, each in parts.items() if len(each.shape) > 1 or each.shape[0]}
    if not parts:
        return plan.cast(tensors[0], dtype)

    first_at, first = next(iter(parts.items()))
    axis = axis_of(first, dim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for at, part in parts.items():
        same_rank = len(part.shape) == len(first.shape)
        if not (same_rank and (part.shape[:axis], part.shape[axis + 1 :]) == (before, after)):
            raise InvalidArgument(
                f"tensors[{first_at}] is {show_shape(first.shape)} and tensors[{at}] is "
                f"{show_shape(part.shape)}; they can differ only in dimension {axis}"
            )
    length = sum(part.shape[axis] for part in parts.values())
    out = empty_like(plan, first, dtype, (*before, length, *after))
    start = 0
    for part in parts.values():
        plan.emit("copy", part, out.sliced(axis, start, part.shape[axis]))
        start += part.shape[axis]
    return out


@operator()
def stack(plan: Plan, tensors: Sequence[Planned] = (), dim: int = 0) -> Planned:
    for at, each in enumerate(tensors):
        if each.shape != tensors[0].shape:
            raise InvalidArgument(
                f"tensors[0] is {show_shape(tensors[0].shape)} and tensors[{at}] is "
                f"{show_shape(each.shape)}; they must have one shape"
            )
    return cat(plan, [unsqueeze(plan, each, dim) for each in tensors], dim)


@operator(literals=("value",))
def pad(plan: Plan, input: Planned, pad: Shape = (), value: Planned | None = None) -> Planned:
    if len(pad) % 2 or len(pad) > 2 * len(input.shape):
        raise InvalidArgument(
            f"pad is {show_shape(pad)} and input is {show_shape(input.shape)}; pad must have two "
            "numbers for each of input's last dimensions that it pads"
        )
    margins: list[tuple[int, int, int]] = []
    shape = list(input.shape)
    for at in range(len(pad) // 2):
        axis, before, after = len(shape) - 1 - at, pad[2 * at], pad[2 * at + 1]
        kept = shape[axis] + smaller(before, 0) + smaller(after, 0)
        if kept < 0:
            raise InvalidArgument(
                f"pad is {show_shape(pad)} and dimension {axis} has size {shape[axis]}; "
                "pad can't crop more than that"
            )
        input = input.sliced(axis, -smaller(before, 0), kept)
        margins.insert(0, (axis, larger(before, 0), larger(after, 0)))
        shape[axis] += before + after

    check_size("the result", input.dtype, tuple(shape))
    out = inside = empty_like(plan, input, input.dtype, tuple(shape))
    fill = filler(plan, "value", value or scalar(plan, 0, input.dtype), input.dtype)
    for axis, before, after in margins:
        kept = input.shape[axis]
        for start, width in (0, before), (before + kept, after):
            if isinstance(width, Size) or width:
                margin = inside.sliced(axis, start, width)
                plan.emit("copy", fill.broadcast(margin.shape), margin)
        inside = inside.sliced(axis, before, kept)
    plan.emit("copy", input, inside)
    if value is None or _is_zero(plan, value):
        starts = [0] * (len(shape) - len(margins)) + [before for _, before, _ in margins]
        out.storage.padded = Padded(out.on(None), input, tuple(starts))
    return out


@operator()
def tril(plan: Plan, input: Planned, diagonal: int = 0) -> Planned:
    return _triangle(plan, input, diagonal, "le")


@operator()
def triu(plan: Plan, input: Planned, diagonal: int = 0) -> Planned:
    return _triangle(plan, input, diagonal, "ge")


def _is_zero(plan: Plan, value: Planned) -> bool:
    constant = plan.constants.get(value.storage)
    return constant is not None and not any(bytes_of(constant))


def _triangle(plan: Plan, input: Planned, diagonal: int, keeps: str) -> Planned:
    if len(input.shape) < 2:
        raise InvalidArgument(
            f"input is {show_shape(input.shape)}; it must have at least two dimensions"
        )
    if input.size == 0:  # Its rows or columns may be too many to number.
        return input
    rows, columns = input.shape[-2:]
    shift = scalar(plan, smaller(larger(diagonal, -rows), columns), INT64)
    edges = compute(plan, "add", INT64, positions(plan, rows), shift).unsqueezed(1)
    # These go to the device while they are small, and the mask is made there.
    edges, numbers = (plan.cast(each, INT64) for each in (edges, positions(plan, columns)))
    mask = compute(plan, keeps, BOOL, numbers, edges)
    return compute(plan, "where", input.dtype, mask, input, scalar(plan, 0, input.dtype))
