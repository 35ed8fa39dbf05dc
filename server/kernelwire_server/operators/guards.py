"""The conditions on run-time sizes under which an executable is right, and what they imply."""

from collections.abc import Hashable
from typing import Any, TypeAlias

from kernelwire.polynomials import (
    Monomial,
    Polynomial,
    Term,
    collected,
    factored,
    variable,
)

# The last of `SizeOp` in `native/runtime/sizes.h`.
EQUAL, UNEQUAL, LESS, AT_MOST = range(7, 11)

Bounds: TypeAlias = tuple[int, int]
"""The least and the greatest value."""

Step: TypeAlias = tuple[int, Any, Any]
"""An op of the tape, and two sizes."""


class Guards:
    """It keeps a guard only if the others don't imply it, as far as bounds can show that."""

    def __init__(self) -> None:
        self.steps: dict[Hashable, Step] = {}
        """By what they limit, so that a tighter guard replaces a looser one."""
        self._bounds: dict[Polynomial, Bounds] = {}
        """Of each variable, and of the base of each guard."""
        self._values: dict[int, int] = {}
        """The variables that can have only one."""
        self._aliases: dict[int, int] = {}
        """The variables that equal an earlier one."""

    def declare(self, number: int, bounds: Bounds) -> Polynomial:
        """A new variable."""
        self._bounds[polynomial := variable(number)] = bounds
        return polynomial

    def add(self, step: Step, difference: Polynomial) -> None:
        """`difference` is the step's first size less its second, and is simplified."""
        scale, base, offset = factored(difference)
        if not base:
            return
        op, (low, high) = step[0], self._bounds_of_base(base)
        key: Hashable
        if op in (LESS, AT_MOST):
            limit = (-offset - (op == LESS)) // abs(scale)
            if (high if scale > 0 else -low) <= limit:
                return
            key, bounds = (base, scale > 0), (low, limit) if scale > 0 else (-limit, high)
        else:
            value, remainder = divmod(-offset, scale)
            if remainder or not low <= value <= high or low == high:
                return
            key, bounds = (base, op, value), (low + (low == value), high - (high == value))
            if op == EQUAL:
                bounds = value, value
                self._learn_equal(base, value)
        self.steps[key], self._bounds[base] = step, bounds

    def simplified(self, polynomial: Polynomial) -> Polynomial:
        """Without the variables that are known to equal a constant or another variable."""
        for monomial, _ in polynomial:
            for number in monomial:
                if number in self._values or number in self._aliases:
                    return collected(map(self._substituted, polynomial))
        return polynomial

    def bounds(self, polynomial: Polynomial) -> Bounds:
        scale, base, offset = factored(polynomial)
        low, high = _product((scale, scale), self._bounds_of_base(base))
        return low + offset, high + offset

    def _bounds_of_base(self, base: Polynomial) -> Bounds:
        low = high = 0
        for monomial, coefficient in base:
            least, most = _product((coefficient, coefficient), self._bounds_of_monomial(monomial))
            low, high = low + least, high + most
        return self._narrowed(base, (low, high))

    def _bounds_of_monomial(self, monomial: Monomial) -> Bounds:
        bounds = self._bounds[variable(monomial[0])]
        if len(monomial) == 1:
            return bounds
        bounds = _product(bounds, self._bounds_of_monomial(monomial[1:]))
        return self._narrowed(((monomial, 1),), bounds)

    def _narrowed(self, base: Polynomial, bounds: Bounds) -> Bounds:
        low, high = self._bounds.get(base, bounds)
        return max(low, bounds[0]), min(high, bounds[1])

    def _learn_equal(self, base: Polynomial, value: int) -> None:
        match base:
            case [((number,), 1)]:
                self._values[number] = value
            case [((later,), 1), ((earlier,), -1)] if value == 0:
                self._aliases[later], kept = earlier, variable(earlier)
                self._bounds[kept] = self._narrowed(variable(later), self._bounds[kept])

    def _substituted(self, term: Term) -> Term:
        monomial, coefficient = term
        factors = []
        for number in map(self._earliest_alias, monomial):
            if number in self._values:
                coefficient *= self._values[number]
            else:
                factors.append(number)
        return tuple(sorted(factors, reverse=True)), coefficient

    def _earliest_alias(self, number: int) -> int:
        aliases = self._aliases
        while (earlier := aliases.get(number)) is not None:
            aliases[number] = aliases.get(earlier, earlier)  # So that no chain stays long.
            number = aliases[number]
        return number


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]
    return min(corners), max(corners)
