"""Views of views, and writes through them. The server has no strides of PyTorch's to go by."""

import pytest
import torch
from torch.export import Dim

import kernelwire as kw
from support.models import assert_agrees, exported

pytestmark = pytest.mark.slow

# `x` is [rows, 6, columns].
READS = """
    x.unfold(0, 3, 2).unfold(2, 4, 2).flatten(-2), x.unfold(2, 3, 1).unfold(3, 2, 1)
    x[1:, ::2].unfold(-1, 2, 3), x[:, :1].expand(-1, 4, -1).unfold(1, 2, 1), x.sum().unfold(0, 1, 1)
    x.unfold(1, 3, 1).diagonal(0, 1, 3), x[1:].diagonal(1, 2, 0), x.mT.diagonal(-2).diagonal()
    x[:, 1:, :4].diagonal(7, 1, 2), x.unfold(1, 4, 1).as_strided((3, 4), (5, 2))
    x[0, 0, 2:].as_strided((3, 3), (1, 4)), x[1:, ::2].as_strided((4,), (3,), 1)
    (x.mT * 2)[:, 1:].as_strided((2, 5), (7, 1), 3), x.split(2, 1)[0].as_strided((9,), (4,))
    torch.as_strided_scatter(x.mT * 2, x[0, :2, :3], (2, 3), (9, 2), 4)
"""
WRITES = """
    x.diagonal().zero_(), x.diagonal(1, 2, 0).mul_(3), x[1:, ::2].diagonal(-1, 1, 2).add_(1)
    x[0, :, :6].mT.diagonal()[1:].fill_(7), x.permute(2, 0, 1)[1].neg_(), x.view(-1)[::5].zero_()
    x.unfold(1, 2, 3).add_(5), x.unfold(1, 3, 1)[:, 1:3].zero_(), x.unbind(1)[2].exp_()
    x.as_strided((3, 2), (7, 2), 1).mul_(2), x.chunk(2, 1)[1].narrow(2, 1, 2).sub_(1)
    (x := x[0, :, [0, 1, 4]]).mT[1:].fill_diagonal_(9), x.fill_diagonal_(4)
    (x := x.mT * 2).as_strided((4,), (3,)).zero_(), x.copy_(x + 1).as_strided((4,), (2,))
"""


def evaluated(line, x):
    names = {"x": x.clone()}
    return eval(line, {"torch": torch}, names), names["x"]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("lines", [READS, WRITES], ids=["reads", "writes"])
def test_views(k, lines, dynamic):
    lines = [line.strip() for line in lines.strip().splitlines()]

    def model(x):
        return [evaluated(line, x) for line in lines]

    inputs = [torch.randn(7, 6, 9), torch.randn(8, 6, 11)][: 1 + dynamic]
    sizes = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC} if dynamic else None
    function = exported(model, inputs[0], dynamic_shapes=[sizes])
    for x in inputs:
        for line, ours, theirs in zip(lines, k.run(function, x), model(x), strict=True):
            print(line)
            assert_agrees(ours, theirs)


@pytest.mark.parametrize(
    "line", ["x.unfold(0, 3, 1).add_(1)", "x.as_strided((2, 3), (2, 1)).fill_diagonal_(-1)"]
)
def test_a_write_through_overlapping_windows_is_refused(k, line):
    x = torch.zeros(6)
    with pytest.raises(kw.InvalidArgument, match="a view whose elements overlap"):
        k.run(exported(lambda x: evaluated(line, x), x), x)


def test_memory_beside_an_input_is_not_made_up():
    with pytest.raises(kw.InvalidArgument, match="as_strided of a slice"):
        exported(lambda x: x[1:].as_strided((3,), (1,)), torch.randn(4, 6)[:, :2])
