"""Inputs by position go where `forward` would put them, or are refused."""

import dataclasses

import pytest
import torch

import kernelwire as kw
import kernelwire_server
from kernelwire_server import local
from support.models import assert_agrees, exported, program_of, reloaded
from support.tools import grpcurl

pytestmark = pytest.mark.slow

A, B, C = (torch.tensor([each]) for each in (1.0, 2.0, 3.0))


class Digits(torch.nn.Module):
    def forward(self, a, b=None, c=None, *, scale=1, **more):
        digits = 100 * a + (0 if b is None else 10 * b) + (0 if c is None else c)
        return digits * scale + more.get("plus", 0) - more.get("minus", 0)


@dataclasses.dataclass
class Batch:
    ids: torch.Tensor
    mask: torch.Tensor | None = None


torch.export.register_dataclass(Batch)


@pytest.mark.parametrize(("strict", "through"), [(False, reloaded), (True, lambda same: same)])
def test_the_export_s_keywords_may_come_in_any_order(k, strict, through):
    program = program_of(Digits(), kwargs={"scale": 2, "c": C, "a": A, "b": B}, strict=strict)
    function = kw.from_torch(through(program))
    assert [each.name for each in function.inputs] == ["a", "b", "c"]
    assert k.run(function, A, B, C) == k.run(function, A, c=C, b=B, scale=2) == 246


def test_a_served_model_keeps_the_order_and_the_names(tmp_path):
    exported(Digits(), kwargs={"c": C, "a": A}).save(tmp_path / "digits.safetensors")
    with kernelwire_server.serve(functions=tmp_path) as server, kw.connect(server.address) as k:
        for function in "digits", kw.load(tmp_path / "digits.safetensors"):
            assert k.run(function, A, c=C) == 103
            with pytest.raises(kw.InvalidArgument, match=r"c came by position.* as c=\.\.\."):
                k.run(function, A, C)
        inputs = [{"dtype": "FLOAT32", "shape": [1], "floats": [each]} for each in (1, 3)]
        reply = grpcurl(server.address, "Kernels/Run", {"function": "digits", "inputs": inputs})
    assert reply["outputs"][0]["floats"] == [103]


def test_what_follows_a_skipped_parameter_goes_by_name(k):
    function = exported(Digits(), A, kwargs={"c": C})
    for runner in k, local:
        assert runner.run(function, A, c=C) == 103
        assert runner.run(function, same := B.numpy(), c=same) == 202
        assert runner.run(lambda p, a, c: function(p, a, c=c), A, C) == 103
        with pytest.raises(kw.InvalidArgument, match="c came by position"):
            runner.run(function, A, C)


def test_kwargs_have_no_order(k):
    function = exported(Digits(), A, B, C, kwargs={"minus": A.clone(), "plus": B.clone()})
    assert k.run(function, A, B, C, plus=C, minus=A) == 125
    with pytest.raises(kw.InvalidArgument, match="minus, plus came by position"):
        k.run(function, A, B, C, C, A)


def test_the_order_is_not_guessed_without_the_model_s_own_forward(k):
    model = Digits()
    model.forward = lambda b, a: a - b
    function = exported(model, kwargs={"a": A, "b": B})
    assert k.run(function, a=C, b=A) == 2
    with pytest.raises(kw.InvalidArgument, match="a, b came by position"):
        k.run(function, A, C)


def test_containers_go_in_order_and_nothing_in_them_is_ignored(k):
    class Nested(torch.nn.Module):
        def forward(self, batch, parts):
            return batch.ids * 10 + parts["x"] + parts.get("y", 0)

    function = exported(Nested(), kwargs={"parts": {"x": B}, "batch": Batch(A)})
    for given in (Batch(A), {"x": B}), (A, B):
        assert_agrees(k.run(function, *given), Nested()(Batch(A), {"x": B}))
    for given in (Batch(A), {"x": B, "y": C}), (Batch(A, C), {"x": B}):
        with pytest.raises(kw.InvalidArgument, match=r"of type (Batch|dict)"):
            k.run(function, *given)


def test_a_lone_leaf_may_stand_for_its_dataclass(k):
    function = exported(lambda batch: batch.ids * 2, Batch(B))
    assert k.run(function, Batch(C)) == k.run(function, C) == 6
