"""Each operator takes PyTorch's arguments, by every way in. tests/operators checks the numbers."""

import asyncio
import functools
import inspect

import grpc
import numpy as np
import pytest
import torch
from torch.nn import functional

import kernelwire as kw
from kernelwire.tracing.nesting import leaves, refilled
from kernelwire.tracing.operators import Operators
from kernelwire.v1 import kernels_pb2, program_pb2, sessions_pb2, tables_pb2
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server import local
from kernelwire_server.operators import OPERATORS
from support.stubs import array_of, raw
from support.tensors import to_numpy, to_torch

pytestmark = pytest.mark.slow

NAMES = {name for name in dir(Operators) if not name.startswith("_")} - {"nonzero"}
WITH_BODIES = {"map", "scan", "cond"}

X = np.array([[0.5, 2.25, 1.5], [3.75, 0.25, 1.5]], np.float32)
Y, ROW = X[::-1] - 1, np.array([0.5, 1.5, 3], np.float32)
INTS, IDS = np.array([[5, -3, 6], [0, 7, 2]]), np.array([[2, 0, 1], [1, 0, 2]])
HEADS = np.sin(np.arange(48, dtype=np.float32)).reshape(1, 4, 3, 4)
KEYS = HEADS[:, :2] * 2


def calls(names, *arguments, **keywords):
    return [(name, arguments, keywords) for name in names.split()]


CALLS = [
    *calls("abs neg sign square exp expm1 sin cos tanh erf floor ceil round trunc", Y),
    *calls("sigmoid relu gelu silu isnan isinf", Y),
    *calls("reciprocal sqrt rsqrt log log1p log2", X),
    *calls("logical_not bitwise_not", INTS),
    *calls("round", X * 1.01, decimals=1),
    *calls("gelu", Y, approximate="tanh"),
    *calls("add sub mul div floor_divide remainder maximum minimum pow max min", X, Y),
    *calls("eq ne lt le gt ge max min", X, other=ROW),
    *calls("logical_and logical_or bitwise_and bitwise_or bitwise_xor", INTS, IDS),
    *calls("pow", X, exponent=3),
    *calls("clamp", X, ROW),
    *calls("clamp", X, max=ROW),
    *calls("clamp", X, 1, 2),
    *calls("where", X > 1, X, Y),
    *calls("masked_fill", X, X > 1, value=-2),
    *calls("to", X, torch.int16),
    *calls("sum mean prod amax amin max min argmax argmin var std", X),
    *calls("sum mean prod amax amin max min argmax argmin logsumexp", X, 1, True),
    *calls("sum mean amax amin var std logsumexp", HEADS, dim=(1, -1)),
    *calls("sum mean prod cumsum cumprod softmax log_softmax", X, 0, dtype=torch.float64),
    *calls("sum mean prod amax max argmax var logsumexp", X, axis=1, keepdims=True),
    *calls("cumsum argsort squeeze unsqueeze", X, axis=1),
    *calls("cat stack", [X, Y], axis=1),
    *calls("any all", INTS),
    *calls("any all", INTS, 1, keepdim=True),
    *calls("any all", INTS, dim=()),
    *calls("var std", X, False),
    *calls("var std", X, 1, False, True),
    *calls("var std", X, 1, correction=0.5),
    *calls("index", X, (slice(None), IDS)),
    *calls("slice_copy", X, 1, 1),
    *calls("narrow_copy", X, 1, 1, 2),
    *calls("select_copy", X, 1, -1),
    *calls("slice_scatter", X, Y[:, 1:], 1, 1),
    *calls("index_select", X, 1, IDS[0]),
    *calls("gather", X, 1, IDS),
    *calls("scatter scatter_add", X, 1, IDS, Y),
    *calls("scatter", X, 1, IDS[:, :1], value=9),
    *calls("index_add", X, 1, IDS[0], Y),
    *calls("index_add", X, 1, IDS[0], Y, alpha=-2),
    *calls("embedding", IDS, X.T),
    *calls("embedding", IDS, X.T, padding_idx=0),
    *calls("topk", Y, 2, largest=False),
    *calls("topk", Y, 2, 1, True, sorted=True),
    *calls("sort argsort", Y),
    *calls("sort argsort", X, dim=0, descending=True, stable=True),
    *calls("searchsorted", ROW, X),
    *calls("searchsorted", ROW, X, right=True, out_int32=True),
    *calls("searchsorted", X[0], ROW, side="right", sorter=np.array([0, 2, 1])),
    *calls("permute flip", X, (1, 0)),
    *calls("transpose", HEADS, 1, 2),
    *calls("reshape", X, (3, -1)),
    *calls("flatten squeeze", HEADS),
    *calls("flatten", HEADS, 1, end_dim=2),
    *calls("squeeze unsqueeze", X[None, :, None], 2),
    *calls("squeeze", X[None, :, None], dim=(0, 1)),
    *calls("squeeze", X[None, :, None], ()),
    *calls("expand", ROW, (2, -1)),
    *calls("cat stack", [X, Y, X]),
    *calls("cat stack", (X, INTS), dim=-1),
    *calls("tril triu", X),
    *calls("tril triu", X, diagonal=1),
    *calls("pad", X, (1, 2)),
    *calls("pad", X, [1, -1, 0, 1], "constant", 7),
    *calls("arange", 4),
    *calls("arange", 1, 4.0),
    *calls("arange", 1, 4),
    *calls("arange", 5, 1, step=-2, dtype=torch.float16),
    *calls("full", (2, 3), 1.5),
    *calls("full", (), 7, dtype=torch.int8),
    *calls("zeros ones", 2, 3),
    *calls("zeros ones", (2, 3), dtype=torch.bool),
    *calls("zeros ones", size=()),
    *calls("rand randn", 2, 3),
    *calls("rand randn", (4,), dtype=torch.float64),
    # Draws that can come out only one way.
    *calls("randint", 1, (2, 3)),
    *calls("randint", 1, size=[2]),
    *calls("randint", 6, 7, (2,), dtype=torch.int16),
    *calls("multinomial", np.eye(3, dtype=np.float32), 1),
    *calls("multinomial", np.eye(3, dtype=np.float32), 4, replacement=True),
    *calls("matmul", X, Y.T),
    *calls("bmm", X[None], Y.T[None]),
    *calls("linear", X, Y),
    *calls("linear", X, Y, ROW[:2]),
    *calls("layer_norm rms_norm", X, (3,)),
    *calls("layer_norm rms_norm", X, [3], weight=ROW, eps=0.5),
    *calls("layer_norm", X, [3], bias=ROW, eps=0.5),
    *calls("scaled_dot_product_attention", HEADS, HEADS, HEADS, np.tri(3, dtype=bool).T),
    *calls("scaled_dot_product_attention", HEADS, HEADS, HEADS, None, 0.0, True, scale=2),
    *calls("scaled_dot_product_attention", HEADS, KEYS, KEYS, enable_gqa=True),
    *calls("conv1d", HEADS[0], KEYS[0, :, :, :2], ROW[:2], 2, 1),
    *calls("conv2d", HEADS, HEADS.reshape(4, 2, 3, 2), padding="same", dilation=(1, 2), groups=2),
    *calls("conv3d", HEADS, KEYS[None], stride=(2, 1, 1), padding="valid"),
    *calls("max_pool2d max_pool3d avg_pool2d avg_pool3d", HEADS, 2),
    *calls("max_pool2d max_pool3d", HEADS, 2, 1, 1, 2, ceil_mode=True),
    *calls("avg_pool2d avg_pool3d", HEADS, 3, 2, 1, True, False),
    *calls("avg_pool2d", HEADS, (1, 2), divisor_override=3),
]
every_call = pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
IN_TORCH = {"index": torch.Tensor.__getitem__, "embedding": functional.embedding}
IN_TORCH |= {"to": torch.Tensor.to, "expand": torch.Tensor.expand}


