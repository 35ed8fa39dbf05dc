"""llama.cpp through its C API, on a file that is written from a transformers Llama."""

import ctypes
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as llama
import numpy as np
import torch

FORMATS = {None: "float32", "int8": "Q8_0", "int4": "Q4_0"}
"""By our `weights`."""
TOKENS_EACH = 512
_SILENCE = llama.llama_log_callback(lambda *message: None)


def file_of(model: Any, weights: str | None, folder: Path) -> Path:
    llama.llama_log_set(_SILENCE, None)
    if not (plain := folder / "float32.gguf").exists():
        _write(model, plain)
    if not (path := folder / f"{FORMATS[weights]}.gguf").exists():
        options = llama.llama_model_quantize_default_params()
        options.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{FORMATS[weights]}")
        assert not llama.llama_model_quantize(bytes(plain), bytes(path), ctypes.byref(options))
    return path


class Peer:
    """With its default caches, of float16."""

    def __init__(self, path: Path, conversations: int, flash_attention: bool) -> None:
        self._model = llama.llama_model_load_from_file(
            bytes(path), llama.llama_model_default_params()
        )
        options = llama.llama_context_default_params()
        options.n_seq_max, options.n_ctx = conversations, conversations * TOKENS_EACH
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.flash_attn_type = int(flash_attention)
        self._context = llama.llama_init_from_model(self._model, options)
        self._batch = llama.llama_batch_init(TOKENS_EACH, 0, 1)
        self._vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self._model))

    def close(self) -> None:
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._context)
        llama.llama_model_free(self._model)

    def truncate(self, conversation: int, length: int) -> None:
        llama.llama_memory_seq_rm(llama.llama_get_memory(self._context), conversation, length, -1)

    def logits(self, conversation: int, ids: Sequence[int], every: bool = False) -> np.ndarray:
        """After the last id of a new conversation, or after every one."""
        last = len(ids) - 1
        return self._decode(
            [(conversation, at, ids[at], every or at == last) for at in range(last + 1)]
        )

    def generate(self, tokens: Sequence[int], start: int, count: int) -> list[list[int]]:
        """Greedily, with one pass for all the conversations. Each goes on from one of `tokens`."""
        turns = []
        for position in range(start, start + count):
            rows = [(at, position, token, True) for at, token in enumerate(tokens)]
            turns.append(tokens := self._decode(rows).argmax(-1).tolist())
        return list(map(list, zip(*turns, strict=True)))

    def _decode(self, rows: Sequence[tuple[int, int, int, bool]]) -> np.ndarray:
        batch = self._batch
        batch.n_tokens = len(rows)
        for at, (conversation, position, token, is_wanted) in enumerate(rows):
            batch.token[at], batch.pos[at], batch.logits[at] = token, position, is_wanted
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, conversation
        assert not llama.llama_decode(self._context, batch)
        shape = sum(row[-1] for row in rows), self._vocabulary
        return np.ctypeslib.as_array(llama.llama_get_logits(self._context), shape)


def _write(model: Any, path: Path) -> None:
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        for count in itertools.compress(heads.values(), [each in name for each in heads]):
            # llama.cpp rotates neighbours, where transformers rotates the halves of a head.
            weight = weight.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, [".weight"]), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
