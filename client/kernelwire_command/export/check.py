"""Compares a function's results with PyTorch's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import kernelwire as kw
from kernelwire.dtypes import Array, as_dtype
from kernelwire.errors import show_shape
from kernelwire.tracing import nesting
from kernelwire_command.export.source import Source, first_line
from kernelwire_command.text import printable, table

# The relative difference that each format may cause. An unrelated result has 1.4. The most that
# published models showed is 0.18 for int8 (GPT-2) and 0.44 for int4 (SmolLM2-135M).
_BOUNDS = {"float32": 1e-3, "float16": 0.02, "bfloat16": 0.1, "int8": 0.3, "int4": 0.75}
_ADVICE = {"int8": "; try it without --weights", "int4": "; try --weights int8"}
# An output that is smaller still may be nothing but rounding.
_LEAST_SCALE = 1e-3
_Pair = tuple[Array, Array]
"""Our output, and PyTorch's in float64."""


class Verdict(NamedTuple):
    table: str
    difference: float
    format: str

    def require(self) -> None:
        if not self.difference <= (bound := _BOUNDS[self.format]):
            raise kw.FailedPrecondition(
                f"the result differs from PyTorch's by {self.difference:.2g} of its size, and "
                f"{self.format} may differ by {bound}, so nothing was written"
                + _ADVICE.get(self.format, "")
            )


def compare(k: kw.Client, function: kw.Function, source: Source, weights: str | None) -> Verdict:
    results: dict[str, list[_Pair]] = {}
    remarks: dict[str, str] = {}
    """For the cases whose values can't be compared."""
    for case in source.cases:
        try:
            with k.session() as s:
                ours = case.ours(s, function)
        except kw.InvalidArgument as error:
            if case.required:
                raise error.reworded(
                    f"the function refuses {case.label}: {error.problem}"
                ) from None
            remarks[case.label] = f"refused: {error.problem}"
            continue
        generator = torch.get_rng_state()
        try:
            with torch.no_grad():
                theirs = [each for each in tree_leaves(case.theirs()) if each is not None]
        except Exception as error:
            if case.required:
                raise kw.InvalidArgument(
                    f"PyTorch refuses {case.label}: {first_line(error)}"
                ) from error
            remarks[case.label] = f"refused by PyTorch: {first_line(error)}"
            continue
        pairs = zip(nesting.leaves(ours), theirs, strict=True)
        results[case.label] = [(each, _like(each, other)) for each, other in pairs]
        if not torch.equal(generator, torch.get_rng_state()):
            remarks[case.label] = "it draws random numbers, so only dtypes and shapes are compared"

    by_output = zip(*results.values(), strict=True)
    # Over all the cases, since one score may lie near 0.
    scales = list(map(_scale, by_output))
    found = {
        label: np.max([(0, 0), *map(_differences, pairs, scales)], 0)
        for label, pairs in results.items()
        if label not in remarks
    }
    rows = [(label, *(f"{each:.1e}" for each in pair)) for label, pair in found.items()]
    lines = [table([("INPUT", "LARGEST DIFFERENCE", "RELATIVE"), *rows])] if rows else []
    lines += [printable(f"{label}: {remark}") for label, remark in remarks.items()]
    worst = max((relative for _, relative in found.values()), default=0)
    format = _coarsest([*source.model.parameters(), *nesting.leaves(ours)], weights)
    return Verdict("\n".join(lines), worst, format)


def _like(ours: Array, theirs: Any) -> Array:
    """PyTorch's output in float64, if it has our dtype and shape."""
    theirs = torch.as_tensor(theirs, dtype=torch.float64 if type(theirs) is float else None)
    if (ours.dtype, ours.shape) != (dtype := as_dtype(theirs.dtype), theirs.shape):
        raise kw.FailedPrecondition(
            f"the function gives {ours.dtype} {show_shape(ours.shape)} where PyTorch gives {dtype} "
            f"{show_shape(theirs.shape)}, so nothing was written"
        )
    return np.asarray(theirs.detach().cpu().double())


def _differences(pair: _Pair, scale: float) -> tuple[float, float]:
    """The largest, and the relative one. For integers, that is the share of them that differ."""
    ours, theirs = pair
    if not (differs := _differs(pair)).any():
        return 0, 0
    gaps = np.abs(ours[differs].astype(np.float64) - theirs[differs])
    if not np.isfinite(gaps).all():
        return np.inf, np.inf
    if ours.dtype.kind in "biu":
        return gaps.max(), differs.mean()
    return gaps.max(), _size(gaps) / scale


def _differs(pair: _Pair) -> Array:
    ours, theirs = pair[0].astype(np.float64), pair[1]
    return np.asarray((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs)))


def _scale(pairs: Sequence[_Pair]) -> float:
    """Of PyTorch's values where ours differ, so that a mask's -1e9 hides no error."""
    return max(_size(np.concatenate([pair[1][_differs(pair)] for pair in pairs])), _LEAST_SCALE)


def _size(values: Array) -> float:
    """The root mean square of the finite ones."""
    finite = values[np.isfinite(values)]
    return float(np.sqrt(np.square(finite).mean())) if finite.size else 0


def _coarsest(tensors: Sequence[Any], weights: str | None) -> str:
    dtypes = {str(each.dtype).removeprefix("torch.") for each in tensors}
    return weights or next((each for each in ("bfloat16", "float16") if each in dtypes), "float32")
