"""Scaled dot-product attention."""

import math

from kernelwire.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.operators.checks import broadcast_shape, check_dtype
from kernelwire_server.operators.expression import scalar
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.products import check_expands
from kernelwire_server.operators.registry import operator


@operator()
def scaled_dot_product_attention(
    plan: Plan,
    query: Planned,
    key: Planned,
    value: Planned,
    attn_mask: Planned | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Planned:
    _check_operands(query, key, value, enable_gqa)
    heads = query.shape[-3:-2] if enable_gqa else ()
    end = -3 if enable_gqa else -2
    batches = {"query's batch": query, "key's batch": key, "value's batch": value}
    batch = broadcast_shape(**{name: view.shape[:end] + heads for name, view in batches.items()})
    queries, width = query.shape[-2:]
    scores = (*batch, queries, key.shape[-2])
    if attn_mask is None:
        attn_mask = plan.cast(scalar(plan, True, BOOL), BOOL)
    else:
        check_dtype("attn_mask", attn_mask.dtype, dict.fromkeys((BOOL, FLOAT32, query.dtype)))
        check_expands("attn_mask", attn_mask.shape, "the scores", scores)
        if is_causal and len(scores) != 4:  # PyTorch takes both in its fused kernel only.
            raise InvalidArgument(
                f"attn_mask is given, is_causal is true and the scores are {show_shape(scores)}; "
                "give only one of them, unless the scores have 4 dimensions"
            )
    shape = (*batch, queries, value.shape[-1])
    if 0 in shape:
        return plan.copy(plan.cast(scalar(plan, 0, query.dtype), query.dtype).broadcast(shape))
    out = plan.empty(query.dtype, shape)

    q, mask, dst = query.broadcast((*batch, queries, width)), attn_mask.broadcast(scores), out
    if enable_gqa:
        shared = math.lcm(key.shape[-3], value.shape[-3])
        q, mask, dst = (_in_groups(view, shared) for view in (q, mask, dst))
        key, value = (_with_heads(plan, view, shared) for view in (key, value))
    k, v = (view.broadcast(q.shape[:-2] + view.shape[-2:]) for view in (key, value))
    if len(q.shape) > 2 and not is_causal and k.strides[-3] == v.strides[-3] == 0 and queries == 1:
        # Heads that share a cache read it once, as the queries of one head.
        q, mask, dst = (view.selected(len(view.shape) - 2, 0) for view in (q, mask, dst))
        k, v = (view.selected(len(view.shape) - 3, 0) for view in (k, v))

    if scale is None:
        scale = 1 / math.sqrt(int(width) or 1)
    dtype = FLOAT64 if query.dtype == FLOAT64 else FLOAT32
    factor = plan.cast(scalar(plan, scale, dtype), dtype).broadcast(q.shape[:-2])
    plan.emit("attention", q, k, v, mask, factor, dst, options=(is_causal,))
    return out


def _check_operands(query: Planned, key: Planned, value: Planned, enable_gqa: bool) -> None:
    def mismatch(rule: str) -> InvalidArgument:
        return InvalidArgument(
            f"query is {show_shape(query.shape)}, key is {show_shape(key.shape)} and value is "
            f"{show_shape(value.shape)}; {rule}"
        )

    if not query.dtype == key.dtype == value.dtype:
        raise InvalidArgument(
            f"query is {query.dtype}, key is {key.dtype} and value is {value.dtype}; "
            "they must have one dtype"
        )
    check_dtype("query", query.dtype, FLOATS)
    rank = min(len(view.shape) for view in (query, key, value))
    if rank < 2:
        raise mismatch("each must have at least 2 dimensions")
    if query.shape[-1] != key.shape[-1]:
        raise mismatch("query and key must have the same last size")
    if key.shape[-2] != value.shape[-2]:
        raise mismatch("key and value must have as many rows (dimension -2)")
    if enable_gqa and rank < 3:
        raise mismatch("with enable_gqa, each must have at least 3 dimensions")
    for view in (key, value) if enable_gqa else ():
        heads, shared = query.shape[-3], view.shape[-3]
        if heads != shared and (shared == 0 or heads // shared * shared != heads):
            raise mismatch("the heads (dimension -3) of key and of value must divide query's")


def _in_groups(view: Planned, groups: int) -> Planned:
    """[..., heads, rows, columns] as [..., groups, heads / groups, rows, columns]."""
    size, stride = view.shape[-3] // groups, view.strides[-3]
    shape = (*view.shape[:-3], groups, size, *view.shape[-2:])
    strides = (*view.strides[:-3], size * stride, *view.strides[-3:])
    return View(view.storage, view.dtype, shape, strides, view.offset)


def _with_heads(plan: Plan, view: Planned, groups: int) -> Planned:
    """A key or value as [..., groups or 1, 1, rows, columns].

    It is copied only if the other one has heads that its own must be repeated to match.
    """
    *batch, heads, rows, columns = view.shape
    view = view.unsqueezed(len(batch) + 1)
    if heads in (1, groups):
        return view
    repeated = plan.copy(view.broadcast((*batch, heads, groups // heads, rows, columns)))
    return contiguous(repeated.storage, view.dtype, (*batch, groups, 1, rows, columns))
