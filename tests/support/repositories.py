"""Folders such as Hugging Face's, with small random models."""

import json
import os
import string
from pathlib import Path

import torch
import transformers

TEXTS = ["a cat", "the quick brown fox", "", "jumps"]
POSITIONS = 40
_WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
_WORDS += [f"##{letter}" for letter in string.ascii_lowercase]
_SIZES = {
    "vocab_size": len(_WORDS),
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": POSITIONS,
    "initializer_range": 0.2,
    "pad_token_id": 0,
}


class Payload:
    """Unpickling it makes the folder `ran`."""

    def __reduce__(self):
        return os.mkdir, ("ran",)


def tokenizer(**options):
    return transformers.BertTokenizer({word: at for at, word in enumerate(_WORDS)}, **options)


def text_model(architecture, folder="model", dtype=torch.float32, **config):
    """Saves it with a tokenizer, and gives it back in float32."""
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**_SIZES | config)).eval()
    model.to(dtype).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return model.float()


def write(path, **content):
    """Makes a JSON file, or changes its keys."""
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | content))


def list_modules(*modules, package="sentence_transformers.models."):
    """Each is a class's name and its config, and follows the encoder in the folder `model`."""
    listed = [{"path": "", "type": f"{package}Transformer"}]
    for at, (name, config) in enumerate(modules, 1):
        listed.append({"path": str(at), "type": name if "." in name else package + name})
        if config:
            write(f"model/{at}/config.json", **config)
    Path("model/modules.json").write_text(json.dumps(listed))
