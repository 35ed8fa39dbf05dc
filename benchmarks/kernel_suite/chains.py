"""Whole computations through `local`, against eager PyTorch and `torch.compile`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import kernelwire as kw
from kernel_suite.workloads import warm_array
from kernelwire.dtypes import FLOAT32, Array, Shape
from kernelwire_server import local
from timing import Call


class Chain(NamedTuple):
    name: str
    compute: Callable[..., Any]
    """Takes a program or else PyTorch, and then the inputs."""
    inputs: Sequence[Array]
    one_pass: Callable[..., Any] | None = None
    """For a memory-bound chain, the least work that reads and writes as much."""


class _Torch:
    """`torch` and `torch.nn.functional` under one name, as a program has them."""

    where, exp, rsqrt, softmax = torch.where, torch.exp, torch.rsqrt, torch.softmax
    silu = staticmethod(torch.nn.functional.silu)
    gelu = torch.nn.functional.gelu
    layer_norm = staticmethod(torch.nn.functional.layer_norm)
    scaled_dot_product_attention = torch.nn.functional.scaled_dot_product_attention


def _read(*arrays: Array) -> list[Array]:
    return [local.sum(array) for array in arrays]


def _top_p(p: Any, logits: Any) -> Any:
    probabilities, _ = p.softmax(logits, -1).sort(dim=-1, descending=True)
    return p.where(probabilities.cumsum(-1) - probabilities < 0.9, probabilities, 0.0)


def _rms_norm(p: Any, x: Any, weight: Any) -> Any:
    return x * p.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * weight


def chains(rows: int, columns: int, logits: Shape, heads: Shape) -> list[Chain]:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Array:
        array = warm_array(shape, FLOAT32)
        array[...] = rng.standard_normal(shape, np.float32)
        return array

    a, b, weight, bias = (
        normal(rows, columns),
        normal(rows, columns),
        normal(columns),
        normal(columns),
    )
    return [
        Chain(
            "where(a > 0, a * b + 1, a - b)",
            lambda p, a, b: p.where(a > 0, a * b + 1, a - b),
            [a, b],
            local.add,
        ),
        Chain("silu(a) * b", lambda p, a, b: p.silu(a) * b, [a, b]),
        Chain("gelu", lambda p, a: p.gelu(a), [a]),
        Chain("exp", lambda p, a: p.exp(a), [a]),
        Chain("sum of rows", lambda p, a: a.sum(1), [a]),
        Chain("sum of columns", lambda p, a: a.sum(0), [a]),
        Chain("argmax", lambda p, a: a.argmax(1), [a]),
        Chain("var", lambda p, a: a.var(1), [a]),
        Chain(
            "layer_norm", lambda p, a, w, b: p.layer_norm(a, (columns,), w, b), [a, weight, bias]
        ),
        Chain(
            "index_select",
            lambda p, a, ids: a.index_select(0, ids),
            [a, rng.integers(0, rows, rows)],
        ),
        Chain("top-p", _top_p, [normal(*logits) * 3]),
        Chain(
            "causal attention",
            lambda p, q, k, v: p.scaled_dot_product_attention(q, k, v, is_causal=True),
            [normal(*heads) for _ in "qkv"],
        ),
        Chain("squared distance", lambda p, a, b: ((a - b) ** 2).sum(1), [a, b], _read),
        Chain("RMS norm by hand", _rms_norm, [a, weight]),
    ]


SIZES = {
    "listed": (4096, 1024, (16, 50257), (4, 12, 512, 64)),
    "odd": (9001, 771, (5, 32003), (3, 7, 333, 80)),
    "cached": (1500, 1100, (2, 40_000), (2, 5, 200, 48)),
}


def contenders(chain: Chain, threads: int) -> dict[str, Call]:
    """Ours comes first. All have been checked against eager PyTorch."""
    torch.set_num_threads(threads)
    torch.compiler.reset()
    tensors = [torch.from_numpy(array) for array in chain.inputs]
    calls: dict[str, Call] = {
        "ours": functools.partial(local.run, kw.function(chain.compute), *chain.inputs),
        "eager": functools.partial(chain.compute, _Torch, *tensors),
        "compiled": functools.partial(torch.compile(chain.compute), _Torch, *tensors),
    }
    expected = np.asarray(calls["eager"]())
    for name, call in calls.items():
        np.testing.assert_allclose(np.asarray(call()), expected, 1e-3, 1e-3, err_msg=name)
    return calls
