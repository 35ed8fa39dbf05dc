"""Semantic search of Python's language reference. The embeddings stay on the server."""

import textwrap
from collections.abc import Callable
from pydoc_data.topics import topics

import click
import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import trange
from transformers import AutoModel, AutoTokenizer

import kernelwire as kw
from common import address_option, check, connect, device_option

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, TOP = 32, 10

Vectors = NDArray[np.float32]


@kw.function
def search(p: kw.Program, query: kw.Traced) -> tuple[kw.Traced, kw.Traced]:
    """Traced and sent once. After that, only the query and the best rows' numbers travel."""
    scores = p["embeddings"] @ query
    return p.topk(p.where(p["deleted"], -np.inf, scores), TOP)


def read_passages() -> list[str]:
    paragraphs = (" ".join(p.split()) for topic in topics.values() for p in topic.split("\n\n"))
    prose = (p for p in paragraphs if 100 < len(p) < 400 and p[0].isupper() and p[-1] == ".")
    return list(dict.fromkeys(prose))


def load_embedder() -> Callable[[list[str]], Vectors]:
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)

    @torch.inference_mode()
    def embed(texts: list[str]) -> Vectors:
        """The mean over each text's tokens, at unit length, so that a dot product is a cosine."""
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        mask = batch.attention_mask[..., None]
        means = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
        return torch.nn.functional.normalize(means).numpy()

    return embed


@click.command(help=__doc__)
@click.argument("question", default="How do I leave a loop early?")
@click.option("--limit", type=click.IntRange(2 * TOP), help="Index only this many passages.")
@device_option
@address_option
def main(question: str, limit: int | None, device: str, address: str | None) -> None:
    with connect(address, device) as (k, _), k.session() as s:
        passages, embed = read_passages()[:limit], load_embedder()
        query = embed([question])[0]
        s.accumulator("embeddings", query.shape, "float32", device=device)
        s.accumulator("deleted", (), "bool", device=device)

        numpy_scores: list[float] = []
        for start in trange(0, len(passages), BATCH, desc="Embedding", disable=None):
            block = embed(passages[start : start + BATCH])
            s.extend("embeddings", block)
            s.extend("deleted", [False] * len(block))
            numpy_scores.extend(block @ query)
        ranking = np.argsort(np.negative(numpy_scores), kind="stable")

        def ask(heading: str, numpy_rows: NDArray[np.intp]) -> NDArray[np.int64]:
            scores, rows = s.run(search, query)
            print(f"\n{heading}")
            for score, row in zip(scores, rows, strict=True):
                print(f"  {score:.3f}  {textwrap.shorten(passages[row], 90)}")
            check(np.array_equal(rows, numpy_rows[:TOP]), f"the top {TOP} equal NumPy's")
            return rows

        best = ask(f"{question} ({len(passages)} passages)", ranking)
        for row in best[:3]:
            s.copy_index("deleted", True, row)
        ask("With the best three deleted:", ranking[3:])


if __name__ == "__main__":
    main()
