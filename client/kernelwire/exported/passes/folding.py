"""Works out, once and in PyTorch, the parts of a graph that depend on no input."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kernelwire.dtypes import NAMES
from kernelwire.exported.aten import name_of

# A result up to here is always worth keeping. One up to the second is, if it frees its operands.
_SMALL_BYTES, _MODEST_BYTES = 16 << 10, 1 << 20


def is_view(node: Any) -> bool:
    """The server makes these for nothing, so the weight that they view is stored only once."""
    target = node.target
    if target is operator.getitem:
        return is_view(node.args[0])
    return target is torch.ops.aten.clone.default or getattr(target, "is_view", False)


def fold(
    nodes: list[Any], weights: Mapping[Any, Any], wanted: Sequence[Any] = ()
) -> dict[Any, Any]:
    """The value of each weight, and of each node that is better not left to every call.

    Those of `wanted` that are constant are among them, however large.
    """
    constant = set(weights)
    for node in nodes:
        if _is_pure(node, weights) and constant.issuperset(node.all_input_nodes):
            constant.add(node)
    needed_anyway = {
        memory_of(operand, weights)
        for node in nodes
        if node not in constant
        for operand in constant.intersection(node.all_input_nodes)
    }

    values, forced = dict(weights), ancestors_of(constant.intersection(wanted))
    for node in nodes:
        operands = node.all_input_nodes
        if node in values or node not in constant or not all(each in values for each in operands):
            continue
        memories = {memory_of(each, weights) for each in operands}
        room = max([_MODEST_BYTES, *map(_bytes_of, operands)])
        if memories & needed_anyway or any(map(_holds_bytes, operands)):
            room = _SMALL_BYTES
        is_free = is_view(node) or node.target is operator.getitem
        if is_free or node in forced or _bytes_of(node) <= room:
            arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            on_cpu = {"device": "cpu"} if "device" in keywords else {}
            values[node] = node.target(*arguments, **{**keywords, **on_cpu})
            if "empty" in name_of(node.target):
                values[node].untyped_storage().fill_(0)
    return values


def ancestors_of(nodes: Iterable[Any]) -> set[Any]:
    """With the nodes themselves."""
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.all_input_nodes
    return found


def has_our_dtypes(node: Any) -> bool:
    tensors = [each for each in tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor)]
    return all(str(each.dtype).removeprefix("torch.") in NAMES for each in tensors)


def _is_pure(node: Any, weights: Mapping[Any, Any]) -> bool:
    if node.target is operator.getitem:
        return True
    if getattr(node.target, "namespace", "") not in ("aten", "prims"):
        return False
    name = name_of(node.target)
    weight = weights.get(_base_of(node.args[0])) if "as_strided" in name else None
    if "resize" in name or (
        weight is not None and weight.untyped_storage().nbytes() > weight.nbytes
    ):
        return False  # It could bring in memory that is no part of the model.
    examples = tree_leaves(node.meta.get("val"))
    is_static = all(
        isinstance(each, torch.Tensor) and type(each.numel()) is int for each in examples
    )
    return is_static and torch.Tag.nondeterministic_seeded not in node.target.tags


def memory_of(node: Any, weights: Mapping[Any, Any]) -> object:
    """The same for tied weights, and for their views."""
    base = _base_of(node)
    is_tensor = isinstance(weights.get(base), torch.Tensor)
    return weights[base].untyped_storage().data_ptr() if is_tensor else base


def _base_of(node: Any) -> Any:
    while is_view(node):
        node = node.args[0]
    return node


def _holds_bytes(node: Any) -> bool:
    """As the weights of a quantized model do, which must not be stored as floats."""
    return getattr(node.meta["val"], "dtype", None) in (torch.int8, torch.uint8)


def _bytes_of(node: Any) -> int:
    return sum(each.numel() * each.element_size() for each in tree_leaves(node.meta["val"]))
