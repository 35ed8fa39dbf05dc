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
        self._known: dict[tuple[Any, ...], Size] = {}

    def argument(self, position: int, value: int) -> int:
        return self.record(ARGUMENT, position, 0, value)

    def record(self, op: int, left: Any, right: Any, value: int) -> int:
        key = (op, getattr(left, "key", left), getattr(right, "key", right))
        size = self._known.get(key)
        if size is None:
            size = self._known[key] = Size(self, len(self.steps), value)
            self.steps.append((op, left, right))
        return cast(int, size)

    def clear(self) -> None:
        """The sizes and their tape form cycles."""
        self.steps.clear()
        self._known.clear()


def _arithmetic(
    op: int, compute: Callable[[int, int], int], neutral: int | None = None, swapped: bool = False
) -> Callable[["Size", Any], int]:
    def method(self: "Size", other: Any) -> int:
        if type(other) is Size:
            given = other.value
        elif (given := other) == neutral:
            return cast(int, self)
        value = compute(given, self.value) if swapped else compute(self.value, given)
        if INT64_MIN <= value <= INT64_MAX and INT64_MIN <= given <= INT64_MAX:
            left, right = (other, self) if swapped else (self, other)
            return self.tape.record(op, left, right, value)
        int(self), int(other)  # No register holds it, so the executable is for these values alone.
        return value

    return method


def _comparison(
    op: int, opposite: int, compute: Callable[[int, int], bool], swapped: bool = False
) -> Callable[["Size", Any], bool]:
    """`opposite` holds for the operands in the other order whenever `op` doesn't."""

    def method(self: "Size", other: Any) -> bool:
        if type(other) is Size:
            given = other.value
        elif isinstance(other, int):
            given = other
        else:
            return False  # Only `==` gets here, as from `subscripts.count(None)`.
        holds = compute(self.value, given)
        if other is not self and INT64_MIN <= given <= INT64_MAX:
            left, right = (self, other) if holds != swapped else (other, self)
            self.tape.record(op if holds else opposite, left, right, 0)
        return holds

    return method


class Size:
    __slots__ = ("key", "number", "tape", "value")

    def __init__(self, tape: Tape, number: int, value: int) -> None:
        self.tape = tape
        self.number = number
        self.value = value
        self.key = (number,)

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

    def __neg__(self) -> int:
        return self.__rsub__(0)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """The value itself, which ties the executable to it."""
        self.tape.record(EQUAL, self, self.value, 0)
        return self.value

    def __repr__(self) -> str:
        """For an error's message. That ends the compilation, so it needs no guard."""
        return str(self.value)


def smaller(a: Any, b: Any) -> int:
    """`min`, without a guard."""
    return a.smaller(b) if type(a) is Size else b.smaller(a) if type(b) is Size else min(a, b)


def larger(a: Any, b: Any) -> int:
    """`max`, without a guard."""
    return a.larger(b) if type(a) is Size else b.larger(a) if type(b) is Size else max(a, b)
