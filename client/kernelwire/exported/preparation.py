"""Brings an export down to the operators of our table, with nothing changed in place."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.export.graph_signature import InputKind

from kernelwire.errors import InvalidArgument
from kernelwire.exported.aten import TABLE, name_of
from kernelwire.exported.decompositions import DECOMPOSITIONS

aten = torch.ops.aten

# PyTorch would break these up, and our own are faster or round as its kernels do.
_WHOLE = (
    *(aten.linear, aten.matmul, aten.scaled_dot_product_attention, aten.layer_norm, aten.rms_norm),
    *(aten.silu, aten.logsumexp, aten.index_copy, aten.index_add, aten.tril, aten.triu, aten.stack),
)
_MASKED_FILLS = (aten.masked_fill.Scalar, aten.masked_fill.Tensor)


def prepared(exported: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about PyTorch's insides.
        try:
            decomposed = _with_plain_buffers(exported).run_decompositions(_decompositions())
        except Exception as error:
            raise InvalidArgument(f"PyTorch can't decompose the model: {error}") from error
    graph = decomposed.graph
    for node in graph.find_nodes(
        op="call_function", target=aten.scaled_dot_product_attention.default
    ):
        _share_heads(node)
    return decomposed


def _decompositions() -> dict[Any, Callable[..., Any]]:
    """Export's usual ones, and then any of PyTorch's for what the table still lacks."""
    table = {
        overload: rule
        for overload, rule in decomposition_table.items()
        if getattr(overload, "namespace", "") == "aten"
        and not overload._schema.is_mutable
        and name_of(overload) not in TABLE
    }
    table |= torch.export.default_decompositions().materialize() | DECOMPOSITIONS
    for overload in (*(packet.default for packet in _WHOLE), *_MASKED_FILLS):
        table.pop(overload, None)
    return table


def _with_plain_buffers(exported: Any) -> Any:
    """A copy whose constants are buffers, and that knows each buffer by one name.

    An export that isn't strict may change a constant, even one that is a buffer too. PyTorch can
    decompose neither.
    """
    module = torch.fx.GraphModule(exported.graph_module, copy.deepcopy(exported.graph))
    for copied, original in zip(module.graph.nodes, exported.graph.nodes, strict=True):
        copied.name = original.name  # Copying renames one that is called like a builtin.
    signature = copy.deepcopy(exported.graph_signature)
    state, constants = dict(exported.state_dict), dict(exported.constants)
    first: dict[object, Any] = {}
    nodes = module.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, signature.input_specs, strict=True):
        if spec.kind is InputKind.CONSTANT_TENSOR:
            spec.kind, spec.persistent = InputKind.BUFFER, False
        if spec.kind is InputKind.BUFFER:
            holder = state if spec.persistent else constants
            tensor = holder[spec.target]
            place = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
            if (earlier := first.setdefault(place, node)) is not node:
                node.replace_all_uses_with(earlier)
                holder[spec.target] = torch.empty_like(tensor)
    module.recompile()
    return exported._update(module, signature, state_dict=state, constants=constants)


def _share_heads(attention: Any) -> None:
    """Keys and values whose heads were repeated to match the queries' are read as they were."""
    arguments = list(attention.args)
    for at in (1, 2):
        merged = arguments[at]
        if merged.target not in (aten.view.default, aten._unsafe_view.default):
            continue
        if merged.args[0].target is not aten.clone.default:
            continue
        repeated = merged.args[0].args[0]
        before, after = repeated.meta["val"], merged.meta["val"]
        if (before.ndim, after.ndim, arguments[0].meta["val"].ndim) != (5, 4, 4):
            continue
        kept = [before.shape[axis] for axis in (0, 3, 4)], [after.shape[axis] for axis in (0, 2, 3)]
        if str(before.stride(2)) == "0" and str(kept[0]) == str(kept[1]):  # As text, for no guards.
            with attention.graph.inserting_before(attention):
                arguments[at] = attention.graph.call_function(aten.select.int, (repeated, 2, 0))
            attention.update_kwarg("enable_gqa", True)
    attention.args = tuple(arguments)
