"""Polynomials with integer coefficients, in one form each, so that equal ones compare equal."""

import math
from collections.abc import Iterable
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
"""The numbers of the variables that it multiplies, from the highest down."""

Term: TypeAlias = tuple[Monomial, int]

Polynomial: TypeAlias = tuple[Term, ...]
"""From the highest monomial down, so a constant comes last. No coefficient is 0."""

_MOST_TERMS = _HIGHEST_DEGREE = 8


def constant(value: int) -> Polynomial:
    return (((), value),) if value else ()


def variable(number: int) -> Polynomial:
    return (((number,), 1),)


def is_long(a: Polynomial) -> bool:
    """Such a one should become a variable, so that each step stays cheap."""
    return len(a) > _MOST_TERMS or any(len(monomial) > _HIGHEST_DEGREE for monomial, _ in a)


def collected(terms: Iterable[Term]) -> Polynomial:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    return tuple(sorted([term for term in sums.items() if term[1]], reverse=True))


def add(a: Polynomial, b: Polynomial) -> Polynomial:
    return collected(a + b)


def subtract(a: Polynomial, b: Polynomial) -> Polynomial:
    return collected([*a, *[(monomial, -coefficient) for monomial, coefficient in b]])


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    return collected([(tuple(sorted(m + n, reverse=True)), c * d) for m, c in a for n, d in b])


def floor_divide(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """None unless long division finds a quotient that holds for all values but those of `b` = 0."""
    leading, divisor = b[0]
    quotient: list[Term] = []
    for _ in range(len(a)):
        if not a:
            break
        monomial, coefficient = a[0]
        if not (monomial or leading):  # Only constants are left, and they may leave a remainder.
            return (*quotient, *constant(coefficient // divisor))
        factors = list(monomial)
        for each in leading:
            if each not in factors:
                return None
            factors.remove(each)
        if coefficient % divisor:
            return None
        quotient.append(term := (tuple(factors), coefficient // divisor))
        a = subtract(a, multiply((term,), b))
    return None if a else tuple(quotient)


def factored(a: Polynomial) -> tuple[int, Polynomial, int]:
    """`a` as `scale * base + offset`. All that differ only in those numbers have one base."""
    offset = 0
    if a and not a[-1][0]:
        a, offset = a[:-1], a[-1][1]
    if not a:
        return 1, (), offset
    scale = math.gcd(*[coefficient for _, coefficient in a]) * (1 if a[0][1] > 0 else -1)
    return scale, tuple([(monomial, each // scale) for monomial, each in a]), offset
