"""Known traps, from `cases.json`, and the rest of each kind."""

import json
from pathlib import Path

import numpy as np
import pytest

import kernelwire as kw
from support.tensors import ALL, FLOATS, NUMBERS, assert_same

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())


def build(spec):
    if "fill" in spec:
        return np.full(spec["shape"], spec["fill"], spec["dtype"])
    return np.array(spec["values"], spec["dtype"]).reshape(spec["shape"])


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_known_trap(ops, case):
    inputs, expect = map(build, case["inputs"]), case["expect"]
    if expect.get("error"):
        with pytest.raises(kw.InvalidArgument, match=f"^{case['op']}: "):
            getattr(ops, case["op"])(*inputs, **case["args"])
        return
    result = getattr(ops, case["op"])(*inputs, **case["args"])
    assert (result.dtype.name, list(result.shape)) == (expect["dtype"], expect["shape"])
    if "last" in expect:
        assert result.ravel()[-len(expect["last"]) :].tolist() == expect["last"]
    if "all" in expect:
        assert (result == expect["all"]).all()


@pytest.mark.parametrize(("dtype", "count"), [("float16", 2050), ("bfloat16", 258)])
def test_16_bit_floats_sum_in_float32(ops, dtype, count):
    ones = np.ones((count, 3), dtype)
    assert ops.cumsum(ones, 0)[-1].tolist() == [count] * 3
    assert ops.bmm(ones.T[None], ones[None]).tolist() == [[[count] * 3] * 3]


def test_an_empty_inner_dimension_gives_zeros_in_a_reused_buffer(ops):
    for dtype in NUMBERS:
        ops.bmm(np.ones((2, 300, 1), dtype), np.ones((2, 1, 500), dtype))
        zeros = ops.bmm(np.ones((2, 300, 0), dtype), np.ones((2, 0, 500), dtype))
        assert_same(zeros, np.zeros((2, 300, 500), dtype))


def test_an_explicit_dtype_casts_first_and_wraps(ops, rng):
    values = rng.integers(0, 127, 1000)
    for dtype in set(ALL) - set(FLOATS) - {"bool"}:
        assert_same(ops.cumsum(values + 0.9, 0, dtype=dtype), values.cumsum(dtype=dtype))


def test_a_bool_sum_is_a_running_or(ops):
    for dtype in ALL:
        values = np.array([0, 0, 2, 0, 1], dtype)
        assert_same(ops.cumsum(values, 0, dtype="bool"), np.array([0, 0, 1, 1, 1], bool))


def test_values_pass_bit_for_bit(ops, rng):
    for dtype in set(ALL) - {"bool"}:
        a, b = (np.frombuffer(rng.bytes(8000), dtype) for _ in range(2))
        mask, bits = rng.integers(0, 3, a.size, np.uint8), f"u{a.itemsize}"
        assert_same(ops.where(mask, a, b).view(bits), np.where(mask, a.view(bits), b.view(bits)))
        assert_same(ops.slice_copy(a, 0, 1, None, 3).view(bits), a.view(bits)[1::3])


def test_rank_16(ops, rng):
    x = rng.integers(0, 9, (2,) * 16, np.int32)
    assert_same(ops.permute(x, list(range(16))[::-1]), x.T)
    assert_same(ops.cumsum(x, 7), x.cumsum(7, np.int64))
    assert_same(ops.where(x[..., :1] > 4, x, x[:1]), np.where(x[..., :1] > 4, x, x[:1]))
