"""Brings an export down to the operators of our table, with nothing changed in place."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from kernelwire.exported import aten_quantized  # noqa: F401
from kernelwire.exported.aten import TABLE, name_of
from kernelwire.exported.passes import draws, recurrences, resampling  # noqa: F401
from kernelwire.exported.passes.aliases import (
    check_reads_are_owned,
    check_writes_are_private,
    separate,
)
from kernelwire.exported.passes.decompositions import DECOMPOSITIONS
from kernelwire.exported.passes.idioms import simplify
from kernelwire.exported.passes.literals import inline_literals
from kernelwire.exported.passes.pooling import rule_for_indices
from kernelwire.exported.passes.views import rebase_strided_views, scatter_writes
from kernelwire.exported.symbolic.assumptions import Assumptions, rule_for_remainder

aten = torch.ops.aten
_AUTOGRAD = torch._C.DispatchKey.Autograd

# PyTorch would break these up, and our own are faster or round as its kernels do.
_WHOLE = (
    *(aten.linear, aten.matmul, aten.scaled_dot_product_attention, aten.layer_norm, aten.rms_norm),
    *(aten.silu, aten.logsumexp, aten.index_copy, aten.index_add, aten.tril, aten.triu, aten.stack),
)
_WHOLE_OVERLOADS = (aten.masked_fill.Scalar, aten.masked_fill.Tensor, aten.std.correction)
# PyTorch's rules for these write in place, which an export can't hold.
_BROKEN = (aten.complex.default, aten.polar.default, aten.as_strided_scatter.default)


def prepared(exported: Any) -> tuple[Any, list[Any]]:
    """The decomposed export, and what it assumes of its sizes beyond what `exported` does."""
    check_reads_are_owned(exported)
    assumptions = Assumptions(exported.range_constraints)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about PyTorch's insides.
        own = _copy_of(exported, assumptions)
        decomposed = own.run_decompositions(_decompositions())
    check_writes_are_private(exported, own, decomposed)
    for module in decomposed.graph_module.modules():
        rebase_strided_views(module.graph)
        simplify(module.graph)
    return decomposed, [*assumptions.noted, *(each.expr for each in assumptions.guards)]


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
    for overload in (*(packet.default for packet in _WHOLE), *_WHOLE_OVERLOADS, *_BROKEN):
        table.pop(overload, None)
    return table


def _copy_of(exported: Any, assumptions: Assumptions) -> Any:
    module, signature = _copied(exported.graph_module), copy.deepcopy(exported.graph_signature)
    state, constants = dict(exported.state_dict), dict(exported.constants)
    separate(module.graph, signature, state, constants)
    module.recompile()
    own = exported._update(module, signature, state_dict=state, constants=constants)
    own._example_inputs, own._range_constraints = None, {}
    for each in own.graph_module.modules():
        scatter_writes(each.graph)
        for node in each.graph.nodes:
            example = node.meta.pop("val", None)
            node.meta.pop("unbacked_bindings", None)
            node.meta.pop("example_value", None)
            if node.target in DECOMPOSITIONS and _AUTOGRAD in node.target.py_kernels:
                node.target = _as_function(DECOMPOSITIONS[node.target])  # Or theirs comes first.
            if rule := rule_for_indices(node) or rule_for_remainder(node):
                node.target = _as_function(rule)
            if node.op == "placeholder" and each is own.graph_module:
                node.meta["val"] = assumptions.renewed(example)
    # PyTorch looks for the symbols on a tensor, and the inputs may all be integers.
    own.graph.output_node().meta["val"] = assumptions.renewed(torch.zeros(()))
    return own


def _as_function(rule: Callable[..., Any]) -> Callable[..., Any]:
    """A graph needs a name for what it calls."""

    def decomposition(*arguments: Any, **keywords: Any) -> Any:
        return rule(*arguments, **keywords)

    return decomposition


def _copied(module: Any) -> Any:
    twin = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
    for copied, original in zip(twin.graph.nodes, module.graph.nodes, strict=True):
        copied.name = original.name  # Copying renames one that is called like a builtin.
    for name, body in list(twin.named_children()):
        setattr(twin, name, body := _copied(body))
        inline_literals(body)
    return twin
