"""Folds a batch norm, decomposed as `x * scale + shift`, into the convolution before it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from kernelwire.exported.passes.folding import memory_of

aten = torch.ops.aten


class Folded(NamedTuple):
    convolution: Any
    arguments: list[Any]
    """With a new weight and bias."""
    steps: tuple[Any, Any]
    """The product and the sum, which now change nothing."""


def folded_batch_norms(nodes: Sequence[Any], constants: Mapping[Any, Any]) -> Iterator[Folded]:
    """A weight that has another use is left alone, so that it is stored only once."""
    steps = [node for node in nodes if node not in constants]
    uses = Counter(memory_of(each, constants) for node in steps for each in node.all_input_nodes)
    for conv in steps:
        product = conv.target is aten.convolution.default and _only_user(conv, aten.mul.Tensor)
        if not (total := product and _only_user(product, aten.add.Tensor)):
            continue
        x, weight, bias, *options = conv.args
        given = weight, product.args[1], total.args[1], *filter(None, [bias])
        if not all(each in constants for each in given) or uses[memory_of(weight, constants)] > 1:
            continue
        weight, scale, shift, *bias = (constants[each] for each in given)
        if not (_is_per_filter(scale, weight) and _is_per_filter(shift, weight)):
            continue
        weight, shift = weight * scale[:, None], shift.flatten()
        shift = bias[0] * scale.flatten() + shift if bias else shift
        if weight.isfinite().all() and shift.isfinite().all():
            yield Folded(conv, [x, weight, shift, *options], (product, total))


def _only_user(node: Any, target: Any) -> Any:
    user = next(iter(node.users)) if len(node.users) == 1 else None
    fits = user and user.target is target and user.args[0] is node and not user.kwargs
    return user if fits else None


def _is_per_filter(factor: Any, weight: Any) -> bool:
    """A 16-bit weight would be rounded a second time."""
    is_wide = weight.dtype in (torch.float32, torch.float64) and factor.dtype == weight.dtype
    return is_wide and factor.shape == (len(weight), *[1] * (weight.ndim - 2))
