"""Compares a function's results with PyTorch's."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import kernelwire as kw
from kernelwire.dtypes import Array, as_dtype
from kernelwire.errors import show_shape
from kernelwire.tracing import nesting
from kernelwire_command.export.source import Source
from kernelwire_command.text import table

# The largest relative difference, by the coarsest format in the model. Published models stay under
# a third of each, and an unrelated result gives 1.4.
_BOUNDS = {"float32": 1e-3, "float16": 0.02, "bfloat16": 0.1, "int8": 0.15, "int4": 0.75}


class Verdict(NamedTuple):
    table: str
    difference: float
    format: str
    outputs: Sequence[tuple[str, Any, str]]
    """Each one's name, dtype and shape. A size that varied among the cases is a star."""

    def require(self) -> None:
        if not self.difference <= (bound := _BOUNDS[self.format]):
            advice = {"int4": "; try --weights int8", "int8": "; try it without --weights"}
            raise kw.FailedPrecondition(
                f"the result differs from PyTorch's by {self.difference:.2g} of its size, and "
                f"{self.format} may differ by {bound}, so nothing was written"
                + advice.get(self.format, "")
            )


def compare(k: kw.Client, function: kw.Function, source: Source, weights: str | None) -> Verdict:
    results, remarks = {}, {}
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
        seed = torch.get_rng_state()
        with torch.no_grad():
            theirs = [each for each in tree_leaves(case.theirs()) if each is not None]
        pairs = zip(nesting.leaves(ours), theirs, strict=True)
        results[case.label] = [(each, _like(each, other)) for each, other in pairs]
        if not torch.equal(seed, torch.get_rng_state()):
            remarks[case.label] = "it draws random numbers, so only dtypes and shapes are compared"

    by_output = list(zip(*results.values(), strict=True))
    # Over all the cases, since one score may lie near 0.
    scales = [_size(np.concatenate([each.ravel() for _, each in pairs])) for pairs in by_output]
    rows, worst = [("INPUT", "LARGEST DIFFERENCE", "RELATIVE")], 0.0
    for label in (case.label for case in source.cases if case.label not in remarks):
        found = [
            _differences(*pair, scale) for pair, scale in zip(results[label], scales, strict=True)
        ]
        largest, relative = np.max([(0, 0), *found], 0)
        rows.append((label, f"{largest:.1e}", f"{relative:.1e}"))
        worst = max(worst, relative)
    lines = [table(rows)] * (len(rows) > 1) + [f"{a}: {b}" for a, b in remarks.items()]

    outputs = [
        (name, pairs[0][0].dtype, _common_shape([each.shape for each, _ in pairs]))
        for name, pairs in zip(_names(ours), by_output, strict=True)
    ]
    tensors = [*source.model.parameters(), *(each for pairs in by_output for each, _ in pairs)]
    formats = {"float32", weights, *(str(each.dtype).removeprefix("torch.") for each in tensors)}
    coarsest = [
        each for each in _BOUNDS if each in formats and (each == weights or "int" not in each)
    ]
    return Verdict("\n".join(lines), worst, coarsest[-1], outputs)


def _like(ours: Array, theirs: Any) -> Array:
    """PyTorch's output in float64, if it has our dtype and shape."""
    theirs = torch.as_tensor(theirs, dtype=torch.float64 if type(theirs) is float else None)
    if (ours.dtype, ours.shape) != (dtype := as_dtype(theirs.dtype), theirs.shape):
        raise kw.FailedPrecondition(
            f"the function gives {ours.dtype} {show_shape(ours.shape)} where PyTorch gives {dtype} "
            f"{show_shape(theirs.shape)}, so nothing was written"
        )
    return np.asarray(theirs.detach().cpu().double())


def _differences(ours: Array, theirs: Array, scale: float) -> tuple[float, float]:
    """The largest, and the relative one. For integers, that is the share of them that differ."""
    values = ours.astype(np.float64)
    same = (values == theirs) | (np.isnan(values) & np.isnan(theirs))
    if same.all():
        return 0, 0
    gaps = np.where(same, 0, np.abs(values - theirs))
    if not np.isfinite(gaps).all():
        return np.inf, np.inf
    if ours.dtype.kind in "biu":
        return gaps.max(), 1 - same.mean()
    return gaps.max(), _size(gaps) / scale if scale else np.inf


def _size(values: Array) -> float:
    """The root mean square of the finite ones."""
    finite = values[np.isfinite(values)]
    return float(np.sqrt(np.square(finite).mean())) if finite.size else 0


def _names(outputs: Any) -> Iterator[str]:
    fields = outputs._asdict() if hasattr(outputs, "_asdict") else outputs
    count = len(nesting.leaves(outputs))
    names = (
        [str(key) for key in fields if fields[key] is not None] if isinstance(fields, dict) else []
    )
    yield from names if len(names) == count else (f"output_{at}" for at in range(count))


def _common_shape(shapes: Sequence[Sequence[int]]) -> str:
    sizes = (str(each[0]) if len(set(each)) == 1 else "*" for each in zip(*shapes, strict=False))
    return f"[{', '.join(sizes)}]"
