"""Python's syntax on resident and traced tensors, and what a program sends."""

import asyncio
import operator

import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire_server import local
from support.tensors import COMMON, assert_same, to_numpy

OPERATORS = [getattr(operator, name) for name in "add sub mul truediv lt le gt ge eq ne".split()]  # noqa: SIM905
SCALARS = [1e5, 70_000, 0.1, 1e-8, 2049, -3, True, np.float32(1e5), np.int64(3)]


@pytest.mark.parametrize("dtype", COMMON)
@pytest.mark.parametrize("values", [[0.5, 0, 3, 7, 100], [3]], ids=["several", "one"])
def test_a_number_on_either_side_gives_pytorch_s_result(s, dtype, values):
    tensor = torch.tensor(values).to(getattr(torch, dtype))
    uses = [
        use
        for op in OPERATORS
        for x in SCALARS
        if not (op is operator.sub and (dtype == "bool" or x is True))
        for use in (lambda t, op=op, x=x: op(x, t), lambda t, op=op, x=x: op(t, x))
    ]
    results = s.run(lambda p, t: [use(t) for use in uses], s.put(tensor))
    for use, result in zip(uses, results, strict=True):
        assert_same(result, use(tensor))


def test_a_number_on_the_left_of_a_handle(server, s):
    half = np.array([0.5, 0, 4], np.float16)
    assert (1e5 * s.put(half)).numpy().tolist() == [49984, 0, np.inf]
    assert (1e5 / s.put(half)).numpy().tolist() == [np.inf, np.inf, 24992]

    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            return await (await (1e5 / await s.put(half))).numpy()

    assert asyncio.run(main())[2] == 24992


def test_a_numpy_float64_keeps_its_digits(s):
    assert_same((np.float64(1700000001.5) / s.put([4])).numpy(), np.array([425000000.375]))


def test_a_mask_can_t_be_negated(s):
    for negate in (lambda: -s.put([True]), lambda: local.run(lambda p, t: -t, [True])):
        with pytest.raises(kw.InvalidArgument, match="neg: input is bool"):
            negate()


@pytest.mark.parametrize(
    "mask",
    [
        *(True, np.True_, np.array(True), [True, False]),
        *(torch.tensor(True), torch.tensor([False]), torch.tensor(1, dtype=torch.uint8)),
    ],
)
def test_a_mask_is_never_read_as_an_integer(s, mask):
    t = s.put([[1, 2], [3, 4]])
    for key in (mask, (0, mask), s.put(mask)):
        with pytest.raises(kw.InvalidArgument, match="where"):
            t[key]
    assert t[torch.tensor(1), np.uint8(0)].item() == 3


@pytest.mark.parametrize("dtype", ["bool", "int64", "bfloat16", "float32"])
def test_torch_takes_a_handle(s, dtype):
    for tensor in (torch.eye(2), torch.tensor(1)):
        tensor = tensor.to(getattr(torch, dtype))
        for convert in (torch.as_tensor, torch.from_dlpack):
            assert_same(to_numpy(convert(s.put(tensor))), tensor)


def test_torch_is_told_that_a_traced_tensor_has_no_values(k):
    with pytest.raises(kw.InvalidArgument, match="no values"):
        k.run(lambda p, x: torch.as_tensor(x), [1])


EYE = np.eye(300, dtype=np.float32)
TORCH_EYE, LIST_EYE, SMALL = torch.tensor(EYE, requires_grad=True), EYE.tolist(), torch.ones(300)


@pytest.mark.parametrize(
    "weight",
    [
        lambda: EYE,
        lambda: EYE.T,
        lambda: TORCH_EYE,
        lambda: TORCH_EYE.T,
        lambda: LIST_EYE,
        lambda: SMALL,
    ],
    ids=["array", "fresh views", "torch", "fresh torch views", "list", "small"],
)
def test_a_tensor_that_many_steps_use_travels_once(k, weight):
    def steps(p, first):
        return first + weight() + p.map(lambda row: row + weight(), first)[0] + weight()

    w = torch.as_tensor(weight()).detach()
    assert len(kw.Program.trace(steps, [weight()]).inputs) == 1
    assert_same(k.run(steps, weight()), w + w + (w[0] + w) + w)


def test_small_views_travel_once_each():
    weights = [torch.full((4, 4), float(i)) for i in range(3)]
    trace = kw.Program.trace(lambda p, x: [x @ w.T for w in weights * 9], [np.ones(4, "f4")])
    assert len(trace.inputs) == 4


@pytest.mark.parametrize("make", [np.array, torch.tensor, list])
def test_a_small_tensor_that_changes_between_steps_travels_again(k, make):
    def steps(p, total):
        buffer = make([0])
        for i in range(4):
            buffer[0] = 10**i
            total = total + buffer
        return total

    assert k.run(steps, [0]).tolist() == [1111]


def test_one_name_is_looked_up_without_a_listing(s, monkeypatch):
    s.put([1], "here")
    result = s.put([2])
    monkeypatch.setattr(kw.Session, "names", None)
    assert [name in s for name in ("here", "her", "", result.name, "x" * 999, "\ud800")] == [
        True
    ] + [False] * 5
    assert s._link.describe(only="her") == []
    s.delete()
    with pytest.raises(kw.NotFound, match="does not exist"):
        assert "here" in s
