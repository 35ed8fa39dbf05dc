"""The models, in PyTorch, as saved functions and in ONNX Runtime."""

import tempfile
from pathlib import Path

import huggingface_hub
import onnxruntime
import torch
import transformers
from torch.export import Dim, export
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import kernelwire as kw

CACHE_TOKENS = 1024
IMAGE = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))


def minilm() -> torch.nn.Module:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    return transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)


def smollm() -> torch.nn.Module:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def resnet() -> torch.nn.Module:
    return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")


def _export_minilm() -> torch.export.ExportedProgram:
    sizes = {0: Dim("batch"), 1: Dim("tokens", max=512)}
    example = tuple(torch.ones(2, 8, dtype=torch.int64) for _ in range(2))
    return export(minilm(), example, dynamic_shapes=[sizes, sizes])


def _export_smollm() -> torch.export.ExportedProgram:
    model, tokens = smollm(), Dim("tokens", max=CACHE_TOKENS - 1)
    model.generation_config.update(use_cache=True, cache_implementation="static")
    return export(
        TorchExportableModuleWithStaticCache(model, 1, CACHE_TOKENS),
        (),
        {"input_ids": torch.tensor([[1, 2, 3]]), "cache_position": torch.arange(3)},
        dynamic_shapes=[{1: tokens}, {0: tokens}],
    )


EXPORTS = {
    "minilm": _export_minilm,
    "smollm": _export_smollm,
    "resnet": lambda: export(resnet(), (IMAGE,)),
}


def folder_with(name: str, parent: Path) -> str:
    """A `--functions` folder with that one model, which is exported unless it is there."""
    if not (path := parent / name / f"{name}.safetensors").exists():
        kw.from_torch(EXPORTS[name]()).save(path)
    return str(path.parent)


def onnx_minilm() -> onnxruntime.InferenceSession:
    return _session(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def onnx_resnet(model: torch.nn.Module) -> onnxruntime.InferenceSession:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/resnet.onnx"
        torch.onnx.export(model, (IMAGE,), path, input_names=["image"], dynamo=False)
        return _session(path)


def _session(path: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(path, options)
