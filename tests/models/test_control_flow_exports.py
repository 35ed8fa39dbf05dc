"""Exports with `torch.cond`, `scan` and recurrent layers."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops.map import map as torch_map
from torch._higher_order_ops.scan import scan
from torch.export import Dim
from torch.export._patches import (
    register_gru_while_loop_decomposition,
    register_lstm_while_loop_decomposition,
)

import kernelwire as kw
from support.models import Module, assert_agrees, exported, program_of, reloaded
from support.vulkan import require_device

# PyTorch's exports of recurrent layers warn about its own code.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*(flat_weights|is_size|oneDNN)"),
]


def size_of(function, folder):
    function.save(path := folder / "function.safetensors")
    return path.stat().st_size


@pytest.mark.parametrize("seed", range(12))
def test_recurrent_layers(k, seed):
    draw = random.Random(seed)
    flags = {name: draw.random() < 0.5 for name in ("bias", "batch_first", "bidirectional")}
    kind, own = [
        (nn.LSTM, {}),
        (nn.LSTM, {"proj_size": 3}),
        (nn.GRU, {}),
        (nn.RNN, {"nonlinearity": draw.choice(["tanh", "relu"])}),
    ][seed % 4]
    model = kind(6, 5, draw.randint(1, 2), **flags, **own)
    axis, is_batched, has_state = int(not flags["batch_first"]), seed // 4 > 0, seed % 3 == 0

    def inputs(batch):
        x = torch.randn(4, batch, 6).movedim(1, axis) if is_batched else torch.randn(4, 6)
        return (x.contiguous(), model(x * 2)[1]) if has_state else (x.contiguous(),)

    sizes, batch = torch.export.ShapesCollection(), Dim("batch")
    x, *state = torch.utils._pytree.tree_leaves(example := inputs(3))
    for tensor, at in [(x, axis), *((each, 1) for each in state)] if is_batched else ():
        sizes[tensor] = {at: batch}
    function = exported(model, *example, dynamic_shapes=sizes)
    for given in map(inputs, (3, 1, 9)):
        assert_agrees(k.run(function, *given), model(*given))


@pytest.mark.parametrize(
    ("kind", "patch"),
    [
        (nn.LSTM, register_lstm_while_loop_decomposition),
        (nn.GRU, register_gru_while_loop_decomposition),
    ],
)
def test_a_dynamic_length(k, kind, patch):
    model = kind(6, 5, bidirectional=True)
    with patch(), torch.enable_grad():
        program = program_of(model, torch.randn(4, 2, 6), dynamic_shapes=[{0: Dim("frames")}])
    with torch.enable_grad():
        function = kw.from_torch(reloaded(program))
    for x in (torch.randn(frames, 2, 6) for frames in (1, 7, 3000)):
        assert_agrees(k.run(function, x), model(x))


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_quantized_recurrent_weights(k, s, tmp_path, kind, device):
    require_device(k, device)
    model, x = kind(64, 128, 2), torch.randn(5, 2, 64)
    program = program_of(model, x)
    plain, small = kw.from_torch(program), kw.from_torch(program, weights="int8")
    assert size_of(small, tmp_path) < 0.3 * size_of(plain, tmp_path)
    for function, tolerance in (plain, 1e-4), (small, 0.02):
        output, _ = s.run(function, s.put(x, device=device))
        assert_agrees(np.asarray(output), model(x)[0], tolerance)


def test_half_precision_recurrences(k):
    model, x = nn.LSTM(6, 5).bfloat16(), torch.randn(7, 2, 6).bfloat16()
    assert_agrees(k.run(exported(model, x), x), model(x), 0.02)


@pytest.mark.parametrize("strict", [False, True])
def test_cond_on_values_and_on_sizes(k, strict):
    def forward(model, x, ids):
        def known(x):
            inner = torch.cond(x.sum() > 0, lambda: x @ model.weight, lambda: x.cos() * len(ids))
            return inner + model.weight[ids].sum(0), ids // ids.max()

        def unknown(x):
            return x * x.shape[0], ids + torch.tensor([3, -(2**60) - 1])

        y, z = torch.cond((ids.max() < 5) & (ids.max() > 0), known, unknown, (x,))
        return torch.cond(x.shape[0] > 4, lambda: y.sum(0), lambda: y.amax(0)), z

    model, ids = Module(forward, weight=torch.randn(5, 5)), torch.tensor([1, 4])
    sizes = {0: Dim("rows", min=1)}, None
    program = program_of(model, torch.randn(3, 5), ids, dynamic_shapes=sizes, strict=strict)
    function, eager = kw.from_torch(program), program.module()
    for rows in 1, 4, 5, 6:
        for sign, scale in (1, 1), (-1, 1), (1, 0), (1, 9):
            x, given = torch.rand(rows, 5) * sign, ids * scale
            assert_agrees(k.run(function, x, given), eager(x, given))


def test_an_assertion_counts_only_in_the_branch_taken(k):
    def root(x):
        torch._assert_async((x >= 0).all(), "x is negative")
        return x.sqrt()

    function = exported(
        lambda flag, x: torch.cond(flag, root, torch.neg, (x,)), torch.tensor(True), torch.ones(2)
    )
    assert k.run(function, False, [4.0, -9.0]).tolist() == [-4, 9]
    assert k.run(function, True, [4.0, 9.0]).tolist() == [2, 3]
    with pytest.raises(kw.InvalidArgument, match="x is negative"):
        k.run(function, True, [4.0, -9.0])


def test_layers_in_branches_are_folded_and_quantized(k, tmp_path):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.shared, self.own = nn.Linear(256, 256), nn.Linear(256, 256)
            self.block = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2))
            self.block[1].running_mean.normal_()

        def forward(self, x):
            y = self.shared(x)
            return torch.cond(x.sum() > 0, lambda: self.own(self.block(y)), lambda: self.shared(y))

    model, x = Gated().eval(), torch.rand(1, 2, 256)
    program = program_of(model, x)
    plain, small = kw.from_torch(program), kw.from_torch(program, weights="int8")
    assert size_of(plain, tmp_path) < 2.1 * model.own.weight.nbytes
    assert size_of(small, tmp_path) < 0.3 * size_of(plain, tmp_path)
    for given in x, -x:
        assert_agrees(k.run(plain, given), program.module()(given))
        assert_agrees(k.run(small, given), program.module()(given), 0.02)


def test_a_predicate_for_each_row_of_a_map(k):
    def body(row):
        return torch.cond((row > 0).all(), torch.log, torch.neg, (row,))

    function = exported(lambda xs: torch_map(body, xs), xs := torch.randn(20, 2))
    assert_agrees(k.run(function, xs), torch.where((xs > 0).all(1, keepdim=True), xs.log(), -xs))


def test_branches_of_different_shapes_are_refused():
    with pytest.raises(kw.InvalidArgument, match=r"cond \(.*different shapes, \[2\] and \[3\]"):
        exported(lambda x: torch.cond(x[0] > 0, lambda: x[:2] + 1, lambda: x + 1), torch.ones(3))


def test_scan_with_a_cond_and_dynamic_sizes(k):
    def forward(model, xs):
        def step(state, x):
            total, count = state
            total = torch.cond(x.sum() > 0, lambda: total @ model.weight + x, lambda: total * 0.5)
            return (total, count + 1), total * count

        first = torch.zeros_like(xs[:, 0]), torch.zeros(())
        return scan(step, first, xs, dim=1, reverse=True)

    model = Module(forward, weight=torch.randn(5, 5) / 3)
    sizes = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}]
    program = program_of(model, torch.randn(3, 4, 5), dynamic_shapes=sizes)
    function = kw.from_torch(program)
    for xs in torch.randn(3, 4, 5), torch.randn(2, 9, 5):
        assert_agrees(k.run(function, xs), program.module()(xs))
