"""More rows of the table in `aten.py`, for models that torchao or PT2E has quantized.

They round just where PyTorch does, since a value that crossed a step would move by a whole one.
"""

from typing import Any

import torch

from kernelwire.exported.aten import entry_for, widened
from kernelwire.exported.symbolic.sizes import Known
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced


@entry_for("_int_mm")
def _int_mm(p: Program, a: Known, b: Known) -> Traced:
    return p.matmul(p.to(a, "int32"), p.to(b, "int32"))


@entry_for("quantized_decomposed.choose_qparams")
def _choose(p: Program, x: Known, low: int, high: int, eps: float, dtype: Any) -> list[Traced]:
    least, most = x.amin().clamp(max=0), x.amax().clamp(min=0)
    scale = p.to((most - least) / float(high - low), "float32").clamp(min=eps)
    zero = (low - (p.to(least, "float32") / scale).round()).clamp(low, high)
    return [p.to(scale, "float64").reshape(1), p.to(zero, "int64").reshape(1)]


@entry_for("quantized_decomposed.quantize_per_tensor")
def _quantize(
    p: Program, x: Known, scale: Any, zero: Any, low: int, high: int, dtype: Any
) -> Traced:
    steps = (p.to(x, "float32") * _number(p, 1.0 / scale, torch.float32)).round()
    return p.to((steps + _number(p, zero, torch.float32)).clamp(low, high), dtype)


@entry_for("quantized_decomposed.dequantize_per_tensor")
def _dequantize(
    p: Program, codes: Known, scale: Any, zero: Any, *limits: Any, out_dtype: Any = None
) -> Traced:
    wide = widened(dtype := out_dtype or torch.float32)
    return p.to((p.to(codes, wide) - _number(p, zero, wide)) * _number(p, scale, wide), dtype)


@entry_for("quantized_decomposed.dequantize_per_channel")
def _dequantize_channels(
    p: Program,
    codes: Known,
    scales: Known,
    zeros: Known | None,
    axis: int,
    *limits: Any,
    out_dtype: Any = None,
) -> Traced:
    along_axis = [-1] + [1] * (codes.ndim - 1 - axis % codes.ndim)
    steps = p.to(codes, wide := widened(scales.dtype))
    if zeros is not None:
        steps = steps - p.to(zeros, wide).reshape(along_axis)
    return p.to(steps * scales.reshape(along_axis), out_dtype or torch.float32)


def _number(p: Program, value: Any, dtype: Any) -> Traced:
    """From a Python number, or from a tensor of one element."""
    return p.to(value, dtype).reshape(())
