"""Fractions of sizes. They stand in for floats, of which the server can't make a size."""

import functools
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

Pair = tuple[Any, Any]
"""Two sizes or ints, of which the second is positive."""

# Sizes times fractions that are no finer than this stay within an int64.
_FINEST = 1 << 20
_FLOAT64_BITS = 53


def nearest(number: float | Fraction) -> Fraction:
    return Fraction(number).limit_denominator(_FINEST)


def computed(apply: Callable[..., Any], op: str, *pairs: Pair) -> Pair | None:
    """None if fractions lack that op."""

    def times(x: Any, y: Any) -> Any:
        return y if _is_one(x) else x if _is_one(y) else apply(operator.mul, x, y)

    def floor(x: Any, y: Any) -> Any:
        return x if _is_one(y) else apply(operator.floordiv, x, y)

    add, sub, neg = (functools.partial(apply, getattr(operator, n)) for n in ("add", "sub", "neg"))
    (a, b), (c, d) = pairs[0], pairs[-1]
    match op:
        case "float":
            return a, b
        case "neg" | "abs":
            return apply(getattr(operator, op), a), b
        case "floor":
            return floor(a, b), 1
        case "ceil":
            return neg(floor(neg(a), b)), 1
        case "trunc":
            return times(_sign(apply, a), floor(apply(abs, a), b)), 1
        case "round":  # A tie goes up only from an odd number.
            odd = apply(operator.mod, floor(a, b), 2)
            return floor(add(add(times(a, 2), sub(b, 1)), odd), times(b, 2)), 1
        case "mul":
            return times(a, c), times(b, d)
        case "truediv":
            return times(times(a, d), _sign(apply, c)), times(b, apply(abs, c))
        case "floordiv":
            return floor(times(a, d), times(b, c)), 1
        case "add" | "sub" | "mod" | "max" | "min":
            function = {"max": max, "min": min}.get(op) or getattr(operator, op)
            return apply(function, times(a, d), times(c, b)), times(b, d)
    return None


def as_rounded(apply: Callable[..., Any], product: Pair, error: Fraction) -> Pair:
    """A fraction that lies on the same side of every half as the float product does.

    `error` is the float factor's, relative to its fraction. It survives the product's rounding if
    it is over half the gap between two floats there. That is why `90 * 0.7` is under 63.
    """
    add, mul, floor = (
        functools.partial(apply, op) for op in (operator.add, operator.mul, operator.floordiv)
    )
    a, b = product
    doubled = mul(apply(abs, a), 2)
    # The gap is in proportion to the power of two below the product, and is narrower just under it.
    halves, power = floor(add(doubled, -(error < 0)), b), 1
    for bits in 16, 8, 4, 2, 1:
        reaches = apply(max, apply(min, floor(halves, mul(power, 2**bits)), 1), 0)
        power = mul(power, add(mul(reaches, 2**bits - 1), 1))
    top, bottom = nearest(abs(error) * 2**_FLOAT64_BITS).as_integer_ratio()
    excess = apply(operator.sub, mul(floor(doubled, b), top), mul(power, bottom))
    survives = apply(max, _sign(apply, excess), 0)
    nudge = mul(mul(survives, _sign(apply, a)), 1 if error > 0 else -1)
    return add(mul(a, 4), nudge), mul(b, 4)


def _sign(apply: Callable[..., Any], x: Any) -> Any:
    return apply(max, apply(min, x, 1), -1)


def _is_one(number: Any) -> bool:
    return type(number) is int and number == 1
