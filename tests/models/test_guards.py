"""Whatever an export or its decomposition assumed of the sizes is checked at each call."""

import math

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as f

import kernelwire as kw
from support.models import assert_agrees, exported, program_of, reloaded

pytestmark = pytest.mark.slow

AUTO = Dim.AUTO


def refuses(k, function, *inputs, match="the export assumes"):
    with pytest.raises(kw.InvalidArgument, match=match):
        k.run(function, *inputs)


@pytest.mark.parametrize(
    ("condition", "good", "bad"),
    [
        ("math.ceil(h / 8) > 1", (9, 2), (8, 2)),
        ("h // w >= 2", (4, 1), (5, 3)),
        ("h * w != w + 2 * h", (5, 2), (3, 3)),
        ("h * 0.1 > 0.7", (7, 2), (6, 2)),
        ("f.avg_pool1d(x, 2).shape[1] != 1", (1, 5), (4, 3)),
    ],
)
def test_a_branch_on_a_size_near_one(k, condition, good, bad):
    def model(x):
        h, w = x.shape
        return x + 1 if eval(condition, {"math": math, "f": f, "x": x, "h": h, "w": w}) else x - 1

    function = exported(model, torch.ones(12, 6), dynamic_shapes=[{0: AUTO, 1: AUTO}])
    assert_agrees(k.run(function, torch.ones(good)), model(torch.ones(good)))
    refuses(k, function, torch.ones(bad))


@pytest.mark.parametrize("deferred", [False, True])
def test_guards_outlast_a_file_and_a_decomposition(k, deferred):
    def model(x):
        return x + 1 if x.shape[0] % 3 == 0 else x - 1

    options = {"prefer_deferred_runtime_asserts_over_guards": deferred}
    loaded = reloaded(program_of(model, torch.ones(6), dynamic_shapes=[{0: AUTO}], **options))
    for function in kw.from_torch(loaded), kw.from_torch(loaded.run_decompositions()):
        assert k.run(function, torch.ones(9)).tolist() == [2] * 9
        refuses(k, function, torch.ones(7), match=r"assumes inputs_0\.shape\[0\] % 3 == 0")


def test_a_deferred_assertion_that_the_graph_lacks(k):
    function = exported(
        lambda x: x * 2 if math.ceil(x.shape[0] / 4) > 2 else -x,
        torch.ones(10),
        dynamic_shapes=[{0: AUTO}],
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    assert k.run(function, torch.ones(9)).tolist() == [2] * 9
    refuses(k, function, torch.ones(8))


def test_integers_and_sizes_that_follow_from_others(k):
    def model(x, y, n):
        return y * n if n > 1 and y.shape[0] == x.numel() else y

    sizes = [{0: AUTO, 1: AUTO}, {0: AUTO}, Dim.DYNAMIC]
    function = exported(model, torch.ones(2, 3), torch.ones(6), 5, dynamic_shapes=sizes)
    assert k.run(function, torch.ones(2, 2), torch.ones(4), 2).tolist() == [2] * 4
    refuses(k, function, torch.ones(2, 2), torch.ones(4), 1)
    refuses(k, function, torch.ones(2, 2), torch.ones(5), 2)


def test_a_check_of_an_item_holds(k):
    def model(x):
        torch._check(x.sum().item() > 0)
        return x * 2

    function = exported(model, torch.ones(2))
    assert k.run(function, [2.0, -1.0]).tolist() == [4, -2]
    refuses(k, function, [1.0, -2.0], match=r"item\(\) > 0")


def test_what_a_decomposition_assumes_is_checked_and_leaves_the_export_as_it_was(k):
    program = program_of(f.pdist, x := torch.randn(4, 3), dynamic_shapes=[{0: AUTO}])
    for each in program, program, reloaded(program):
        assert_agrees(k.run(function := kw.from_torch(each), x), f.pdist(x))
        refuses(k, function, torch.randn(5, 3), match=r"assumes inputs_0\.shape\[0\] == 4")
    assert program.module()(torch.randn(5, 3)).shape == (10,)


def test_sizes_of_one_and_empty_batches(k):
    weight = torch.randn(2, 3, 2, 2)

    def model(x):
        return (
            f.interpolate(x, x.shape[2:], mode="bilinear", align_corners=True),
            f.interpolate(x, (3, x.shape[3]), mode="bicubic", align_corners=True),
            f.conv_transpose2d(x, weight, stride=2).flatten(1),
            f.adaptive_max_pool2d(x, (2, 1), return_indices=True),
            x[:, :, :2].flatten(2),
            torch.einsum("bchw,bdhw->bcd", x, x),
        )

    sizes = [{0: Dim("batch"), 2: AUTO, 3: AUTO}]
    function = exported(model, torch.randn(3, 2, 4, 6), dynamic_shapes=sizes)
    for shape in (1, 2, 1, 1), (2, 2, 1, 5), (1, 2, 7, 1), (0, 2, 3, 3):
        assert_agrees(k.run(function, x := torch.randn(shape)), model(x))


def test_a_squeeze_of_a_dynamic_size(k):
    def build(model):
        return exported(model, torch.ones(2, 3, 4), dynamic_shapes=[{0: AUTO}])

    x = torch.randn(1, 3, 4)
    assert_agrees(k.run(build(lambda x: x.squeeze().softmax(1)), x), x[0].softmax(1))

    def activations(x):
        names = "elu celu selu leaky_relu relu6 hardtanh hardsigmoid hardswish mish softplus"
        y = x.squeeze()
        layers = [getattr(f, name)(y) for name in [*names.split(), "logsigmoid"]]
        return layers, 1 - y, y.square(), y.clip(0), y.clamp_min(0), y.clamp_max(0), y.nan_to_num()

    assert_agrees(k.run(build(activations), x), activations(x))
    refuses(k, build(lambda x: x.squeeze().flatten(1)), x, match=r"shape\[0\] != 1")


def test_indices_and_widths_that_pytorch_s_kernels_refuse(k):
    def padded(x):
        return f.pad(x, (2, 1), "circular")

    function = exported(padded, torch.ones(1, 1, 8), dynamic_shapes=[{2: AUTO}])
    assert_agrees(k.run(function, x := torch.randn(1, 1, 3)), padded(x))
    refuses(k, function, torch.ones(1, 1, 1), match="assumes")

    bags = exported(lambda ids: f.embedding_bag(ids, torch.eye(3)), torch.tensor([[0, 1]]))
    refuses(k, bags, torch.tensor([[0, -1]]), match="-1")
