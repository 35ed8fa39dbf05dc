"""Random programs meet the cache again and again, with other lengths, shapes and positions.

A missing guard gives a wrong answer and no error, so PyTorch runs the same Python beside it.
"""

import random
from collections import Counter

import numpy as np
import pytest
import torch

import kernelwire as kw
from support.tensors import assert_same
from support.vulkan import require_device

WIDTH = 3

# Tensors are [rows, WIDTH]. `u` and `v` are two of those so far, and `m` and `n` two of the sizes.
TENSORS = [
    "p[name]",
    "p[name]",
    "u[m:n]",
    "u[-m:]",
    "u[:-2]",
    "u[n::2]",
    "u[m : : n % 3 + 1]",
    "u[m][None]",
    "u[-1:] + v",
    "u + v",
    "u * n",
    "u - v.shape[0]",
    "u.cumsum(0)",
    "u.sign().cumprod(-1)",
    "u @ v.T @ v",
    "u.T.reshape(-1, WIDTH)",
    "u.reshape(u.shape[0] * WIDTH)[m * WIDTH :].reshape(-1, WIDTH)",
    "u.topk(u.shape[0] // 2, 0)[0]",
    "p.where(u > n, u, m)",
    "p.narrow_copy(u, 0, m, 1)",
    "p.slice_scatter(u, -u[m:n], 0, m, n)",
    "p.map(lambda row: (row + v).cumsum(0)[-1:].reshape(-1), u)",
    "p.map(lambda row: p.map(lambda other: row * other, v[:2])[n % 2], u)",
    "p.run(tail, u, m)",
    "p.cat([u, v[:m], u[n:]])[-8:]",
    "p.cat([u[:, m:], u[:, :m]], 1)",
    "p.stack([u, -u], 1).flatten(0, 1)[:8]",
    "u.flip([0])",
    "u[m:].flip([0, 1])",
    "u[:1].expand([m % 4, WIDTH])",
    "u[m:n].squeeze(0).unsqueeze(0).flatten(0, -2)",
    "u.tril(m) + u.triu(n)",
    "p.pad(u, [0, 0, m % 5 - 2, n % 3], value=m)",
    "p.arange(m % 7, n % 7 - 2, -1)[:, None] * u.sum(0)",
    "p.full([u.shape[0], WIDTH], n) + p.ones([m % 2, WIDTH], dtype=torch.int64).sum()",
    "p.zeros([m % 3, WIDTH], dtype=torch.int64)",
    "p.randint(m, m + 1, [u.shape[0], WIDTH])",
    "u[p.multinomial((p.arange(u.shape[0]) == n % 3) * 1.0, m % 3 + 1, True)]",
    "abs(u) // (n % 4 + 1) % 5",
    "(u & v[-1]) ^ ~u",
    "p.maximum(u, v[:1]).clamp(m, n) ** 2",
    "u.masked_fill((u > m).any(0), n).relu().sign()",
    "u - u.amax(0)",
    "u * u[m:].sum(1).argmax()",
    "u.min(0, True)[1] + u.prod(0)",
    "u.sort(0, True)[0]",
    "u.gather(0, u.argsort(dim=0, stable=True))",
    "v[u[:, 0] % 3 - 1]",
    "u.index_select(0, p.arange(m % 4))",
    "u.scatter_add(1, u % WIDTH, u)",
    "p.cat([v[:1], u])[:8].index_add(0, v[:, 1] % 2, v)",  # PyTorch checks no index into nothing.
    "p.searchsorted(v.flatten().sort()[0], u.flatten()).reshape(-1, WIDTH)",
    "p.linear(u, v[:WIDTH].tril(), v[0]).reshape(u.shape[0], WIDTH)",
    "p.conv1d(u.T, v[:1, :, None].expand([WIDTH, WIDTH, 2]), None, 2, 1).T",
    "p.max_pool2d(u[None], (3, 1), (2, 1), (1, 0), ceil_mode=True)[0]",
    "p.map(lambda row: p.cat([v[:n], row.flip([0])[None]]).amax(0), u.flip([0]))",
]
SIZES = ["u.shape[0]", "m + 1", "m - n", "m * 2", "-m", "m // 2", "7 % (u.shape[0] + 1)"]
WRITES = [
    "p.copy_index(name, u[-1])",
    "p.copy_index(name, u[0], m % 9)",
    "p.extend(name, u[:2])",
    "p.run(replace_and_append, u, m)",
    "p.put(u[-4:], name, device) or 0",
]


