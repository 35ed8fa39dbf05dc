"""What a transformers model takes and gives as a function, and the inputs that check it."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.export import Dim

import kernelwire as kw
from kernelwire.exported import converting
from kernelwire_command.export.source import Case, Source

# In the order of transformers' `forward`.
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
# PyTorch's attention takes long, and much memory, beyond this.
_LONGEST_CHECK = 2048
# Heights and widths. They stay dynamic unless the processor or the config gives images one size.
_PHOTOS = (240, 320), (384, 256)
# Quantized weights are judged on what a model was trained for, and not on random tokens.
_PROSE = (
    "The harbour was quiet when the first boats came back. Maria had waited on the pier since "
    "five, with a flask of coffee and a list of orders from three restaurants in Lisbon. Prices "
    "were high that winter, because storms had kept most crews at home. Why did she stay in such "
    "a hard trade? Her answer never changed: it was honest work, and she loved the morning light."
)


class _Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, outputs: Sequence[str], head: Any) -> None:
        super().__init__()
        self.model, self.head, self._outputs = model, head, outputs
        self._takes = inspect.signature(model.forward).parameters

    def run(self, **inputs: Any) -> dict[str, Any]:
        """A tokenizer may give more than its model takes, as DistilBERT's does."""
        options = {key: each for key, each in inputs.items() if key in self._takes}
        if "use_cache" in self._takes:
            options["use_cache"] = False
        results = self.model(**options, return_dict=True)
        return {name: results[name] for name in self._outputs}


class _TextEncoder(_Encoder):
    def forward(
        self, input_ids: Any, attention_mask: Any = None, token_type_ids: Any = None
    ) -> Any:
        named = zip(_TEXT_INPUTS, (input_ids, attention_mask, token_type_ids), strict=True)
        inputs = {name: each for name, each in named if each is not None}
        for each, axis in itertools.product(inputs.values(), (0, 1)):
            torch._check(each.shape[axis] == input_ids.shape[axis])
        results = self.run(**inputs)
        if self.head is None:
            return results
        mask = inputs.get("attention_mask", torch.ones_like(input_ids))
        return {"embeddings": self.head(*results.values(), mask)}


class _ImageEncoder(_Encoder):
    def forward(self, pixel_values: Any) -> Any:
        return self.run(pixel_values=pixel_values)


def encoder(model: Any, folder: Path, outputs: Sequence[str], head: Any = None) -> Source:
    """It gives those `outputs` of the model, or the embeddings that `head` makes of them."""
    if model.main_input_name == "input_ids":
        return _text(_TextEncoder(model, outputs, head).eval(), folder)
    if model.main_input_name == "pixel_values" and head is None:
        return _images(_ImageEncoder(model, outputs, head).eval(), folder)
    raise kw.InvalidArgument(
        f"{type(model).__name__} takes {model.main_input_name}; export takes models of text and "
        "images by name, and others as a .pt2 file from torch.export.save"
    )


