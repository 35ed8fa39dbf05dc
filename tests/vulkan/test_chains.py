"""Generated shaders: each op against PyTorch, and random chains against the CPU's engine."""

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kernelwire.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INT64
from kernelwire_server._native import Cancel
from kernelwire_server.devices.cpu import view_of
from kernelwire_server.devices.device import MOST_NODES, Node
from support.layouts import put_anyhow
from support.tensors import COMMON, assert_same, broadcastable, pick, random_array, to_torch

pytestmark = pytest.mark.slow

COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor"]
DIVISIONS = ["remainder", "floor_divide"]
ROUNDINGS = ["floor", "ceil", "round", "trunc"]
SIGNS = ["abs", "neg", "sign", "relu"]
UNARY = {*ROUNDINGS, *SIGNS, "isnan", "isinf", "bitwise_not"}

EDGES = [0, 1e-30, 1e-9, 0.5, 1, 1.5, 2, 2.5, 3, 88.7, 89, 104, 2**24 - 1, 3e38, np.inf, np.nan]
EDGES = np.float32([*EDGES, *(-edge for edge in EDGES)])
TINY = np.finfo(np.float32).tiny

# The bounds in docs/gpu.md, in units in the last place.
ULPS = dict.fromkeys(["sqrt", "exp"], 1) | dict.fromkeys(["expm1", "log", "log2", "erf"], 2)
ULPS |= dict.fromkeys(["log1p", "sin", "cos", "reciprocal"], 3)
ULPS |= dict.fromkeys(["rsqrt", "tanh", "sigmoid", "silu"], 5)


def run(gpu, op, *arrays, dtype=None):
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    views = [gpu.put(array).broadcast(shape) for array in arrays]
    return gpu.node(op, views, gpu.empty(dtype or arrays[0].dtype, shape))


def singles(rng, count):
    """Of every magnitude but the subnormal ones, and more of those that people use."""
    bits = rng.integers(1 << 23, 0x7F800000, count, np.uint32).view(np.float32)
    near_one = 1 + rng.uniform(-1, 1, count) * 10.0 ** rng.uniform(-7, 0, count)
    parts = [bits, near_one, rng.uniform(0, 5, count), rng.uniform(0, 100, count)]
    x = np.concatenate([*parts, np.arange(count) * np.pi / 2]).astype(np.float32)
    return np.concatenate([EDGES, x * rng.choice(np.float32([-1, 1]), x.size)])


def assert_near(got, exact, ulps, slack=0):
    exact = exact.numpy()
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        within = np.abs(got - exact) <= ulps * np.spacing(np.abs(rounded)) + slack + TINY
    good = within | (got == rounded) | (np.isnan(got) & np.isnan(exact))
    assert good.all(), (got[~good], exact[~good])


@pytest.mark.parametrize("op", ULPS)
def test_functions_are_within_their_bounds(gpu, rng, op):
    x = singles(rng, 20_000)
    if op in ("sqrt", "rsqrt", "log", "log2"):
        x = np.append(x, np.float32([1e-45, 3e-42, 1e-38, -1e-40]))
    exact = getattr(F if op == "silu" else torch, op)(to_torch(x).double())
    got = run(gpu, op, x)
    # Like PyTorch's, silu underflows when the sigmoid does.
    assert_near(got, exact, ULPS[op], 100 * TINY if op == "silu" else 0)
    assert (np.signbit(got) == np.signbit(exact.numpy()))[x == 0].all()


@pytest.mark.parametrize("op, approximate", [("gelu", "none"), ("gelu_tanh", "tanh")])
def test_gelu(gpu, rng, op, approximate):
    x = singles(rng, 20_000)
    exact = F.gelu(to_torch(x).double(), approximate=approximate)
    assert_near(run(gpu, op, x), exact, 5, 2.0**-24 * np.minimum(np.abs(x), 6))


def test_powers(gpu, rng):
    x = singles(rng, 20_000)
    with np.errstate(all="ignore"):  # Exponents that reach every magnitude of result.
        y = (rng.uniform(-130, 130, x.size) / np.log2(np.abs(x))).astype(np.float32)
    for a, b in (x, y), (x, y.round()), (EDGES[:, None], EDGES):
        assert_near(run(gpu, "pow", a, b), to_torch(a).double() ** to_torch(b).double(), 4)
    for exponent in 2, 3, 0.5, -0.5, -1, -2, 1.7, 0:
        a = x[(np.abs(x) > 1e-18) | (x == 0)]  # Whose squares are not subnormal.
        got = run(gpu, "pow_scalar", a, np.array(exponent, np.float32))
        assert_near(got, to_torch(a).double() ** float(np.float32(exponent)), 5)


