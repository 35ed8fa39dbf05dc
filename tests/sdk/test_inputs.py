"""Inputs are whatever users hold."""

import array
import collections

import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire_server import local
from support.tensors import COMMON, assert_same, pick

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class OnlyDlpack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.fixture(params=["remote", "local"])
def ops(request, k):
    return k if request.param == "remote" else local


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (X.tolist(), X),
        (tuple(X), X),
        (list(X.astype("f8")), X.astype("f8")),
        ([[1, 2]], np.array([[1, 2]])),
        ([True, False], np.array([True, False])),
        ([1, 2**63 + 1], np.array([1, 2**63 + 1], np.uint64)),
        ([], np.zeros(0, "f4")),
        (range(3), np.arange(3)),
        (2.5, np.array(2.5, "f4")),
        (np.float64(2.5), np.array(2.5)),
        (X.astype(">f4"), X),
        (np.broadcast_to(X[0], (2, 3)), X[[0, 0]]),
        (np.rec.fromarrays([X.astype("u1"), X]).f1, X),
        (np.arange(3, dtype=np.longlong), np.arange(3)),
        (array.array("h", [1, 2]), np.array([1, 2], "i2")),
        (torch.tensor(X, requires_grad=True).T, X.T),
        (torch.tensor(X).bfloat16()[:, ::2], X.astype("bfloat16")[:, ::2]),
        (OnlyDlpack(X), X),
        (OnlyDlpack(torch.tensor(X).bfloat16().T), X.astype("bfloat16").T),
        ([0, np.float64(1700000001.5)], np.array([0, 1700000001.5])),
        ([[0, 1], np.array([2, 2**53 + 2.0])], np.array([[0, 1], [2, 2**53 + 2.0]])),
        ([np.uint64(2**53 + 1), -1], np.array([2**53 + 1, -1])),
        ([1, np.uint64(2**63 + 1)], np.array([1, 2**63 + 1], np.uint64)),
        (list(torch.tensor(X, requires_grad=True)), X),
        ([list(row) for row in torch.tensor(X).bfloat16()], X.astype("bfloat16")),
        ([torch.tensor(1.5).bfloat16(), 2], np.array([1.5, 2], "bfloat16")),
        ([OnlyDlpack(X[0]), np.ma.array(X[1])], X),
        (collections.deque([0.1]), np.array([0.1])),
    ],
)
def test_input(ops, value, expected):
    result = ops.reshape(value, expected.shape)
    assert_same(result, expected)
    assert result.flags.writeable
    assert result.flags.c_contiguous
    assert not np.shares_memory(result, X)


@pytest.mark.parametrize(
    "dtype", ["float16", "Float16", "half", "torch.float16", torch.half, np.float16]
)
def test_dtype_spellings(ops, dtype):
    assert_same(ops.to(X, dtype), X.astype(np.float16))


def test_python_floats_keep_their_precision_when_the_dtype_is_given(ops):
    assert_same(ops.to([0.1], "float64"), np.array([0.1]))
    assert_same(ops.add(np.zeros(1), 0.1), np.array([0.1]))


def test_numpy_integers_and_huge_bounds_are_good_arguments(ops):
    assert_same(ops.slice_copy(X, np.int8(-1), -(10**30), 10**30, np.int64(2)), X[:, ::2])


def test_a_mixed_list_has_the_dtype_that_torch_gives_it(ops, rng):
    kinds = [bool, int, float, *(np.dtype(name).type for name in COMMON if name != "bfloat16")]
    for _ in range(150):
        items = [pick(rng, kinds)(rng.integers(100)) for _ in range(rng.integers(1, 4))]
        # `torch.tensor` can't read a NumPy bool beside integers, but can a tensor of one.
        same = [torch.tensor(bool(x)) if type(x) is np.bool_ else x for x in items]
        assert_same(ops.reshape(items, -1), torch.tensor(same))


def test_a_mixed_list_adapts_to_its_accumulator(s):
    s.accumulator("log", 2, "float32")
    s.copy_index("log", [1, np.float64(0.1)])
    assert_same(s["log"].numpy(), np.array([[1, 0.1]], "f4"))


def test_a_large_mixed_list_keeps_its_dtype_however_it_travels(server):
    for shared_memory in (True, False):
        with kw.connect(server.address, shared_memory=shared_memory) as k:
            assert_same(k.mul([0] * 50_000 + [np.float64(0.1)], 1)[-1:], np.array([0.1]))


MASKED = np.ma.array([1, 2], mask=[False, True])
ENDLESS = []
ENDLESS.append(ENDLESS)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (MASKED, "masked"),
        ([MASKED, MASKED], "masked"),
        (([[3, 4], MASKED],), "masked"),
        ([1.0, np.ma.masked], "masked"),
        (collections.deque([MASKED]), "masked"),
        (type("Variable", (), {"__array__": lambda *_, **__: MASKED})(), "masked"),
        ([1, None], "must hold bools"),
        ([1, "2"], "must hold bools"),
        ([-1, 2**63], "no 64-bit dtype"),
        ([[1], [2, 3]], "can't be read"),
        (ENDLESS, "over 16 dimensions"),
    ],
)
def test_refused_input(ops, value, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        ops.add(value, 1)
