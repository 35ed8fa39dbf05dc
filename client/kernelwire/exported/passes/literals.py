"""A `torch.tensor(...)` in a branch or a loop's body, which PyTorch's decomposition fails on."""

from collections.abc import Sequence
from typing import Any

import torch

from kernelwire.exported.aten import entry_for
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced

_LIBRARY = torch.library.Library("kernelwire", "FRAGMENT")
_LIBRARY.define("literal(Scalar[] values, int[] shape, ScalarType dtype) -> Tensor")


def inline_literals(body: Any) -> None:
    """Each tensor that the module holds becomes an operator, with the values as its argument."""
    for name, tensor in list(body.named_buffers(recurse=False, remove_duplicate=False)):
        arguments = tensor.flatten().tolist(), [*tensor.shape], tensor.dtype
        for node in body.graph.find_nodes(op="get_attr", target=name):
            with body.graph.inserting_before(node):
                literal = body.graph.call_function(torch.ops.kernelwire.literal.default, arguments)
            literal.meta = node.meta
            node.replace_all_uses_with(literal)
            body.graph.erase_node(node)
        delattr(body, name)
    body.recompile()


def _tensor(values: Sequence[float], shape: Sequence[int], dtype: Any) -> Any:
    return torch.tensor(values, dtype=dtype).reshape(shape)


def _example(values: Sequence[float], shape: Sequence[int], dtype: Any) -> Any:
    return torch.empty(shape, dtype=dtype)


_LIBRARY.impl("literal", _tensor, "CompositeExplicitAutograd")
torch.library.register_fake("kernelwire::literal", _example, lib=_LIBRARY)


@entry_for("kernelwire.literal")
def _literal(p: Program, values: Sequence[float], shape: Sequence[int], dtype: Any) -> Traced:
    return p._traced(p._input("a constant", _tensor(values, shape, dtype)))
