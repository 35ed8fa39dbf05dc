"""More than 2^31 elements."""

import numpy as np
import pytest

from kernelwire.dtypes import BOOL, INT64, UINT8
from kernelwire_server._native import BufferPool, Cancel, Engine
from kernelwire_server.devices.cpu import view_of
from kernelwire_server.devices.device import Node

pytestmark = pytest.mark.slow

SIZE = 2**31 + 1001
PLACES = np.array([0, 1, 2**30 + 5, 2**31 - 1, 2**31, 2**31 + 2, SIZE - 1])


@pytest.fixture(scope="module")
def engine():
    return Engine(2, BufferPool(1 << 30))


@pytest.fixture(scope="module")
def out():
    return BufferPool(1 << 32).allocate(SIZE).array()


def repeated(value, dtype=UINT8):
    return view_of(np.broadcast_to(np.array(value, dtype), SIZE))


def test_scan_then_strided_copy(engine, out):
    engine.scan(repeated(1), view_of(out), -1, Cancel())
    assert out[PLACES].tolist() == ((PLACES + 1) % 256).tolist()
    for view in (out[:: 2**20 + 1], out[::-12_345], out[-3003:].reshape(-1, 3)[:, 1]):
        copied = np.empty_like(view)
        engine.copy(view_of(view), view_of(copied), Cancel())
        assert np.array_equal(copied, view)


def test_where_then_topk(engine, out):
    out[PLACES] = 0
    sources = repeated(False, BOOL), repeated(1), repeated(2)
    engine.elementwise(*sources, view_of(out), (Node("where", UINT8, 0, 1, 2),), Cancel())
    assert (out[PLACES] == 2).all()
    out[PLACES] = 10 + np.arange(len(PLACES))
    values, indices = np.empty(len(PLACES), UINT8), np.empty(len(PLACES), INT64)
    engine.topk(view_of(out), view_of(values), view_of(indices), -1, True, Cancel())
    assert indices.tolist() == PLACES[::-1].tolist()
    assert values.tolist() == out[indices].tolist()
