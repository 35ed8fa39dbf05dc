"""Exported models and a batched search: whole calls on one host, beside peers in this process."""

import argparse
import contextlib
import itertools
import re
import socket
import statistics
import tempfile
import time
import urllib.request
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import transformers

import kernelwire as kw
import searchers
from harness import MIB, POOL_SECONDS, Figure, faster, kernelwire_server, memory, report
from model_suite import exports
from timing import medians

ROUNDS, TURN_SECONDS = 11, 0.15
PROMPT_TOKENS, NEW_TOKENS = 32, 32
SHAPES, MOST_COMPILES = 70, 4
TABLE_ROWS = 100_000
RNG = np.random.default_rng(0)


@contextlib.contextmanager
def serving(
    name: str, title: str, folder: Path, figures: list[Figure], weights: str | None = None
) -> Iterator[kw.Client]:
    """Leaving the block adds the server's memory to the figures."""
    with kernelwire_server() as empty, kw.connect(empty.address) as k:
        k.neg(0)
        idle = memory(empty.pid)
    served = exports.folder_with(name, folder, weights)
    with kernelwire_server("--functions", served) as server, kw.connect(server.address) as k:
        yield k
        busy = memory(server.pid) - idle
        time.sleep(POOL_SECONDS)
        held = memory(server.pid) - idle
    file = Path(served, f"{name}.safetensors").stat().st_size
    size = f"{held / MIB:.0f} MiB ({busy / MIB:.0f} while busy)"
    against = f"its file, {file / MIB:.0f} MiB"
    figures.append(
        Figure(f"memory for {title}", size, against, held / file, "the size", None, 1.15)
    )


def minilm(folder: Path) -> list[Figure]:
    def check(ids: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> None:
        np.testing.assert_allclose(ours, theirs, atol=1e-3)

    return race_minilm(folder, None, RNG.integers(1000, 30_000, 10_000), check)


def race_minilm(
    folder: Path, weights: str | None, text: np.ndarray, check: Callable[..., None]
) -> list[Figure]:
    """On stretches of `text`. `check` gets each size's ids, our result and ONNX Runtime's."""
    peer, figures = exports.onnx_minilm(int8=bool(weights)), []
    title, rival = ("int8 MiniLM", "ONNX Runtime's int8") if weights else ("MiniLM", "ONNX Runtime")
    flags = "--functions", exports.folder_with("minilm", folder, weights)
    with kernelwire_server(*flags) as server, kw.connect(server.address) as k:
        for batch, tokens in (1, 16), (1, 128), (32, 128):
            ids = text[RNG.integers(0, len(text) - tokens, (batch, 1)) + np.arange(tokens)]
            mask = np.ones_like(ids)
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}
            calls = {
                "ours": lambda ids=ids, mask=mask: k.run("minilm", ids, mask)[0],
                "theirs": lambda feed=feed: peer.run(None, feed)[0],
            }
            check(ids, calls["ours"](), calls["theirs"]())
            ours, theirs = medians(calls, ROUNDS, TURN_SECONDS).values()
            figures.append(faster(f"{title}, {batch} × {tokens}", ours, rival, theirs, 0.95))
    mean = statistics.geometric_mean(each.ratio for each in figures)
    figures.append(Figure(f"{title}, geometric mean", "", rival, mean, "faster", 1.2))
    with serving("minilm", title, folder, figures, weights) as k:
        k.run("minilm", ids[:1], mask[:1])
    return figures


def smollm(folder: Path) -> list[Figure]:
    model, figures = exports.smollm(), []
    prompt = torch.from_numpy(RNG.integers(1000, 30_000, (1, PROMPT_TOKENS)))
    weights = torch.cat([each.flatten() for each in model.parameters()])

    def generate(count: int) -> list[int]:
        options = {"max_new_tokens": count, "eos_token_id": None, "do_sample": False}
        return model.generate(prompt, **options)[0, PROMPT_TOKENS:].tolist()

    with serving("chat", "SmolLM2", folder, figures) as k, k.session() as s:
        talk = s.conversation("chat")
        (first,) = talk.generate(prompt, 1)

        def decode() -> list[int]:
            talk.truncate(PROMPT_TOKENS + 1)
            return [first, *talk.generate(max_tokens=NEW_TOKENS)]

        assert decode() == generate(1 + NEW_TOKENS)
        calls = {
            "ours": decode,
            "all": lambda: generate(1 + NEW_TOKENS),
            "first": lambda: generate(1),
        }
        times = medians(calls | {"sum": weights.sum, "max": weights.max}, 5, TURN_SECONDS)
    ours, theirs = times["ours"] / NEW_TOKENS, (times["all"] - times["first"]) / NEW_TOKENS
    read = min(times["sum"], times["max"])
    against_read = faster(
        "SmolLM2, one token, against its floor", ours, "one read of its weights", read, None
    )
    return [
        faster("SmolLM2, one token", ours, "transformers' `generate`", theirs, 2),
        against_read._replace(ratio=ours / read, meaning="the time", at_most=1.25),
        *figures,
    ]


