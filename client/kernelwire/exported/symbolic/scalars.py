"""A Python number that only the call knows, as an argument of an ATen operator."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

from kernelwire.exported.aten import name_of, promoted, widened
from kernelwire.exported.symbolic.numbers import Arithmetic, Number, Origin
from kernelwire.tracing.program import Program

_OPERANDS = ("Tensor", "number", "Optional[number]")
# PyTorch refuses a number that their result's dtype can't hold.
_FILLS = (
    "full",
    "full_like",
    "scalar_tensor",
    "masked_fill",
    "scatter",
    "constant_pad_nd",
    "clamp",
)


def call_with_numbers(
    p: Program,
    arithmetic: Arithmetic,
    node: Any,
    entry: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    """Each number goes to `entry` as a size, or as an operand that promotes as Python's do."""
    name, example = name_of(node.target).removeprefix("aten."), node.meta.get("val")
    forms = {form.name: str(form.type) for form in node.target._schema.arguments}
    given = dict(zip(forms, arguments, strict=False), **keywords)
    operands = []
    for key, value in given.items():
        if forms[key] not in _OPERANDS or name == "arange":
            given[key] = map_aggregate(value, arithmetic.size) if _has_numbers(value) else value
        elif isinstance(value, Number) and not (value.is_size and value.origin is Origin.SHAPES):
            operands.append(key)  # The server takes only sizes for Python's numbers.

    if name == "pow" and "exponent" in operands and not example.dtype.is_floating_point:
        holds = arithmetic.apply(operator.ge, given["exponent"], 0)
        arithmetic.require(holds, "integers can't be raised to a negative power")
    is_cast = False
    for key in operands:
        if name in _FILLS:
            _require_fits(arithmetic, given[key], example.dtype)
            dtype = example.dtype
        elif torch.Tag.pointwise not in node.target.tags or "alpha" in given:
            continue
        elif example.dtype == torch.bool:
            dtype = promoted(*arguments[:2])
        else:  # PyTorch doesn't round a factor or a divisor to 16 bits.
            dtype = widened(example.dtype) if name in ("mul", "div") else example.dtype
            is_cast = dtype != example.dtype
        number = given[key]
        given[key] = Number(p.to(number, dtype), number.kind, Origin.VALUES)
    values = list(given.values())
    result = entry(p, *values[: len(arguments)], **{key: given[key] for key in keywords})
    return p.to(result, example.dtype) if is_cast else result


def _has_numbers(value: Any) -> bool:
    return any(isinstance(each, Number) for each in (value if isinstance(value, list) else [value]))


def _require_fits(arithmetic: Arithmetic, number: Number, dtype: Any) -> None:
    apply = arithmetic.apply
    if dtype.is_floating_point:
        if dtype == torch.float64:
            return
        size = apply(abs, number)
        past = apply(operator.gt, size, torch.finfo(dtype).max), apply(operator.lt, size, math.inf)
        fits = apply(operator.not_, apply(operator.and_, *past))
    elif dtype == torch.bool or (dtype == torch.int64 and number.kind is not float):
        return
    else:
        bounds = torch.iinfo(dtype)
        least = bounds.min if dtype.is_signed or number.kind is float else -bounds.max
        within = apply(operator.ge, number, least), apply(operator.le, number, bounds.max)
        fits = functools.reduce(functools.partial(apply, operator.and_), within)
    arithmetic.require(fits, f"a number overflows {str(dtype).removeprefix('torch.')}")
