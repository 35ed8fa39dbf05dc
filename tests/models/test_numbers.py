"""Arithmetic on sizes, on integer inputs and on `item()` is Python's."""

import math
import operator
import random

import pytest
import torch
from torch.export import Dim

import kernelwire as kw
from support.models import assert_agrees, exported

pytestmark = pytest.mark.slow

X = torch.tensor([-2.5, 0.75, 3.0])


def arithmetic(x, n):
    rounded = [each((n - 10) / 4) for each in (math.trunc, math.floor, math.ceil, round)]
    return (
        [*rounded, n / 3, n * 0.1, n % 2.5, -n // 3, (n - 9) % 4, n**2, n * 1000, n > 6],
        [torch.sym_max(1.0, n / 8), torch.sym_min(n, 7)],
        [x.double() * (n / 3), x.long() * (n / 4), x.sum() * (n / 4), x.long() > n / 8],
        [x.half() / (n * 1e3 + 1), (x / 1e3).half().sum() * (n * 1e3), x.int() + n, (x > 0) + n],
        [torch.add(x, x.abs().byte(), alpha=n * 40), torch.where(x > 0, x, n * 2)],
    )


@pytest.mark.parametrize(
    ("number", "make", "sizes"),
    [
        (lambda y: y.shape[0], torch.ones, {0: Dim.AUTO}),
        (lambda y: y, int, Dim.DYNAMIC),
        (lambda y: y.item(), lambda n: torch.tensor(n, dtype=torch.uint8), None),
        (lambda y: y.item(), lambda n: torch.tensor([n / 2], dtype=torch.float16), None),
    ],
    ids=["size", "integer", "uint8", "float16"],
)
def test_numbers(k, number, make, sizes):
    def model(x, y):
        return arithmetic(x, number(y))

    function = exported(model, X, make(20), dynamic_shapes=[None, sizes])
    for n in 1, 7, 12, 200:
        ours, theirs = k.run(function, X, make(n)), model(X, make(n))
        assert [each.item() for each in ours[0]] == theirs[0]
        assert_agrees(ours, theirs)


def test_sizes_that_come_through_floats(k):
    def model(x):
        n = x.shape[0]
        counts = [round(n / 2), math.trunc((n - 8) / 3) + 5, math.trunc((n - 700) * 0.7) + 500]
        for factor in 0.7, 0.8, 1.1, 0.35, 2.3, 0.58:
            counts += [each(n * factor) for each in (math.trunc, math.ceil, round)]
            counts.append(math.floor(n / factor))
        return [x.new_ones(each) for each in counts]

    function = exported(model, torch.ones(20), dynamic_shapes=[{0: Dim.AUTO}])
    assert math.trunc(90 * 0.7) == 62
    for x in map(torch.ones, [*range(6, 200), *range(200, 3000, 10)]):
        assert [*map(len, k.run(function, x))] == [*map(len, model(x))]


def test_a_size_that_hangs_on_two_roundings_is_refused(k):
    def model(x):
        return x.new_ones(math.trunc(x.shape[0] * 0.7 + 1))

    function = exported(model, torch.ones(20), dynamic_shapes=[{0: Dim.AUTO}])
    assert len(k.run(function, torch.ones(33))) == 24
    with pytest.raises(kw.InvalidArgument, match="hangs on their rounding"):
        k.run(function, torch.ones(90))


@pytest.mark.parametrize("seed", range(3))
def test_simplified_sizes_keep_their_values(k, seed):
    def model(x):
        choose, sizes = random.Random(seed).choice, list(x.shape)
        for _ in range(60):
            a, b, constant = choose(sizes), choose(sizes[:6]), choose([-4, -1, 2, 3, 4, 8])
            op = choose([operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
            divides = op in (operator.floordiv, operator.mod)
            sizes.append(op(a, choose([constant, choose(sizes[:2]) if divides else b])))
        return sizes

    function = exported(model, torch.ones(5, 7), dynamic_shapes=[{0: Dim.AUTO, 1: Dim.AUTO}])
    for x in map(torch.ones, [(5, 7), (2, 9), (8, 4), (13, 3), (6, 6)]):
        assert [each.item() for each in k.run(function, x)] == model(x)


def test_a_division_that_is_simplified_away_still_refuses_zero(k):
    def model(x):
        padded = x.shape[0] + -x.shape[0] % 4
        return padded // (padded // 4)

    function = exported(model, torch.ones(5), dynamic_shapes=[{0: Dim("rows")}])
    assert k.run(function, torch.ones(9)) == 4
    with pytest.raises(kw.InvalidArgument, match="divided by zero"):
        k.run(function, torch.ones(0))


def test_a_size_that_passes_through_a_tensor_may_bound_a_slice(k):
    """As in DeBERTa's relative attention."""

    def model(x, table):
        span = torch.tensor(min(x.shape[0], 8))
        return table[8 - span : 8 + span] * 2

    table = torch.randn(16, 3)
    function = exported(model, torch.ones(5), table, dynamic_shapes=[{0: Dim.AUTO}, None])
    for x in map(torch.ones, (2, 5, 11)):
        assert_agrees(k.run(function, x, table), model(x, table))


def test_where_python_or_pytorch_would_raise_the_call_is_refused(k):
    def model(divisor, root, whole, large, fill):
        numbers = 1 / divisor.item(), root.item() ** 0.5, math.floor(whole.item())
        return *numbers, large.item() * 4 % 7, torch.full((1,), fill.item(), dtype=torch.int8)

    good = [torch.tensor(each) for each in (2.0, 4.0, 1.5, 3, 100)]
    function = exported(model, *good)
    assert_agrees(k.run(function, *good), model(*good))
    causes = "divided by 0", "no finite, real", "got NaN", "overflows an int64", "overflows int8"
    for at, (bad, cause) in enumerate(zip((0.0, -1.0, math.nan, 2**61, 200), causes, strict=True)):
        with pytest.raises(kw.InvalidArgument, match=cause):
            k.run(function, *good[:at], torch.tensor(bad), *good[at + 1 :])


def test_alpha_applies_after_promotion(k):
    def model(x, small, half):
        return (
            torch.add(x, small, alpha=200),
            torch.sub(x.long(), small, alpha=3),
            torch.add(x, small > 0, alpha=2),
            torch.add(x, half, alpha=3),
        )

    given = X, torch.tensor([100, 0, 255], dtype=torch.uint8), torch.full((3,), 4e4).half()
    assert_agrees(k.run(exported(model, *given), *given), model(*given))
