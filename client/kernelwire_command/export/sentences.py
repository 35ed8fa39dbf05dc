"""The modules that follow the encoder in a sentence-transformers model's modules.json."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import nn

import kernelwire as kw
from kernelwire_command.export.repository import Repository

# An older config has a flag for each mode, and joins them in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = {
    each.__name__: each
    for each in (nn.Identity, nn.Tanh, nn.Sigmoid, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU)
}
_SETTINGS = "config_sentence_transformers.json"


def _mean(tokens: Any, weights: Any) -> Any:
    return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


# Tokens are [batch, length, width]. The mask is [batch, length, 1], with zeros on either side.
_POOLINGS: dict[str, Callable[[Any, Any], Any]] = {
    "cls": lambda tokens, mask: _mean(tokens, mask * (mask.cumsum(1) == 1)),
    "max": lambda tokens, mask: tokens.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda tokens, mask: _mean(tokens, mask) * mask.sum(1).sqrt(),
    "weightedmean": lambda tokens, mask: _mean(tokens, mask * mask.cumsum(1)),
    "lasttoken": lambda tokens, mask: _mean(tokens, mask * (mask.cumsum(1) == mask.sum(1, True))),
}


class Head(nn.Module):  # type: ignore[misc]
    """From the encoder's tokens to one embedding for each text."""

    def __init__(self, repository: Repository, modules: Sequence[Any]) -> None:
        super().__init__()
        kinds = [kind_of(each) for each in modules]
        for kind in kinds:
            if kind not in ("Pooling", *_LAYERS):
                raise refusal(repository, f"the module {kind}")
        if kinds[:1] != ["Pooling"] or "Pooling" in kinds[1:]:
            raise refusal(repository, f"the order of modules {['Transformer', *kinds]}")
        self._modes = _modes(repository, repository.read(modules[0]["path"], "config.json"))
        self.layers = nn.Sequential(*(_layer(repository, each) for each in modules[1:]))
        self._width = repository.read(_SETTINGS).get("truncate_dim")

    def forward(self, tokens: Any, mask: Any) -> Any:
        mask = mask[..., None].to(tokens.dtype)
        pooled = torch.cat([_POOLINGS[mode](tokens, mask) for mode in self._modes], 1)
        return self.layers(pooled)[:, : self._width]


class _Dense(nn.Module):  # type: ignore[misc]
    def __init__(self, repository: Repository, config: Any) -> None:
        super().__init__()
        name = config.get("activation_function", "torch.nn.Tanh")
        activation = _ACTIVATIONS.get(name.rpartition(".")[2])
        if not (activation and name.startswith("torch.nn.")):
            raise refusal(repository, f"the activation {name}")
        sizes = config["in_features"], config["out_features"]
        self.linear, self.activation = nn.Linear(*sizes, config.get("bias", True)), activation()
        self.residual = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, False)

    def forward(self, x: Any) -> Any:
        y = self.activation(self.linear(x))
        return y if self.residual is None else y + self.residual(x)


class _Normalize(nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return nn.functional.normalize(x)


def _layer_norm(repository: Repository, config: Any) -> Any:
    (layer := nn.Sequential()).add_module("norm", nn.LayerNorm(config["dimension"]))
    return layer


_LAYERS: dict[str, Callable[[Repository, Any], Any]] = {
    "Dense": _Dense,
    "Dropout": lambda *_: nn.Identity(),
    "LayerNorm": _layer_norm,
    "Normalize": lambda *_: _Normalize(),
}


def kind_of(module: Any) -> str:
    """The library has moved its classes between releases. Another's class keeps its whole name."""
    name: str = module["type"]
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def refusal(repository: Repository, what: str) -> kw.Error:
    return kw.InvalidArgument(f"{repository} has {what}, which export doesn't support")


def task_of(repository: Repository, encoder: Any) -> str:
    """What the first module makes of its model, in sentence-transformers' words."""
    if kind_of(encoder) != "Transformer":
        raise refusal(repository, f"the module {kind_of(encoder)}")
    config = _encoder_config(repository, encoder)
    for key in "model_args", "model_kwargs", "config_args", "config_kwargs":
        if config.get(key):
            raise refusal(repository, f"the {key} {config[key]}")
    task: str = config.get("transformer_task", "feature-extraction")
    output = config.get("modality_config", {}).get("text", {}).get("method_output_name")
    if (
        task == "feature-extraction"
        and "modality_config" in config
        and output != "last_hidden_state"
    ):
        raise refusal(repository, f"the modality_config {config['modality_config']}")
    return task


def notes(repository: Repository, encoder: Any) -> Iterator[str]:
    """What sentence-transformers does to a text before the model gets it."""
    config, settings = _encoder_config(repository, encoder), repository.read(_SETTINGS)
    if length := config.get("max_seq_length"):
        yield f"sentence-transformers tokenizes with truncation=True, max_length={length}."
    if config.get("do_lower_case"):
        yield "sentence-transformers puts texts in lower case first."
    for name, prompt in settings.get("prompts", {}).items():
        if prompt:
            default = ", its default," * (name == settings.get("default_prompt_name"))
            yield f"The model's prompt {name!r}{default} puts {prompt!r} before a text."


def _encoder_config(repository: Repository, encoder: Any) -> Any:
    """Early releases named the file after the architecture."""
    found = sorted((repository.folder / encoder["path"]).glob("sentence_*_config.json"))
    return repository.read(encoder["path"], found[0].name) if found else {}


def _modes(repository: Repository, config: Any) -> list[str]:
    if not config:
        raise kw.DataLoss(f"{repository} lacks the config.json of its Pooling module")
    if not config.get("include_prompt", True):  # The inputs don't say where a prompt ends.
        raise refusal(repository, "a pooling that leaves out the prompt (include_prompt)")
    flagged = [key for key in config if key.startswith("pooling_mode_") and config[key]]
    modes = config.get("pooling_mode") or [
        *(mode for key, mode in _POOLING_FLAGS.items() if key in flagged),
        *(key for key in flagged if key not in _POOLING_FLAGS),
    ]
    modes = [modes] if isinstance(modes, str) else modes or ["mean"]
    for mode in modes:
        if mode not in _POOLINGS:
            raise refusal(repository, f"the pooling mode {mode}")
    return modes


def _layer(repository: Repository, module: Any) -> Any:
    config = repository.read(module["path"], "config.json")
    for key in "module_input_name", "module_output_name":
        if config.get(key) not in (None, "sentence_embedding"):
            raise refusal(repository, f"a {kind_of(module)} module on {config[key]}")
    layer = _LAYERS[kind_of(module)](repository, config)
    if layer.state_dict():
        repository.fetch_weights(module["path"])
        file = repository.folder / module["path"] / "model.safetensors"
        layer.load_state_dict(
            safetensors.torch.load_file(file)
            if file.exists()
            else torch.load(file.with_name("pytorch_model.bin"), "cpu", weights_only=True)
        )
    return layer
