"""Between sizes and the integer tensors of rank 0 that stand for them in a program."""

from collections.abc import Callable
from operator import add, mul, neg, sub

import numpy as np

from kernelwire.dtypes import BOOL
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.operators.checks import axis_of, check_dtype
from kernelwire_server.operators.plan import Formula, Plan, Planned, Slot, Source
from kernelwire_server.operators.registry import operator
from kernelwire_server.operators.sizes import INT64_MAX, INT64_MIN, larger, smaller

_MESSAGE_CHARACTERS = 300


@operator()
def size(plan: Plan, input: Planned, dim: int) -> Planned:
    return tensor_of(plan, input.shape[axis_of(input, dim)], weak=True)


@operator()
def require(plan: Plan, condition: Planned, message: str) -> tuple[()]:
    check_dtype("condition", condition.dtype, (BOOL,))
    printable = repr(message[:_MESSAGE_CHARACTERS])[1:-1]
    plan.require(condition, 1, 1, printable.replace("{", "{{").replace("}", "}}"))
    return ()


def _quotient(dividend: int, divisor: int) -> int:
    if divisor == 0:
        raise InvalidArgument("a size can't be divided by 0")
    return dividend // divisor


SIZE_RULES: dict[str, Callable[..., int]] = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "floor_divide": _quotient,
    "remainder": lambda a, b: a - _quotient(a, b) * b,
    "maximum": larger,
    "minimum": smaller,
    "neg": neg,
    "abs": lambda a: larger(a, -a),
}
"""The ops that make sizes of sizes."""


def stay_numbers(plan: Plan, *operands: Planned) -> bool:
    """Whether they are Python's numbers, one of them from a shape, so that their result is too."""
    slots = [view.storage for view in operands if view.storage.weak and not view.shape]
    return len(slots) == len(operands) and any(
        slot in plan.sizes or slot.source is not Source.GIVEN for slot in slots
    )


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
