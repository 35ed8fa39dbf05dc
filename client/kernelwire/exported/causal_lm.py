"""A transformers causal language model as a function from new ids to the next token's logits.

The model is exported with a cache of ours, whose one operator becomes an append to an accumulator.
"""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from transformers import cache_utils

from kernelwire import wire
from kernelwire.dtypes import FLOAT32, INT64
from kernelwire.errors import InvalidArgument
from kernelwire.exported.aten import entry_for
from kernelwire.exported.model import Model, recorded
from kernelwire.exported.symbolic.sizes import Known
from kernelwire.tracing.function import Recorded
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced
from kernelwire.v1.signature_pb2 import Dimension, FunctionInfo
from kernelwire.wire.functions import IDS, TOKENS, WRITER

_PLAIN_LAYERS = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
# Of the examples. An export would take a size of 0 or 1 for a constant.
_PAST, _NEW = 2, 3
_ROUNDING = 1e-4
_LIBRARY = torch.library.Library("kernelwire", "FRAGMENT")
_LIBRARY.define("append(str name, Tensor rows, SymInt past) -> Tensor")


@torch.library.register_fake("kernelwire::append", lib=_LIBRARY)  # type: ignore[untyped-decorator]
def _(name: str, rows: torch.Tensor, past: int) -> torch.Tensor:
    """The accumulator's `past` rows, and then these."""
    return rows.new_empty((past + rows.shape[0], *rows.shape[1:]))


@entry_for("kernelwire.append")
def _extend(p: Program, name: str, rows: Known, past: int) -> Traced:
    p.extend(name, rows)
    return p[name]


class _Layer(cache_utils.DynamicLayer):  # type: ignore[misc]
    """One with a sliding window keeps all its rows too, for `truncate`. Its mask hides the old."""

    def __init__(self, number: int, past: int, is_sliding: bool) -> None:
        super().__init__()
        self._number, self._length, self.is_sliding = number, past, is_sliding

    def get_seq_length(self) -> int:
        return self._length

    def update(self, keys: Any, values: Any, *rest: Any, **named: Any) -> tuple[Any, Any]:
        self.keys, self.values = (
            torch.ops.kernelwire.append(name, rows.movedim(-2, 0), self._length).movedim(0, -2)
            for name, rows in zip(_cache_names(self._number), (keys, values), strict=True)
        )
        self._length, self.is_initialized = self._length + keys.shape[-2], True
        return self.keys, self.values


class _Step(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._takes = inspect.signature(model.forward).parameters
        self.sliding: list[bool] = []

    def forward(self, ids: Any, past: Any) -> Any:
        """Only the length of `past` counts."""
        layers = [_Layer(at, past.shape[0], slides) for at, slides in enumerate(self.sliding)]
        return self.logits(ids, cache_utils.Cache(layers=layers))

    def logits(self, ids: Any, cache: Any) -> Any:
        options = {"cache" if "cache" in self._takes else "past_key_values": cache}
        if "logits_to_keep" in self._takes:
            options["logits_to_keep"] = 1
        output = self.model(input_ids=ids[None], use_cache=True, return_dict=True, **options)
        return output.logits[0, -1].float()


def translate(model: Any, weights: str | None) -> Recorded:
    config, step = model.config.get_text_config(decoder=True), _Step(model)
    with _evaluating(model), torch.no_grad():
        caches, vocabulary = _probe(step)
        examples = tuple(
            torch.zeros(count, dtype=torch.int64, device=model.device) for count in (_NEW, _PAST)
        )
        sizes = [{0: torch.export.Dim.DYNAMIC}] * 2
        try:
            exported = torch.export.export(step, examples, dynamic_shapes=sizes, strict=False)
        except GuardOnDataDependentSymNode as error:
            raise InvalidArgument(
                f"which steps {type(model).__name__} takes depends on its input's values, as with "
                "the rope types 'dynamic' and 'longrope', so it can't be exported"
            ) from error
    # Errors in the last product go straight into the logits, so it keeps 8 bits.
    head = model.get_output_embeddings()
    body = Model(exported, weights, fine=[head.weight] if head else [])
    context = getattr(config, "max_position_embeddings", None)

    def steps(p: Program, ids: Traced) -> Any:
        tokens = p._write("state", TOKENS, {"initial": np.empty(0, INT64), "beside[0]": ids}, 1)
        p._write("state", WRITER, {"initial": np.zeros(1, INT64)}, 1)
        held = [
            p._write("state", name, {"initial": empty, "beside[0]": tokens}, 1)
            for name, empty in caches.items()
        ]
        message = f"ids has a token outside the model's vocabulary, which is 0 to {vocabulary - 1}"
        p._require((ids >= 0) & (ids < vocabulary), message)
        p.extend(TOKENS, ids)
        tokens, past = p[TOKENS], held[0].shape[0]
        if context:
            message = f"the conversation would be past the model's context of {context} tokens"
            p._require(tokens.shape[0] <= context, message)
        new = tokens.shape[0] - past
        p._require(new > 0, "ids is empty, and the model has taken in every token already")
        # With no token the steps wouldn't compile, and so never get as far as that refusal.
        padding: list[Any] = [0, p.maximum(1 - new, 0)]
        return body.run(p, p.pad(tokens[past:], padding), tokens[:past])

    size = Dimension(min=0, max=context or None, symbol="count")
    info = FunctionInfo(inputs=[{"name": IDS, "dtype": wire.dtype_number(INT64), "shape": [size]}])
    info.output_tensors.add(
        dtype=wire.dtype_number(FLOAT32), shape=[Dimension(min=vocabulary, max=vocabulary)]
    )
    return recorded(steps, info)


def _probe(step: _Step) -> tuple[dict[str, Any], int]:
    """Runs the model as transformers does. Gives each cache with no rows, and the vocabulary."""
    model, cache = step.model, cache_utils.DynamicCache(config=step.model.config)
    kind = type(model).__name__
    if model.config.is_encoder_decoder or not model.can_generate():
        raise InvalidArgument(
            f"{kind} is no causal language model; load it with AutoModelForCausalLM"
        )
    if others := {type(each).__name__ for each in cache.layers if type(each) not in _PLAIN_LAYERS}:
        raise InvalidArgument(
            f"{kind} keeps state that is not a key and a value for each token "
            f"({', '.join(sorted(others))}), so it can't be truncated"
        )
    logits = step.logits(torch.zeros(_NEW, dtype=torch.int64, device=model.device), cache)
    caches = {}
    for number, layer in enumerate(cache.layers):
        if layer.get_seq_length() not in (0, _NEW):
            raise InvalidArgument(f"{kind} doesn't cache one key and value for each token")
        for name, rows in zip(_cache_names(number), (layer.keys, layer.values), strict=True):
            if layer.get_seq_length():
                caches[name] = rows.movedim(-2, 0)[:0].cpu()
    if not caches:
        raise InvalidArgument(f"{kind} doesn't keep its keys and values in a transformers Cache")
    one, other = (model(torch.tensor([[0, n]], device=model.device)).logits[0, 0] for n in (1, 2))
    if (one - other).abs().max() > _ROUNDING * one.abs().max():
        raise InvalidArgument(f"{kind} is not causal: a token's logits depend on the later ones")
    step.sliding = cache.is_sliding
    return caches, len(logits)


def _cache_names(layer: int) -> tuple[str, str]:
    return f"keys.{layer}", f"values.{layer}"


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
