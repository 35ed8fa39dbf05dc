"""Tensors that share memory with others. The server holds each input and buffer on its own."""

import collections
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from kernelwire.errors import InvalidArgument
from kernelwire.exported.aten import name_of
from kernelwire.exported.passes.views import owner_of
from kernelwire.exported.symbolic.assumptions import is_dense


def check_reads_are_owned(exported: Any) -> None:
    """Only a tensor's own elements reach the server."""
    for node in exported.graph.nodes:
        name = name_of(node.target)
        if name in ("aten.resize_", "aten.resize_as_", "aten.set_"):
            raise InvalidArgument(f"the model uses {name}; make a new tensor instead")
        if (
            "as_strided" in name
            and (x := owner_of(node.args[0])[0]).op == "placeholder"
            and not is_dense(x.meta["val"])
        ):
            raise InvalidArgument(f"the model uses {name} of a slice, {x}; make that contiguous")


def separate(graph: Any, signature: Any, state: dict[str, Any], constants: dict[str, Any]) -> None:
    """Makes constants buffers, and gives each buffer one name and memory of its own.

    An export that isn't strict may change a constant, and PyTorch can decompose neither that nor
    a change to shared memory.
    """
    tensors = [each for each in (state | constants).values() if isinstance(each, torch.Tensor)]
    holders = collections.Counter(map(_memory_of, tensors))
    first: dict[object, Any] = {}
    for node, spec in zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True):
        if spec.kind is InputKind.CONSTANT_TENSOR:
            spec.kind, spec.persistent = InputKind.BUFFER, False
        if spec.kind is InputKind.BUFFER:
            holder = state if spec.persistent else constants
            tensor = holder[spec.target]
            place = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
            if (earlier := first.setdefault(place, node)) is not node:
                node.replace_all_uses_with(earlier)
            if holders[_memory_of(tensor)] > 1:
                holder[spec.target] = tensor.detach().clone()


def check_writes_are_private(original: Any, separated: Any, decomposed: Any) -> None:
    stored, specs = original.state_dict | original.constants, separated.graph_signature.input_specs
    nodes = separated.graph.find_nodes(op="placeholder")
    used = [spec.target for node, spec in zip(nodes, specs, strict=True) if node.users]
    for changed in (spec.target for spec in decomposed.graph_signature.output_specs):
        for other in used if changed in stored else ():
            if other != changed and other in stored and _overlap(stored[changed], stored[other]):
                raise InvalidArgument(
                    f"the model changes {changed}, which overlaps {other} in memory; register "
                    "one buffer, and take views of it in forward"
                )


def _memory_of(tensor: Any) -> int:
    """A wrapper, such as a weight of torchao, has none of its own."""
    is_wrapper = hasattr(tensor, "__tensor_flatten__")
    return id(tensor) if is_wrapper else int(tensor.untyped_storage().data_ptr())


def _overlap(a: Any, b: Any) -> bool:
    if _memory_of(a) != _memory_of(b):
        return False
    marks = torch.zeros(a.untyped_storage().nbytes(), dtype=torch.bool)

    def bytes_of(x: Any) -> Any:
        strides = [step * x.itemsize for step in x.stride()]
        return marks.as_strided(
            [*x.shape, x.itemsize], [*strides, 1], x.storage_offset() * x.itemsize
        )

    bytes_of(a).fill_(True)
    return bool(bytes_of(b).any())
