"""Served models through tritonclient, and calls while a model's file is replaced."""

import functools
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
import tritonclient.grpc as triton
from torch.export import Dim, export
from tritonclient.utils import np_to_triton_dtype

import kernelwire as kw
from harness import Figure, kernelwire_server, started
from model_suite import exports
from models import RNG, ROUNDS, TURN_SECONDS, main
from remote_suite import peers
from timing import medians, microseconds, milliseconds, seconds

SWAPS, CALM_SECONDS = 12, 1
# With MiniLM's other sizes, so many layers make 104 MB.
LARGE_LAYERS = 8


def tiny(folder: Path) -> list[Figure]:
    _save_tiny(served := folder / "tiny")
    with (
        kernelwire_server("--functions", str(served)) as server,
        started(peers.__file__, "plain") as peer,
        triton.InferenceServerClient(server.address) as client,
    ):
        plain, given = peers.Plain(peer.address), _inputs(input=np.ones((1, 16), np.float32))
        calls = {"ours": lambda: client.infer("tiny", given), "empty": lambda: plain.empty(b"")}
        ours, empty = medians(calls, rounds=31, turn=0.05).values()
    work, against = "a tiny model through tritonclient", f"empty grpcio call, {microseconds(empty)}"
    return [Figure(work, microseconds(ours), against, ours / empty, "the time", None, 1.3)]


def minilm(folder: Path) -> list[Figure]:
    figures = []
    with (
        kernelwire_server("--functions", exports.folder_with("minilm", folder)) as server,
        kw.connect(server.address, shared_memory=False) as k,
        triton.InferenceServerClient(server.address) as client,
    ):
        output = client.get_model_metadata("minilm").outputs[0].name

        def through_triton(feed: dict[str, np.ndarray]) -> np.ndarray:
            return client.infer("minilm", _inputs(**feed)).as_numpy(output)

        for batch, tokens in (1, 16), (1, 128), (32, 128):
            ids = RNG.integers(1000, 30_000, (batch, tokens))
            feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
            calls = {
                "ours": functools.partial(through_triton, feed),
                "sdk": lambda feed=feed: k.run("minilm", **feed)[output],
            }
            np.testing.assert_array_equal(calls["ours"](), calls["sdk"]())
            ours, sdk = medians(calls, ROUNDS, TURN_SECONDS).values()
            work = f"MiniLM through tritonclient, {batch} × {tokens} tokens"
            against = f"the SDK over TCP, {milliseconds(sdk)} ms"
            time_taken = f"{milliseconds(ours)} ms"
            figures.append(Figure(work, time_taken, against, ours / sdk, "the time", None, 1.1))
    return figures


def swap(folder: Path) -> list[Figure]:
    versions = [_save_large(folder / f"large-{seed}.safetensors", seed) for seed in range(2)]
    _save_tiny(served := folder / "swapped")
    ids, x = RNG.integers(1000, 30_000, (1, 32)), np.ones((1, 16), np.float32)

    def put_in_place(version: int) -> None:
        (served / ".next").hardlink_to(versions[version % 2])
        (served / ".next").replace(served / "large.safetensors")

    (served / "large.safetensors").unlink(missing_ok=True)
    put_in_place(0)
    with kernelwire_server("--functions", str(served)) as server, kw.connect(server.address) as k:

        def large() -> float:
            return k.run("large", ids)[0][0, 0, 0]

        def p99s(call: Callable[[], object]) -> list[float]:
            """Before the swaps, and from each one's signal to the new version's first answer."""
            calm, during = [], []
            for version in range(1, SWAPS + 1):
                old = large()
                calm += _times(call, CALM_SECONDS)
                put_in_place(version)
                os.kill(server.pid, signal.SIGHUP)
                during += _times(call, 0.05)
                while large() == old:
                    during += _times(call, 0.05)
                time.sleep(2)  # Until the old version is freed.
            return [float(np.percentile(each, 99)) for each in (calm, during)]

        own, other = p99s(large), p99s(lambda: k.run("tiny", x))
    return [
        Figure(
            work,
            f"{milliseconds(now)} ms",
            f"before, {milliseconds(calm)} ms",
            now / calm,
            "the time",
            None,
            most,
        )
        for work, (calm, now), most in (
            ("p99 of a 100 MB model while it is swapped", own, 3),
            ("p99 of a tiny model beside it", other, None),
        )
    ]


def _times(call: Callable[[], object], duration: float) -> list[float]:
    end, times = time.perf_counter() + duration, []
    while time.perf_counter() < end:
        times.append(seconds(call))
    return times


def _save_tiny(folder: Path) -> None:
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4))
    kw.from_torch(export(model, (torch.ones(1, 16),))).save(folder / "tiny.safetensors")


def _save_large(path: Path, seed: int) -> Path:
    if not path.exists():
        torch.manual_seed(seed)
        config = transformers.AutoConfig.from_pretrained(exports.MINILM)
        config.num_hidden_layers = LARGE_LAYERS
        model = transformers.AutoModel.from_config(config, add_pooling_layer=False).eval()
        sizes = [{0: Dim("batch"), 1: Dim("tokens", max=512)}]
        kw.from_torch(
            export(model, (torch.ones(2, 8, dtype=torch.int64),), dynamic_shapes=sizes)
        ).save(path)
    return path


def _inputs(**arrays: np.ndarray) -> list[triton.InferInput]:
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


if __name__ == "__main__":
    main("serving", __doc__, [tiny, minilm, swap])
