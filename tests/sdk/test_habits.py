"""What people bring from PyTorch and NumPy works on traced tensors and on handles."""

import asyncio
import operator

import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire.transport import endpoint
from kernelwire_server import local
from support.processes import ServerProcess
from support.tensors import assert_same

T = np.array([[5, -3, 6], [1, 7, 2]])
X = np.array([[0.5, 2.25, 1.55], [3.75, 0.25, 1.5]], np.float32)

HABITS = {
    "sum": lambda t: t.sum(1),
    "numpy's keywords": lambda t: t.sum(axis=0, keepdims=True),
    "abs": abs,
    "invert": operator.invert,
    "power": lambda t: t**2,
    "reflected power": lambda t: (-1) ** t,
    "where": lambda t: t.where(torch.from_numpy(T > 2), 0),
    "expand": lambda t: t.expand(2, -1, 3),
    "expand by name": lambda t: t.expand(size=(2, 2, 3)),
    "flip": lambda t: t.flip(0, 1),
    "reshape by name": lambda t: t.reshape(shape=(3, 2)),
    "a list of rows": lambda t: t[[1, 1, 0]],
    "a list of columns": lambda t: t[:, [-1, 0]],
    "no rows": lambda t: t[[]],
    "a range": lambda t: t[:, range(2)],
    "an array": lambda t: t[..., np.array([[2], [0]], np.int32)],
    "NumPy's integers": lambda t: t[[np.int16(1), np.int16(-2)]],
    "a torch tensor": lambda t: t[torch.tensor([1])],
    "two lists": lambda t: t[[0, 1], None, [2, 0]],
    "a list and an integer": lambda t: t[1, [2, 0]],
}
for name in ("half", "bfloat16", "float", "double", "bool", "int", "long"):
    HABITS[name] = operator.methodcaller(name)
for name in ("int8", "int16", "uint16", "uint32", "uint64"):
    HABITS[f"{name} subscripts"] = lambda t, name=name: t[:, np.array([2, 0], name)]
for name in ("floordiv", "mod", "and_", "or_", "xor"):
    HABITS[name] = lambda t, name=name: getattr(operator, name)(t, 3)
    HABITS[f"reflected {name}"] = lambda t, name=name: getattr(operator, name)(-20, t)


@pytest.mark.parametrize("habit", HABITS.values(), ids=HABITS)
def test_as_in_pytorch(s, habit):
    expected = habit(torch.from_numpy(T))
    assert_same(local.run(lambda p, t: habit(t), T), expected)
    assert_same(habit(s.put(T)).numpy(), expected)


def test_with_await(server):
    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            t = await s.put(T)
            for habit in HABITS.values():
                assert_same(await (await habit(t)).numpy(), habit(torch.from_numpy(T)))
            assert (await (await t.max(1)).indices.numpy()).tolist() == [2, 1]
            assert "int64 [2, 3]" in repr(t) and np.shape(t) == (2, 3)
            with pytest.raises(kw.InvalidArgument, match="use `await tensor"):
                np.mean(t)

    asyncio.run(main())


@pytest.mark.parametrize("name", ["pow", "floordiv", "mod", "and_", "or_", "xor"])
def test_an_array_on_the_left(s, name):
    apply, right = getattr(operator, name), abs(T)
    assert_same(apply(T, s.put(right)).numpy(), apply(T, right))


def test_a_subscript_may_be_resident_or_computed(s):
    t, ids = s.put(T), s.put([2, 0], "ids")
    assert_same(t[:, ids].numpy(), T[:, [2, 0]])
    assert_same(t[s.put(1)].numpy(), T[1])
    assert_same(s.run(lambda p, t: t[:, t[0].argsort()], T), T[:, T[0].argsort()])
    assert_same(s.run(lambda p, t: t[:, t[1].argmax()], T), T[:, 1])
    assert_same(s.run(lambda p, i: t[i, ids], 1), T[1, [2, 0]])


@pytest.mark.parametrize(
    "steps", [lambda p, t: t[t > 0], lambda p, t: t.nonzero(), lambda p, t: p.nonzero(t)]
)
def test_a_shape_that_depends_on_values_points_to_where(steps):
    with pytest.raises(kw.InvalidArgument, match="where"):
        local.run(steps, T)


def test_a_handle_becomes_a_number_only_when_asked(s):
    t = s.put(X)
    assert (float(t.max()), int(t.max())) == (3.75, 3)
    with pytest.raises(kw.InvalidArgument, match="end is of type RemoteTensor"):
        s.arange(t.argmax())


@pytest.mark.parametrize("key", [1.0, [0.5], "a", np.ones(1), {0}, [0, None]])
def test_a_subscript_must_hold_integers(key):
    with pytest.raises(kw.InvalidArgument, match="a subscript"):
        local.index(T, key)


