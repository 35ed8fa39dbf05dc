"""The models, in PyTorch, as saved functions and in ONNX Runtime."""

import tempfile
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from torch.export import Dim, export

import kernelwire as kw

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).parents[2] / "docs/architecture.md"
IMAGE = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))


def minilm() -> torch.nn.Module:
    return transformers.AutoModel.from_pretrained(MINILM, add_pooling_layer=False)


def smollm() -> torch.nn.Module:
    return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)


def resnet() -> torch.nn.Module:
    return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")


def mobilenet() -> torch.nn.Module:
    """With random weights, and batch norms that have seen the image, so values keep their size."""
    torch.manual_seed(0)
    model = transformers.MobileNetV2ForImageClassification(
        transformers.MobileNetV2Config(num_labels=1000)
    )
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    model.train()(IMAGE)
    return model.eval()


def _export_minilm() -> torch.export.ExportedProgram:
    sizes = {0: Dim("batch"), 1: Dim("tokens", max=512)}
    example = tuple(torch.ones(2, 8, dtype=torch.int64) for _ in range(2))
    return export(minilm(), example, dynamic_shapes=[sizes, sizes])


EXPORTS = {
    "minilm": _export_minilm,
    "resnet": lambda: export(resnet(), (IMAGE,)),
    "mobilenet": lambda: export(mobilenet(), (IMAGE,)),
}


def folder_with(name: str, parent: Path, weights: str | None = None) -> str:
    """A `--functions` folder with that one model, which is exported unless it is there."""
    if not (path := parent / f"{name}-{weights or 'float32'}" / f"{name}.safetensors").exists():
        if name == "chat":
            kw.from_transformers(smollm(), weights).save(path)
        else:
            kw.from_torch(EXPORTS[name](), weights=weights).save(path)
    return str(path.parent)


def tokens(model: str) -> np.ndarray:
    """Of some English, by that model's tokenizer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return np.array(tokenizer(TEXT.read_text("utf-8"), verbose=False).input_ids)


def onnx_minilm(int8: bool = False, threads: int | None = None) -> onnxruntime.InferenceSession:
    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as folder:
        if int8:
            quantize_dynamic(path, path := f"{folder}/int8.onnx", per_channel=True)
        return _session(path, threads)


def onnx_classifier(model: torch.nn.Module) -> onnxruntime.InferenceSession:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/classifier.onnx"
        torch.onnx.export(model, (IMAGE,), path, input_names=["image"], dynamo=False)
        return _session(path)


def _session(path: str, threads: int | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or torch.get_num_threads()
    return onnxruntime.InferenceSession(path, options)
