"""Requests for tritonclient."""

import contextlib

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

LAYER = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
TOKEN = "secret"


def inputs(**arrays):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


def number(value):
    """For the models of one input and one element."""
    return inputs(inputs_0=np.float32([value]))


@contextlib.contextmanager
def refused(code, message):
    with pytest.raises(InferenceServerException, match=message) as caught:
        yield
    assert caught.value.status() == f"StatusCode.{code}"
