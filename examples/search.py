"""Semantic search of Python's language reference. The passages stay on the server."""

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
BATCH, TOP, WIDTH = 32, 10, 400
TEXT = np.dtype(f"U{WIDTH}")  # As a row, a passage is its int32 code points.

Vectors = NDArray[np.float32]


@kw.function
def search(p: kw.Program, query: kw.Traced) -> tuple[kw.Traced, kw.Traced]:
    """The best cosines among the passages that are left, and those passages' text.

    Traced and sent once. After that, only the query and the best rows travel.
    """
    table = p["embeddings"]
    cosines = (table @ query) * ((table**2).sum(1) * (query**2).sum()).rsqrt()
    scores, rows = cosines.masked_fill(p["deleted"], -np.inf).topk(TOP)
    return scores, p["texts"][rows]


def read_passages() -> list[str]:
    paragraphs = (" ".join(p.split()) for topic in topics.values() for p in topic.split("\n\n"))
    prose = (p for p in paragraphs if 100 < len(p) < WIDTH and p[0].isupper() and p[-1] == ".")
    return list(dict.fromkeys(prose))


def load_embedder() -> Callable[[list[str]], Vectors]:
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)

    @torch.inference_mode()
    def embed(texts: list[str]) -> Vectors:
        """The mean over each text's tokens."""
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        mask = batch.attention_mask[..., None]
        return ((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)).numpy()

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
        s.accumulator("texts", WIDTH, "int32", device=device)
        s.accumulator("deleted", (), "bool", device=device)

        numpy_scores: list[float] = []
        for start in trange(0, len(passages), BATCH, desc="Embedding", disable=None):
            texts = passages[start : start + BATCH]
            block = embed(texts)
            s.extend("embeddings", block)
            s.extend("texts", np.array(texts, TEXT)[:, None].view(np.int32))
            s.extend("deleted", [False] * len(block))
            numpy_scores.extend(block @ query / np.linalg.norm(block, axis=1))
        ranking = np.argsort(np.negative(numpy_scores), kind="stable")

        def ask(heading: str, numpy_rows: NDArray[np.intp]) -> None:
            scores, code_points = s.run(search, query)
            found = code_points.view(TEXT)[:, 0].tolist()
            print(f"\n{heading}")
            for score, text in zip(scores, found, strict=True):
                print(f"  {score:.3f}  {textwrap.shorten(text, 90)}")
            expected = [passages[row] for row in numpy_rows[:TOP]]
            check(found == expected, f"the top {TOP} equal NumPy's")

        ask(f"{question} ({len(passages)} passages)", ranking)
        for row in ranking[:3]:
            s.copy_index("deleted", True, row)
        ask("With the best three deleted:", ranking[3:])


if __name__ == "__main__":
    main()
