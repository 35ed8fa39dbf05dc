"""One executable serves a program's every shape, and gives what one for that shape alone would."""

import itertools
import random

import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire_server import local
from support.tensors import assert_same
from support.vulkan import require_device

WIDTH = 32
W = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 6
NUMBERS = itertools.count()

# Tensors are [batch, length, WIDTH]. `u` and `v` are two of those so far.
FORMS = [
    "u + v",
    "p.gelu(u) * v",
    "p.linear(u, w, w[0]).tanh()",
    "(u @ w + v).relu()",
    "u.to(torch.float16).to(torch.float32).mT.to(torch.float64).mT @ w.to(torch.float64)",
    "p.layer_norm(u, [WIDTH], w[1])",
    "u - u.mean(1, True)",
    "u / (v.var([0, 1], correction=0) + 1)",
    "(u @ v.mT / 8).softmax(-1) @ v",
    "p.scaled_dot_product_attention(u, v, v, is_causal=True)",
    "u.reshape(-1, u.shape[1], 4, 8).transpose(1, 2).sin().transpose(1, 2).flatten(2)",
    "(u.transpose(0, 1) * 2).cumsum(0).transpose(0, 1) / 8",
    "p.cat([u[:, 1:], v[:, :1]], 1)",
    "p.cat([-u[..., 16:], u[..., :16]], -1) * p.arange(u.shape[1])[:, None].cos()",
    "u[p.arange(u.shape[0])[:, None], p.arange(u.shape[1]).flip([0])]",
    "u.flatten().abs().reshape(u.shape[0], -1, WIDTH) + v[:1, -1:]",
    "p.conv1d(u.mT, w[..., None].expand([WIDTH, WIDTH, 3]), None, 1, 1).mT",
    "p.where(p.ones([u.shape[1], WIDTH], dtype=torch.bool).tril(), u, v)",
    "p.map(lambda rows: (rows @ w).sigmoid() + v[0], u)",
]


class Eager:
    def __getattr__(self, operator):
        return getattr(torch, operator, None) or getattr(torch.nn.functional, operator)

    def map(self, body, xs):
        return torch.stack([body(x) for x in xs])


def random_program(seed):
    def program(p, x, y, w):
        source, tensors = random.Random(seed), [x + w[0], y + w[1]]  # On the device of `w`.
        for _ in range(source.randint(2, 7)):
            u, v = tensors[-1], source.choice(tensors)
            form = source.choice(FORMS).replace(".mT", ".transpose(-1, -2)")
            value = eval(form, globals() | {"p": p, "u": u, "v": v, "w": w})
            tensors.append(value.to(torch.float32))
        return tensors[-1]

    return program


def unseen(program):
    """The same steps as another program, so that its first call compiles for fixed sizes."""

    def renamed(p, *inputs):
        outputs = program(p, *inputs)
        p.zeros([0, next(NUMBERS)])
        return outputs

    return renamed


