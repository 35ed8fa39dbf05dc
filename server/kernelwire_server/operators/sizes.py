"""Sizes that are known only at run time, such as an input's or an accumulator's length.

A `Size` passes for an int, and has the value of the call that is being compiled. Its arithmetic
goes on a tape, and the outcome of each comparison becomes a guard there. The executable serves any
later call that passes the guards, so operators need no second set of rules.

Each size is also a polynomial, whose variables are the arguments and the steps that are no
polynomials themselves. So `a * b // b` is `a`, and comparing the two takes no guard.
"""

import math
import operator
from collections.abc import Callable, Hashable
from typing import Any, cast

from kernelwire import polynomials
from kernelwire.polynomials import Polynomial
from kernelwire_server.operators.guards import AT_MOST, EQUAL, LESS, UNEQUAL, Bounds, Guards, Step

# The first of `SizeOp` in `native/runtime/sizes.h`.
ARGUMENT, ADD, SUBTRACT, MULTIPLY, DIVIDE, MIN, MAX = range(7)

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

_TYPICAL_DIMENSION = 512

_ON_INTEGERS: dict[int, Callable[[int, int], int]] = {
    ADD: operator.add,
    SUBTRACT: operator.sub,
    MULTIPLY: operator.mul,
    DIVIDE: operator.floordiv,
    MIN: min,
    MAX: max,
}
_ON_POLYNOMIALS: dict[int, Callable[[Polynomial, Polynomial], Polynomial | None]] = {
    ADD: polynomials.add,
    SUBTRACT: polynomials.subtract,
    MULTIPLY: polynomials.multiply,
    DIVIDE: polynomials.floor_divide,
}


class Tape:
    def __init__(self) -> None:
        self.seen: dict[Hashable, Any] = {}
        """The outcome of each operation so far. A model's layers repeat the same few."""
        self._arithmetic: list[Step] = []
        self._guards = Guards()
        self._sizes: dict[Hashable, Size] = {}
        """By polynomial, or else by op and operands."""
        self._typical: dict[int, int] = {}
        """Of each variable."""

    @property
    def steps(self) -> list[Step]:
        """Step `i` fills register `i`."""
        return [*self._arithmetic, *self._guards.steps.values()]

    def argument(self, position: int, value: int) -> int:
        return self._argument(position, value, INT64_MIN, value)

    def dimension(self, position: int, value: int) -> int:
        """An argument that is part of an input's shape."""
        return self._argument(position, value, 0, max(value, _TYPICAL_DIMENSION))

    def clear(self) -> None:
        """The sizes and their tape form cycles."""
        for each in self.seen, self._arithmetic, self._guards.steps, self._sizes:
            each.clear()

    def compute(self, op: int, a: Any, b: Any) -> Any:
        """It adds a step only if the result is neither a constant nor a size that it has."""
        value = _ON_INTEGERS[op](current(a), current(b))
        if not all(INT64_MIN <= each <= INT64_MAX for each in (value, current(a), current(b))):
            int(a), int(b)  # No register holds it, so only these values will pass.
            return value
        if op in (MIN, MAX):
            low, high = self._guards.bounds(self._difference(a, b))
            if low >= 0 or high <= 0:
                return a if (low >= 0) == (op == MAX) else b
        elif op == DIVIDE:
            bool(b)  # The step would fail on a 0, but may be simplified away.
        operands = self._polynomial(a), self._polynomial(b)
        result = _ON_POLYNOMIALS[op](*operands) if op in _ON_POLYNOMIALS else None
        if result is None or polynomials.is_long(result):
            known = self._sizes.get((op, *operands))
            return self._opaque(op, a, b, value, operands) if known is None else known
        if not (result and result[0][0]):
            return value
        known = self._sizes.get(result)
        return self._size((op, a, b), value, result) if known is None else known

    def guard(self, op: int, a: Any, b: Any) -> None:
        self._guards.add((op, a, b), self._difference(a, b))

    def proves_equal(self, a: Any, b: Any) -> bool:
        return self._guards.bounds(self._difference(a, b)) == (0, 0)

    def typical(self, size: "Size") -> int:
        return sum(
            math.prod(map(self._typical.__getitem__, monomial), start=coefficient)
            for monomial, coefficient in self._polynomial(size)
        )

    def _argument(self, position: int, value: int, least: int, usual: int) -> int:
        if (size := self._sizes.get(key := (ARGUMENT, position))) is None:
            step = ARGUMENT, position, 0
            size = self._sizes[key] = self._variable(step, value, (least, INT64_MAX), usual)
        return cast(int, size)

    def _opaque(self, op: int, a: Any, b: Any, value: int, operands: tuple[Any, Any]) -> "Size":
        (a_low, a_high), (b_low, b_high) = map(self._guards.bounds, operands)
        compute, low, high = _ON_INTEGERS[op], INT64_MIN, INT64_MAX
        if op != DIVIDE or b_low > 0:  # Then the result is monotonic in each operand.
            corners = [compute(x, y) for x in (a_low, a_high) for y in (b_low, b_high)]
            low, high = max(min(corners), low), min(max(corners), high)
        usual = min(compute(typical(a), typical(b) or current(b)), high)
        size = self._sizes[op, *operands] = self._variable((op, a, b), value, (low, high), usual)
        return size

    def _variable(self, step: Step, value: int, bounds: Bounds, usual: int) -> "Size":
        self._typical[number := len(self._arithmetic)] = usual
        return self._size(step, value, self._guards.declare(number, bounds))

    def _size(self, step: Step, value: int, polynomial: Polynomial) -> "Size":
        size = self._sizes[polynomial] = Size(self, len(self._arithmetic), value, polynomial)
        self._arithmetic.append(step)
        return size

    def _polynomial(self, size: Any) -> Polynomial:
        if type(size) is Size:
            return self._guards.simplified(size.polynomial)
        return polynomials.constant(size)

    def _difference(self, a: Any, b: Any) -> Polynomial:
        return polynomials.subtract(self._polynomial(a), self._polynomial(b))


