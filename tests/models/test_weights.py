"""`from_torch(weights=)`, against the same model with the values that its weights stand for."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import embedding, linear

import kernelwire as kw
import kernelwire_server
from support.quantized import FORMATS

pytestmark = pytest.mark.slow

FORMAT_2 = Path(__file__).with_name("format-2")
IDS = torch.arange(12).reshape(2, 6) * 80


class Model(nn.Module):
    """It has each kind of product, tied weights, and a table that quantizing would make larger."""

    def __init__(self):
        super().__init__()
        self.words, self.kinds = nn.Embedding(1000, 96), nn.Embedding(1, 96)
        self.up, self.out = nn.Linear(96, 200), nn.Linear(96, 1000, bias=False)
        self.down, self.mix = (nn.Parameter(torch.randn(size, 96) / 10) for size in (200, 96))
        self.bias, self.out.weight = nn.Parameter(torch.randn(96)), self.words.weight

    def forward(self, ids):
        x = self.words(ids) + self.kinds(ids * 0)
        x = torch.addmm(self.bias, self.up(x).relu().flatten(0, 1), self.down).view_as(x)
        return self.out(x @ self.mix)


def exported(model):
    return torch.export.export(model, (IDS,), dynamic_shapes=[{1: torch.export.Dim("tokens")}])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_keeps_its_results_and_shrinks(k, tmp_path, format, dtype):
    torch.manual_seed(0)
    model = Model().to(dtype).eval()
    kw.from_torch(exported(model), batch=True, weights=format).save(tmp_path / "m.safetensors")
    reference, nbytes = copy.deepcopy(model).float().requires_grad_(False), 0
    for matrix in reference.words.weight, reference.up.weight, reference.down.T, reference.mix.T:
        weight = kw.quantize(matrix, format)
        matrix[:], nbytes = torch.from_numpy(np.array(weight)), nbytes + weight.nbytes
    assert 0 < (tmp_path / "m.safetensors").stat().st_size - nbytes < 8000
    for ids in IDS, IDS[:, :1], IDS.repeat(1, 9):
        actual, expected = k.run(kw.load(tmp_path / "m.safetensors"), ids), reference(ids).numpy()
        assert actual.dtype.name == str(dtype).removeprefix("torch.")
        assert np.linalg.norm(actual.astype(np.float32) - expected) < np.linalg.norm(expected) / 60


class Using(nn.Module):
    def __init__(self, use, weight):
        super().__init__()
        self.use, self.w = use, nn.Parameter(weight, requires_grad=False)

    def forward(self, ids):
        return self.use(ids, self.w)


def ones(ids):
    return torch.ones_like(ids)[..., None].expand(-1, -1, 512).float()


@pytest.mark.parametrize(
    ("use", "dtype", "largest", "bytes_per_weight"),
    [
        (lambda ids, w: linear(ones(ids), w.float()), torch.bfloat16, 1, 1.0625),
        (lambda ids, w: linear(ones(ids), torch.cat([w, -w]) + 1), torch.float32, 1, 2.125),
        (lambda ids, w: w[ids] @ w.T, torch.float32, 1, 4),
        (embedding, torch.float16, -65504, 2),
        (embedding, torch.float32, -3e38, 4),
        (embedding, torch.float64, 1, 8),
    ],
)
def test_which_matrices_are_quantized(k, tmp_path, use, dtype, largest, bytes_per_weight):
    torch.manual_seed(0)
    weight = torch.randn(1024, 512).to(dtype)
    weight[:, 1] = largest
    model, path = Using(use, weight).eval(), tmp_path / "m.safetensors"
    kw.from_torch(exported(model), weights="int8").save(path)
    assert 0 < path.stat().st_size - bytes_per_weight * weight.numel() < 4000
    expected = model(IDS).double().numpy()
    assert np.abs(k.run(kw.load(path), IDS) - expected).max() < np.abs(expected).max() / 50


def test_a_bad_weight_or_format_is_named():
    model = Model().eval().requires_grad_(False)
    model.up.weight[3, 4] = torch.inf
    with pytest.raises(kw.InvalidArgument, match=r"^the weight from up\.weight has a NaN or an"):
        kw.from_torch(exported(model), weights="int4")
    with pytest.raises(kw.InvalidArgument, match="weights is 'fp8'"):
        kw.from_torch(exported(model), weights="fp8")


def test_format_2_opens():
    """The file looks rows up in int4, and multiplies them by int8. Both hold these exactly."""
    matrix = np.arange(18 * 40).reshape(18, 40) * 7 % 15 - 7
    matrix[:, ::32] = -8
    with kernelwire_server.serve(functions=FORMAT_2) as server, kw.connect(server.address) as k:
        for function in "scores", kw.load(FORMAT_2 / "scores.safetensors"):
            rows, scores = k.run(function, [17, 2])
            assert rows.tolist() == matrix[[17, 2]].tolist()
            np.testing.assert_allclose(scores, rows @ matrix.T, atol=5)