def test_a_size_stands_wherever_an_integer_does():
    def steps(p, x, n):
        rows, columns = x.shape[0], x.shape[1]
        return [
            p.zeros(rows, n),
            p.ones((columns // 2, n % 3)),
            p.full((n,), columns),
            p.arange(columns),
            p.arange(rows, n + 4, rows),
            p.arange(0, n, 0.5),
            p.randint(n, n + 1, (rows,)),
            p.rand(n, rows) * 0,
            x[:, None].expand(rows, n, columns),
            x.triu(rows - 1),
            p.pad(x, (n, 0)),
            p.rms_norm(x * 0, (columns,)),
            (x[0] == x[0, 0]).to(torch.float32).multinomial(n, True),
        ]

    class Torch:
        def __getattr__(self, name):
            return getattr(torch.nn.functional, name, None) or getattr(torch, name)

    function = kw.function(steps)
    for x, n in ((X, 4), (X.T, 5)):
        expected = steps(Torch(), torch.from_numpy(x), n)
        for ours, theirs in zip(local.run(function, x, n), expected, strict=True):
            assert_same(ours, theirs)


def test_a_function_draws_afresh_whoever_is_asked(k, s):
    @kw.function
    def draw(p):
        return [ops.rand(8) for ops in (p, k, s, local)] + [k.multinomial(np.ones(999), 8)]

    for first, second in zip(s.run(draw), s.run(draw), strict=True):
        assert first.tolist() != second.tolist()
    assert local.rand(8).tolist() != local.rand(8).tolist() != local.rand(8).tolist()


def test_a_seed_gives_the_same_numbers_by_every_way(k, s):
    expected = local.randn(5, seed=7)
    assert_same(k.randn(5, seed=np.int64(7)), expected)
    assert_same(s.randn(5, seed=7).numpy(), expected)
    assert_same(k.run(kw.function(lambda p, seed: p.randn(5, seed=seed)), 7), expected)


NUMPY = """
    np.mean(t); np.var(t); np.std(t, 1); np.var(t, axis=0, ddof=1, keepdims=True);
    np.argmax(t); np.argmin(t, axis=1); np.argsort(t); np.sort(t, axis=None);
    np.round(t, decimals=1); np.squeeze(t); np.clip(t, 1, 2); np.take(t, [4, 0]);
    np.sum(t); np.sum(t, 0, np.float64); np.max(t, 1); np.min(t); np.prod(t);
    np.any(t); np.all(t, axis=0); np.cumsum(t); np.median(t); np.linalg.norm(t);
    np.reshape(t, -1); np.transpose(t); np.flip(t); np.moveaxis(t, 0, 1);
    np.stack([t, t]); np.concatenate((t, X), axis=1); np.block([[t], [t]]);
    np.where(X > 1, t, 0); np.clip(X, 1, a_max=t); np.dot(t, X.T); np.allclose(t, X);
    np.mean(a=t, axis=0, out=np.empty(3)); np.zeros_like(t); np.array_split(t, 2)
"""


@pytest.mark.parametrize("code", [code.strip() for code in NUMPY.split(";")])
def test_numpy_s_functions_give_numpy_s_results(s, code):
    actual, expected = (eval(code, {"np": np, "X": X, "t": t}) for t in (s.put(X), X))
    assert type(actual) is type(expected)
    assert_same(np.asarray(actual), expected)


def test_numpy_downloads_nothing_to_describe_a_handle(s, monkeypatch):
    t = s.put(X)
    monkeypatch.setattr(kw.RemoteTensor, "numpy", None)
    assert (np.shape(t), np.ndim(t), np.result_type(t)) == ((2, 3), 2, np.float32)


def test_numpy_can_t_write_to_a_handle(s):
    for write in (lambda t: np.copyto(t, 0), lambda t: np.cumsum(X, 0, out=t)):
        with pytest.raises(TypeError):
            write(s.put(X))


def test_numpy_is_told_that_a_traced_tensor_has_no_values():
    with pytest.raises(kw.InvalidArgument, match="no values"):
        local.run(lambda p, t: np.sum(t), X)


def test_repr_follows_a_named_tensor(s):
    t = s["rows"]
    assert repr(t) == f"<RemoteTensor 'rows' in session {s.id!r}>"
    s.extend("rows", X)
    assert repr(t) == f"<RemoteTensor 'rows' in session {s.id!r}, float32 [2, 3] on cpu>"
    assert repr(t.sum().to("bfloat16")).endswith(", bfloat16 [] on cpu>")


@pytest.mark.slow
def test_repr_neither_raises_nor_retries(monkeypatch):
    attempts, unary = [], endpoint.unary
    with ServerProcess() as server, kw.connect(server.address) as k:
        s = k.session("kept")
        named, result = s.put(X, "x"), s.put(T)
        server.kill()
        monkeypatch.setattr(endpoint, "unary", lambda *a: attempts.append(a) or unary(*a))
        assert repr(named) == "<RemoteTensor 'x' in session 'kept'>"
        assert "int64 [2, 3]" in repr(result)
        assert len(attempts) == 1
    assert repr(named) == "<RemoteTensor 'x' in session 'kept'>"


def test_numpy_s_ufuncs_on_a_traced_tensor_are_steps(k):
    x, other = np.float32([1, 2, 4]), np.float32([3, 2, 1])

    def formulas(p, t):
        pairs = other - t, other < t, other / t, np.float32(2) ** t, other @ t
        return *pairs, np.minimum(t, 2), np.sqrt(t), np.abs(-t)

    for ours, expected in zip(k.run(formulas, x), formulas(None, x), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-6, strict=True)
    for wrong in np.arctan, np.add.reduce, lambda t: np.add(other, t, out=other):
        with pytest.raises(kw.InvalidArgument, match="use its own methods"):
            k.run(lambda p, t, wrong=wrong: wrong(t), x)
