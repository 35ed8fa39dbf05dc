"""ONNX's node cases, with each node said in our operators.

A case is left out if it has a dtype that PyTorch wouldn't take there, or an attribute or input that
the node's translation below has no parameter for or refuses with `offered`.
"""

import functools
import importlib
import inspect

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

from support.tensors import COMMON

pytestmark = pytest.mark.slow


class NotOffered(Exception):
    pass


def offered(condition):
    if not condition:
        raise NotOffered


def same(operator):
    return lambda ops, *inputs: getattr(ops, operator)(*inputs)


def folded(operator):
    return lambda ops, *inputs: functools.reduce(getattr(ops, operator), inputs)


def along_axis(operator):
    return lambda ops, x, axis=-1: getattr(ops, operator)(x, axis)


def position_of(operator):
    return lambda ops, x, axis=0, keepdims=1: getattr(ops, operator)(x, axis, bool(keepdims))


def reduction(operator):
    def translated(ops, x, axes=None, keepdims=1):
        offered(x.size or operator not in ("amax", "amin"))  # PyTorch has no identity for them.
        dims = list(range(x.ndim)) if axes is None or not axes.size else axes.tolist()
        return getattr(ops, operator)(x, dims, bool(keepdims))

    return translated


def attention(ops, q, k, v, mask=None, scale=None, is_causal=0):
    offered(q.ndim == 4 and (mask is None or (mask.shape[-1] == k.shape[-2] and not is_causal)))
    return ops.scaled_dot_product_attention(
        q, k, v, mask, is_causal=bool(is_causal), scale=scale, enable_gqa=True
    )


def cast(ops, x, to):
    return ops.to(x, onnx.helper.tensor_dtype_to_np_dtype(to))


def constant_of_shape(ops, shape, value):
    value = onnx.numpy_helper.to_array(value)
    return ops.full(shape.tolist(), value.item(), dtype=value.dtype)


def clip(ops, x, low=None, high=None):
    offered(low is not None or high is not None)
    return ops.clamp(x, low, high)


def cumsum(ops, x, axis, reverse=0):
    dims = [int(axis)] if reverse else []
    return ops.flip(ops.cumsum(ops.flip(x, dims), int(axis), dtype=x.dtype), dims)


def div(ops, a, b):
    return ops.to(ops.div(a, b), a.dtype)


def expand(ops, x, shape):
    return ops.expand(x, np.broadcast_shapes(x.shape, shape.tolist()))


def flatten(ops, x, axis=1):
    axis = axis + x.ndim if axis < 0 else axis
    return ops.flatten(ops.flatten(ops.unsqueeze(x, 0), 0, axis), 1)


def gather(ops, x, indices, axis=0):
    return ops.index(x, (*[slice(None)] * axis, indices))


def gemm(ops, a, b, c=None, transA=0, transB=0, alpha=1, beta=1):
    a, b = ops.transpose(a, -1, -min(a.ndim, 2)) if transA else a, b if transB else ops.transpose(b)
    return ops.linear(ops.mul(a, alpha), b, None if c is None else ops.mul(c, beta))


def layer_norm(ops, x, weight, bias, axis=-1, epsilon=1e-5):
    return ops.layer_norm(x, x.shape[axis:], weight, bias, epsilon)


def mod(ops, a, b, fmod=0):
    offered(not fmod)
    return ops.remainder(a, b)


def pad(ops, x, pads, value=None, axes=None, mode="constant"):
    offered(mode == "constant")
    widths = np.zeros((x.ndim, 2), int)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    offered((np.minimum(widths, 0).sum(1) + x.shape >= 0).all())  # PyTorch crops before it pads.
    return ops.pad(x, widths[::-1].ravel().tolist(), value=None if value is None else value.item())


def reduce_prod(ops, x, axes=None, keepdims=1):
    for axis in sorted(range(x.ndim) if axes is None else axes % x.ndim, reverse=True):
        x = ops.prod(x, int(axis), bool(keepdims))
    return x


def reshape(ops, x, shape, allowzero=0):
    sizes = [size if size or allowzero else x.shape[at] for at, size in enumerate(shape.tolist())]
    return ops.reshape(x, sizes)


def scatter_elements(ops, x, indices, updates, axis=0, reduction="none"):
    offered(reduction in ("none", "add"))
    scatter = ops.scatter_add if reduction == "add" else ops.scatter
    return scatter(x, axis, indices % x.shape[axis], updates)


def slice_node(ops, x, starts, ends, axes=None, steps=None):
    for at, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis, step = at if axes is None else int(axes[at]), 1 if steps is None else int(steps[at])
        if step < 0:
            x, start, end, step = ops.flip(x, [axis]), -1 - start, -1 - end, -step
        x = ops.slice_copy(x, axis, start, end, step)
    return x


def topk(ops, x, k, axis=-1, largest=1, sorted=1):
    return ops.topk(x, k.item(), axis, bool(largest))


def trilu(ops, x, k=0, upper=1):
    return (ops.triu if upper else ops.tril)(x, int(k))