def conversation(model: Any, folder: Path) -> Source:
    tokens = _tokens(model, _tokenizer(folder))
    longest = min((_most_tokens(model) or _LONGEST_CHECK) - 1, 300)

    def case(*pieces: int) -> Case:
        ids = np.resize(tokens, sum(pieces))

        # The logits' mean changes no probability, and in GPT-2 it would hide every difference.
        def ours(s: kw.Session, function: kw.Function) -> Any:
            talk = s.conversation(function)
            *_, logits = map(talk.logits, np.split(ids, np.cumsum(pieces)[:-1]))
            return logits - logits.mean()

        def theirs() -> Any:
            logits = model(torch.from_numpy(ids)[None], return_dict=True).logits[0, -1]
            return logits - logits.mean()

        return Case(f"{' + '.join(map(str, pieces))} token{'s' * (len(ids) > 1)}", ours, theirs)

    cases = [case(1), case(longest // 8 + 1, 1), case(longest // 2, longest - longest // 2)]
    note = "Talk to it with s.conversation(NAME).generate(ids)."
    return Source(
        model, lambda weights: kw.from_transformers(model, weights), cases, ["tokens"], [note]
    )


def _text(module: Any, folder: Path) -> Source:
    model, tokenizer = module.model, _tokenizer(folder)
    names = list(_TEXT_INPUTS[:2] if tokenizer is None else tokenizer("a"))
    if others := set(names) - set(_TEXT_INPUTS):
        raise kw.InvalidArgument(f"the tokenizer gives {', '.join(others)}, which export lacks")
    tokens, most = _tokens(model, tokenizer), _most_tokens(model)
    pad, types = (getattr(model.config, key, 0) or 0 for key in ("pad_token_id", "type_vocab_size"))

    def batch(*lengths: int, left: bool = False) -> dict[str, Any]:
        """Each row is another stretch of the tokens, between their first and their last."""
        ids, mask, second = torch.zeros(3, len(lengths), max(lengths), dtype=torch.int64)
        ids += pad
        for row, length in enumerate(lengths):
            middle = np.resize(np.roll(tokens[1:-1], -11 * row), max(length - 2, 0))
            span = row, slice(-length, None) if left else slice(length)
            ids[span], mask[span] = torch.tensor([tokens[0], *middle, tokens[-1]][:length]), 1
            second[span][length // 2 + 1 :] = int(types > 1)
        inputs = zip(_TEXT_INPUTS, (ids, mask, second), strict=True)
        return {name: each.clone() for name, each in inputs if name in names}

    longest = min(most or 512, _LONGEST_CHECK)
    usual = min(longest - 1, 24)
    batches = {
        "1 x 1": batch(1),
        f"1 x {usual // 2}": batch(usual // 2),
        f"5 x {usual}, padded": batch(usual, 2, usual // 2, usual - 1, usual // 3),
        f"2 x {usual}, padded on the left": batch(usual // 2, usual, left=True),
        f"1 x {longest}": batch(longest),
    }
    cases = [_case(label, module, each, label != "1 x 1") for label, each in batches.items()]
    sizes = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC(max=most)}
    return Source(module, _converter(module, batch(usual, 2, 3), sizes), cases, ["batch", "tokens"])


def _images(module: Any, folder: Path) -> Source:
    config, rng = module.model.config, np.random.default_rng(0)
    side, channels = getattr(config, "image_size", None), getattr(config, "num_channels", 3)
    sizes = [np.broadcast_to(side, 2).tolist()] if side else _PHOTOS
    shapes = [(channels, *size) for size in sizes]
    if (folder / "preprocessor_config.json").exists():
        if not transformers.utils.is_vision_available():
            raise kw.FailedPrecondition("an image model needs Pillow; run: pip install pillow")
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        photos = (np.zeros((*size, channels), np.uint8) for size in _PHOTOS)
        shapes = [processor(each, return_tensors="pt").pixel_values.shape[1:] for each in photos]

    def batch(count: int, shape: Sequence[int]) -> dict[str, Any]:
        """Smooth patches of colour."""
        coarse = torch.from_numpy(rng.standard_normal((count, shape[0], 8, 8), np.float32))
        return {"pixel_values": torch.nn.functional.interpolate(coarse, shape[1:], mode="bilinear")}

    cases = [
        _case(" x ".join(map(str, (count, *shape))), module, batch(count, shape))
        for count, shape in ((1, shapes[0]), (3, shapes[-1]))
    ]
    sides = {2: Dim.AUTO, 3: Dim.AUTO} if shapes[0] != shapes[-1] else {}
    convert = _converter(module, batch(2, shapes[0]), {0: Dim.DYNAMIC} | sides)
    return Source(module, convert, cases, ["batch", "height", "width"])


def _converter(
    module: Any, example: dict[str, Any], sizes: Mapping[int, Any]
) -> Callable[[str | None], kw.Function]:
    def convert(weights: str | None) -> kw.Function:
        with converting(type(module.model).__name__, weights), torch.no_grad():
            shapes = dict.fromkeys(example, sizes)
            exported = torch.export.export(module, (), example, dynamic_shapes=shapes, strict=False)
        return kw.from_torch(exported, batch=True, weights=weights)

    return convert


def _case(label: str, module: Any, inputs: Mapping[str, Any], required: bool = True) -> Case:
    return Case(label, lambda s, fn: s.run(fn, **inputs), lambda: module(**inputs), required)


def _tokenizer(folder: Path) -> Any:
    """None if the folder has none. For some models transformers then makes an empty one."""
    try:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception:
        if any(folder.glob("tokenizer*")):
            raise
        return None


def _tokens(model: Any, tokenizer: Any) -> list[int]:
    """Of some prose, or random ones if the tokenizer can't spell it."""
    vocabulary = model.config.get_text_config().vocab_size
    ids: list[int] = [] if tokenizer is None else tokenizer(_PROSE, verbose=False)["input_ids"]
    if len(set(ids)) < 16 or max(ids) >= vocabulary:
        ids = np.random.default_rng(0).integers(vocabulary, size=80).tolist()
    return ids


def _most_tokens(model: Any) -> int | None:
    positions: int = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    for name, module in model.named_modules():
        padding = getattr(module, "padding_idx", None)
        if name.endswith("position_embeddings") and padding is not None:
            positions -= padding + 1  # RoBERTa's positions start after it.
    return positions if positions > 0 else None
