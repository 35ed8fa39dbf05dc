"""Arithmetic on sizes, on integer inputs and on `item()` is Python's."""

import math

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
        counts = round(n / 2), math.trunc((n - 8) / 3) + 5, math.ceil(n * 0.8), math.trunc(n * 0.7)
        return [x.new_ones(each) for each in counts]

    function = exported(model, torch.ones(20), dynamic_shapes=[{0: Dim.AUTO}])
    for x in map(torch.ones, (4, 5, 7, 33)):
        assert_agrees(k.run(function, x), model(x))
    assert math.trunc(90 * 0.7) == 62
    with pytest.raises(kw.InvalidArgument, match="hangs on their rounding"):
        k.run(function, torch.ones(90))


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