@pytest.mark.parametrize(
    ("device", "seeds"),
    [
        ("cpu", range(12)),
        pytest.param("cpu", range(12, 100), marks=pytest.mark.slow),
        pytest.param("vulkan", range(100, 108), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_random_programs_at_many_shapes(k, device, seeds):
    require_device(k, device)
    with k.session() as s:
        w = s.put(W, device=device)
        for seed in seeds:
            rng, program = np.random.default_rng(seed), random_program(seed)
            for _ in range(10):
                shape = rng.choice([1, 2, 4, 8]), rng.choice([1, 2, 4, 8, 32, 45]), WIDTH
                inputs = rng.standard_normal((2, *shape), np.float32)
                actual, note = s.run(program, *inputs, w), f"seed {seed}, shape {shape}"
                expected = program(Eager(), *map(torch.from_numpy, [*inputs, W]))
                np.testing.assert_allclose(actual, expected, rtol=1e-2, atol=1e-2, err_msg=note)
                assert actual.tobytes() == s.run(unseen(program), *inputs, w).tobytes(), note


@pytest.mark.parametrize(("device", "seeds"), [("cpu", 30), ("vulkan", 2)])
def test_random_programs_compile_twice(own, compilations, device, seeds):
    require_device(own, device)
    with own.session() as s:
        w = s.put(W, device=device)
        for seed in range(seeds):
            before = compilations()
            for batch, length in zip(itertools.cycle([2, 3, 4, 8]), range(9, 40)):
                x = np.ones((batch, length, WIDTH), np.float32)
                s.run(random_program(seed), x, x, w)
            assert compilations() == before + 2, seed


def test_a_size_becomes_dynamic_when_it_changes(own, compilations):
    program, counts = kw.function(lambda p, x, y: x.cumsum(0) + y), []
    for shape in (2, 3), (2, 3), (4, 3), (5, 3), (2, 3), (5, 4), (9, 9), (2, 3):
        before, x = compilations(), np.ones(shape)
        assert_same(own.run(program, x, x[0]), x.cumsum(0) + 1)
        counts.append(compilations() - before)
    assert counts == [1, 0, 1, 0, 0, 1, 0, 0]


def test_tensors_are_made_and_grown_in_each_call_s_shape(s):
    def store(p, x, name):
        p.put(x * 2, f"{name} whole")
        p.copy_index(f"{name} rows", x)
        p.extend(f"{name} log", x)
        p.extend(f"{name} log", x + 1)

    for shape in (2, 3), (4, 5), (3, 2), (6, 7), (1, 4), (0, 2):
        x = np.arange(np.prod(shape)).reshape(shape)
        for _ in range(2):
            s.run(lambda p, x, name=str(shape): store(p, x, name), x)
        assert_same(s[f"{shape} whole"].numpy(), x * 2)
        assert_same(s[f"{shape} rows"].numpy(), np.stack([x, x]))
        assert_same(s[f"{shape} log"].numpy(), np.concatenate([x, x + 1] * 2))


def test_code_that_is_tied_to_a_size_stops_compiling(own, compilations):
    """The default scale is a square root of the width, which no tape computes."""

    def compiles_in_a_round():
        before = compilations()
        for width in range(2, 30):
            x = np.ones((3, width), np.float32)
            assert_same(own.scaled_dot_product_attention(x, x, x).round(4), x)
        return compilations() - before

    assert compiles_in_a_round() == 28
    assert compiles_in_a_round() <= 8
    assert compiles_in_a_round() == 0


@pytest.mark.parametrize(
    ("program", "shapes"),
    [
        (lambda p, x, y: x + y, [(6, 7), (5, 7)]),
        (lambda p, x, y: x @ y, [(6, 7), (6, 7)]),
        (lambda p, x, y: p.cat([x, y]), [(6, 7), (6, 5)]),
        (lambda p, x, y: x.reshape(-1, 4), [(3, 7), (1, 1)]),
        (lambda p, x, y: x.amax(0), [(0, 7), (1, 1)]),
        (lambda p, x, y: x[3] + y[0, 0], [(3, 7), (2, 2)]),
        (lambda p, x, y: x[y.to("int64") * 3], [(3, 7), (2, 2)]),
        (lambda p, x, y: (x[:, :1] + y[0]).cumsum(0), [(8000, 2), (2, 8000)]),
        (lambda p, x, y: p.zeros([x.shape[1], y.shape[1]]), [(0, 2**40), (0, 2**40)]),
    ],
)
def test_a_refusal_is_the_same_once_sizes_are_dynamic(own, program, shapes):
    def refusal():
        with pytest.raises((kw.InvalidArgument, kw.ResourceExhausted)) as caught:
            own.run(program, *(np.ones(shape, np.float32) for shape in shapes))
        return caught.type, str(caught.value)

    first = refusal()
    for size in 4, 8, 12:
        own.run(program, *np.ones((2, size, size), np.float32))
    assert refusal() == first


def test_small_first_shapes_leave_a_large_one_fused(own):
    def distances(p, x):
        return ((x[:, None] - x) ** 2).sum(-1)

    for shape in (2, 2), (3, 3), (1000, 64):  # The last one's differences would take 244 MiB.
        assert not own.run(distances, np.ones(shape, np.float32)).any()


def test_small_first_shapes_leave_a_large_one_its_epilogue():
    @kw.function
    def layer(p, x, w):
        return p.linear(x, w, w[0]).relu() + x

    for shape in (2, 2, WIDTH), (3, 2, WIDTH), (2, 3, WIDTH), (9, 40, WIDTH):
        _, profile = local.run(layer, np.ones(shape, np.float32), W, profile=True)
    assert set(profile.by_operator()) == {"linear"}
