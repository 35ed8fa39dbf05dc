"""Between sizes and the integer tensors of rank 0 that stand for them in a program."""

import numpy as np

from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.operators.checks import axis_of
from kernelwire_server.operators.plan import Formula, Plan, Planned, Slot
from kernelwire_server.operators.registry import operator
from kernelwire_server.operators.sizes import INT64_MAX, INT64_MIN


@operator()
def size(plan: Plan, input: Planned, dim: int) -> Planned:
    return tensor_of(plan, input.shape[axis_of(input, dim)], weak=True)


@operator("divmod", literals=("input", "other"))
def divide_sizes(plan: Plan, input: Planned, other: Planned) -> tuple[Planned, Planned]:
    dividend = size_of("the left of // or %", input)
    divisor = size_of("the right of // or %", other)
    if divisor == 0:
        raise InvalidArgument("a size can't be divided by 0")
    quotient = dividend // divisor
    return tensor_of(plan, quotient, True), tensor_of(plan, dividend - quotient * divisor, True)


def tensor_of(plan: Plan, size: int, weak: bool) -> Planned:
    if not INT64_MIN <= size <= INT64_MAX:
        raise InvalidArgument(f"the size {size} overflows an int64")
    view = plan.size(size)
    view.storage.weak, view.storage.formula = weak, _known(size)
    return view


def size_of(argument: str, view: Planned) -> int:
    """The tensor's value, which must be known before the program runs."""
    if view.shape or view.dtype.kind not in "iu":
        raise InvalidArgument(
            f"{argument} is {view.dtype} {show_shape(view.shape)}; it must be an integer of rank 0"
        )
    if not view.storage.formula:
        raise InvalidArgument(
            f"{argument} is computed from a tensor's elements, or is resident; it must come from "
            "shapes, and from integer arguments of rank 0, by +, -, *, // and %"
        )
    # Only here does arithmetic go on the tape, so tensors that are no sizes add no guards.
    pending = [view.storage]
    while pending:
        slot = pending[-1]
        compute, operands = _formula_of(slot)
        if unknown := [each for each in operands if _formula_of(each).operands]:
            pending += unknown
            continue
        if operands:
            value = compute(*(_formula_of(each).compute() for each in operands))
            if not np.iinfo(slot.dtype).min <= value <= np.iinfo(slot.dtype).max:
                raise InvalidArgument(
                    f"{argument} depends on {value}, which {slot.dtype} can't hold"
                )
            slot.formula = _known(value)
        pending.pop()
    return _formula_of(view.storage).compute()


def _known(size: int) -> Formula:
    return Formula(lambda: size)


def _formula_of(slot: Slot) -> Formula:
    assert slot.formula, "a formula's operands have formulas"
    return slot.formula
