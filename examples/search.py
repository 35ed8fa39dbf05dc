"""Semantic search of Python's language reference. The model and the passages stay on the server."""

import subprocess
import sys
import textwrap
from pydoc_data.topics import topics

import click
import numpy as np
import torch
from tqdm import trange
from transformers import AutoModel, AutoTokenizer

import kernelwire as kw
from common import OUT, address_option, check, connect, device_option

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, TOP, WIDTH = 32, 10, 400
TEXT = np.dtype(f"U{WIDTH}")  # As a row, a passage is its int32 code points.


def read_passages() -> list[str]:
    paragraphs = (" ".join(p.split()) for topic in topics.values() for p in topic.split("\n\n"))
    prose = (p for p in paragraphs if 100 < len(p) < WIDTH and p[0].isupper() and p[-1] == ".")
    return list(dict.fromkeys(prose))


def export(address: str) -> kw.Function:
    file = OUT / "embed.safetensors"
    words = "export", MODEL, file, "--force", "--address", address
    if status := subprocess.call([sys.executable, "-m", "kernelwire_command", *words]):
        sys.exit(status)
    return kw.load(file)


@click.command(help=__doc__)
@click.argument("question", default="How do I leave a loop early?")
@click.option("--limit", type=click.IntRange(2 * TOP), help="Index only this many passages.")
@device_option
@address_option
@torch.no_grad()
def main(question: str, limit: int | None, device: str, address: str | None) -> None:
    with connect(address, device) as (k, address), k.session() as s:
        passages, tokenizer = read_passages()[:limit], AutoTokenizer.from_pretrained(MODEL)
        embed, model = export(address), AutoModel.from_pretrained(MODEL)

        @kw.function
        def add(p: kw.Program, keys: kw.Traced, texts: kw.Traced, *tokens: kw.Traced) -> None:
            docs.upsert(keys, {"vector": embed(p, *tokens)["embeddings"], "text": texts})

        def tokens(texts: list[str]) -> tuple[list[object], torch.Tensor]:
            """As the server's model takes them, and what PyTorch makes of them."""
            batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
            inputs = [batch[each.name] for each in embed.inputs]
            placed = inputs if device == "cpu" else [s.put(each, device=device) for each in inputs]
            states = model(**batch).last_hidden_state * batch.attention_mask[..., None]
            return placed, torch.nn.functional.normalize(states.sum(1))

        query, torch_query = tokens([question])
        columns = {"vector": (torch_query.shape[1], "float32"), "text": (WIDTH, "int32")}
        docs = s.table("docs", columns, keyed=True)
        torch_scores: dict[str, float] = {}
        for start in trange(0, len(passages), BATCH, desc="Embedding", disable=None):
            inputs, vectors = tokens(texts := passages[start : start + BATCH])
            keys = np.arange(start, start + len(texts))
            s.run(add, keys, np.array(texts, TEXT)[:, None].view(np.int32), *inputs)
            torch_scores.update(zip(texts, (vectors @ torch_query[0]).tolist(), strict=True))

        def ask(heading: str) -> kw.Hits:
            vector = s.run(embed, *query)["embeddings"][0]
            _, scores, rows = hits = docs.search("vector", vector, TOP)
            found = rows["text"].view(TEXT)[:, 0].tolist()
            print(f"\n{heading}")
            for score, text in zip(scores, found, strict=True):
                print(f"  {score:.3f}  {textwrap.shorten(text, 90)}")
            theirs = [torch_scores.get(text, np.nan) for text in found]
            best = sorted(torch_scores.values(), reverse=True)[:TOP]
            check(np.allclose([scores, theirs], best, atol=1e-4), f"the top {TOP} equal PyTorch's")
            return hits

        best = ask(f"{question} ({len(passages)} passages)").keys[:3]
        docs.delete(best)
        for key in best:
            del torch_scores[passages[key]]
        ask("With the best three deleted:")


if __name__ == "__main__":
    main()