@kw.function
def tail(p, x, count):
    return x[-count:] + count


@kw.function
def replace_and_append(p, x, index):
    before = p["a"]
    p.copy_index("a", x[0], index % 5)
    return p.extend("b", before[-2:])


class Eager:
    """A session in PyTorch. Its tensors are replaced, never changed."""

    def __init__(self, tensors):
        self.tensors = dict(tensors)

    def __getitem__(self, name):
        return self.tensors[name]

    def __getattr__(self, operator):
        return getattr(torch, operator, None) or getattr(torch.nn.functional, operator)

    def put(self, value, name, device):
        self.tensors[name] = value

    def extend(self, name, rows):
        self.tensors[name] = torch.cat([old := self[name], rows])
        return len(old)

    def copy_index(self, name, row, index=None):
        old = self[name]
        index = len(old) if index is None else index
        self.tensors[name] = torch.cat([old, old.new_zeros(max(index + 1 - len(old), 0), WIDTH)])
        self[name][index] = row
        return index

    def slice_scatter(self, input, src, dim, start, end):
        result = input.clone()
        result[start:end] = src
        return result

    def map(self, body, xs):
        rows = [body(x) for x in xs] or [body(xs.new_zeros(WIDTH))]
        return torch.stack(rows)[: len(xs)]

    def run(self, function, *tensors):
        return function.__wrapped__(self, *tensors)


def random_program(seed, device):
    def program(p, x, position):
        source, tensors, sizes = random.Random(seed), [x, p["a"]], [position, 1, 2]
        for _ in range(source.randint(3, 9)):
            (u, v), (m, n) = source.choices(tensors[-4:], k=2), source.choices(sizes, k=2)
            known = {"name": source.choice("ab"), "device": device}
            forms = source.choices([TENSORS, SIZES, WRITES], [5, 2, 2])[0]
            value = eval(
                source.choice(forms), globals() | known | {"p": p, "u": u, "v": v, "m": m, "n": n}
            )
            (tensors if forms is TENSORS else sizes).append(value)
        p.extend("a", x[:1])
        return [*source.choices(tensors, k=2), tensors[-1], x * sizes[-1]]

    return program


def check_program(s, seed, device, outcomes):
    rng, program = np.random.default_rng(seed), random_program(seed, device)
    runnable = kw.function(program) if seed % 3 else program
    state = {name: torch.zeros(rng.integers(3), WIDTH, dtype=torch.int64) for name in "ab"}
    for name, tensor in state.items():
        s.put(tensor, name, device)
    kept = []
    for _ in range(16):
        x = rng.integers(-9, 10, (rng.choice([0, 1, 2, 2, 2, 5, 5]), WIDTH))
        position, eager, keep = int(rng.integers(-2, 6)), Eager(state), rng.random() < 0.2
        try:
            expected = program(eager, torch.from_numpy(x), position)
        except (IndexError, RuntimeError, ValueError):
            with pytest.raises(kw.InvalidArgument):
                s.run(runnable, x, position)
            outcomes["refused"] += 1
            continue
        state = eager.tensors
        kept += zip(s.run(runnable, x, position, keep=keep), expected, strict=True)
        outcomes["ran"] += 1
    for actual, expected in [*kept, *((s[name], tensor) for name, tensor in state.items())]:
        assert_same(np.asarray(actual), expected)


@pytest.mark.parametrize(
    ("way", "device", "seeds"),
    [
        ("local", "cpu", range(30)),
        pytest.param("local", "cpu", range(30, 120), marks=pytest.mark.slow),
        pytest.param("grpc", "cpu", range(120, 200), marks=pytest.mark.slow),
        pytest.param("local", "vulkan", range(400, 425), marks=pytest.mark.slow),
    ],
    indirect=["way"],
    ids=str,
)
def test_random_programs_agree_with_pytorch(k, s, device, seeds):
    require_device(k, device)
    outcomes = Counter()
    for seed in seeds:
        try:
            check_program(s, seed, device, outcomes)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
    assert outcomes["ran"] > outcomes["refused"] > 0
