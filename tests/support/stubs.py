"""Requests for the plain generated stubs, as a client in another language would build them."""

import contextlib

import grpc
import numpy as np
import pytest

from kernelwire.v1.tensor_pb2 import DType, Tensor


def raw(array, **fields):
    """A tensor with the array's layout. It carries the array's bytes unless `fields` say where."""
    fields = fields or {"data": array.tobytes()}
    return Tensor(dtype=array.dtype.name.upper(), shape=array.shape, **fields)


def array_of(tensor, data=None):
    dtype = DType.Name(tensor.dtype).lower()
    return np.frombuffer(tensor.data if data is None else data, dtype).reshape(tensor.shape)


@contextlib.contextmanager
def refused(code, message):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    assert message in caught.value.details()
