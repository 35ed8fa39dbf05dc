"""A chat with SmolLM2. The server keeps the conversation, and streams each reply.

It takes the MESSAGES, or else asks for them.
"""

import itertools
import operator
import sys
from collections.abc import Iterator

import click
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import kernelwire as kw
from common import address_option, check, connect, device_option

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# By weights: the KL divergence from transformers' float32 that the check allows.
MOST_DIVERGENCE = {"float32": 1e-4, "int8": 0.1, "int4": 2}


def export(model: torch.nn.Module, weights: str) -> kw.Function:
    print("Converting the model, which takes half a minute...", file=sys.stderr)
    return kw.from_transformers(model, weights=None if weights == "float32" else weights)


def typed() -> Iterator[str]:
    while print("> ", end="", flush=True) or (line := sys.stdin.readline()):
        if line.strip():
            yield line.strip()


@click.command(help=__doc__)
@click.argument("messages", nargs=-1)
@click.option("--weights", type=click.Choice(list(MOST_DIVERGENCE)), default="int8")
@click.option("--tokens", type=click.IntRange(1), default=200, help="The most in one reply.")
@click.option("--temperature", type=click.FloatRange(0), default=0.0, help="0 takes the likeliest.")
@device_option
@address_option
@torch.no_grad()
def main(
    messages: tuple[str, ...],
    weights: str,
    tokens: int,
    temperature: float,
    device: str,
    address: str | None,
) -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    with connect(address, device) as (k, _), k.session() as s:
        talk, history = s.conversation(export(model, weights), device), []
        for message in messages or typed():
            history.append({"role": "user", "content": message})
            ids = tokenizer.apply_chat_template(history, add_generation_prompt=True)["input_ids"]
            # Only what the conversation lacks is sent. A reply may be spelled in other tokens now.
            held = talk.tokens.numpy().tolist()
            same = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, held, ids)))
            talk.truncate(same)

            reply, streamer = [], TextStreamer(tokenizer, skip_special_tokens=True)
            for token in talk.generate(
                ids[same:], tokens, tokenizer.eos_token_id, temperature, 0.9
            ):
                reply.append(token)
                streamer.put(torch.tensor([token]))
            streamer.end()
            text = tokenizer.decode(reply, skip_special_tokens=True)
            history.append({"role": "assistant", "content": text})

        if history:
            ours = torch.from_numpy(talk.logits()).log_softmax(0)
            theirs = model(torch.tensor([ids + reply])).logits[0, -1].log_softmax(0)
            check(
                torch.kl_div(ours, theirs, log_target=True).sum() < MOST_DIVERGENCE[weights],
                "the conversation's next token has the probabilities that transformers gives it",
            )


if __name__ == "__main__":
    main()