def unsqueeze(ops, x, axes):
    return functools.reduce(ops.unsqueeze, sorted((axes % (x.ndim + axes.size)).tolist()), x)


_SAME_NAME = "abs add ceil cos erf exp expm1 floor isnan log log1p matmul mul neg reciprocal relu"
_SAME_NAME += " round sigmoid sign sin sqrt sub tanh where"

# By the module that holds the node's cases.
NODES = {name: same(name) for name in _SAME_NAME.split()} | {
    "and_": same("logical_and"),
    "argmax": position_of("argmax"),
    "argmin": position_of("argmin"),
    "attention": attention,
    "bitwiseand": same("bitwise_and"),
    "bitwisenot": same("bitwise_not"),
    "bitwiseor": same("bitwise_or"),
    "bitwisexor": same("bitwise_xor"),
    "cast": cast,
    "clip": clip,
    "concat": lambda ops, *inputs, axis: ops.cat(inputs, axis),
    "constantofshape": constant_of_shape,
    "cumsum": cumsum,
    "div": div,
    "equal": same("eq"),
    "expand": expand,
    "flatten": flatten,
    "gather": gather,
    "gatherelements": lambda ops, x, at, axis=0: ops.gather(x, axis, at % x.shape[axis]),
    "gelu": lambda ops, x, approximate="none": ops.gelu(x, approximate=approximate),
    "gemm": gemm,
    "greater": same("gt"),
    "greater_or_equal": same("ge"),
    "isinf": lambda ops, x: ops.isinf(x),
    "layernormalization": layer_norm,
    "less": same("lt"),
    "less_or_equal": same("le"),
    "logsoftmax": along_axis("log_softmax"),
    "max": folded("maximum"),
    "min": folded("minimum"),
    "mod": mod,
    "not_": same("logical_not"),
    "or_": same("logical_or"),
    "pad": pad,
    "pow": lambda ops, x, y: ops.to(ops.pow(x, y), x.dtype),
    "rangeop": lambda ops, *ends: ops.arange(*[x.item() for x in ends], dtype=ends[0].dtype),
    "reduce_log_sum_exp": reduction("logsumexp"),
    "reducemax": reduction("amax"),
    "reducemean": reduction("mean"),
    "reducemin": reduction("amin"),
    "reduceprod": reduce_prod,
    "reducesum": reduction("sum"),
    "reshape": reshape,
    "rmsnormalization": lambda ops, x, weight, axis=-1, epsilon=1e-5: ops.rms_norm(
        x, x.shape[axis:], weight, epsilon
    ),
    "scatterelements": scatter_elements,
    "slice": slice_node,
    "softmax": along_axis("softmax"),
    "squeeze": lambda ops, x, axes: ops.squeeze(x, axes.tolist()),
    "swish": lambda ops, x, alpha: ops.div(ops.silu(ops.mul(x, alpha)), alpha),
    "topk": topk,
    "transpose": lambda ops, x, perm=None: ops.permute(x, perm) if perm else ops.transpose(x),
    "trilu": trilu,
    "unsqueeze": unsqueeze,
    "xor": same("bitwise_xor"),
}


@functools.cache
def cases_of(module):
    """Importing a module registers its cases. `collect_testcases` would make all of ONNX's."""
    known = len(node_cases._NodeTestCases)
    with np.errstate(all="ignore"):
        importlib.import_module(f"{node_cases.__name__}.{module}")
    return [case for case in node_cases._NodeTestCases[known:] if "_expanded" not in case.name]


def array_of(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def check_case(ops, translated, case):
    (node,), (data_set,) = case.model.graph.node, case.data_sets
    given, expected = ([array_of(value) for value in values] for values in data_set)
    offered(all(array.dtype.name in COMMON for array in given + expected))
    remaining = iter(given)
    inputs = [next(remaining) if name else None for name in node.input]
    values = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    options = {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}
    try:
        inspect.signature(translated).bind(ops, *inputs, **options)
    except TypeError:
        raise NotOffered from None

    results = translated(ops, *inputs, **options)
    # Further outputs, such as a layer norm's mean, are for training.
    for actual, wanted in zip(
        results if isinstance(results, tuple) else [results], expected, strict=False
    ):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, wanted)
        else:
            # ONNX's own results round to bfloat16 after each step.
            rtol = max(case.rtol, 2**-6 if wanted.dtype.name == "bfloat16" else 0)
            # As in PyTorch, the likeliest of a log_softmax is exact only next to 1.
            atol = max(case.atol, np.finfo(wanted.dtype).eps if node.op_type == "LogSoftmax" else 0)
            np.testing.assert_allclose(actual.astype(float), wanted.astype(float), rtol, atol)


@pytest.mark.parametrize("module", sorted(NODES))
def test_node_cases(ops, module):
    ran, failures = 0, []
    for case in cases_of(module):
        try:
            check_case(ops, NODES[module], case)
            ran += 1
        except NotOffered:
            pass
        except Exception as error:
            failures.append(f"{case.name}: {error!r}")
    assert not failures, "\n".join(failures)
    assert ran
