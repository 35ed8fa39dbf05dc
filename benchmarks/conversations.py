"""SmolLM2's conversations and batches of MiniLM, on one host, beside peers in this process."""

import contextlib
import functools
import importlib.util
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

import kernelwire as kw
from harness import MIB, PAGE, POOL_SECONDS, Figure, kernelwire_server, memory
from model_suite import chart, exports
from models import RNG, main
from timing import milliseconds, rest, seconds

PROMPT, NEW_TOKENS, ROUNDS = 128, 32, 7
COUNTS = (1, 2, 4, 8, 16)
KL_TOKENS, LONG_PROMPT, CLIENTS = 512, 1000, 8
# By weights: for a prompt, one conversation and eight.
TARGETS = {None: (1.3, 1, 1.2), "int8": (1.5, 1.15, 1.5), "int4": (1.5, 1.3, 1.5)}
CURVES: chart.Curves = {}


@contextlib.contextmanager
def serving(folder: Path, weights: str | None) -> Iterator[tuple[kw.Client, int]]:
    """A client, and its server's process id."""
    flags = "--functions", exports.folder_with("chat", folder, weights)
    with kernelwire_server(*flags) as server, kw.connect(server.address) as k:
        yield k, server.pid


class Ours:
    """With the methods of `llama_peer.Peer`. Each conversation has a session and a thread."""

    def __init__(self, k: kw.Client, pool: ThreadPoolExecutor) -> None:
        self._talks = [k.session().conversation("chat") for _ in range(max(COUNTS))]
        self._pool = pool

    def truncate(self, conversation: int, length: int) -> None:
        self._talks[conversation].truncate(length)

    def logits(self, conversation: int, ids: np.ndarray) -> np.ndarray:
        return self._talks[conversation].logits(ids)

    def generate(self, tokens: list[int], start: int, count: int) -> list[list[int]]:
        def one(talk: kw.Conversation, token: int) -> list[int]:
            return list(talk.generate([token], count))

        return list(self._pool.map(one, self._talks, tokens))


def llama(folder: Path) -> list[Figure]:
    from model_suite import llama_peer

    model, text, figures = exports.smollm(), exports.tokens(exports.SMOLLM), []
    exact = model(torch.from_numpy(text[None, :KL_TOKENS])).logits[0].log_softmax(-1)
    for weights, targets in TARGETS.items():
        title, rival = weights or "float32", f"llama.cpp's {llama_peer.FORMATS[weights]}"
        path = llama_peer.file_of(model, weights, folder)
        with contextlib.ExitStack() as stack:
            k, _ = stack.enter_context(serving(folder, weights))
            ours = Ours(k, stack.enter_context(ThreadPoolExecutor(max(COUNTS))))
            peers = [llama_peer.Peer(path, max(COUNTS), flash) for flash in (False, True)]
            for peer in peers:
                stack.callback(peer.close)
            guesses = [
                np.array([ours.logits(0, [token]) for token in text[:KL_TOKENS]]),
                peers[0].logits(0, text[:KL_TOKENS], every=True).copy(),
            ]
            own, *others = _rates([ours, *peers], text, model if weights is None else None)
        theirs = np.max(others, 0)
        CURVES[title] = rival, COUNTS, own[1:], theirs[1:]
        rows = {f"a prompt of {PROMPT}": 0, "one conversation": 1, "eight conversations": 4}
        for (work, at), target in zip(rows.items(), targets, strict=True):
            rates = f"{own[at]:,.0f} tokens/s", f"{rival}, {theirs[at]:,.0f}"
            figures.append(
                Figure(f"{title} SmolLM2, {work}", *rates, own[at] / theirs[at], "faster", target)
            )
        if weights:
            kl = [_divergence(each, exact) for each in guesses]
            file = Path(exports.folder_with("chat", folder, weights), "chat.safetensors")
            sizes = [each.stat().st_size / MIB for each in (file, path)]
            figures += [
                _at_most(f"{title}, KL from float32", "{:.2g}", rival, *kl, "as far", 1.1),
                _at_most(f"{title}, the file", "{:.0f} MiB", rival, *sizes, "the size", 1.1),
            ]
    return figures


def _rates(contenders: list, text: np.ndarray, model: torch.nn.Module | None) -> np.ndarray:
    """Each one's tokens a second: for a prompt, and then for each count of conversations."""
    prompts = [text[n * PROMPT :][: PROMPT + 1] for n in range(max(COUNTS))]
    lasts = [int(each[-1]) for each in prompts]
    for contender in contenders:
        for number, prompt in enumerate(prompts):
            contender.truncate(number, 0)
            contender.logits(number, prompt[:-1])
    if model:
        options = {"max_new_tokens": NEW_TOKENS, "eos_token_id": None, "do_sample": False}
        expected = model.generate(torch.from_numpy(np.array(prompts[:8])), **options)
        replies = contenders[0].generate(lasts[:8], PROMPT, NEW_TOKENS)
        assert replies == expected[:, -NEW_TOKENS:].tolist()

    def rate(contender: Ours, count: int) -> float:
        for number in range(max(COUNTS)):
            contender.truncate(number, PROMPT if count or number else 0)
        rest()
        if count == 0:
            return PROMPT / seconds(lambda: contender.logits(0, prompts[0][:-1]))
        taken = seconds(lambda: contender.generate(lasts[:count], PROMPT, NEW_TOKENS))
        return count * NEW_TOKENS / taken

    rounds = [[[rate(c, n) for c in contenders] for n in (0, *COUNTS)] for _ in range(ROUNDS)]
    return np.median(rounds, 0).T