def with_arrays(call, convert):
    """The call's arguments and keywords, with each array converted."""

    def converted(value):
        if isinstance(value, list | tuple):
            return type(value)(map(converted, value))
        return convert(value) if isinstance(value, np.ndarray) else value

    _, arguments, keywords = call
    return converted(arguments), {name: converted(value) for name, value in keywords.items()}


def apply(call, ops, convert=np.asarray):
    arguments, keywords = with_arrays(call, convert)
    return getattr(ops, call[0])(*arguments, **keywords)


def check(call, results):
    name, (arguments, keywords) = call[0], with_arrays(call, to_torch)
    function = IN_TORCH.get(name) or getattr(functional, name, None) or getattr(torch, name)
    if name.endswith("softmax"):
        function = getattr(torch, name)
    expected = function(*arguments, **keywords)
    assert isinstance(results, tuple) == isinstance(expected, tuple)
    if isinstance(expected, tuple):
        results, expected = [results.values, results.indices], list(expected)
    for ours, theirs in zip(leaves(results), map(to_numpy, leaves(expected)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if name not in ("rand", "randn"):
            np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-5, atol=1e-6)


def method_name(operator):
    return "".join(word.capitalize() for word in operator.split("_"))


def test_the_lists_of_operators_agree():
    """test_manual.py adds the manual's."""
    steps = {step.name: step for step in program_pb2.Step.DESCRIPTOR.oneofs[0].fields}
    own = {
        "restore",
        *(f"table_{each}" for each in ("create", "drop", "migrate", "restore", "set_capacity")),
    }
    assert steps.keys() == {*OPERATORS, *WITH_BODIES, "run", "sized"} - own
    stateful = {name for name, operator in OPERATORS.items() if operator.effect} - own
    assert steps.keys() - stateful - {"run", "sized", "size", "require"} == NAMES
    assert {name for name, _, _ in CALLS} | WITH_BODIES == NAMES

    kernels = kernels_pb2.DESCRIPTOR.services_by_name["Kernels"].methods_by_name
    assert set(kernels) == {*map(method_name, NAMES), "Run", "Exchange", "ListFunctions"}
    methods = {**kernels, **sessions_pb2.DESCRIPTOR.services_by_name["Sessions"].methods_by_name}
    tables = tables_pb2.DESCRIPTOR.services_by_name["Tables"].methods_by_name
    methods |= {f"Table{name}": method for name, method in tables.items()}
    for name in NAMES | stateful:
        assert methods[method_name(name)].input_type is steps[name].message_type


def test_each_field_of_a_message_is_a_parameter_of_its_operator():
    for name in NAMES - WITH_BODIES:
        fields = program_pb2.Step.DESCRIPTOR.fields_by_name[name].message_type.fields_by_name
        _, *parameters = inspect.signature(OPERATORS[name].lower).parameters
        assert set(parameters) == set(fields) - {"raw"}, name


def test_a_tensor_has_a_method_wherever_pytorch_s_has():
    in_torch = {name for name in NAMES if hasattr(torch.Tensor, name)} - {"index"}
    for kind in (kw.Traced, kw.RemoteTensor, kw.aio.RemoteTensor):
        assert {name for name in NAMES if hasattr(kind, name)} == in_torch


@every_call
def test_on_arrays(k, call):
    for ops in (k, local, local):  # The second time, `local` has a shorter way.
        check(call, apply(call, ops))


@every_call
def test_in_a_function_and_a_map(call):
    @kw.function
    def rows(p, xs):
        return p.map(lambda x: apply(call, p, lambda array: p.where(x, array, array)), xs)

    stacks = local.run(rows, [True, False])
    check(call, refilled(stacks, (stack[1] for stack in leaves(stacks))))


@every_call
def test_in_a_branch_in_a_scan(call):
    """Its operands vary with no loop, but its steps must stay in the branch."""

    @kw.function
    def rows(p, flags):
        def step(state, flag):
            return state, p.cond(flag, lambda: apply(call, p), lambda: apply(call, p))

        return p.scan(step, 0, flags)[1]

    stacks = local.run(rows, [True, False])
    check(call, refilled(stacks, (stack[1] for stack in leaves(stacks))))


@every_call
def test_on_handles(s, call):
    name, put = call[0], s.put
    check(call, apply(call, s, put))
    if hasattr(kw.RemoteTensor, name) and name != "where":
        (tensor, *arguments), keywords = with_arrays(call, put)
        check(call, getattr(tensor, name)(*arguments, **keywords))


def test_with_await(server):
    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            for call in CALLS:
                check(call, await apply(call, k))
                handles = await apply(call, s)
                arrays = [await handle.numpy() for handle in leaves(handles)]
                check(call, refilled(handles, iter(arrays)))

    asyncio.run(main())


def test_as_typed_methods(server):
    """The request is the step that the SDK records, with its operands written in."""
    called = set()
    with grpc.insecure_channel(server.address) as channel:
        stub = KernelsStub(channel)
        for call in CALLS:
            trace = kw.Program.trace(functools.partial(apply, call), ())
            if len(trace.program.steps) > 1:
                continue
            (step,) = trace.program.steps
            request = getattr(step, operator := step.WhichOneof("operator"))
            inputs = dict(zip(trace.program.parameters, trace.inputs, strict=True))
            for field, value in request.ListFields():
                if field.message_type is Tensor.DESCRIPTOR:
                    for tensor in [value] if field.has_presence else value:
                        if tensor.variable:
                            tensor.CopyFrom(raw(inputs[tensor.variable].array))
            request.raw = True
            reply = getattr(stub, method_name(operator))(request)
            check(call, trace.restructure(array_of(tensor) for _, tensor in reply.ListFields()))
            called.add(operator)
    assert called == NAMES - WITH_BODIES


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: local.cat(X), "cat: tensors is of type ndarray; it must be a list"),
        (lambda: local.stack([X, "x"]), r"stack: tensors\[1\] is of type str"),
        (lambda: local.max(X, (0, 1)), "dim is of type tuple; it must be an integer"),
        (lambda: local.max(X, [0, 1]), "dim is of type list; it must be an integer"),
        (lambda: local.min(X, 0, other=X), "min: give dim or other"),
        (lambda: local.var(X, unbiased=True, correction=0), "correction or unbiased, not both"),
        (lambda: local.var(X, correction="1"), "correction is of type str"),
        (lambda: local.arange(0, X), "end is of type ndarray"),
        (lambda: local.zeros(2, size=(2,)), "size is given both by position and by name"),
        (lambda: local.zeros(2.0), "an item of size is of type float"),
        (lambda: local.randint(3, 10), "randint: size is required"),
        (lambda: local.scatter(X, 0, IDS), "either src or value"),
        (lambda: local.scatter(X, 0, IDS, X, value=1), "either src or value"),
        (lambda: local.searchsorted(ROW, X, side="top"), "side is 'top'"),
        (lambda: local.searchsorted(ROW, X, side="left", right=True), "give only one"),
        (lambda: local.pad(X, (1, 1), "reflect"), "mode is 'reflect'"),
        (lambda: local.scaled_dot_product_attention(X, X, X, None, 0.1), "dropout_p is 0.1"),
    ],
)
def test_an_argument_that_never_reaches_the_server(use, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        use()
