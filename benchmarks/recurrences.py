"""Recurrent layers: whole calls on one host, beside eager PyTorch in this process."""

import functools
from pathlib import Path

import numpy as np
import torch

import kernelwire as kw
from harness import Figure, faster, kernelwire_server
from models import ROUNDS, TURN_SECONDS, main
from timing import medians

FRAMES, FEATURES, LAYERS = 600, 80, 2
BATCHES = 1, 8


def lstm(folder: Path) -> list[Figure]:
    return [each for hidden in (128, 256, 512) for each in _race(torch.nn.LSTM, hidden, 1)]


def gru(folder: Path) -> list[Figure]:
    return _race(torch.nn.GRU, 256, None)


def _race(kind: type[torch.nn.RNNBase], hidden: int, target: float | None) -> list[Figure]:
    torch.manual_seed(0)
    model = kind(FEATURES, hidden, LAYERS, batch_first=True).eval()
    example, sizes = torch.zeros(2, FRAMES, FEATURES), [{0: torch.export.Dim("batch")}]
    function = kw.from_torch(torch.export.export(model, (example,), dynamic_shapes=sizes))
    figures = []
    with kernelwire_server() as server, kw.connect(server.address) as k:
        for batch in BATCHES:
            x = torch.randn(batch, FRAMES, FEATURES)
            calls = {
                "ours": functools.partial(k.run, function, x.numpy()),
                "eager": functools.partial(model, x),
            }
            np.testing.assert_allclose(calls["ours"]()[0], model(x)[0], atol=1e-5)
            ours, eager = medians(calls, ROUNDS, TURN_SECONDS).values()
            work = f"two-layer {kind.__name__} of {hidden}, {batch} × {FRAMES} frames"
            figures.append(faster(work, ours, "eager PyTorch", eager, target))
    return figures


if __name__ == "__main__":
    main("recurrences", __doc__, [lstm, gru])
