"""Finds what kind of model a Hugging Face repository has, and loads it with none of its code."""

import pickle
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

import kernelwire as kw
from kernelwire_command.export import sentences, tasks
from kernelwire_command.export.repository import Repository
from kernelwire_command.export.source import Source

_OLDEST_TRANSFORMERS = 5
# By a part of the architecture's name, which also completes that of the class that loads it.
_HEADS = {
    "ForSequenceClassification": ["logits"],
    "ForTokenClassification": ["logits"],
    "ForImageClassification": ["logits"],
    "ForMaskedLM": ["logits"],
    "ForQuestionAnswering": ["start_logits", "end_logits"],
}


def load(model: Path | str, bar: Any = None) -> Source:
    """From a folder, or by its name on the hub. `bar` is the tqdm class for downloads."""
    if int(transformers.__version__.partition(".")[0]) < _OLDEST_TRANSFORMERS:
        raise kw.FailedPrecondition(
            f"transformers is {transformers.__version__}; export needs {_OLDEST_TRANSFORMERS} or "
            "later, so run: pip install --upgrade transformers"
        )
    repository, part = Repository(model, bar), ""
    if modules := repository.read("modules.json"):
        task, part = sentences.task_of(repository, modules[0]), modules[0]["path"]
        if task == "feature-extraction":
            return _embedder(repository, modules)
        if task != "sequence-classification" or modules[1:]:  # Or it is a plain reranker.
            listed = ", ".join(map(sentences.kind_of, modules))
            raise sentences.refusal(repository, f"the task {task} with the modules {listed}")

    config, folder = _config(repository, part), repository.folder / part
    name = next(iter(config.architectures or []), "model of no named architecture")
    if name in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values():
        return tasks.conversation(_model(repository, part, config, "AutoModelForCausalLM"), folder)
    bare = modeling_auto.MODEL_MAPPING_NAMES.get(config.model_type)
    if name == bare or "ForMaskedLM" in name:  # With a modules.json, it would be an embedder.
        repository.require_whole()
    if head := next((each for each in _HEADS if each in name), None):
        loaded = _model(repository, part, config, f"AutoModel{head}")
        return tasks.encoder(loaded, folder, _HEADS[head])
    if name == bare and not (config.is_encoder_decoder or hasattr(config, "vision_config")):
        loaded = _model(repository, part, config, "AutoModel")
        note = "The model has no head, and no modules.json that says how to pool."
        return tasks.encoder(loaded, folder, ["last_hidden_state"])._replace(notes=[note])
    raise kw.InvalidArgument(
        f"{repository} is a {name}; export takes embedders, classifiers, rerankers and causal "
        "language models by name, and others as a .pt2 file from torch.export.save"
    )


def _embedder(repository: Repository, modules: Any) -> Source:
    head, part = sentences.Head(repository, modules[1:]), modules[0]["path"]
    config = _config(repository, part)
    # T5's embedders have only its encoder.
    has_half = config.model_type in ("t5", "mt5", "umt5")
    model = _model(repository, part, config, "AutoModel" + "ForTextEncoding" * has_half)
    source = tasks.encoder(model, repository.folder / part, ["last_hidden_state"], head)
    return source._replace(notes=list(sentences.notes(repository, modules[0])))


def _config(repository: Repository, part: str) -> Any:
    written = repository.read(part, "config.json")
    if repository.read(part, "adapter_config.json"):
        raise kw.InvalidArgument(f"{repository} is a PEFT adapter; merge it into its model first")
    if not written:
        raise kw.InvalidArgument(f"{repository} has no config.json, so it is no transformers model")
    if written.get("quantization_config"):
        raise kw.InvalidArgument(
            f"{repository} is quantized already; export the model that it came from, with --weights"
        )
    if written.get("auto_map") and written.get("model_type") not in transformers.CONFIG_MAPPING:
        raise _own_code(repository)
    config = transformers.AutoConfig.from_pretrained(
        repository.folder / part, trust_remote_code=False
    )
    config._attn_implementation = None  # It could name a kernel to download.
    return config


def _model(repository: Repository, part: str, config: Any, loader: str) -> Any:
    # Language models keep the code of their first release. An encoder's is often another model.
    if loader in getattr(config, "auto_map", {}) and loader != "AutoModelForCausalLM":
        raise _own_code(repository)
    repository.fetch_weights(part)
    try:
        model, report = getattr(transformers, loader).from_pretrained(
            repository.folder / part,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            weights_only=True,
            ignore_mismatched_sizes=True,  # So that the report names them.
            output_loading_info=True,
        )
    except pickle.UnpicklingError:
        raise kw.InvalidArgument(
            f"{repository} has weights that are damaged, or hold Python objects that could run code"
        ) from None
    random = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if loader == "AutoModel":  # Its last hidden state doesn't pass through the pooler.
        random = {name for name in random if not name.startswith("pooler.")}
    if random:
        raise kw.InvalidArgument(
            f"{repository} lacks weights that fit its {type(model).__name__}, so these would be "
            f"random: {', '.join(sorted(random)[:4])}{', ...' * (len(random) > 4)}"
        )
    return model


def _own_code(repository: Repository) -> kw.Error:
    return kw.InvalidArgument(
        f"{repository} needs code from its repository (auto_map), which export never runs; if you "
        "trust it, load the model yourself, and write a .pt2 file with torch.export.save"
    )
