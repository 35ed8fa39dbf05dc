"""A .pt2 file becomes a function, and nothing in it runs as code."""

import dataclasses
import io
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.utils import _pytree

import kernelwire as kw
from support.models import Module, assert_agrees, program_of
from support.repositories import Payload

RUN = "__import__('os').mkdir('ran')"


def save(model, *example, **options):
    torch.export.save(program_of(model, *example, **options), "m.pt2")


def rewrite(name, change):
    """Changes one file in the archive, or adds it."""
    with zipfile.ZipFile("m.pt2") as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    before = members.get(f"m/{name}", b"")
    members[f"m/{name}"] = change(before)
    assert members[f"m/{name}"] != before
    with zipfile.ZipFile("m.pt2", "w") as archive:
        for each, content in members.items():
            archive.writestr(each, content)


def saved_payload(_):
    torch.save((Payload(),), file := io.BytesIO())
    return file.getvalue()


def test_it_is_checked_at_several_sizes(export, serve):
    model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 2))
    sizes = {0: Dim("batch", max=5), 1: 2 * Dim("pairs", min=3) + 1}
    save(model, torch.randint(9, (3, 9)), dynamic_shapes=[sizes])
    rows = export("m.pt2").splitlines()
    assert [row.split("  ")[0] for row in rows[1:4]] == ["[3, 9]", "[1, 7]", "[5, 17]"]
    sizes = rows[-2].partition("[")[2].removesuffix("]")
    assert rows[-1] == f"gives  output_0  float32  [{sizes}, 2]"
    ids = torch.randint(9, (4, 11))
    assert_agrees(serve().run("f", ids), model(ids))


def test_sizes_that_the_export_refuses_are_named(export):
    save(
        lambda x: x * 2 if x.shape[0] % 8 else x,
        torch.ones(4),
        dynamic_shapes=[{0: Dim.AUTO}],
    )
    assert "[8]: refused: the export assumes" in export("m.pt2")


def test_ties_and_sizes_that_pytorch_refuses_fail_no_check(export):
    def model(x):
        return x.flatten().topk(5).indices, torch.nn.functional.avg_pool3d(x[None], 2, padding=1)

    save(model, torch.randn(4, 4, 4), dynamic_shapes=[{0: Dim.DYNAMIC}])
    assert "[1, 4, 4]: refused by PyTorch" in export("m.pt2")


def test_a_mask_hides_no_difference(export, monkeypatch):
    def masked(scale):
        return program_of(lambda x: (x * scale).masked_fill(x < 2, -1e9), torch.arange(4.0))

    torch.export.save(masked(2), "m.pt2")
    other = kw.from_torch(masked(3))
    monkeypatch.setattr(kw, "from_torch", lambda *arguments, **options: other)
    assert "differs from PyTorch's by 0.5" in export("m.pt2", status=1)


def test_a_model_with_state_starts_from_its_saved_buffers(export, serve):
    total = Module(lambda m, x: m.total.add_(x.sum()).clone(), total=torch.ones(1))
    save(total, torch.ones(3), dynamic_shapes=[{0: Dim.DYNAMIC}])
    export("m.pt2")
    with serve().session() as s:
        assert [s.run("f", np.ones(2, np.float32)).item() for _ in range(2)] == [3, 5]


def test_outputs_of_a_class_that_is_not_here(export, serve):
    pair = dataclasses.make_dataclass("Pair", ["low", "high"])
    torch.export.register_dataclass(pair, serialized_type_name="elsewhere.Pair")
    save(lambda x: pair(x - 1, x.log()), torch.tensor([-1.0, 0, 1]))
    _pytree._deregister_pytree_node(pair)
    assert "gives  high" in export("m.pt2")
    assert serve().run("f", np.ones(3, np.float32)).low.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("data/sample_inputs/model.pt", saved_payload),
        ("data/weights/model.pt", saved_payload),
        ("data/aotinductor/model/model.so", lambda _: b"\x7fELF"),
        ("data/constants/model_constants_config.json", (b"tensor_0", b"opaque_obj_0")),
        ("models/model.json", (b"Symbol(", f"{RUN} or Symbol(".encode())),
        ("models/model.json", (rb"\"[]", rb"\"[':exit()]")),
        ("models/model.json", (b'names": ["', f'names": ["x={RUN}, '.encode())),
    ],
)
def test_nothing_in_it_runs(export, name, change):
    save(lambda x: x * torch.tensor([2.0]), torch.ones(3), dynamic_shapes=[{0: Dim.DYNAMIC}])
    rewrite("data/constants/opaque_obj_0", lambda _: pickle.dumps(Payload()))
    rewrite(name, change if callable(change) else lambda text: text.replace(*change))
    assert "could run code" in export("m.pt2", status=1) and not os.path.exists("ran")


def test_guards_are_not_run_as_python(export):
    save(torch.neg, torch.ones(3))
    guards = b'"guards_code": ['
    rewrite("models/model.json", lambda text: text.replace(guards, guards + f'"{RUN}"'.encode()))
    assert "the condition" in export("m.pt2", status=1) and not os.path.exists("ran")


def test_a_damaged_file(export):
    save(model := torch.nn.Linear(8, 8), torch.ones(8))
    whole, weight = Path("m.pt2").read_bytes(), model.weight.detach().numpy().tobytes()
    for content in b"", whole[: len(whole) // 2], whole.replace(weight, weight[::-1]):
        Path("m.pt2").write_bytes(content)
        assert "m.pt2 is damaged" in export("m.pt2", status=1)
