"""`kw.quantize`, and the steps that take its weights."""

import grpc
import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire.dtypes import BFLOAT16
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.layers_pb2 import LinearRequest
from support.quantized import FORMATS, assert_product, group_largest
from support.stubs import array_of, raw, refused
from support.vulkan import require_device


@pytest.fixture(params=FORMATS)
def weight(request, rng):
    return kw.quantize(rng.standard_normal((37, 70)), request.param)


@pytest.fixture(params=["cpu", pytest.param("vulkan", marks=pytest.mark.slow)])
def put(request, k, s):
    """Makes an input that takes the steps to a device."""
    if request.param == "cpu":
        yield lambda array: array
        return
    require_device(k, "vulkan")
    yield lambda array: s.put(array, device="vulkan")


@pytest.mark.parametrize(("format", "share", "bits"), [("int8", 253, 8.5), ("int4", 14.8, 4.5)])
def test_each_value_is_within_the_bound(rng, format, share, bits):
    for shape in [*rng.integers(1, 100, (30, 2)), (700, 1000)]:
        matrix = rng.standard_t(3, shape) * 10 ** rng.uniform(-30, 28, (shape[0], 1))
        matrix[rng.random(shape) < rng.random()] = 0
        values = np.asarray(kw.quantize(matrix, format))
        assert values.dtype == np.float32 and not values[matrix == 0].any()
        assert (np.abs(values - matrix) <= group_largest(matrix) / share).all()
    assert kw.quantize(np.ones((32, 64)), format).nbytes == 32 * 64 * bits / 8


def test_a_matrix_may_be_held_in_any_way(rng):
    matrix = rng.integers(-50, 50, (20, 40)).astype(np.float32)
    expected = np.asarray(kw.quantize(matrix, "int8"))
    tensor = torch.nn.Parameter(torch.from_numpy(matrix).bfloat16())
    for each in matrix.tolist(), np.asfortranarray(matrix), matrix.astype(">f2"), tensor:
        np.testing.assert_array_equal(np.asarray(kw.quantize(each, " INT8")), expected)


@pytest.mark.parametrize(
    ("matrix", "format", "message"),
    [
        ([[1.0, np.nan]], "int8", r"matrix has nan at \[0, 1\]"),
        ([[1.0], [-np.inf]], "int4", r"matrix has -inf at \[1, 0\]"),
        (np.full((1, 1), 1e300), "int4", r"matrix has 1e\+300"),
        ([[2e34]], "int8", r"no larger than 1e\+34"),
        ([1.0], "int8", r"matrix is float64 \[1\]"),
        ([[1]], "int8", "it must hold floats"),
        (np.ones((0, 3)), "int8", "at least one row"),
        ([[1.0]], "int2", "format is 'int2'"),
    ],
)
def test_what_cannot_be_quantized(matrix, format, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        kw.quantize(matrix, format)


def test_linear(s, put, weight, rng):
    def run(x, *bias):
        return s.run(lambda p, x: p.linear(x, weight, *bias), put(x))

    bias = rng.standard_normal(37, np.float32)
    for shape in (70,), (9, 70), (2, 0, 70), (3, 5, 70):
        x = rng.standard_normal(shape, np.float32)
        assert_product(run(x, bias), x, weight, bias)
    for dtype, roundoff in (np.float16, 2.0**-10), (BFLOAT16, 2.0**-7):
        y = run(x.astype(dtype))
        assert y.dtype == dtype
        assert_product(y, x.astype(dtype), weight, 0, roundoff)
    x = rng.standard_normal((70, 9), np.float32)
    assert_product(s.run(lambda p, x: x.T @ weight.T, put(x)), x.T, weight)


def test_embedding_gives_the_values_exactly(s, put, weight, rng):
    for ids in np.int32(36), rng.integers(0, 37, (3, 50)), np.zeros((2, 0), np.int64):
        rows = s.run(lambda p, ids: p.embedding(ids, weight), put(np.asarray(ids)))
        np.testing.assert_array_equal(rows, np.asarray(weight)[ids], strict=True)
    with pytest.raises(kw.InvalidArgument, match="the index 37"):
        s.run(lambda p, ids: p.embedding(ids, weight), put(np.array([37])))


def test_fusion_maps_and_dynamic_sizes_change_no_bit(s, put, weight, rng):
    bias = rng.standard_normal(37, np.float32)

    @kw.function
    def layer(p, x, y):
        return p.relu(p.linear(x, weight, bias)) + y

    for rows in 20, 1, 300, 7:
        x, y = (rng.standard_normal((4, rows, size), np.float32) for size in (70, 37))
        expected = np.maximum(s.run(lambda p, x: p.linear(x, weight), put(x)) + bias, 0) + y
        np.testing.assert_array_equal(s.run(layer, put(x), y), expected)
        mapped = s.run(lambda p, *xs: p.map(lambda *row: layer(p, *row), xs), put(x), put(y))
        np.testing.assert_array_equal(mapped, expected)


def test_the_largest_weight_overflows_nothing(k):
    x = np.full((1, 32), 1e-10, np.float32)
    for format in FORMATS:
        weight = kw.quantize(np.full((1, 32), 9.9e33), format)
        assert_product(k.linear(x, weight), x, weight)


def test_other_uses_are_refused(k, weight):
    x = np.ones((2, 70), np.float32)
    for call, message in [
        (lambda: k.add(weight, 1), "it is a quantized weight"),
        (lambda: x @ weight.T, "use k.linear"),
        (lambda: k.matmul(x[:, :37], weight), "it is a quantized weight"),
        (lambda: k.linear(x[:, :37], weight.T), "it is a quantized weight"),
        (lambda: k.linear(x[:, :69], weight), r"input is \[2, 69\] and weight is \[37, 70\]"),
        (lambda: k.linear(x.astype(np.float64), weight), "input is float64"),
        (lambda: k.linear(x, weight, x), r"bias is \[2, 70\]"),
    ]:
        with pytest.raises(kw.InvalidArgument, match=message):
            call()


def test_by_the_protocol(server, weight):
    x = np.ones((2, 70), np.float32)
    fields = {"input": raw(x), "weight": raw(weight.codes), "scales": raw(weight.scales)}
    with grpc.insecure_channel(server.address) as channel:

        def linear(**changes):
            request = LinearRequest(**{"quantized_shape": [37, 70], "raw": True} | fields | changes)
            return array_of(KernelsStub(channel).Linear(request).output)

        assert_product(linear(), x, weight)
        for changes, message in [
            ({"quantized_shape": []}, "two positive sizes"),
            ({"quantized_shape": [-5, 70]}, "two positive sizes"),
            ({"quantized_shape": [2**63 - 1, 70]}, "they must be"),
            ({"scales": None}, "needs scales"),
            ({"scales": raw(weight.scales[1:])}, "they must be"),
            ({"scales": raw(weight.scales.astype(np.float32))}, "scales is float32"),
            ({"weight": raw(weight.codes.view(np.int8))}, "is int8"),
        ]:
            with refused("INVALID_ARGUMENT", message):
                linear(**changes)
