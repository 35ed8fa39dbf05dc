"""A `squeeze` drops a dynamic dimension only when it is 1, and the export didn't see that rank."""

from collections.abc import Iterator
from typing import Any

import sympy
import torch

from kernelwire.exported.aten import ALIKE, arguments_of, name_of

# These reach the server with the model's own arguments, or as elementwise steps that name no
# shape, so they hold for any rank.
_FOR_ANY_RANK = {"getitem", "output"} | {
    f"aten.{name}"
    for name in f"""{ALIKE} add sub div select slice softmax _softmax log_softmax _log_softmax
    layer_norm to _to_copy clone contiguous detach dropout _assert_tensor_metadata rsub square clip
    clamp_min clamp_max nan_to_num elu celu selu leaky_relu relu6 hardtanh hardsigmoid hardswish
    mish softplus log_sigmoid""".split()
}
_OF_ONE_RANK = ("aten.view", "aten.reshape")


def assumed_by_squeezes(exported: Any) -> Iterator[Any]:
    """That a squeezed size isn't 1, wherever later steps rely on the rank."""
    for module in exported.graph_module.modules():
        free: set[Any] = set()  # The nodes whose rank nothing relies on.
        for node in reversed(module.graph.nodes):
            name = name_of(node.target)
            leaves_a_body = node.op == "output" and module is not exported.graph_module
            users = [user for user in node.users if name_of(user.target) not in _OF_ONE_RANK]
            if name in _FOR_ANY_RANK and not leaves_a_body and free.issuperset(users):
                free.add(node)
            if name.startswith("aten.squeeze") and node not in free:
                yield from (sympy.Ne(size, 1) for size in _dynamic_sizes(node))


def _dynamic_sizes(squeeze: Any) -> list[Any]:
    x, *dims = (value for _, value in arguments_of(squeeze))
    shape = x.meta["val"].shape
    axes = torch.utils._pytree.tree_leaves(dims) if dims and shape else range(len(shape))
    return [shape[axis].node.expr for axis in axes if isinstance(shape[axis], torch.SymInt)]
