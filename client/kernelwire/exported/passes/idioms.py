"""Finds what models spell out in several steps, and what one step of ours does better."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from kernelwire.dtypes import as_dtype
from kernelwire.exported.aten import entry_for
from kernelwire.exported.symbolic.sizes import Known
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced

aten = torch.ops.aten
_LIBRARY = torch.library.Library("kernelwire", "FRAGMENT")
_LIBRARY.define("rotate_half(Tensor x) -> Tensor")
_ON_NUMBERS = {
    getattr(aten, name).Tensor: getattr(operator, name) for name in ("add", "sub", "mul")
}


def simplify(graph: Any) -> None:
    for node in list(graph.nodes):
        if node.target is aten.scaled_dot_product_attention.default:
            _share_heads(node)
        elif node.target is aten.mul.Tensor:
            _rms_norm(node)
            _weighted_norm(node)
        elif node.target is aten.cat.default:
            _rotation(node)
        elif node.target is aten._local_scalar_dense.default:
            _item_of_sizes(node)
        elif node.target is aten._assert_scalar.default and _checks_an_offset(node.args[0]):
            graph.erase_node(node)


def _item_of_sizes(item: Any) -> None:
    """`(torch.tensor(size) * 2).item()` is a size too, and so may bound a slice."""

    def number(node: Any) -> Any:
        example = node.meta.get("val") if isinstance(node, torch.fx.Node) else node
        if type(example) in (int, torch.SymInt):
            return node
        if not _is_tensor(node, torch.int64, ()):
            return None
        if node.target is aten.scalar_tensor.default:
            return number(node.args[0])
        if node.target not in _ON_NUMBERS or node.kwargs:
            return None
        if None in (operands := tuple(map(number, node.args))):
            return None
        result = item.graph.call_function(_ON_NUMBERS[node.target], operands)
        result.meta["val"] = item.meta["val"]  # Only its type is read.
        return result

    with item.graph.inserting_before(item):
        if (size := number(item.args[0])) is not None:
            item.target, item.args = operator.pos, (size,)


def _checks_an_offset(condition: Any) -> bool:
    """That a slice's place in memory isn't negative. The server has its own places."""
    offset, bound = _arguments(condition, operator.ge) or (None, None)
    return bound == 0 and bool(_arguments(offset, aten.sym_storage_offset.default))


@entry_for("kernelwire.rotate_half")
def _rotate_half(p: Program, x: Known) -> Traced:
    """As one pointwise step on a view."""
    *outer, last = x.sizes
    signs = np.array([[-1], [1]], as_dtype(x.dtype))
    return (p.flip(x.reshape([*outer, 2, last // 2]), -2) * signs).reshape(x.sizes)


def _rotation(cat: Any) -> None:
    """`cat([-x[..., half:], x[..., :half]], -1)`, of rotary position embeddings."""
    example, (parts, *axis) = cat.meta["val"], cat.args
    width = example.shape[-1]
    if len(parts) != 2 or type(width) is not int or width % 2 or not example.is_floating_point():
        return
    negated = _arguments(parts[0], aten.neg.default)
    high = _arguments(negated[0], aten.slice.Tensor) if negated else []
    low = _arguments(parts[1], aten.slice.Tensor)
    if len(high) != 4 or len(low) != 4:
        return
    (x, high_axis, middle, end), (same, low_axis, *low_bounds) = high, low
    are_halves = low_bounds == [0, width // 2] and middle == width // 2
    if x is same and are_halves and type(end) is int and end >= width:
        axes = high_axis, low_axis, axis[0] if axis else 0
        if all(_is_last(each, example) for each in axes) and _is_tensor(
            x, example.dtype, example.shape
        ):
            cat.target, cat.args = torch.ops.kernelwire.rotate_half.default, (x,)


def _rms_norm(mul: Any) -> None:
    """`x * rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)`, in float32."""
    x, scale = mul.args
    example, root = mul.meta["val"], _arguments(scale, aten.rsqrt.default)
    padded = _arguments(root[0], aten.add.Tensor) if root else []
    mean = _arguments(padded[0], aten.mean.dim) if padded else []
    if not (len(mean) == 3 and mean[2] and _arguments(mean[0], aten.pow.Tensor_Scalar) == (x, 2)):
        return
    axes, eps = mean[1] or [], padded[1]
    if not (example.ndim and len(axes) == 1 and _is_last(axes[0], example) and type(eps) is float):
        return
    width = example.shape[-1]
    if type(width) is not int or not _is_tensor(x, torch.float32, example.shape):
        return
    mul.target, mul.args = aten.rms_norm.default, (x, [width], None, eps)


def _weighted_norm(mul: Any) -> None:
    """`rms_norm(x) * weight`, either way round."""
    for norm, weight in itertools.permutations(_arguments(mul, aten.mul.Tensor), 2):
        arguments = _arguments(norm, aten.rms_norm.default)
        if len(arguments) == 4 and arguments[2] is None:
            x, shape, _, eps = arguments
            if norm.meta["val"].dtype == torch.float32 and _is_tensor(weight, torch.float32, shape):
                mul.target, mul.args = norm.target, (x, shape, weight, eps)


def _arguments(node: Any, target: Any) -> Sequence[Any]:
    """Empty unless it is a call of that operator with no keywords."""
    return node.args if getattr(node, "target", None) is target and not node.kwargs else ()


def _is_last(axis: int, example: Any) -> bool:
    return axis in (-1, example.ndim - 1)


def _is_tensor(node: Any, dtype: Any, shape: Sequence[Any]) -> bool:
    """Sizes are compared as text, which adds no guards."""
    own = getattr(node, "meta", {}).get("val")
    return isinstance(own, torch.Tensor) and (own.dtype, str([*own.shape])) == (
        dtype,
        str([*shape]),
    )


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
        if str(arguments[0].meta["val"].shape[1]) != str(after.shape[1]):
            continue
        kept = [before.shape[axis] for axis in (0, 3, 4)], [after.shape[axis] for axis in (0, 2, 3)]
        if str(before.stride(2)) == "0" and str(kept[0]) == str(kept[1]):  # As text, for no guards.
            with attention.graph.inserting_before(attention):
                arguments[at] = attention.graph.call_function(aten.select.int, (repeated, 2, 0))
            attention.update_kwarg("enable_gqa", True)
    attention.args = tuple(arguments)
