"""Sizes as polynomials, which shows those that are equal however the model spells them.

A variable stands for an input's size, or for a result that is no polynomial, such as `h // 4`.
"""

from collections.abc import Hashable

from kernelwire import polynomials
from kernelwire.polynomials import Polynomial, constant

_EXACT = {"add": polynomials.add, "sub": polynomials.subtract, "mul": polynomials.multiply}


class Algebra:
    def __init__(self) -> None:
        self._variables: dict[Hashable, int] = {}

    def variable(self, *definition: Hashable) -> Polynomial:
        return polynomials.variable(self._variables.setdefault(definition, len(self._variables)))

    def result(self, op: str, *operands: Polynomial) -> Polynomial:
        """It holds wherever no divisor is 0."""
        a, b = operands[0], operands[-1]
        if op in _EXACT:
            result = _EXACT[op](a, b)
        elif op == "neg":
            result = polynomials.subtract((), a)
        elif op == "floordiv" and b:
            result = self._quotient(a, b)
        elif op == "mod" and b:
            result = polynomials.subtract(a, polynomials.multiply(b, self._quotient(a, b)))
        else:
            return self.variable(op, *sorted(operands))
        return self.variable(op, *operands) if polynomials.is_long(result) else result

    def _quotient(self, a: Polynomial, b: Polynomial) -> Polynomial:
        if (exact := polynomials.floor_divide(a, b)) is not None:
            return exact
        # Multiples of a constant come out, so that `h + (4 - h % 4) % 4` is seen to be one of 4.
        divisor, whole = value_of(b), constant(0)
        if divisor is not None:
            whole = tuple((monomial, c // divisor) for monomial, c in a if c % divisor == 0)
        rest = polynomials.subtract(a, polynomials.multiply(whole, b))
        return polynomials.add(whole, self.variable("quotient", rest, b))


def value_of(polynomial: Polynomial) -> int | None:
    """None unless it is a constant."""
    _, base, offset = polynomials.factored(polynomial)
    return None if base else offset
