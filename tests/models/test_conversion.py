"""What `from_torch` keeps out of a function, and how it says so."""

import pytest
import torch
from torch import nn
from torch.nn import functional as f

import kernelwire as kw
from support.models import Module, assert_agrees, exported, program_of

pytestmark = pytest.mark.slow

X = torch.linspace(-1, 1, 24).view(3, 2, 4)


class Attention(nn.Module):
    def forward(self, x):
        return f.scaled_dot_product_attention(x, x, x, dropout_p=0.1 * self.training)


class WithGradients(nn.Dropout):
    def forward(self, x):
        with torch.enable_grad():
            return super().forward(x)


class DropPath(nn.Module):
    def forward(self, x):
        return x * (torch.rand(len(x), 1, 1) + 0.9).floor() / 0.9 if self.training else x


class StochasticDepth(nn.Module):
    def forward(self, x):
        return x * x.new_empty(len(x), 1, 1).bernoulli_(0.9) if self.training else x


@pytest.mark.parametrize(
    "layer",
    [
        *(nn.Dropout(inplace=True), nn.Dropout1d(), nn.AlphaDropout(), nn.RReLU()),
        *(nn.BatchNorm1d(2), nn.InstanceNorm1d(2, track_running_stats=True)),
        *(nn.GRU(4, 4, 2, dropout=0.1), Attention(), WithGradients()),
        *(DropPath(), StochasticDepth()),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_training_mode_is_refused(layer):
    with pytest.raises(kw.InvalidArgument, match=r"training mode.*model\.eval\(\)"):
        kw.from_torch(torch.export.export(layer, (X.clone(),)))


def test_training_mode_is_refused_after_a_decomposition():
    with pytest.raises(kw.InvalidArgument, match=r"model\.eval\(\)"):
        kw.from_torch(torch.export.export(nn.Dropout1d(), (X,)).run_decompositions())


def test_layers_that_eval_would_not_change_run(k):
    norms = nn.BatchNorm1d(2, track_running_stats=False), nn.InstanceNorm1d(2)
    model = nn.Sequential(nn.RReLU().eval(), nn.Dropout(0), *norms)
    assert_agrees(k.run(kw.from_torch(torch.export.export(model, (X,))), X), model(X))


def test_uninitialised_memory_becomes_zeros(k):
    def model(module, x):
        return [
            x + each.flatten()
            for each in (
                torch.empty(64),
                torch.empty_like(module.weight),
                module.weight.new_empty(64),
                torch.empty_permuted((8, 8), (1, 0)),
                torch.empty_strided((32,), (3,)).as_strided((64,), (1,)).neg(),
            )
        ]

    program = program_of(Module(model, weight=torch.ones(64)), x := torch.ones(64))
    torch.use_deterministic_algorithms(True)  # It fills new memory with NaN.
    try:
        function = kw.from_torch(program)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_agrees(k.run(function, x), [x] * 5)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda m, x: x.sum() + m.part.as_strided((6,), (1,), 0), "as_strided of a slice"),
        (lambda m, x: x.sum() + torch.ones(2).resize_(9), "resize_"),
        (lambda m, x: x.clone().index_put_((x < 0,), x[x < 0] * 2), r"use torch\.where"),
        (lambda m, x: torch.polar(x, x).real, "complex"),
    ],
)
def test_a_refusal_names_its_cause(forward, cause):
    program = program_of(Module(forward, part=torch.ones(9)[2:4]), X)
    with pytest.raises(kw.InvalidArgument, match=cause):
        kw.from_torch(program)


def test_an_error_inside_pytorch_becomes_a_refusal():
    model = Module(lambda m, x: x @ torch.linalg.cholesky(m.weight), weight=torch.eye(4))
    program = program_of(model, X)
    program.state_dict["weight"] = torch.ones(3)
    with pytest.raises(kw.InvalidArgument, match=r"can't be converted \(\w+Error: "):
        kw.from_torch(program)


def test_buffers_may_share_memory_unless_they_overlap(s):
    def forward(model, x):
        return model.first.add_(x) + model.second

    def model_of(first, second):
        whole = torch.arange(4.0)
        return Module(forward, first=whole[first], second=whole[second])

    x, model = torch.ones(2), model_of(slice(0, 4, 2), slice(1, 4, 2))
    function = exported(model, x)
    for _ in range(2):
        assert_agrees(s.run(function, x), model(x))
    with pytest.raises(kw.InvalidArgument, match="changes first, which overlaps second"):
        exported(model_of(slice(2), slice(1, 3)), x)


def test_an_older_torch_is_told_the_version(monkeypatch):
    program = program_of(nn.ReLU(), X)
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    with pytest.raises(kw.InvalidArgument, match=r"PyTorch is 2\.9\.1\+cpu.* needs 2\.13"):
        kw.from_torch(program)
