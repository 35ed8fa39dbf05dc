"""Inputs are whatever users hold."""

import array

import numpy as np
import pytest
import torch

from kernelwire_server import local
from support.tensors import assert_same

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class OnlyDlpack:
    __dlpack__ = X.__dlpack__
    __dlpack_device__ = X.__dlpack_device__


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
        (OnlyDlpack(), X),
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
