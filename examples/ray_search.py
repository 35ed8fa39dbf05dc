"""Ray Data embeds Python's language reference into a sharded table, which is then searched."""

import subprocess
import sys
import textwrap

import click
import numpy as np
import ray
from transformers import AutoTokenizer

import kernelwire as kw
import kernelwire_ray
from common import OUT, check
from search import BATCH, MODEL, TEXT, TOP, WIDTH, read_passages


def export() -> str:
    """A folder of functions. On several machines, each needs a copy."""
    file = OUT / "functions/embed.safetensors"
    if not file.exists():
        subprocess.run(
            [sys.executable, "-m", "kernelwire_command", "export", MODEL, file], check=True
        )
    return str(file.parent)


@click.command(help=__doc__)
@click.argument("question", default="How do I leave a loop early?")
@click.option("--limit", type=click.IntRange(2 * TOP), help="Index only this many passages.")
@click.option("--shards", type=click.IntRange(1), default=2)
def main(question: str, limit: int | None, shards: int) -> None:
    passages, tokenizer = read_passages()[:limit], AutoTokenizer.from_pretrained(MODEL)
    ray.init(logging_level="ERROR")  # It joins a running Ray, or starts one.
    cluster = kernelwire_ray.start("example", shards, functions=export(), memory_limit="1GiB")

    def embed(texts: list[str]) -> np.ndarray:
        tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="np")
        return cluster.run("embed", **tokens)["embeddings"]  # On the shard of this node.

    def index(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Ray may run a batch twice, which does an upsert no harm."""
        vectors = embed(batch["text"].tolist())
        texts = batch["text"].astype(TEXT)[:, None].view(np.int32)
        docs.upsert(batch["key"], {"vector": vectors, "text": texts})
        return {"key": batch["key"], "score": vectors @ query}

    def ask(heading: str) -> None:
        hits: kw.Hits = docs.search("vector", query, TOP)
        print(f"\n{heading}")
        for score, text in zip(hits.scores, hits.rows["text"].view(TEXT)[:, 0], strict=True):
            print(f"  {score:.3f}  {textwrap.shorten(text, 90)}")
        theirs = [scores[key] for key in hits.keys], sorted(scores.values(), reverse=True)[:TOP]
        check(np.allclose(theirs, hits.scores, atol=1e-5), f"the top {TOP} equal NumPy's")

    try:
        (query,) = embed([question])
        columns = {"vector": (len(query), "float32"), "text": (WIDTH, "int32")}
        docs = cluster.table("docs", columns, keyed=True)
        items = [{"key": key, "text": text} for key, text in enumerate(passages)]
        corpus = ray.data.from_items(items, override_num_blocks=4)
        indexed = corpus.map_batches(index, batch_size=BATCH).take_all()
        scores = {row["key"]: row["score"] for row in indexed}
        ask(f"{question} ({len(docs)} passages on {shards} shards)")
        cluster.resize(shards + 1)
        ask(f"On {shards + 1} shards:")
    finally:
        cluster.stop()


if __name__ == "__main__":
    main()