def test_results_that_a_float32_can_hold_are_exact(gpu):
    whole = np.arange(1, 4097, dtype=np.float32)
    assert_same(run(gpu, "sqrt", whole * whole), whole)
    exponents = np.arange(-126, 128, dtype=np.float32)
    assert_same(run(gpu, "log2", np.exp2(exponents)), exponents)
    base, exponent = np.meshgrid(whole, np.arange(25, dtype=np.float32))
    powers = base.astype(np.float64) ** exponent
    held = powers <= 1 << 24
    assert_same(run(gpu, "pow", base[held], exponent[held]), powers[held].astype(np.float32))


@pytest.mark.parametrize("op", [*ROUNDINGS, *SIGNS, "isnan", "isinf"])
def test_exact_functions(gpu, rng, op):
    x = np.append(singles(rng, 1000), np.float32([1e-40, -1e-40, 8388607.5]))
    expected = getattr(torch, op)(to_torch(x)).numpy()
    got = run(gpu, op, x, dtype=expected.dtype)
    assert_same(got, expected)
    assert (np.signbit(got) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize(
    "op", ["add", "sub", "mul", "div", "maximum", "minimum", *DIVISIONS, *COMPARISONS]
)
def test_float_pairs(gpu, rng, op):
    x = singles(rng, 30)
    a, b = to_torch(x)[:, None], to_torch(x)
    got = run(gpu, op, x[:, None], x, dtype=BOOL if op in COMPARISONS else FLOAT32)
    if op in COMPARISONS:
        assert_same(got, getattr(torch, op)(a, b))
    elif op == "remainder":  # PyTorch's gives NaN if the quotient overflows.
        assert_near(got, a.double() % b.double(), 0.5)
    else:
        assert_near(got, getattr(torch, op)(a, b).double(), 3 if op == "floor_divide" else 0)


@pytest.mark.parametrize(
    "dtype, op",
    [(dtype, op) for dtype in ("uint8", "int8", "int32", "int64") for op in ("pow", *DIVISIONS)]
    + [("int64", op) for op in ("add", "sub", "mul", "gt", "minimum", *SIGNS, *BITWISE)]
    + [(dtype, "bitwise_not") for dtype in ("bool", "int16")],
)
def test_integers(gpu, rng, dtype, op):
    x = random_array(rng, (150,), dtype).astype(dtype)
    if dtype != "bool":
        x >>= rng.integers(0, 8 * x.itemsize, x.size).astype(dtype)
        x[:6] = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, -1, 2]).astype(dtype)
    arrays = [x] if op in UNARY else [x[:, None], x]
    tensors = [to_torch(array) for array in arrays]
    if op in DIVISIONS:  # PyTorch refuses 0, and may trap on the lowest number over -1.
        with np.errstate(all="ignore"):
            expected = getattr(np, op)(*arrays)
    else:
        expected = getattr(torch, op)(*tensors).numpy()
    assert_same(run(gpu, op, *arrays, dtype=expected.dtype), expected)


def random_chain(rng, sources, length):
    """Of the ops that every driver computes exactly. Each step takes the one before."""
    dtypes, nodes = list(sources), []

    def add(op, dtype, *operands):
        nodes.append(Node(op, dtype, *operands))
        dtypes.append(dtype)
        return len(dtypes) - 1

    def cast(value, dtype):
        if dtypes[value] in FLOATS and dtype.kind in "iu":  # Out of range, it would be undefined.
            value = add("cast", BOOL, value)
        return value if dtypes[value] == dtype else add("cast", dtype, value)

    while len(nodes) <= length - 4:
        a, b, c = len(dtypes) - 1, *rng.integers(len(dtypes), size=2).tolist()
        if dtypes[a] == BOOL:
            if rng.random() < 0.7:
                add("where", dtypes[b], a, b, cast(c, dtypes[b]))
            else:
                add(pick(rng, ["add", "mul", "maximum", *BITWISE]), BOOL, a, cast(b, BOOL))
            continue
        if dtypes[b] in FLOATS and dtypes[a] not in FLOATS:
            a = cast(a, dtypes[b])
        dtype = dtypes[a]
        ops = ["add", "sub", "mul"] * 3 + ["maximum", "minimum", "remainder", *SIGNS]
        ops += ROUNDINGS if dtype in FLOATS else [*BITWISE, "bitwise_not", "floor_divide", "pow"]
        op = pick(rng, [*ops, pick(rng, COMPARISONS)])
        add(op, BOOL if op in COMPARISONS else dtype, a, -1 if op in UNARY else cast(b, dtype))
    return tuple(nodes)


