"""Models that torchao or PT2E has quantized keep their size, and give PyTorch's results."""

import pytest

from support.processes import run_script
from support.tools import ROOT

pytestmark = pytest.mark.slow

# In a process of its own, since transformers behaves otherwise once it can import torchao.
SCRIPT = """
    import os, sys
    address, path, torchao = sys.argv[1:]
    sys.path.append(torchao)
    import numpy as np, torch, kernelwire as kw
    from torchao import quantization as ao
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    torch.manual_seed(0)
    x, sizes = torch.randn(20, 256), [{0: torch.export.Dim.AUTO}]
    int4 = {"weight_dtype": torch.int4}

    def by_torchao(model, config):
        ao.quantize_(model, config)
        return model

    def by_pt2e(model, is_dynamic):
        config = x86.get_default_x86_inductor_quantization_config(is_dynamic=is_dynamic)
        module = torch.export.export(model, (x,), dynamic_shapes=sizes).module()
        prepared = prepare_pt2e(module, x86.X86InductorQuantizer().set_global(config))
        prepared(x)
        return convert_pt2e(prepared)

    k = kw.connect(address)
    for quantized, config in [
        (by_torchao, ao.Int8WeightOnlyConfig()),
        (by_torchao, ao.Int8DynamicActivationInt8WeightConfig()),
        (by_torchao, ao.IntxWeightOnlyConfig(**int4, granularity=ao.PerGroup(32))),
        (by_torchao, ao.Int8DynamicActivationIntxWeightConfig(**int4)),
        (by_pt2e, True),
        (by_pt2e, False),
    ]:
        model = quantized(torch.nn.Sequential(torch.nn.Linear(256, 300)).eval(), config)
        kw.from_torch(torch.export.export(model, (x,), dynamic_shapes=sizes)).save(path)
        for rows in x, torch.randn(33, 256) * 3 + 1, torch.zeros(18, 256):
            expected = model(rows).detach()
            np.testing.assert_allclose(k.run(kw.load(path), rows), expected, atol=2e-5)
        if quantized is by_torchao and "Dynamic" not in type(config).__name__:
            again = kw.from_torch(torch.export.export(model, (x,)), weights="int8")
            np.testing.assert_allclose(k.run(again, x), model(x).detach(), atol=0.05)
        print(os.path.getsize(path) / (256 * 300))
"""


def test_they_stay_quantized(server, tmp_path):
    arguments = server.address, tmp_path / "model.safetensors", ROOT / ".venv/torchao"
    bytes_per_weight = list(map(float, run_script(SCRIPT, *arguments, seconds=300)))
    assert len(bytes_per_weight) == 6 and max(bytes_per_weight) < 1.5  # With their scales.
