"""A batch norm becomes part of the convolution before it, where that changes no result."""

import pytest
import torch
from torch import nn

from support.models import assert_agrees, exported

pytestmark = pytest.mark.slow


def normed(rank, dtype=torch.float32, **options):
    torch.manual_seed(0)
    norm = getattr(nn, f"BatchNorm{rank}d")(16)
    for values in norm.weight, norm.bias, norm.running_mean:
        values.data.normal_()
    norm.running_var.uniform_(0.5, 2)
    return nn.Sequential(getattr(nn, f"Conv{rank}d")(16, 16, 3, **options), norm).to(dtype).eval()


def constants(function):
    return sum(each.array.nbytes for each in function._recorded(1).functions[-1].constants)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("options", [{}, {"bias": False}, {"groups": 16}], ids=str)
def test_it_leaves_only_a_weight_and_a_bias(k, rank, options):
    model, x = normed(rank, **options), torch.randn(2, 16, *[5] * rank)
    function = exported(model, x)
    assert_agrees(k.run(function, x), model(x))
    assert constants(function) == model[0].weight.nbytes + 16 * 4


class Twice(nn.Module):
    def __init__(self, shares_weight):
        super().__init__()
        (self.conv, self.norm), self.shares_weight = normed(2, padding=1), shares_weight

    def forward(self, x):
        y = self.conv(x)
        return self.norm(y), self.conv(-x) if self.shares_weight else y


@pytest.mark.parametrize("shares_weight", [False, True])
def test_a_convolution_with_another_use_stays_as_it_is(k, shares_weight):
    model, x = Twice(shares_weight).eval(), torch.randn(1, 16, 5, 5)
    function = exported(model, x)
    assert_agrees(k.run(function, x), model(x))
    assert constants(function) < 1.1 * model.conv.weight.nbytes
