"""Text generation with distilgpt2. The server attends, keeps the key/value cache and samples."""

import functools
import itertools
from collections.abc import Iterator

import click
import torch
from transformers import AutoTokenizer, GPT2LMHeadModel, TopPLogitsWarper

import kernelwire as kw
from common import address_option, check, connect, device_option

MODEL = "distilbert/distilgpt2"


@functools.cache
def attention(layer: int) -> kw.Function:
    """Caches a token's key and value, then attends to every token so far."""
    keys, values = f"keys/{layer}", f"values/{layer}"

    @kw.function  # Compiled once, however long the caches grow.
    def attend(p: kw.Program, query: kw.Traced, key: kw.Traced, value: kw.Traced) -> kw.Traced:
        p.copy_index(keys, key)  # Each cache is [tokens, heads, head size].
        p.copy_index(values, value)
        cached = (p[name].transpose(0, 1) for name in (keys, values))
        return p.scaled_dot_product_attention(query[:, None], *cached)

    return attend


@kw.function
def sample(p: kw.Program, logits: kw.Traced, top_p: kw.Traced, seed: kw.Traced) -> kw.Traced:
    """Draws among the likeliest tokens, as many as it takes for their probability to pass top_p."""
    probabilities, tokens = logits.softmax(0).sort(descending=True)
    likelier = probabilities.cumsum(0) - probabilities
    return tokens[probabilities.masked_fill(likelier > top_p, 0).multinomial(1, seed=seed)]


def predict(s: kw.Session, model: GPT2LMHeadModel, token: int, position: int) -> torch.Tensor:
    """The next token's logits. Everything but attention runs here, in PyTorch."""
    gpt = model.transformer
    x = gpt.wte.weight[token] + gpt.wpe.weight[position]
    for layer, block in enumerate(gpt.h):
        qkv = block.attn.c_attn(block.ln_1(x)).reshape(3, model.config.n_head, -1)
        mixed = s.run(attention(layer), *qkv)
        x = x + block.attn.c_proj(torch.from_numpy(mixed).flatten())
        x = x + block.mlp(block.ln_2(x))
    return model.lm_head(gpt.ln_f(x))


def generate(
    s: kw.Session, model: GPT2LMHeadModel, prompt: list[int], top_p: float, seed: int, device: str
) -> Iterator[tuple[int, torch.Tensor]]:
    """Each new token, with the logits that it was drawn from."""
    config = model.config
    row_shape = (config.n_head, config.n_embd // config.n_head)
    for layer in range(config.n_layer):
        for cache in ("keys", "values"):
            s.accumulator(f"{cache}/{layer}", row_shape, "float32", config.n_positions, device)

    *earlier, token = prompt
    for position, known in enumerate(earlier):
        predict(s, model, known, position)
    for position in itertools.count(len(earlier)):
        logits = predict(s, model, token, position)
        token = s.run(sample, logits, top_p, seed * config.n_positions + position).item()
        yield token, logits
        if token == config.eos_token_id:
            return


@click.command(help=__doc__)
@click.argument("prompt", default="The best way to learn a new language is")
@click.option("--tokens", type=click.IntRange(1), default=30, help="How many to generate.")
@click.option("--top-p", type=click.FloatRange(0, 1), default=0.9, help="0 takes the likeliest.")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="Another gives other text.")
@device_option
@address_option
@torch.inference_mode()
def main(
    prompt: str, tokens: int, top_p: float, seed: int, device: str, address: str | None
) -> None:
    with connect(address, device) as (k, _), k.session() as s:
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        model = GPT2LMHeadModel.from_pretrained(MODEL)
        start = tokenizer.encode(prompt) or [tokenizer.bos_token_id]
        if len(start) + tokens > model.config.n_positions:
            raise click.UsageError(
                f"the prompt's {len(start)} tokens and {tokens} more are past "
                f"the model's limit of {model.config.n_positions}"
            )

        steps = itertools.islice(generate(s, model, start, top_p, seed, device), tokens)
        ours, logits = map(list, zip(*steps, strict=True))
        print(f"\n{tokenizer.decode(start + ours, skip_special_tokens=True).strip()}\n")

        ids = torch.tensor([start + ours[:-1]])
        theirs = model(ids).logits[0, -len(ours) :]
        check(
            torch.allclose(torch.stack(logits), theirs, rtol=0, atol=0.01),
            f"all {len(ours)} tokens' logits equal transformers' own",
        )
        # A little wider, since rounding decides a token at the very edge.
        allowed = TopPLogitsWarper(min(top_p + 1e-3, 1))(ids, theirs).isfinite()
        check(
            bool(allowed[range(len(ours)), ours].all()),
            f"each token is one that transformers allows at top-p {top_p}",
        )


if __name__ == "__main__":
    main()
