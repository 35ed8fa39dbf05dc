"""A model's inputs are checked by name, and its outputs come nested as its own."""

import collections
import dataclasses
import math
import pickle

import numpy as np
import pytest
import torch
from torch.export import Dim

import kernelwire as kw
from kernelwire_server import local
from support.models import Module, assert_agrees, exported
from support.processes import ServerProcess
from support.tools import grpcurl

Pair = collections.namedtuple("Pair", "low high")
X, IDS = torch.arange(8.0).reshape(4, 2), torch.arange(9, dtype=torch.int32)


@dataclasses.dataclass
class Summary:
    total: torch.Tensor
    absent: torch.Tensor | None = None


torch.export.register_dataclass(Summary)


class Model(torch.nn.Module):
    def forward(self, input, times, *, Ids, flip=False):
        joined = torch.cat([input.flatten() * times, input[0, :1]]) + Ids
        return {"pair": Pair(joined.min(), [joined, None]), 3: (Summary(joined.sum()), input)}


@pytest.fixture(scope="module")
def function():
    rows = Dim("rows", min=2, max=6)
    sizes = [{0: rows}, None, {0: 2 * rows + 1}, None]
    return exported(Model(), X, 2, kwargs={"Ids": IDS, "flip": False}, dynamic_shapes=sizes)


def test_it_tells_its_inputs(function):
    (name, dtype, (rows, width)), ids = function.inputs
    assert (name, dtype, rows.min, rows.max, width) == ("input", np.float32, 1, 6, 2)
    assert ids == ("Ids", np.int32, (kw.Dimension(f"2*{rows.name}+1", 3, 13),))
    assert kw.function(lambda p, a, b: a).inputs == [("a", None, None), ("b", None, None)]


def test_outputs_are_nested_as_the_model_s(k, function, tmp_path):
    function.save(tmp_path / "f")
    for each in function, kw.load(tmp_path / "f"), pickle.loads(pickle.dumps(function)):
        outputs = k.run(each, X, IDS)
        expected = Model()(X, 2, Ids=IDS)
        assert_agrees(outputs, expected)
        summary, same = outputs[3]
        assert outputs["pair"].high[1] is None and summary.absent is None
        assert summary.total is summary["total"] is summary[0] and (same == X.numpy()).all()


def test_every_way_to_give_the_arguments(k, s, function):
    expected = Model()(X, 2, Ids=IDS)
    for runner in k, s, local:
        assert_agrees(runner.run(function, X, 2, Ids=IDS, flip=False), expected)
        assert_agrees(runner.run(function, X.numpy(), 2, IDS.numpy()), expected)
        assert_agrees(runner.run(function, Ids=IDS.tolist(), input=X.tolist()), expected)
        assert_agrees(runner.run(lambda p, x: function(p, x, Ids=IDS), x=X), expected)
    assert_agrees(s.run(function, s.put(X, "x"), s.put(IDS)), expected)
    assert_agrees(k.run(function, X[:1], IDS[:3]), Model()(X[:1], 2, Ids=IDS[:3]))


