"""Quantized weights: whole calls on one host, beside peers in this process."""

import functools
from pathlib import Path

import numpy as np
import torch

import kernelwire as kw
from harness import Figure, faster, kernelwire_server
from model_suite import exports
from models import RNG, ROUNDS, TURN_SECONDS, main, race_minilm
from timing import medians

LARGE_BYTES, LARGE_COLUMNS = 500_000_000, 4096
MANY_ROWS, LAYER = 128, (3072, 1024)


def minilm(folder: Path) -> list[Figure]:
    model, errors = exports.minilm(), []

    def check(ids: np.ndarray, *results: np.ndarray) -> None:
        exact = model(torch.from_numpy(ids))[0].numpy()
        errors.append([_relative_error(each, exact) for each in results])

    figures = race_minilm(folder, "int8", exports.tokens(exports.MINILM), check)
    ours, theirs = np.mean(errors, 0)
    work, against = "its distance from float32", f"ONNX Runtime's int8, {theirs:.1%}"
    return [*figures, Figure(work, f"{ours:.1%}", against, ours / theirs, "as far", None, 1)]


def one_row(folder: Path) -> list[Figure]:
    x, figures = RNG.standard_normal((1, LARGE_COLUMNS), np.float32), []
    as_many_bytes = torch.ones(LARGE_BYTES // 4)
    reads = {"sum": as_many_bytes.sum, "max": as_many_bytes.max}
    for format, bits, target in ("int8", 8.5, 1.15), ("int4", 4.5, 1.4):
        # Overlapping rows, since so many floats would take gigabytes.
        rows = int(LARGE_BYTES * 8 / bits / LARGE_COLUMNS)
        values = RNG.standard_normal(rows + LARGE_COLUMNS - 1, np.float32)
        matrix = np.lib.stride_tricks.sliding_window_view(values, LARGE_COLUMNS)
        with kernelwire_server("--memory-limit", "4GiB") as server, kw.connect(server.address) as k:
            calls = {"ours": _layer(k, x, matrix, format)}
            ours, *read = medians(calls | reads, ROUNDS, TURN_SECONDS).values()
        work = f"one row times 500 MB of {format}"
        figure = faster(work, ours, "one read of as many bytes", min(read), None)
        figures.append(figure._replace(ratio=1 / figure.ratio, meaning="the time", at_most=target))
    return figures


def many_rows(folder: Path) -> list[Figure]:
    matrix = RNG.standard_normal(LAYER, np.float32)
    x = RNG.standard_normal((MANY_ROWS, LAYER[1]), np.float32)
    with kernelwire_server() as server, kw.connect(server.address) as k:
        calls = {each: _layer(k, x, matrix, each) for each in ("int8", "int4", "float32")}
        int8, int4, plain = medians(calls, ROUNDS, TURN_SECONDS).values()
    target = 3 if "avx512_vnni" in Path("/proc/cpuinfo").read_text() else 1.6
    work = f"{MANY_ROWS} rows times {LAYER[0]} × {LAYER[1]} of"
    return [
        faster(f"{work} int8", int8, "our float32", plain, target),
        faster(f"{work} int4", int4, "our float32", plain, None),
    ]


def _layer(k: kw.Client, x: np.ndarray, matrix: np.ndarray, format: str) -> functools.partial:
    weight = matrix if format == "float32" else kw.quantize(matrix, format)
    call = functools.partial(k.run, kw.function(lambda p, x: p.linear(x, weight)), x)
    assert _relative_error(call()[:, -100:], x @ matrix[-100:].T) < 0.15
    return call


def _relative_error(actual: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(actual - exact) / np.linalg.norm(exact))


if __name__ == "__main__":
    main("weights", __doc__, [minilm, one_row, many_rows])
