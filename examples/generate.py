"""Text generation with distilgpt2. The server runs the model, keeps its cache and samples."""

import itertools
from collections.abc import Iterator

import click
import numpy as np
import torch
from transformers import AutoTokenizer, GPT2LMHeadModel, TopPLogitsWarper
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import kernelwire as kw
from common import address_option, check, connect, device_option

MODEL = "distilbert/distilgpt2"


def export(model: GPT2LMHeadModel) -> kw.Function:
    """From some tokens and their positions to logits. Each session gets a key/value cache."""
    model.generation_config.update(use_cache=True, cache_implementation="static")
    cached = TorchExportableModuleWithStaticCache(model, 1, model.config.n_positions)
    count = torch.export.Dim("tokens", max=model.config.n_positions - 1)
    example = {"input_ids": torch.tensor([[1, 2, 3]]), "cache_position": torch.arange(3)}
    return kw.from_torch(
        torch.export.export(cached, (), example, dynamic_shapes=[{1: count}, {0: count}])
    )


@kw.function
def sample(p: kw.Program, logits: kw.Traced, top_p: kw.Traced, seed: kw.Traced) -> kw.Traced:
    """Draws among the likeliest tokens, as many as it takes for their probability to pass top_p."""
    probabilities, tokens = logits.softmax(0).sort(descending=True)
    likelier = probabilities.cumsum(0) - probabilities
    return tokens[probabilities.masked_fill(likelier > top_p, 0).multinomial(1, seed=seed)]


def generate(
    s: kw.Session, model: GPT2LMHeadModel, prompt: list[int], top_p: float, seed: int, device: str
) -> Iterator[tuple[int, torch.Tensor]]:
    """Each new token, with the logits that it was drawn from."""
    predict, config, unseen, end = export(model), model.config, prompt, len(prompt)
    while True:
        inputs = [np.array([unseen]), np.arange(end - len(unseen), end)]
        if device != "cpu":  # A model runs where its inputs are.
            inputs = [s.put(each, device=device) for each in inputs]
        logits = s.run(predict, *inputs)[0, -1]
        token = s.run(sample, logits, top_p, seed * config.n_positions + end).item()
        yield token, torch.from_numpy(logits)
        if token == config.eos_token_id:
            return
        unseen, end = [token], end + 1


@click.command(help=__doc__)
@click.argument("prompt", default="The best way to learn a new language is")
@click.option("--tokens", type=click.IntRange(1), default=30, help="How many to generate.")
@click.option("--top-p", type=click.FloatRange(0, 1), default=0.9, help="0 takes the likeliest.")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="Another gives other text.")
@device_option
@address_option
@torch.no_grad()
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
