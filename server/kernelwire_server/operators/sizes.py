"""Sizes that are known only at run time, such as an accumulator's length.

A `Size` passes for an int, and has the value of the call that is being compiled. Its arithmetic
goes on a tape, and the outcome of each comparison becomes a guard there. The executable serves any
later call that passes the guards, so operators need no second set of rules.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

# In the order of `SizeOp` in `native/runtime/sizes.h`.
ARGUMENT, ADD, SUBTRACT, MULTIPLY, DIVIDE, MIN, MAX, EQUAL, UNEQUAL, LESS, AT_MOST = range(11)

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


class Tape:
    def __init__(self) -> None:
        self.steps: list[tuple[int, Any, Any]] = []
        """Step `i` fills register `i`."""
        self.known: dict[tuple[Any, ...], Size] = {}
        """So that one expression is one size, which equals itself without a guard."""

    def argument(self, position: int, value: int) -> int:
        size = self.known.get((ARGUMENT, position))
        if size is None:
            size = self.known[ARGUMENT, position] = Size(self, (ARGUMENT, position, 0), value)
        return cast(int, size)

    def clear(self) -> None:
        """The sizes and their tape form cycles."""
        self.steps.clear()
        self.known.clear()


def _arithmetic(
    op: int, compute: Callable[[int, int], int], neutral: int | None = None, swapped: bool = False
) -> Callable[["Size", Any], Any]:
    def method(self: "Size", other: Any) -> Any:
        key: tuple[Any, ...]
        if type(other) is Size:
            given, key = other.value, (op, swapped, self.number, other.number, None)
        elif other == neutral:
            return self
        else:
            given, key = other, (op, swapped, self.number, other, 0)
        if (size := self.tape.known.get(key)) is not None:
            return size
        value = compute(given, self.value) if swapped else compute(self.value, given)
        if not (INT64_MIN <= value <= INT64_MAX and INT64_MIN <= given <= INT64_MAX):
            int(self), int(other)  # No register holds it, so only these values will pass.
            return value
        step = (op, other, self) if swapped else (op, self, other)
        size = self.tape.known[key] = Size(self.tape, step, value)
        return size

    return method


def _comparison(
    op: int, opposite: int, compute: Callable[[int, int], bool], swapped: bool = False
) -> Callable[["Size", Any], bool]:
    """`opposite` holds for the operands in the other order whenever `op` doesn't."""

    def method(self: "Size", other: Any) -> bool:
        given = other.value if type(other) is Size else other
        holds = compute(self.value, given)
        if other is not self and INT64_MIN <= given <= INT64_MAX:
            guard = op if holds else opposite
            self.tape.steps.append(
                (guard, self, other) if holds != swapped else (guard, other, self)
            )
        return holds

    return method


class Size:
    __slots__ = ("number", "tape", "value")

    def __init__(self, tape: Tape, step: tuple[int, Any, Any], value: int) -> None:
        self.tape = tape
        self.number = len(tape.steps)
        self.value = value
        tape.steps.append(step)

    __add__ = __radd__ = _arithmetic(ADD, operator.add, neutral=0)
    __sub__ = _arithmetic(SUBTRACT, operator.sub, neutral=0)
    __rsub__ = _arithmetic(SUBTRACT, operator.sub, swapped=True)
    __mul__ = __rmul__ = _arithmetic(MULTIPLY, operator.mul, neutral=1)
    __floordiv__ = _arithmetic(DIVIDE, operator.floordiv, neutral=1)
    __rfloordiv__ = _arithmetic(DIVIDE, operator.floordiv, swapped=True)
    smaller = _arithmetic(MIN, min)
    larger = _arithmetic(MAX, max)

    __eq__ = _comparison(EQUAL, UNEQUAL, operator.eq)
    __lt__ = _comparison(LESS, AT_MOST, operator.lt)
    __le__ = _comparison(AT_MOST, LESS, operator.le)
    __gt__ = _comparison(LESS, AT_MOST, operator.gt, swapped=True)
    __ge__ = _comparison(AT_MOST, LESS, operator.ge, swapped=True)

    def __neg__(self) -> Any:
        return self.__rsub__(0)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """The value itself, which ties the executable to it."""
        self.tape.steps.append((EQUAL, self, self.value))
        return self.value

    def __repr__(self) -> str:
        """For an error's message. That ends the compilation, so it needs no guard."""
        return str(self.value)


def current(size: Any) -> int:
    """Its value in this call, with no guard: for a message, or a choice that changes no result."""
    value: int = size.value if type(size) is Size else size
    return value


def smaller(a: Any, b: Any) -> int:
    """`min`, without a guard."""
    least: int = a.smaller(b) if type(a) is Size else b.smaller(a) if type(b) is Size else min(a, b)
    return least


def larger(a: Any, b: Any) -> int:
    """`max`, without a guard."""
    most: int = a.larger(b) if type(a) is Size else b.larger(a) if type(b) is Size else max(a, b)
    return most
