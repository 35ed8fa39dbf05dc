"""Text generation with distilgpt2. Its attention and key/value cache are on the server."""

import functools
import math
from collections.abc import Iterator

import click
import torch
from transformers import AutoTokenizer, GPT2LMHeadModel

import kernelwire as kw
from common import address_option, check, connect, device_option

MODEL = "distilbert/distilgpt2"


@functools.cache
def attention(layer: int, head_size: int) -> kw.Function:
    """Caches a token's key and value, then attends to every token so far."""
    keys, values, scale = f"keys/{layer}", f"values/{layer}", 1 / math.sqrt(head_size)

    @kw.function  # Compiled once, however long the caches grow.
    def attend(p: kw.Program, query: kw.Traced, key: kw.Traced, value: kw.Traced) -> kw.Traced:
        p.copy_index(keys, key)  # Each cache is [tokens, heads, head size].
        p.copy_index(values, value)
        scores = p.bmm(query[:, None], p[keys].permute(1, 2, 0))
        return p.bmm(p.softmax(scores * scale, -1), p[values].permute(1, 0, 2))

    return attend


def predict(s: kw.Session, model: GPT2LMHeadModel, token: int, position: int) -> int:
    """The likeliest next token. Everything but attention runs here, in PyTorch."""
    gpt = model.transformer
    x = gpt.wte.weight[token] + gpt.wpe.weight[position]
    for layer, block in enumerate(gpt.h):
        qkv = block.attn.c_attn(block.ln_1(x)).reshape(3, model.config.n_head, -1)
        mixed = s.run(attention(layer, qkv.shape[-1]), *qkv)
        x = x + block.attn.c_proj(torch.from_numpy(mixed).flatten())
        x = x + block.mlp(block.ln_2(x))
    return int(model.lm_head(gpt.ln_f(x)).argmax())


@torch.inference_mode()
def generate(
    s: kw.Session, model: GPT2LMHeadModel, prompt: list[int], count: int, device: str
) -> Iterator[int]:
    config = model.config
    row_shape = (config.n_head, config.n_embd // config.n_head)
    for layer in range(config.n_layer):
        for cache in ("keys", "values"):
            s.accumulator(f"{cache}/{layer}", row_shape, "float32", config.n_positions, device)

    *earlier, token = prompt
    for position, known in enumerate(earlier):
        predict(s, model, known, position)
    for position in range(len(earlier), len(earlier) + count):
        token = predict(s, model, token, position)
        yield token
        if token == config.eos_token_id:
            return


@click.command(help=__doc__)
@click.argument("prompt", default="The best way to learn a new language is")
@click.option("--tokens", type=click.IntRange(1), default=30, help="How many to generate.")
@device_option
@address_option
def main(prompt: str, tokens: int, device: str, address: str | None) -> None:
    with connect(address, device) as (k, _), k.session() as s:
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        model = GPT2LMHeadModel.from_pretrained(MODEL)
        start = tokenizer.encode(prompt) or [tokenizer.bos_token_id]
        if len(start) + tokens > model.config.n_positions:
            raise click.UsageError(
                f"the prompt's {len(start)} tokens and {tokens} more are past "
                f"the model's limit of {model.config.n_positions}"
            )

        ours = list(generate(s, model, start, tokens, device))
        print(f"\n{tokenizer.decode(start + ours, skip_special_tokens=True).strip()}\n")

        ids = torch.tensor([start])
        theirs = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=tokens,
            do_sample=False,
            pad_token_id=tokenizer.eos_token_id,
        )
        check(start + ours == theirs[0].tolist(), f"all {len(ours)} tokens equal transformers' own")


if __name__ == "__main__":
    main()
