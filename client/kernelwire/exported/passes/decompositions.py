"""Core ATen operators that we lack, in terms of those that we have.

These are in PyTorch, so that their parts that depend on weights alone get folded.
"""

import functools
import math
from collections.abc import Callable
from string import ascii_letters
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.nn import functional
from torch.nn.modules import linear_cross_entropy

from kernelwire.exported.symbolic.assumptions import dim_order, inverse

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
Rule = Callable[..., Any]


def decomposes(*overloads: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        DECOMPOSITIONS.update(dict.fromkeys(overloads, rule))
        return rule

    return register


def wide(x: Any) -> Any:
    return x if x is None or x.dtype == torch.float64 else x.float()


def require(condition: Any, message: str) -> None:
    aten._assert_async.msg(condition.all(), message)


def along(x: Any, axis: int, values: Any) -> Any:
    """`values`, to broadcast over the dimensions of `x` after `axis`."""
    return values[(..., *[None] * (x.ndim - 1 - axis))]


def windows_at(x: Any, axis: int, places: Any) -> Any:
    """Replaces an axis with the two of `places`."""
    return aten.index(x, [*[None] * axis, places])


def _in_floats(formula: Rule, *operands: Any) -> Any:
    """It rounds to 16 bits only once."""
    dtype = torch.result_type(operands[0], operands[-1])
    result = formula(*(wide(each.to(dtype)) for each in operands))
    return result.to(dtype) if dtype.is_floating_point else result


def _is_negative(x: Any) -> Any:
    return (x < 0) | (1 / x < 0)


def _atan2(y: Any, x: Any) -> Any:
    low, high = torch.minimum(x.abs(), y.abs()), torch.maximum(x.abs(), y.abs())
    slope = torch.where(low == high, (high != 0).to(x.dtype), low / high)
    angle = slope / (1 + 0.28 * slope * slope)  # Within 0.005, and each round cubes the error.
    for _ in range(2):
        angle = angle + (slope * angle.cos() - angle.sin()) / (angle.cos() + slope * angle.sin())
    angle = torch.where(y.abs() > x.abs(), math.pi / 2 - angle, angle)
    angle = torch.where(_is_negative(x), math.pi - angle, angle)
    return torch.where(_is_negative(y), -angle, angle)


def _half_exp(x: Any) -> Any:
    """`exp(x) / 2`, which may be finite where `exp(x)` is not."""
    root = (x / 2).exp()
    return root / 2 * root


def _sinh(x: Any) -> Any:
    return torch.where(x.abs() < 1, (x.expm1() - (-x).expm1()) / 2, _half_exp(x) - _half_exp(-x))


def _cosh(x: Any) -> Any:
    return _half_exp(x) + _half_exp(-x)


def _asinh(x: Any) -> Any:
    size = x.abs()
    small = (size + size * size / (1 + (1 + size * size).sqrt())).log1p()
    return x.sign() * torch.where(size > 1e9, size.log() + math.log(2), small)


def _hypot(x: Any, y: Any) -> Any:
    length = (x.double() ** 2 + y.double() ** 2).sqrt().to(x.dtype)
    return torch.where(x.isinf() | y.isinf(), math.inf, length)


def _erfc(x: Any) -> Any:
    deviations = x.clamp(1, 30) * math.sqrt(2)  # Our `gelu` keeps its digits far into the tail.
    return torch.where(x < 1, 1 - x.erf(), -2 * functional.gelu(-deviations) / deviations)


_FORMULAS: dict[str, Rule] = {
    "tan": lambda x: x.sin() / x.cos(),
    "sinh": _sinh,
    "cosh": _cosh,
    "atan2": _atan2,
    "atan": lambda x: _atan2(x, torch.ones_like(x)),
    "asin": lambda x: _atan2(x, ((1 - x) * (1 + x)).sqrt()),
    "acos": lambda x: _atan2(((1 - x) * (1 + x)).sqrt(), x),
    "asinh": _asinh,
    "acosh": lambda x: (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p(),
    "atanh": lambda x: (x.log1p() - (-x).log1p()) / 2,
    "hypot": _hypot,
    "log10": lambda x: x.log2() * math.log10(2),
    "exp2": lambda x: 2**x,
    "erfc": _erfc,
}
for _name, _formula in _FORMULAS.items():
    decomposes(getattr(aten, _name).default)(functools.partial(_in_floats, _formula))


@decomposes(aten.copy.default)
def _copy(x: Any, src: Any, non_blocking: bool = False) -> Any:
    """PyTorch drops one that gives a buffer its new value, even if it casts or broadcasts."""
    spread, order = src.to(x.dtype).expand(x.shape), dim_order(x)
    if order == sorted(order):
        return spread.clone(memory_format=torch.contiguous_format)
    memory = spread.permute(order).clone(memory_format=torch.contiguous_format)
    return memory.permute(inverse(order))  # A later `as_strided` relies on the layout.


@decomposes(aten.rrelu_with_noise_functional.default)
def _rrelu(x: Any, noise: Any, lower: float = 1 / 8, upper: float = 1 / 3, *rest: Any) -> Any:
    return functional.leaky_relu(x, (lower + upper) / 2), noise.clone()


@decomposes(aten.__lshift__.Scalar, aten.__lshift__.Tensor, aten.bitwise_left_shift.Tensor)
def _shift_left(x: Any, bits: Any) -> Any:
    return x * 2**bits


@decomposes(aten.__rshift__.Scalar, aten.__rshift__.Tensor, aten.bitwise_right_shift.Tensor)
def _shift_right(x: Any, bits: Any) -> Any:
    half = bits // 2  # In two steps, since the whole divisor may not fit the dtype.
    return x // 2**half // 2 ** (bits - half)


@decomposes(aten.fmod.Tensor, aten.fmod.Scalar)
def _fmod(x: Any, y: Any) -> Any:
    rest = x.abs() % abs(y)
    return torch.where(x < 0, -rest, rest)


@decomposes(aten._native_batch_norm_legit_no_training.default)
def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, var: Any, _: float, eps: float) -> Any:
    scale = (wide(var) + eps).rsqrt() * (1 if weight is None else wide(weight))
    shift = (0 if bias is None else wide(bias)) - wide(mean) * scale
    shape = [-1] + [1] * (x.ndim - 2)
    return (x * scale.view(shape) + shift.view(shape)).to(x.dtype), x.new_empty(0), x.new_empty(0)


@decomposes(aten.native_group_norm.default)
def _group_norm(x: Any, weight: Any, bias: Any, *sizes: Any) -> Any:
    batch, channels, area, groups, eps = sizes
    lines = wide(x).reshape(batch, groups, channels // groups * area)
    var, mean = torch.var(lines, 2, correction=0), lines.mean(2)
    scale, shape = (var + eps).rsqrt(), [-1] + [1] * (x.ndim - 2)
    out = ((lines - mean[..., None]) * scale[..., None]).reshape(x.shape)
    out = out if weight is None else out * weight.view(shape)
    return (out if bias is None else out + bias.view(shape)).to(x.dtype), mean, scale


@decomposes(aten.var_mean.correction)
def _var_mean(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return torch.var(x, dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)


@decomposes(aten.std_mean.correction)
def _std_mean(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return torch.std(x, dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)


@decomposes(aten.convolution.default)
def _transposed_convolution(x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    """Spreads the input out, and slides the filters over it backwards."""
    *lists, transposed, output_padding, groups = options
    if not transposed:
        return NotImplemented
    # An infinite one would meet the zeros in the gaps too.
    require(weight.isfinite(), "a transposed convolution's weight must be finite")
    rank, widths = weight.ndim - 2, []
    stride, padding, dilation, extra = (n * (rank // len(n)) for n in (*lists, output_padding))
    for at in reversed(range(rank)):
        if (step := stride[at]) > 1:
            gaps = [0, 0] * (rank - 1 - at) + [0, step - 1]
            x = functional.pad(x.unsqueeze(at + 3), gaps).flatten(at + 2, at + 3)
        margin = dilation[at] * (weight.shape[at + 2] - 1) - padding[at]
        widths += [margin, margin + extra[at] - (step - 1)]
    filters = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    filters, none = filters.flip(list(range(2, rank + 2))), [0] * rank
    x = functional.pad(x, widths)
    return aten.convolution(x, filters, bias, [1] * rank, none, dilation, False, none, groups)


@decomposes(aten.addmv.default)
def _addmv(bias: Any, matrix: Any, vector: Any, **factors: Any) -> Any:
    return torch.addmm(bias[..., None], matrix, vector[:, None], **factors)[:, 0]


@decomposes(aten._trilinear.default)
def _trilinear(a: Any, b: Any, c: Any, *dims: Any) -> Any:
    """`dims` has those that each operand lacks, and then those that the result does."""
    rank = a.ndim + len(dims[0])
    *given, result = (
        "".join(ascii_letters[at] for at in range(rank) if at not in [n % rank for n in lacking])
        for lacking in dims[:4]
    )
    return aten.einsum(f"{','.join(given)}->{result}", [a, b, c])


@decomposes(aten._cdist_forward.default)
def _cdist(a: Any, b: Any, p: float, mode: int | None) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@decomposes(aten._pdist_forward.default)
def _pdist(x: Any, p: float = 2) -> Any:
    first, second = torch.triu_indices(len(x), len(x), 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


@decomposes(aten.masked_scatter.default)
def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten()[places].view(x.shape), x)


@decomposes(aten.diagonal_scatter.default)
def _diagonal_scatter(x: Any, src: Any, *where: int) -> Any:
    places = torch.arange(x.numel()).view(x.shape).diagonal(*where)
    torch._check(src.shape == places.shape, lambda: "src must have the diagonal's shape")
    return x.flatten().scatter(0, places.flatten(), src.flatten().to(x.dtype)).view(x.shape)


@decomposes(aten.bucketize.Tensor)
def _bucketize(x: Any, boundaries: Any, **options: bool) -> Any:
    """PyTorch's own unrolls a search for one number of boundaries."""
    return torch.searchsorted(boundaries, x, **options)


@decomposes(aten.binary_cross_entropy.default)
def _binary_cross_entropy(x: Any, target: Any, *options: Any) -> Any:
    for each in x, target:
        require((each >= 0) & (each <= 1), "binary_cross_entropy takes values from 0 to 1")
    return decomposition_table[aten.binary_cross_entropy.default](x, target, *options)


@decomposes(linear_cross_entropy._linear_cross_entropy_batch_chunked._opoverload)
def _linear_cross_entropy(x: Any, weight: Any, target: Any, bias: Any, *options: Any) -> Any:
    """The other results are gradients, which only its backward pass reads."""
    class_weights, reduction, ignored = options[:3]
    logits, class_weights = (
        functional.linear(wide(x), wide(weight), wide(bias)),
        wide(class_weights),
    )
    loss = functional.cross_entropy(
        logits, target, class_weights, ignore_index=ignored, reduction=reduction
    )
    return loss.to(x.dtype), *(x.new_empty(0) for _ in range(3))


@decomposes(linear_cross_entropy._linear_cross_entropy_batch_chunked_no_reduction._opoverload)
def _linear_cross_entropies(*arguments: Any) -> Any:
    return _linear_cross_entropy(*arguments[:5], "none", arguments[5])[0]


def _quantile(overload: Any, x: Any, q: Any, *options: Any, **named: Any) -> Any:
    require((q >= 0) & (q <= 1), "quantile's q must be from 0 to 1")
    return overload._op_dk(_COMPOSITE, x, q, *options, **named)


for _overload in (aten.quantile.default, aten.nanquantile.default):
    decomposes(_overload)(functools.partial(_quantile, _overload))


@decomposes(aten.pad.default)
def _pad(x: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    for at, width in enumerate(pad if mode == "circular" else ()):
        torch._check(width <= x.shape[-1 - at // 2], lambda: "padding may wrap only once")
    return aten.pad.default._op_dk(_COMPOSITE, x, pad, mode, value)


def _margin_loss(overload: Any, x: Any, *options: Any) -> Any:
    """PyTorch's rule spreads NaN where its kernel skips it."""
    require(x.isfinite(), "a margin loss's input must be finite")
    return decomposition_table[overload](x, *options)


for _loss in (aten.multi_margin_loss.default, aten.multilabel_margin_loss_forward.default):
    decomposes(_loss)(functools.partial(_margin_loss, _loss))


@decomposes(aten.scatter_reduce.two)
def _scatter_reduce(
    x: Any, dim: int, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Any:
    if reduce == "prod":
        return NotImplemented
    src = src[tuple(slice(size) for size in index.shape)]
    if reduce in ("amax", "amin"):
        # Of several writes, ours keeps the last. NaN sorts last, whatever its sign.
        order = (src if reduce == "amax" else -src if src.is_floating_point() else ~src).argsort(
            dim
        )
        last = x.scatter(dim, index.gather(dim, order), src.gather(dim, order))
        extreme = torch.maximum if reduce == "amax" else torch.minimum
        return extreme(x, last) if include_self else last
    total = (x if include_self else x.scatter(dim, index, 0)).scatter_add(dim, index, src)
    if reduce == "sum":
        return total
    counts = torch.full_like(x, include_self).scatter_add(dim, index, torch.ones_like(src))
    return total.div(counts.clamp(min=1), rounding_mode=None if x.is_floating_point() else "floor")


@decomposes(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _embedding_bag(
    weight: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    count, rows = offsets.shape[0] - include_last_offset, wide(weight.index_select(0, indices))
    edges = torch.cat([offsets, offsets.new_full([1], indices.shape[0])])
    require((edges[0] == 0) & (edges[:-1] <= edges[1:]), "offsets must rise from 0, within input")
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    places = torch.arange(indices.shape[0])
    bags = torch.searchsorted(offsets.long(), places, right=True) - 1
    bags = torch.where(indices == padding_idx, count, bags)  # One more bag takes the padding.
    if mode == 2:  # PyTorch's maximum keeps a NaN only from a bag's first row.
        firsts = bags.new_zeros(count + 1).scatter_reduce(
            0, bags, places, "amin", include_self=False
        )
        rows = torch.where(rows.isnan() & (firsts[bags] != places)[:, None], -math.inf, rows)
    totals = rows.new_zeros(count + 1, weight.shape[1]).scatter_reduce(
        0, bags[:, None].expand_as(rows), rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    return totals[:count].to(weight.dtype), bags, bags, bags
