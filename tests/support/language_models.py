"""Small causal language models with random weights, and what transformers makes of them."""

import torch
import transformers

VOCABULARY = 211
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 96,
    "initializer_range": 0.2,  # With the usual, a model would only repeat its last token.
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def language_model(kind, seed=0, **config):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **_SIZES | config)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@torch.no_grad()
def logits_of(model, ids):
    """After each token."""
    return model(torch.tensor([list(ids)])).logits[0].float().numpy()


def greedy(model, ids, count):
    ids = torch.tensor([list(ids)])
    options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
    tokens = model.generate(ids, attention_mask=torch.ones_like(ids), **options)
    return tokens[0, ids.shape[1] :].tolist()
