"""What the exporter turns into one step, and near misses that it must leave alone."""

import pytest
import torch
from torch.export import Dim
from torch.nn.functional import scaled_dot_product_attention as attention

from support.models import assert_agrees, exported


def norm(x, power=2, dim=-1, eps=1e-5, of=None):
    return x * torch.rsqrt((x if of is None else of).pow(power).mean(dim, keepdim=True) + eps)


def rotated(x, cut=16, dim=-1, other=None):
    return torch.cat([-x[..., cut:], (x if other is None else other)[..., :cut]], dim)


# Each takes [rows, 32, 32] and [32]. The operator shows that the idiom was found.
FOUND = {
    "norm": (lambda x, w: norm(x), "rms_norm"),
    "weighted norm": (lambda x, w: w * norm(x.mT).to(x.dtype), "rms_norm"),
    "norm that is used twice": (lambda x, w: ((y := norm(x)) * (1 + w), y), "rms_norm"),
    "norm times a matrix": (lambda x, w: norm(x) * x[0] * 2.0, "rms_norm"),
    "norm times doubles": (lambda x, w: norm(x) * w.double(), "rms_norm"),
    "rotation": (lambda x, w: rotated(x) * w, "flip"),
    "rotation of a view": (lambda x, w: rotated(x.mT.half()), "flip"),
}
MISSES = {
    "another power": lambda x, w: norm(x, power=4),
    "another axis": lambda x, w: norm(x, dim=1),
    "two axes": lambda x, w: norm(x, dim=(1, 2)),
    "another tensor's norm": lambda x, w: norm(x, of=x + 1),
    "a tensor for eps": lambda x, w: norm(x, eps=w.abs()),
    "halves": lambda x, w: norm(x.half()),
    "an uneven cut": lambda x, w: rotated(x, cut=10),
    "a join along another axis": lambda x, w: rotated(x, dim=1),
    "two tensors": lambda x, w: rotated(x, other=x + 1),
    "the other half negated": lambda x, w: torch.cat([x[..., 16:], -x[..., :16]], -1),
    "steps": lambda x, w: torch.cat([-x[..., 1::2], x[..., ::2]], -1),
    "one head of queries for repeated keys": lambda x, w: attention(
        x[:, None], *[x[:, None, None].expand(-1, 2, 2, -1, -1).flatten(1, 2)] * 2
    ),
    "integers": lambda x, w: rotated((9 * x).long()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FOUND | MISSES)
def test_it_computes_what_the_steps_do(k, name):
    model, operator = FOUND.get(name) or (MISSES[name], None)
    x, w = torch.randn(3, 32, 32), torch.randn(32)
    function = exported(model, x, w, dynamic_shapes=[{0: Dim.AUTO}, None])
    steps = {step.WhichOneof("operator") for step in function.definitions[-1].program.steps}
    assert steps & {"rms_norm", "flip"} == {operator} - {None}
    for rows in x, torch.randn(5, 32, 32):
        assert_agrees(k.run(function, rows, w), model(rows, w), 5e-3 if "hal" in name else 1e-5)
