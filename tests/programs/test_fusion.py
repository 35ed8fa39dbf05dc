"""A chain in one program gives the bits of its steps run one by one, without their memory."""

import numpy as np
import pytest

import kernelwire as kw
from kernelwire.dtypes import BFLOAT16
from kernelwire_server import local
from native.arrays import assert_same_values, laid_out, pick, random_values, with_specials

DTYPES = [np.dtype(name) for name in ("bool", "uint8", "int16", "int64", "f2", "f4", "f4", "f8")]
DTYPES.append(BFLOAT16)
SHAPES = [(), (1,), (7,), (3, 67), (2, 5, 33), (9, 1031), (300, 3), (64, 64), (4, 0)]
UNARY = ["abs", "neg", "exp", "tanh", "sqrt", "sigmoid", "gelu", "floor", "logical_not", "isnan"]
BINARY = ["add", "sub", "mul", "div", "maximum", "lt", "eq", "pow", "logical_and", "bitwise_xor"]
REDUCTIONS = ["sum", "mean", "amax", "argmin", "var", "any"]
MIB = 1 << 20


def random_input(rng, shape):
    stored = tuple(1 if rng.random() < 0.15 else size for size in shape)[rng.integers(6) // 5 :]
    return laid_out(rng, with_specials(rng, random_values(rng, stored, pick(rng, DTYPES))))


def random_step(rng, count):
    """An operator, the places of its operands among the values so far, and its other arguments."""
    a, b, c = count - 1, *map(int, rng.integers(count, size=2))
    forms = [
        (pick(rng, UNARY), [a], []),
        (pick(rng, BINARY), [a, b], []),
        (pick(rng, BINARY), [b, a], []),
        (pick(rng, BINARY), [a], [pick(rng, (2, 0.5, -3.25))]),
        ("where", [b, a, c], []),
        ("to", [a], [pick(rng, DTYPES)]),
    ]
    rare = [("transpose", [a], []), ("flip", [a], [[-1]]), ("unsqueeze", [a], [0])]
    return pick(rng, rare if rng.random() < 0.05 else forms)


@pytest.mark.parametrize("length", [2, 5, 12, 60])
def test_fusing_random_chains_changes_no_bit(rng, length):
    for _ in range(400 // length):
        shape = pick(rng, SHAPES)
        inputs = [random_input(rng, shape) for _ in range(pick(rng, (1, 2, 3, 14)))]
        values, steps = list(inputs), []
        while len(steps) < length:
            name, places, rest = random_step(rng, len(values))
            if len(steps) == length - 1 and rng.random() < 0.4:
                name, places, rest = pick(rng, REDUCTIONS), places[:1], [pick(rng, (0, -1, None))]
            try:
                value = getattr(local, name)(*(values[at] for at in places), *rest)
            except kw.InvalidArgument:
                continue
            if value.size <= 100_000:
                values.append(value)
                steps.append((name, places, rest))
        wanted = [int(rng.integers(len(values))), -1][pick(rng, (0, 1, 1)) :]

        def chain(p, *values, steps=steps, wanted=wanted):
            for name, places, rest in steps:
                values += (getattr(p, name)(*(values[at] for at in places), *rest),)
            return [values[at] for at in wanted]

        for fused, at in zip(local.run(kw.function(chain), *inputs), wanted, strict=True):
            # A copy may turn a true byte into 1.
            stepwise = values[at] != 0 if fused.dtype == bool else values[at]
            assert_same_values(fused != 0 if fused.dtype == bool else fused, np.asarray(stepwise))


def test_a_chain_and_its_reduction_take_no_memory(own, rng):
    points = rng.integers(0, 9, (1000, 64)).astype("f4")  # Their differences would take 244 MiB.
    distances = own.run(lambda p, x: ((x[:, None] - x) ** 2).sum(-1), points)
    squares = (points * points).sum(1)
    assert np.array_equal(distances, squares[:, None] + squares - 2 * points @ points.T)


def test_a_step_too_large_to_hold_is_refused_if_it_stays_apart(own):
    with pytest.raises(kw.ResourceExhausted, match=r"step 2 \(add\): the result .* 244"):
        own.run(lambda p, x: ((x * 2)[:, None] + x).cumsum(0)[:1, :1], np.ones(8000, "f4"))


def test_a_cast_before_a_product_copies_no_table(own, rng):
    def search(p, query):
        wide = p["table"].to("float32")
        return query @ wide.T, wide[[7, -1]], wide[1:3]

    table = rng.integers(-3, 4, (40 * MIB // 512, 256), np.int8).astype("f2")
    query = rng.integers(-3, 4, 256).astype("f4")
    with own.session() as s:
        s.put(table, "table")
        s.put(np.zeros(40 * MIB, "u1"), "ballast")
        scores, picked, head = s.run(search, query)
        assert np.array_equal(scores, table.astype("f4") @ query)
        assert_same_values(picked, table[[7, -1]].astype("f4"))
        assert_same_values(head, table[1:3].astype("f4"))


def test_a_chain_sees_a_tensor_as_it_was_at_each_step(s):
    @kw.function
    def swap(p):
        doubled = p["x"][0] * 2
        p.copy_index("x", p["x"][1] + 1, 0)
        p.copy_index("x", doubled + 1, 1)
        before = p["x"] * 10
        p.copy_index("x", p["x"][0] * 100, 0)
        p.copy_index("x", (before + 1).sum(0))

    s.put(np.array([[1, 2], [3, 4]]), "x")
    s.run(swap)
    assert s["x"].numpy().tolist() == [[400, 500], [3, 5], [72, 102]]


def test_a_chain_in_a_map_uses_one_from_outside_it(rng):
    xs, bias = rng.integers(-9, 9, (50, 7)), rng.integers(-9, 9, 7)

    def program(p, xs, bias):
        scaled = bias * 3 + 1
        return p.map(lambda x: (x + scaled) * x, xs * 2) - 1

    assert np.array_equal(local.run(program, xs, bias), (xs * 2 + bias * 3 + 1) * xs * 2 - 1)


@pytest.mark.slow
def test_fusion_piles_up_no_sources(own):
    def running_total(p, x):
        total = x.cumsum(0)
        for _ in range(30):
            total = total + x.cumsum(0)
        return total[-1:]

    def tails(p, x):
        return p.cat([x.cumsum(0)[-1:] * 2 for _ in range(30)])

    x = np.ones(2 * MIB, np.int64)
    assert own.run(running_total, x).tolist() == [31 * len(x)]
    assert own.run(tails, x).tolist() == [2 * len(x)] * 30


def test_a_table_too_large_to_cast_grows_without_compiling(own, compilations):
    best = kw.function(lambda p, q: (p["table"].to("float32") @ q).argmax())
    with own.session() as s:
        s.put(np.zeros((40 * MIB // 64, 64), np.int8), "table")
        counts = []
        for value in range(1, 5):
            index = s.copy_index("table", np.full(64, value, np.int8))
            assert s.run(best, np.ones(64, "f4")).item() == index
            counts.append(compilations())
    assert len(set(counts)) == 1
