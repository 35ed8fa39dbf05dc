"""Random numbers of each distribution, from `rand`, `randn` and `randint`."""

import math
from typing import Any

import torch

from kernelwire.exported.aten import widened
from kernelwire.exported.passes.decompositions import aten, decomposes, require, wide


@decomposes(aten.randperm.default)
def _randperm(count: int, dtype: Any = torch.int64, **place: Any) -> Any:
    return torch.rand(count, dtype=torch.float64).argsort().to(dtype)


@decomposes(aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor)
def _bernoulli(x: Any, p: Any = None) -> Any:
    p = x if p is None else p
    p = wide(p) if isinstance(p, torch.Tensor) else torch.full((), p, dtype=torch.float64)
    require((p >= 0) & (p <= 1), "bernoulli's p must be from 0 to 1")
    return (torch.rand(x.shape, dtype=p.dtype) < p).to(x.dtype)


@decomposes(aten.uniform.default)
def _uniform(x: Any, low: float = 0, high: float = 1) -> Any:
    torch._check(low <= high, lambda: f"uniform_ takes from <= to, not {low} and {high}")
    drawn = (torch.rand(x.shape, dtype=widened(x.dtype)) * (high - low) + low).to(x.dtype)
    return torch.where(drawn < high, drawn, low)  # Rounding may reach the open end.


def _normal(shape: Any, dtype: Any, mean: Any, std: Any) -> Any:
    spread = std if isinstance(std, torch.Tensor) else torch.full((), std)
    require(spread >= 0, "normal's std must be 0 or more")
    return (torch.randn(shape, dtype=widened(dtype)) * std + mean).to(dtype)


@decomposes(aten.normal_functional.default)
def _normal_like(x: Any, mean: float = 0, std: float = 1) -> Any:
    return _normal(x.shape, x.dtype, mean, std)


@decomposes(aten.normal.float_float)
def _normal_of_size(mean: float, std: float, size: Any, dtype: Any = None, **place: Any) -> Any:
    return _normal(size, dtype or torch.get_default_dtype(), mean, std)


@decomposes(aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor)
def _normal_around(mean: Any, std: Any = 1) -> Any:
    like, *_ = torch.broadcast_tensors(*(x for x in (mean, std) if isinstance(x, torch.Tensor)))
    return _normal(like.shape, like.dtype, mean, std)


@decomposes(aten.exponential.default)
def _exponential(x: Any, rate: float = 1) -> Any:
    """Never 0 or infinite, since Gumbel noise is its logarithm."""
    torch._check(rate > 0, lambda: f"exponential_ takes a positive lambd, not {rate}")
    waits = (-torch.rand(x.shape, dtype=torch.float64)).log1p() / -rate
    bounds = torch.finfo(x.dtype)
    return waits.clamp(min=bounds.tiny * bounds.eps).to(x.dtype)


@decomposes(aten.randint_like.default, aten.randint_like.low_dtype)
def _randint_like(x: Any, *bounds: int, dtype: Any = None, **place: Any) -> Any:
    return torch.randint(*bounds, x.shape, dtype=dtype or x.dtype)


@decomposes(aten.random.default, aten.random.to)
def _random(x: Any, high: int | None = None) -> Any:
    if high is None and x.is_floating_point():
        high = math.floor(2 / torch.finfo(x.dtype).eps) + 1
    elif high is None:
        high = 2 if x.dtype == torch.bool else min(torch.iinfo(x.dtype).max + 1, 2**63 - 1)
    return torch.randint(high, x.shape, dtype=x.dtype)