def resnet(folder: Path) -> list[Figure]:
    return _classifier("resnet", "ResNet-50", exports.resnet(), folder)


def mobilenet(folder: Path) -> list[Figure]:
    return _classifier("mobilenet", "MobileNetV2", exports.mobilenet(), folder)


def _classifier(name: str, title: str, model: torch.nn.Module, folder: Path) -> list[Figure]:
    image, peer, figures = exports.IMAGE, exports.onnx_classifier(model), []
    with serving(name, title, folder, figures) as k:
        calls = {
            "ours": lambda: k.run(name, image)[0],
            "eager": lambda: model(image)[0],
            "onnx": lambda: peer.run(None, {"image": image.numpy()}),
        }
        np.testing.assert_allclose(calls["ours"](), calls["eager"](), atol=1e-3)
        ours, eager, onnx = medians(calls, ROUNDS, TURN_SECONDS).values()
    return [
        faster(f"{title}, one image", ours, "ONNX Runtime", onnx, 1.1),
        faster(f"{title}, against eager PyTorch", ours, "eager PyTorch", eager, 1),
        *figures,
    ]


def compiles(folder: Path) -> list[Figure]:
    def for_minilm(s: kw.Session, tokens: int) -> None:
        ids = RNG.integers(1000, 30_000, (1 + tokens % 3, tokens))
        s.run("minilm", ids, np.ones_like(ids))

    def for_smollm(s: kw.Session, tokens: int) -> None:
        s.run("chat", RNG.integers(1000, 30_000, tokens))

    figures = []
    for name, title, call in ("minilm", "MiniLM", for_minilm), ("chat", "SmolLM2", for_smollm):
        with socket.create_server(("127.0.0.1", 0)) as free:
            metrics = f"127.0.0.1:{free.getsockname()[1]}"
        flags = "--functions", exports.folder_with(name, folder), "--metrics-listen", metrics
        with kernelwire_server(*flags) as server, kw.connect(server.address) as k, k.session() as s:
            for tokens in RNG.permutation(SHAPES).tolist():
                call(s, 1 + tokens)
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(f"http://{metrics}/metrics") as reply:
                (count,) = re.findall(rb"^kernelwire_compilations_total (\d+)", reply.read(), re.M)
        work, against = f"compiles for {SHAPES} shapes of {title}", f"a budget of {MOST_COMPILES}"
        ratio = int(count) / MOST_COMPILES
        figures.append(Figure(work, count.decode(), against, ratio, "the count", None, 1))
    return figures


def search(folder: Path) -> list[Figure]:
    with kernelwire_server() as server, kw.connect(server.address) as k:
        vectors = RNG.standard_normal((TABLE_ROWS, searchers.WIDTH), np.float32)
        k.session("search").put(vectors, "vectors")
        work = f"top 10 of {TABLE_ROWS:,} × {searchers.WIDTH}, {searchers.CLIENTS} clients, batched"
        return [searchers.against_one(work, server.address, "batched")]


def main(name: str, description: str, all_parts: list[Callable[[Path], list[Figure]]]) -> bool:
    """Says whether it has published."""
    parts = {part.__name__: part for part in all_parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--exports", type=Path, help="keep the saved functions in this folder")
    parser.add_argument("--publish", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")

    chosen = [parts[options.only]] if options.only else parts.values()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        figures = [part(options.exports or Path(scratch)) for part in chosen]
    report(name, list(itertools.chain(*figures)), publishes := options.publish and not options.only)
    return publishes


if __name__ == "__main__":
    main("models", __doc__, [minilm, smollm, resnet, mobilenet, compiles, search])