def held(folder: Path) -> list[Figure]:
    text, count = exports.tokens(exports.SMOLLM), 16
    with serving(folder, "int8") as (k, pid):

        def converse() -> kw.Session:
            talk = (s := k.session()).conversation("chat")
            list(talk.generate(text[:PROMPT], NEW_TOKENS))
            return s

        first = converse()
        caches = [first[name] for name in first.names() if "/keys." in name or "/values." in name]
        exact = sum(np.prod(each.shape) * each.dtype.itemsize for each in caches) / MIB
        time.sleep(POOL_SECONDS)
        before = memory(pid)
        for _ in range(count):
            converse()
        time.sleep(POOL_SECONDS)
        each = (memory(pid) - before) / count / MIB
    work = f"memory for a conversation of {PROMPT + NEW_TOKENS} tokens"
    return [_at_most(work, "{:.1f} MiB", "its keys and values", each, exact, "the size", 1.2)]


def gaps(folder: Path) -> list[Figure]:
    text, rounds = exports.tokens(exports.SMOLLM), []
    with serving(folder, "int8") as (k, _), ThreadPoolExecutor(1) as pool:
        for _ in range(1 + ROUNDS):
            with k.session() as s, k.session() as other:
                talk, newcomer = s.conversation("chat"), other.conversation("chat")
                tokens = talk.generate(text[:PROMPT])
                usual = np.diff([time.perf_counter() for _ in itertools.islice(tokens, 33)])
                times = [time.perf_counter()]
                arriving = pool.submit(newcomer.logits, text[:LONG_PROMPT])
                while not arriving.done():
                    next(tokens)
                    times.append(time.perf_counter())
                tokens.close()
                arriving.result()
            rounds.append((np.diff(times).max() * 1e3, np.median(usual) * 1e3))
    work = f"the longest gap between tokens while a prompt of {LONG_PROMPT:,} arrives"
    longest, usual = np.median(rounds[1:], 0)
    return [_at_most(work, "{:.1f} ms", "the usual gap", longest, usual, "as long", 10)]


def minilm(folder: Path) -> list[Figure]:
    text = exports.tokens(exports.MINILM)
    starts, lengths = RNG.integers(0, len(text) - 200, 800), RNG.integers(3, 201, 800)
    sentences = [text[None, at : at + n] for at, n in zip(starts, lengths, strict=True)]
    peer = exports.onnx_minilm(int8=True, threads=1)
    path = Path(exports.folder_with("minilm", folder, "int8"), "minilm.safetensors")
    embed = kw.function(kw.load(path), batch=True)

    def theirs(ids: np.ndarray) -> object:
        mask = np.ones_like(ids)
        return peer.run(
            None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}
        )

    def load(call: Callable[[np.ndarray], object]) -> tuple[float, float]:
        rest()
        start, calls = time.perf_counter(), [functools.partial(call, each) for each in sentences]
        waits = list(pool.map(seconds, calls))
        return len(waits) / (time.perf_counter() - start), statistics.quantiles(waits, n=100)[-1]

    with (
        kernelwire_server() as server,
        kw.connect(server.address) as k,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        calls = lambda ids: k.run(embed, ids, np.ones_like(ids)), theirs
        rounds = [list(map(load, calls)) for _ in range(1 + ROUNDS)]
    (rate, p99), (peer_rate, peer_p99) = np.median(rounds[1:], 0)
    work, rival = f"int8 MiniLM, {CLIENTS} clients, 3 to 200 tokens", "ONNX Runtime's int8"
    waits = f"{milliseconds(p99)} ms", f"{rival}, {milliseconds(peer_p99)} ms"
    return [
        Figure(
            work,
            f"{rate:,.0f}/s",
            f"{rival}, {peer_rate:,.0f}/s",
            rate / peer_rate,
            "the rate",
            1.2,
        ),
        Figure("their p99", *waits, p99 / peer_p99, "as long", None, 1),
    ]


def _divergence(logits: np.ndarray, exact: torch.Tensor) -> float:
    guesses = torch.from_numpy(logits).log_softmax(-1)
    return float(torch.kl_div(guesses, exact, log_target=True).sum(-1).mean())


def _at_most(
    work: str, form: str, rival: str, ours: float, theirs: float, meaning: str, target: float
) -> Figure:
    against = f"{rival}, {form.format(theirs)}"
    return Figure(work, form.format(ours), against, ours / theirs, meaning, None, target)


if __name__ == "__main__":
    parts = [llama, held, gaps, minilm]
    if not importlib.util.find_spec("llama_cpp"):
        print("Leaving out llama.cpp, which needs: .venv/bin/pip install --group llama")
        parts.remove(llama)
    if main("conversations", __doc__, parts) and CURVES:
        chart.draw(CURVES, PAGE.parent / "img/conversations.svg")
