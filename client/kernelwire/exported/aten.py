"""The table from ATen's operators to ours. An entry takes a program, and then ATen's arguments."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from kernelwire.exported.symbolic.assumptions import dim_order, inverse, is_dense
from kernelwire.exported.symbolic.numbers import Number, Unsupported
from kernelwire.exported.symbolic.sizes import Known
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced

ALIKE = """
    abs all amax amin any argmax argmin avg_pool2d avg_pool3d bitwise_and bitwise_not bitwise_or
    bitwise_xor bmm cat ceil clamp cos cumprod cumsum eq erf exp expm1 flip floor floor_divide full
    ge gelu gt index_add index_select isinf isnan le linear log log1p log2 logical_and logical_not
    logical_or logsumexp lt masked_fill matmul max maximum mean min minimum mul multinomial ne neg
    permute pow prod rand randint randn reciprocal relu remainder rms_norm round rsqrt
    scaled_dot_product_attention scatter_add searchsorted sigmoid sign silu sin slice_scatter
    sort sqrt squeeze stack std sum tanh topk tril triu trunc unsqueeze var where
"""
_RENAMED = {
    "mm": "matmul",
    "select": "select_copy",
    "slice": "slice_copy",
    "view": "reshape",
    "_unsafe_view": "reshape",
}

TABLE: dict[str, Callable[..., Any]] = {
    f"aten.{theirs}": getattr(Program, ours)
    for theirs, ours in ({name: name for name in ALIKE.split()} | _RENAMED).items()
}
"""By an operator's name without its overload."""


def name_of(target: Any) -> str:
    packet = getattr(target, "overloadpacket", None)
    return str(packet) if packet else getattr(target, "__name__", str(target))


def arguments_of(node: Any) -> list[tuple[Any, Any]]:
    """Each argument of an operator's schema, with what the node gives it."""
    forms = node.target._schema.arguments
    named = [node.kwargs.get(form.name, form.default_value) for form in forms[len(node.args) :]]
    return list(zip(forms, [*node.args, *named], strict=True))


def promoted(x: Any, y: Any) -> Any:
    """The dtype in which PyTorch combines two tensors or numbers."""
    examples = [n.kind(1) if isinstance(n, Number) else getattr(n, "example", n) for n in (x, y)]
    return torch.result_type(*examples)