def on_cpu(gpu, primitive, arrays, dtype, shape, *options):
    result = np.empty(shape, dtype)
    views = [view_of(array) for array in (*arrays, result)]
    getattr(gpu.device._cpu.engine, primitive)(*views, *options, Cancel())
    return result


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_equal_the_cpus(gpu, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    count = gpu.device.most_sources if seed < 2 else rng.integers(1, 6)
    dtypes = [np.dtype(pick(rng, COMMON[:-1])) for _ in range(count)]
    textures = rng.random(count + 1) < 0.2
    expression = random_chain(rng, dtypes, MOST_NODES if seed < 2 else rng.integers(5, 16))
    dtype = expression[-1].dtype
    if seed % 3 == 2:
        monkeypatch.setattr(gpu.device._context.gpu, "reach", 4096)

    for shape in (), (1029,), (6, 5, 8), (7, 33, 9):
        arrays = [random_array(rng, broadcastable(rng, shape), d).astype(d) for d in dtypes]
        placed = zip(arrays, textures, strict=False)
        views = [put_anyhow(gpu, rng, x, texture).broadcast(shape) for x, texture in placed]
        arrays = [np.broadcast_to(array, shape) for array in arrays]
        expected = on_cpu(gpu, "elementwise", arrays, dtype, shape, expression)
        dst = gpu.empty(dtype, shape, textures[-1])
        assert_same(gpu.run("elementwise", views, [dst], expression), expected)

    if seed % 2 and dtype != BOOL:
        op, result = ("argmax", INT64) if dtype in FLOATS else ("sum", dtype)
        expected = on_cpu(gpu, "reduce", arrays, result, shape[:2], expression, op, 1)
        dst = gpu.empty(result, shape[:2])
        assert_same(gpu.run("reduce", views, [dst], expression, op, 1), expected)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_each_node_rounds(gpu, rng, dtype):
    """A driver would like to fuse the product into the sum, and cancel the last two steps."""
    x, y = (random_array(rng, (999,), dtype).astype(dtype) for _ in range(2))
    x[0] = ml_dtypes.finfo(dtype).max
    steps = [("mul", 0, 0), ("add", 2, 1), ("sub", 3, 2)]
    expression = tuple(Node(op, x.dtype, a, b) for op, a, b in steps)
    got = gpu.run("elementwise", [gpu.put(x), gpu.put(y)], [gpu.empty(dtype, x.shape)], expression)
    square = to_torch(x) * to_torch(x)
    assert_same(got, square + to_torch(y) - square)


def test_float64_is_chosen_in_a_shader_and_computed_on_the_cpu(gpu, rng):
    x, y = rng.integers(-9, 9, 50, np.int32), rng.standard_normal(50)
    views = [gpu.put(x), gpu.put(x[::-1]), gpu.put(y), gpu.put(-y)]
    chosen = (Node("lt", BOOL, 0, 1), Node("where", FLOAT64, 4, 2, 3))
    expected = np.where(x < x[::-1], y, -y)
    assert_same(gpu.run("elementwise", views, [gpu.empty(FLOAT64, x.shape)], chosen), expected)
    narrowed = (*chosen, Node("cast", FLOAT32, 5))
    got = gpu.run("elementwise", views, [gpu.empty(FLOAT32, x.shape)], narrowed, fallbacks=1)
    assert_same(got, expected.astype(np.float32))


def test_only_so_many_pipelines_are_kept(own_gpu, monkeypatch):
    monkeypatch.setattr("kernelwire_server.devices.vulkan.dispatch.MOST_PIPELINES", 2)
    x = own_gpu.put(np.int32([1, 2]))
    results = [own_gpu.empty(INT32, (2,)) for _ in range(5)]
    for length, dst in zip([1, 2, 3, 4, 1], results, strict=True):  # Dropped before they have run.
        expression = tuple(Node("add", INT32, i, 0) for i in range(length))
        own_gpu.device.elementwise(x, dst, expression, Cancel())
    assert own_gpu.device.pipelines == 2
    assert [own_gpu.get(dst)[0] for dst in results] == [2, 3, 4, 5, 2]