def _arithmetic(
    op: int, neutral: int | None = None, swapped: bool = False
) -> Callable[["Size", Any], Any]:
    def method(self: "Size", other: Any) -> Any:
        if type(other) is Size:
            key = op, swapped, self.number, other.number, True
        elif other == neutral:
            return self
        else:
            key = op, swapped, self.number, other, False
        tape = self.tape
        if (result := tape.seen.get(key)) is None:
            result = tape.compute(op, other, self) if swapped else tape.compute(op, self, other)
            tape.seen[key] = result
        return result

    return method


def _comparison(
    op: int, opposite: int, compute: Callable[[int, int], bool], swapped: bool = False
) -> Callable[["Size", Any], bool]:
    """`opposite` holds for the operands in the other order whenever `op` doesn't."""

    def method(self: "Size", other: Any) -> bool:
        is_size, tape = type(other) is Size, self.tape
        key = op, swapped, self.number, other.number if is_size else other, is_size
        if (holds := tape.seen.get(key)) is None:
            holds = tape.seen[key] = compute(self.value, given := current(other))
            if INT64_MIN <= given <= INT64_MAX:
                operands = (self, other) if holds != swapped else (other, self)
                tape.guard(op if holds else opposite, *operands)
        return holds

    return method


class Size:
    __slots__ = ("number", "polynomial", "tape", "value")

    def __init__(self, tape: Tape, number: int, value: int, polynomial: Polynomial) -> None:
        self.tape = tape
        self.number = number
        """Of its register."""
        self.value = value
        self.polynomial = polynomial

    __add__ = __radd__ = _arithmetic(ADD, neutral=0)
    __sub__ = _arithmetic(SUBTRACT, neutral=0)
    __rsub__ = _arithmetic(SUBTRACT, swapped=True)
    __mul__ = __rmul__ = _arithmetic(MULTIPLY, neutral=1)
    __floordiv__ = _arithmetic(DIVIDE, neutral=1)
    __rfloordiv__ = _arithmetic(DIVIDE, swapped=True)
    smaller = _arithmetic(MIN)
    larger = _arithmetic(MAX)

    __eq__ = _comparison(EQUAL, UNEQUAL, operator.eq)
    __lt__ = _comparison(LESS, AT_MOST, operator.lt)
    __le__ = _comparison(AT_MOST, LESS, operator.le)
    __gt__ = _comparison(LESS, AT_MOST, operator.gt, swapped=True)
    __ge__ = _comparison(AT_MOST, LESS, operator.ge, swapped=True)

    def __neg__(self) -> Any:
        return self.__rsub__(0)

    def __bool__(self) -> bool:
        return not self.__eq__(0)

    def __index__(self) -> int:
        """The value itself, which ties the executable to it."""
        self.tape.guard(EQUAL, self, self.value)
        return self.value

    def __repr__(self) -> str:
        """For an error's message. That ends the compilation, so it needs no guard."""
        return str(self.value)


def current(size: Any) -> int:
    """Its value in this call, with no guard: for a message, or a choice that changes no result."""
    value: int = size.value if type(size) is Size else size
    return value


def typical(size: Any) -> int:
    """Its value if no dynamic size of an input were small, with no guard: for a choice of speed.

    Small calls lose little by the choice that suits large ones, but not the other way round.
    """
    value: int = size.tape.typical(size) if type(size) is Size else size
    return value


def known_equal(a: Any, b: Any) -> bool:
    """Whether two sizes, or tuples of them, are equal in every call. It adds no guard."""
    if a is b:
        return True
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(known_equal, a, b))
    if type(a) is not Size and type(b) is not Size:
        return bool(a == b)
    tape: Tape = a.tape if type(a) is Size else b.tape
    return current(a) == current(b) and tape.proves_equal(a, b)


def smaller(a: Any, b: Any) -> int:
    """`min`, without a guard."""
    least: int = a.smaller(b) if type(a) is Size else b.smaller(a) if type(b) is Size else min(a, b)
    return least


def larger(a: Any, b: Any) -> int:
    """`max`, without a guard."""
    most: int = a.larger(b) if type(a) is Size else b.larger(a) if type(b) is Size else max(a, b)
    return most
