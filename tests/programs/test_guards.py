"""A tape that passes its guards gives what Python's ints give, however it was simplified."""

import math
import operator
import random

import pytest

from kernelwire_server.operators import guards, sizes
from kernelwire_server.operators.sizes import Size, Tape, known_equal, larger, smaller

ARITHMETIC = {
    sizes.ADD: operator.add,
    sizes.SUBTRACT: operator.sub,
    sizes.MULTIPLY: operator.mul,
    sizes.DIVIDE: operator.floordiv,
    sizes.MIN: smaller,
    sizes.MAX: larger,
}
GUARDS = {
    guards.EQUAL: operator.eq,
    guards.UNEQUAL: operator.ne,
    guards.LESS: operator.lt,
    guards.AT_MOST: operator.le,
}


def evaluated(steps, arguments):
    """What each size stands for, or None if a guard fails."""
    registers = []

    def value(size):
        return registers[size.number] if type(size) is Size else size

    for op, a, b in steps:
        if op == sizes.ARGUMENT:
            registers.append(arguments[a])
        elif op in GUARDS:
            if not GUARDS[op](value(a), value(b)):
                return None
        elif op == sizes.DIVIDE and value(b) == 0:
            return None
        else:
            registers.append(ARITHMETIC[op](value(a), value(b)))
    return value


def lowering(seed, arguments):
    """Random arithmetic and tests, on sizes or on ints. It gives every outcome."""
    source, numbers, outcomes = random.Random(seed), list(arguments), []
    for _ in range(source.randint(3, 30)):
        a, b = source.choice(numbers), source.choice([*numbers, *numbers, -3, -1, 0, 1, 2, 4])
        a, b = source.sample([a, b], 2)
        kind, compute = source.random(), source.choice(list(ARITHMETIC.values()))
        if kind < 0.02:
            outcomes.append(int(a))
        elif kind < 0.25:
            outcomes.append(source.choice([*GUARDS.values(), operator.gt, operator.ge])(a, b))
        elif compute is not operator.floordiv or b != 0:
            numbers.append(compute(a, b))
        else:
            numbers.append(a)
    return numbers + outcomes


@pytest.mark.parametrize(
    "seeds", [range(600), pytest.param(range(600, 6000), marks=pytest.mark.slow)]
)
def test_random_sizes_agree_with_ints(seeds):
    def random_arguments():
        return [source.randint(0, 4), source.randint(0, 4), source.randint(-3, 3)]

    source, served = random.Random(0), 0
    for seed in seeds:
        tape, first = Tape(), random_arguments()
        symbols = [*map(tape.dimension, (0, 1), first), tape.argument(2, first[2])]
        traced = lowering(seed, symbols)
        equal = [(a, b) for a in traced for b in traced if known_equal(a, b)]
        assert evaluated(tape.steps, first), seed
        for arguments in first, *(random_arguments() for _ in range(40)):
            if value := evaluated(tape.steps, arguments):
                assert list(map(value, traced)) == lowering(seed, arguments), (seed, arguments)
                assert all(value(a) == value(b) for a, b in equal), (seed, arguments)
                served += arguments != first
    assert served > 5 * len(seeds)


def guards_of(tape):
    return [step for step in tape.steps if step[0] in GUARDS]


def test_a_guard_that_others_imply_is_dropped():
    tape = Tape()
    rows, columns, same = map(tape.dimension, range(3), (5, 7, 5))
    assert rows > 0 and columns > 0 and same == rows
    assert rows * columns * 4 // (same * 2) is columns * 2
    assert (rows + 1) * columns - columns == columns * same
    assert smaller(larger(rows - 1, 0), sizes.INT64_MAX) + 1 is rows
    assert rows * columns and rows + columns > 1 and same != -1
    assert len(guards_of(tape)) == 3

    for width in range(1, 100):
        assert rows * columns * width <= 1 << 20
    assert len(guards_of(tape)) == 4
    assert evaluated(tape.steps, [1, (1 << 20) // 99, 1])
    assert not evaluated(tape.steps, [1, (1 << 20) // 99 + 1, 1])


def test_a_product_of_sums_is_not_multiplied_out():
    tape = Tape()
    product = math.prod(tape.dimension(at, 0) + 1 for at in range(14))
    assert len(product.polynomial) <= 8
    assert evaluated(tape.steps, [1] * 14)(product) == 2**14