def widened(dtype: Any) -> Any:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def entry_for(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(entry: Callable[..., Any]) -> Callable[..., Any]:
        TABLE.update({name if "." in name else f"aten.{name}": entry for name in names})
        return entry

    return register


@entry_for("alias", "clone", "detach", "lift_fresh_copy")
def _same(p: Program, x: Known) -> Traced:
    return x


@entry_for("_to_copy", "prims.convert_element_type")
def _to(p: Program, x: Known, dtype: Any) -> Traced:
    return x if getattr(x, "dtype", None) == dtype else p.to(x, dtype)


@entry_for("_assert_async")
def _assert(p: Program, condition: Known, message: str = "an assertion failed") -> None:
    p._require(_to(p, condition, torch.bool), message)


@entry_for("expand")
def _expand(p: Program, x: Known, size: Sequence[int], implicit: bool = False) -> Traced:
    return p.expand(x, size)


@entry_for("repeat")
def _repeat(p: Program, x: Known, repeats: Sequence[int]) -> Traced:
    pairs = list(zip(repeats, [1] * (len(repeats) - x.ndim) + x.sizes, strict=True))
    spread = x.reshape([n for _, size in pairs for n in (1, size)])
    return spread.expand(list(itertools.chain(*pairs))).reshape([a * b for a, b in pairs])


@entry_for("split_with_sizes")
def _split(p: Program, x: Known, sizes: Sequence[int], dim: int = 0) -> list[Traced]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [p.slice_copy(x, dim, start, end) for start, end in edges]


@entry_for("unfold")
def _unfold(p: Program, x: Known, dim: int, size: int, step: int) -> Traced:
    if not x.ndim:
        return x.reshape(1)[:size]
    axis = dim % x.ndim
    places = p.arange(0, x.sizes[axis] - size + 1, step).unsqueeze(1) + p.arange(size)
    windows = x[(*[slice(None)] * axis, places)]
    return windows.permute([*range(axis + 1), *range(axis + 2, x.ndim + 1), axis + 1])


@entry_for("diagonal")
def _diagonal(p: Program, x: Known, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Traced:
    axes = dim1 % x.ndim, dim2 % x.ndim
    planes = x.permute([*(axis for axis in range(x.ndim) if axis not in axes), *axes])
    planes = planes[..., max(-offset, 0) :, max(offset, 0) :]
    length: Any = p.minimum(planes.shape[-2], planes.shape[-1])
    places = p.arange(length)
    return planes[..., places, places]


def _in_memory(
    p: Program, x: Known, size: Sequence[int], stride: Sequence[int], offset: int | None = None
) -> tuple[Traced, Traced]:
    """`x` with its dimensions in memory's order, and the places there of a strided view."""
    if not is_dense(x.example):
        raise Unsupported("of a slice")
    places = p.full((), 0 if offset is None else offset)
    for count, step in zip(size, stride, strict=True):
        places = places.unsqueeze(-1) + p.arange(count) * step
    return x.permute(dim_order(x.example)), places


@entry_for("as_strided")
def _as_strided(p: Program, x: Known, *view: Any) -> Traced:
    memory, places = _in_memory(p, x, *view)
    return memory.flatten()[places]


@entry_for("as_strided_scatter")
def _as_strided_scatter(p: Program, x: Known, src: Known, *view: Any) -> Traced:
    (memory, places), order = _in_memory(p, x, *view), dim_order(x.example)
    written = p.scatter(memory.flatten(), 0, places.flatten(), _to(p, src, x.dtype).flatten())
    written = written.reshape([x.sizes[axis] for axis in order])
    return written.permute(inverse(order))


@entry_for("constant_pad_nd")
def _pad(p: Program, x: Known, pad: Sequence[int], value: float = 0) -> Traced:
    return p.pad(x, pad, value=value)


@entry_for("arange")
def _arange(p: Program, *bounds: Any, dtype: Any) -> Traced:
    return p.arange(*bounds, dtype=dtype)


@entry_for("prims.iota")
def _iota(p: Program, length: int, start: int, step: int, dtype: Any) -> Traced:
    return p.arange(start, start + length * step, step, dtype=dtype)


@entry_for("empty", "empty_strided", "empty_permuted")
def _empty(p: Program, size: Sequence[int], layout: object = None, *, dtype: Any) -> Traced:
    return p.zeros(size, dtype=dtype)


@entry_for("full_like")
def _full_like(p: Program, x: Known, value: float, dtype: Any) -> Traced:
    return p.full(x.sizes, value, dtype=dtype)


def _like(name: str, p: Program, x: Known, dtype: Any) -> Any:
    return getattr(p, name)(x.sizes, dtype=dtype)


for _name in ("rand", "randn"):
    entry_for(f"{_name}_like")(functools.partial(_like, _name))


@entry_for("scalar_tensor")
def _scalar_tensor(p: Program, value: float, dtype: Any) -> Traced:
    return p.to(value, dtype)


def _with_alpha(name: str, p: Program, x: Known, y: Any, alpha: Any = 1) -> Any:
    if _is(1, alpha):
        return getattr(p, name)(x, y)
    dtype = promoted(x, y)
    x, y = (_to(p, _to(p, each, dtype), widened(dtype)) for each in (x, y))
    return p.to(getattr(p, name)(x, y * p.to(alpha, widened(dtype))), dtype)


for _name in ("add", "sub"):
    entry_for(_name)(functools.partial(_with_alpha, _name))


@entry_for("div")
def _div(p: Program, x: Known, y: Any, rounding_mode: str | None = None) -> Traced:
    if rounding_mode is None:
        return p.div(x, y)
    if rounding_mode == "floor":
        return p.floor_divide(x, y)
    if promoted(x, y).is_floating_point:
        return p.div(x, y).trunc()
    return p.floor_divide(x, y) + ((p.remainder(x, y) != 0) & (p.lt(x, 0) != p.lt(y, 0)))


@entry_for("addmm")
def _addmm(p: Program, bias: Known, a: Known, b: Known, beta: Any = 1, alpha: Any = 1) -> Any:
    if _is(1, beta) and _is(1, alpha):
        return p.linear(a, b.T, bias)

    def scaled(term: Traced, factor: Any) -> Traced:
        """A factor of 0 hides NaN."""
        factor = p.to(factor, widened(a.dtype))
        return p.where(factor != 0, p.to(term, widened(a.dtype)) * factor, 0)

    return p.to(scaled(a @ b, alpha) + scaled(bias, beta), a.dtype)


@entry_for("_softmax")
def _softmax(p: Program, x: Known, dim: int, half_to_float: bool) -> Traced:
    return p.softmax(x, dim, "float32" if half_to_float else None)


@entry_for("_log_softmax")
def _log_softmax(p: Program, x: Known, dim: int, half_to_float: bool) -> Traced:
    return p.log_softmax(x, dim, "float32" if half_to_float else None)


@entry_for("layer_norm")
def _layer_norm(p: Program, *arguments: Any) -> Traced:
    return p.layer_norm(*arguments[:5])


@entry_for("convolution")
def _convolution(p: Program, x: Known, weight: Known, *arguments: Any) -> Any:
    bias, stride, padding, dilation, _, _, groups = arguments  # A transposed one is decomposed.
    return getattr(p, f"conv{weight.ndim - 2}d")(x, weight, bias, stride, padding, dilation, groups)


for _name in ("max_pool2d", "max_pool3d"):
    entry_for(f"{_name}_with_indices")(
        functools.partial(lambda name, p, *arguments: [getattr(p, name)(*arguments)], _name)
    )


@entry_for("embedding")
def _embedding(p: Program, weight: Known, indices: Known, *for_training: Any) -> Traced:
    return p.embedding(indices, weight)


@entry_for("gather")
def _gather(p: Program, x: Known, dim: int, index: Known, sparse_grad: bool = False) -> Traced:
    return p.gather(x, dim, index)


@entry_for("scatter")
def _scatter(p: Program, x: Known, dim: int, index: Known, src: Any, reduce: str = "") -> Traced:
    if reduce:
        raise Unsupported("with reduce")
    return p.scatter(x, dim, index, src)


@entry_for("index", "_unsafe_index")
def _index(p: Program, x: Traced, indices: Sequence[Known | None]) -> Traced:
    if any(map(_is_mask, indices)):
        raise Unsupported("with a mask, where a shape would depend on values; use torch.where")
    return x[tuple(slice(None) if each is None else each for each in indices)]


@entry_for("index_put", "_unsafe_index_put")
def _index_put(
    p: Program, x: Known, indices: Sequence[Known | None], values: Known, accumulate: bool = False
) -> Traced:
    *before, last = indices
    only_a_mask = _is_mask(last) and all(each is None for each in before)
    if last is not None and only_a_mask and statically_known_true(values.example.numel() == 1):
        mask = last[(..., *[None] * (x.ndim - len(before) - last.ndim))]
        value = values.reshape(())
        return p.where(mask, x + value if accumulate else value, x)
    places = _index(p, p.arange(math.prod(x.sizes)).reshape(x.sizes), indices)
    spread = p.where(places >= 0, values, values).flatten()
    write = p.scatter_add if accumulate else p.scatter
    return write(x.flatten(), 0, places.flatten(), spread).reshape(x.sizes)


@entry_for("index_copy")
def _index_copy(p: Program, x: Known, dim: int, index: Known, source: Known) -> Traced:
    places = index.reshape([-1] + [1] * (source.ndim - 1 - dim % max(source.ndim, 1)))
    return p.scatter(x, dim, places.expand(source.sizes or [1]), source)


def _is(constant: int, number: Any) -> bool:
    return not isinstance(number, Traced) and number == constant


def _is_mask(index: Known | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)