@pytest.mark.parametrize(
    ("arguments", "named", "message"),
    [
        ((X.double(), IDS), {}, "input 'input' is float64; it must be float32"),
        ((X, IDS.long()), {}, "input 'Ids' is int64; it must be int32"),
        ((X, [0.5] * 9), {}, "input 'Ids' has the value 0.5, which int32 can't hold"),
        ((X[0], IDS), {}, r"input 'input' is \[2\]; it must have 2 dimensions"),
        ((X.T, IDS), {}, "input 'input' .* dimension 1 must be 2"),
        ((X.repeat(2, 1), IDS), {}, "input 'input' .* dimension 0 must be from 1 to 6"),
        ((X, IDS[:7]), {}, r"input 'Ids' .* must be 9, since input 'input' is \[4, 2\]"),
        ((X, 3, IDS), {}, "times must be 2, as it was when the model was exported"),
        ((X, IDS), {"flip": True}, "flip must be False"),
        ((X,), {}, r"takes \(input, Ids\), and got 1 by position"),
        ((X,), {"ids": IDS}, "got 1 by position, and ids by name"),
    ],
)
def test_other_inputs_are_refused_by_name(k, function, arguments, named, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        k.run(function, *arguments, **named)


def test_an_accumulator_is_checked_at_every_length(s):
    function = exported(lambda x: x.sum(), torch.ones(2), dynamic_shapes=[{0: Dim("n", max=4)}])
    for length in range(1, 5):
        s.copy_index("x", 1.0)
        assert s.run(function, s["x"]) == length
    s.copy_index("x", 1.0)
    with pytest.raises(kw.InvalidArgument, match="to 4"):
        s.run(function, s["x"])


@pytest.mark.parametrize(
    ("condition", "good", "bad"),
    [
        ("x.shape[0] % 2 == 0", (8, 1), (1, 4)),
        ("x.shape[0] % 2 != 1", (8, 1), (5, 4)),
        ("x.shape[0] % 4 > 1", (7, 1), (1, 4)),
        ("x.shape[0] != x.shape[1]", (1, 2), (1, 1)),
        ("x.shape[0] - x.shape[1] != 1", (1, 1), (5, 4)),
        ("math.ceil(x.shape[0] / 4) % 2 == 0", (8, 1), (9, 4)),
        ("x.shape[0] > x.shape[1]", (5, 1), (4, 4)),
        ("x.shape[0] * x.shape[1] != 16", (1, 1), (1, 16)),
    ],
)
def test_sizes_that_would_take_another_branch_are_refused(k, condition, good, bad):
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x + 1 if eval(condition, {"x": x, "math": math}) else x - 1

    function = exported(Branching(), torch.ones(6, 4), dynamic_shapes=[{0: Dim.AUTO, 1: Dim.AUTO}])
    assert (k.run(function, torch.ones(good)) == 2).all()
    with pytest.raises(kw.InvalidArgument, match=r"the export assumes .*x\.shape\[0\]"):
        k.run(function, torch.ones(bad))


def test_tensors_in_containers_may_come_as_they_were_or_one_by_one(k):
    class Nested(torch.nn.Module):
        def forward(self, pair, parts):
            return pair[0] * parts["scale"] + pair[1] - parts["shift"][0]

    a, b, c, d = torch.randn(4, 2)
    function = exported(Nested(), (a, b), {"scale": c, "shift": [d]})
    assert_agrees(k.run(function, [a, b], parts={"shift": [d.tolist()], "scale": c}), a * c + b - d)
    assert_agrees(k.run(function, a, b, c, d), a * c + b - d)
    with pytest.raises(kw.InvalidArgument, match="parts_shift_0"):
        k.run(function, [a, b], {"scale": c})


def test_an_assertion_on_values_holds(k):
    function = exported(lambda ids: torch.nn.functional.one_hot(ids, 3), torch.tensor([0, 1]))
    assert k.run(function, [2, 0]).tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(kw.InvalidArgument, match="smaller than num_classes"):
        k.run(function, [5, 1])


def test_item_is_an_operand_and_an_input_s_is_a_size_too(k):
    def model(x, count):
        return x * (x.sum().item() + 1), x.new_ones(count.item())

    function = exported(model, X, torch.tensor(3))
    assert_agrees(k.run(function, X + 1, 5), model(X + 1, torch.tensor(5)))
    with pytest.raises(kw.InvalidArgument, match="a size that depends on values"):
        exported(lambda ids: torch.ones(ids.max().item()), IDS)


def test_an_integer_that_varies(k):
    function = exported(lambda x, n: x.repeat(n, 1), X, 3, dynamic_shapes=[None, Dim.DYNAMIC])
    assert_agrees(k.run(function, X, 5), X.repeat(5, 1))


def test_a_loaded_export_and_weights_that_change_later(k, tmp_path):
    model = torch.nn.Linear(2, 3)
    torch.export.save(torch.export.export(model, (X,)), tmp_path / "model.pt2")
    functions = kw.from_torch(torch.export.load(tmp_path / "model.pt2")), exported(model, X)
    expected = model(X)
    model.weight.zero_()
    for function in functions:
        assert_agrees(k.run(function, X), expected)


def test_what_is_no_model_for_a_server():
    with pytest.raises(kw.InvalidArgument, match="of type Linear; it must be what"):
        kw.from_torch(torch.nn.Linear(2, 3))
    with pytest.raises(kw.InvalidArgument, match=r"changes its input .* in place"):
        exported(Module(lambda _, x: x.add_(1) * 2), X.clone())


@pytest.mark.parametrize("wrapped", [False, True])
def test_declared_sizes_compile_once(wrapped):
    def model(x):
        return (x @ x.T).softmax(-1) + wrapped

    function = exported(model, X, dynamic_shapes=[{0: Dim("rows")}])
    program = (lambda p, x: -p.run(function, x)) if wrapped else function
    compiler, before = local._local._service.compiler, local._local._service.compiler.compilations
    for rows in range(2, 20):
        x = torch.randn(rows, 2)
        assert_agrees(local.run(program, x), -model(x) if wrapped else model(x))
    assert compiler.compilations == before + 1


def test_outputs_have_names_dtypes_and_sizes(tmp_path):
    def forward(x):
        return {"twice": torch.cat([x, x]), "none": None, "parts": (x.argmax(1), x.shape[0] / 2)}

    sizes = [{0: torch.export.Dim("rows", max=9)}]
    function = exported(forward, torch.ones(2, 3), dynamic_shapes=sizes)
    rows = function.inputs[0].shape[0]
    assert function.outputs == [
        ("twice", np.float32, ((f"2*{rows.name}", 0, 18), 3)),
        ("parts.0", np.int64, (rows,)),
        ("parts.1", np.float64, ()),
    ]
    assert kw.function(lambda p, x: (x, {"a": x})).outputs == [
        (f"output_{at}", None, None) for at in range(2)
    ]
    function.save(tmp_path / "f.safetensors")
    with ServerProcess("--functions", tmp_path) as server:
        (listed,) = grpcurl(server.address, "Kernels/ListFunctions", {})["functions"]
    first = listed["output_tensors"][0]
    assert (first["name"], first["dtype"]) == ("twice", "FLOAT32")
    assert first["shape"][1] == {"min": "3", "max": "3"}
