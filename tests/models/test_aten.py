"""ATen's operators, through an export, at the exported sizes and at others."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops.map import map as torch_map
from torch.export import Dim
from torch.nn import functional

import kernelwire as kw
from kernelwire.exported.aten import TABLE, name_of
from kernelwire.exported.passes.preparation import _decompositions
from support.models import Module, assert_agrees, exported

pytestmark = pytest.mark.slow

PICKS, BAGS = torch.tensor([2, 0, 2]), torch.tensor([0, 1, 1])
FOLDS = ("sum", "mean", "amax", "amin")


def put(x, key, value):
    x = x.clone()
    x[key] = value
    return x


# `x` is float32 [batch, 4, rows, 6] and `i` int64 [batch, 4], from -9 to 9 but never 0.
GROUPS = {
    "unary": """
        [getattr(torch, name)(x) for name in UNARY.split()]
        [getattr(f, name)(x) for name in ACTIVATIONS.split()], torch.round(x, decimals=1)
        f.gelu(x, approximate="tanh"), f.prelu(x, x[0, :, 0, 0]), (x * 1e30).atan()
        (x * 1e-20).asinh() * 1e20, (x * 1e30).asinh(), i.atan(), ~i, ~(i > 0)
    """,
    "binary": """
        i << 3, i >> 1, i >> 63, i << i.abs(), i >> i.abs(), (x + 3).erfc().log()
        torch.add(x, x[:1], alpha=2), torch.sub(x, 1, alpha=3), 2 - x, 2 / x, 2**x, x**2
        x.abs() ** x, torch.atan2(x, x.flip(3)), torch.atan2(x.relu(), -x.relu()), x.fmod(0.7)
        i.fmod(-4), i % 4
        [a.div(b, rounding_mode=m) for m in ("trunc", "floor") for a, b in ((i, -4), (x, 0.3))]
        torch.div(i, i.flip(1), rounding_mode="trunc"), i / 2, i & 5, i | i[:1], i ^ 3
        (i > 0) ^ (i > 4), torch.logical_xor(i > 0, i + 1), torch.maximum(x, x[:1])
        torch.min(x, -x), x.clamp(x[:1], None), x.clamp(-1, 1), x.clamp_min(0)
        torch.where(x > 0, x, 0.5), x.masked_fill(x < 0, -torch.inf), torch.lerp(x, -x, 0.3)
        torch.addcmul(x, x, x), torch.nan_to_num(x.log()), torch.hypot(x, x)
    """,
    "sizes": """
        x * x.shape[0], x / x.shape[2] ** 0.5, x.shape[0] + 1, x.numel()
        torch.arange(x.shape[2] * 2), x[:, :, x.shape[2] // 2 :], x[:, :, -1], x[:, :, ::2]
        x.reshape(x.shape[0] * 2, -1), torch.full((x.shape[0], 2), x.shape[2])
        torch.linspace(0, 1, 6) + x, torch.eye(6), x.new_zeros(2, x.shape[0]), torch.ones_like(i)
        x.new_empty(x.shape).fill_(3), torch.tensor(2) * i
    """,
    "reductions": """
        x.sum(), x.sum((1, 2), keepdim=True), i.sum(1), x.mean(), x.mean(2, dtype=torch.float64)
        x.amax((0, 3)), x.amin(1), x.max(), x.max(1), x.min(2, keepdim=True), x.argmax()
        x.argmin(1), (x > 1).any(), (x > 1).any(1), (x > -2).all((1, 2)), x.prod(1), i.prod()
        x.cumsum(2), (i > 0).cumsum(1), x.var(), x.var(1, unbiased=False)
        x.std((2, 3), keepdim=True), torch.var_mean(x, 1), x.logsumexp(2), x.softmax(2)
        x.log_softmax(-1), x.norm(dim=1), x.norm(1), f.normalize(x), f.cosine_similarity(x, x + 1)
        x.topk(2, 1), x.sort(2, descending=True), torch.sort(i, stable=True), x.argsort(1)
        torch.aminmax(x), x.cumprod(2), i.cumprod(1), i.cumprod(0, dtype=torch.float64)
    """,
    "layout": """
        x.permute(3, 1, 0, 2), x.mT.reshape(-1), x.flatten(1), x.unflatten(1, (2, 2))
        x[:, None].squeeze(1), x.split(3, 1), x.chunk(2, 3), x.unbind(1), torch.cat([x, x], 2)
        torch.stack([i, i], 1), x.flip(0, 2), x.repeat(2, 1, 1, 2, 1), x.repeat_interleave(2, 1)
        i[:, None].expand(-1, 3, -1), x.roll(1, 3), x.tril(), x.triu(1), x.diagonal(0, 1, 3)
        x.unfold(3, 3, 2), i.as_strided((2, 2), (1, 1), 1)
        [f.pad(x, (1, 2, 1, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")]
        f.pixel_shuffle(x, 2), f.unfold(x, 2), f.fold(f.unfold(x, 2), x.shape[2:], 2)
        x.half().double()
    """,
    "indices": """
        x[:, PICKS], x[:, i % 4, :, i % 6], x[:, -PICKS, 1], x.index_select(3, PICKS)
        i.gather(1, i % 4), f.embedding(i % 4, x[0, :, 0]), i.scatter(1, i[:, :1] % 4, 7)
        i.scatter_add(1, i % 4, i), f.one_hot(i % 5, 5)
        [i.scatter_reduce(1, i % 3, -i, r, include_self=s) for r in FOLDS for s in (True, False)]
        x.index_add(1, PICKS, x[:, :3]), x.index_copy(1, PICKS[:2], x[:, 2:])
        x.index_fill(3, PICKS, 1.5), put(x, x > 0, 2), put(x, i > 0, 0)
        put(x, (slice(None), 1), x[:, 0]), put(x, (..., slice(1, 3)), 4)
        put(x, (slice(None), PICKS[:2]), x[:, :1])
        x.diagonal_scatter(x[..., 0].mT, 0, 1, 3)
        i.index_put((i[0] * 0, i[0] % 4), i[0], accumulate=True), i.masked_scatter(i > 0, -i)
        torch.bucketize(i, PICKS[1:]), torch.searchsorted(i.sort()[0], i, right=True)
        [f.embedding_bag(i.flatten() % 4, x[0, :, 0], BAGS, mode=m) for m in ("sum", "mean", "max")]
    """,
    "products": """
        x @ x.mT, x @ x[0, 0, 0], x[0] @ x[0].mT, torch.einsum("bcij,bdij->bcd", x, x)
        torch.outer(i[0], i[0])
        torch.addmm(x[0, :, 0, 0], x[0, :, 0], x[0, :, 1].T, beta=2, alpha=3)
        torch.baddbmm(x[0, :, :1, :1], x[0], x[0].mT), f.linear(x, x[0, :, 0], x[0, :, 0, 0])
        torch.cdist(x[0], x[0] + 1, 1), f.pdist(x[0, :, 0])
        f.bilinear(x, x[..., :3], x[0, :, :3].mT, x[0, :, 0, 0])
        f.scaled_dot_product_attention(x, x, x, is_causal=True)
        f.scaled_dot_product_attention(x, x, x, x @ x.mT)
        f.scaled_dot_product_attention(x, *[x[:, :2].repeat_interleave(2, 1)] * 2)
        f.scaled_dot_product_attention(x, *[x[:, :2].repeat(1, 2, 1, 1)] * 2)
    """,
    "images": """
        f.max_pool2d(x, 3, 2, 1), f.max_pool1d(x[0], 2), f.max_pool3d(x, 2)
        f.avg_pool1d(x[0], 3, 1, 1), f.avg_pool2d(x, 2, 1, 1, count_include_pad=False)
        f.avg_pool3d(x, 2), f.adaptive_avg_pool2d(x, 1), f.adaptive_avg_pool2d(x, (3, 4))
        f.adaptive_avg_pool1d(x[0], 4), f.adaptive_avg_pool3d(x, (3, 2, 2))
        [f.interpolate(x, scale_factor=2, mode=m) for m in ("nearest", "bilinear", "bicubic")]
        f.interpolate(x, (7, 3), mode="bilinear", align_corners=True)
        f.interpolate(x[0], 9, mode="linear")
        f.grid_sample(x, x[..., :2].tanh(), align_corners=False)
    """,
}
UNARY = """
    abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor frac isfinite
    isinf isnan log log10 log1p log2 neg reciprocal round rsqrt sigmoid sign sin sinh sqrt square
    tan tanh trunc
"""
ACTIVATIONS = """
    celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu
    relu6 selu silu softplus softsign
"""


def inputs(batch, rows):
    signs = torch.randint(2, (batch, 4)) * 2 - 1
    return torch.randn(batch, 4, rows, 6), torch.randint(1, 10, (batch, 4)) * signs


@pytest.mark.parametrize("group", GROUPS)
def test_operators(k, group):
    lines = GROUPS[group].strip().splitlines()

    def model(x, i):
        return [eval(line.strip(), globals() | {"f": functional, "x": x, "i": i}) for line in lines]

    sizes = [{0: Dim.DYNAMIC, 2: Dim.DYNAMIC}, {0: Dim.DYNAMIC}]
    function = exported(model, *inputs(3, 7), dynamic_shapes=sizes)
    for given in inputs(3, 7), inputs(5, 10), inputs(1, 9):
        for line, ours, theirs in zip(lines, k.run(function, *given), model(*given), strict=True):
            print(line)
            assert_agrees(ours, theirs)


LAYERS = {
    "convolutions": lambda: [
        nn.Conv2d(4, 6, 3, 2, 1, groups=2),
        nn.Conv2d(6, 6, (2, 3), padding="same", dilation=(1, 2), padding_mode="reflect"),
        nn.ConvTranspose2d(6, 4, (3, 2), (2, 3), (1, 0), (1, 2), groups=2, dilation=(2, 1)),
        nn.Unflatten(1, (2, 2)),
        nn.Conv3d(2, 3, 2, bias=False),
        nn.Flatten(2),
        nn.ConvTranspose1d(3, 2, 4, 2, 1),
        nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 2, 3)),
    ],
    "norms": lambda: [
        nn.BatchNorm2d(4),
        nn.Dropout(),
        nn.GroupNorm(2, 4),
        nn.Tanh(),
        nn.InstanceNorm2d(4, affine=True),
        nn.LayerNorm(6),
        nn.RMSNorm(6),
        nn.LocalResponseNorm(2),
    ],
    "transformer": lambda: [
        nn.Flatten(1, 2),
        nn.TransformerEncoderLayer(6, 2, 8, batch_first=True),
    ],
    "lstm": lambda: [nn.Flatten(2), nn.LSTM(30, 4, batch_first=True, bidirectional=True)],
    "gru": lambda: [nn.Flatten(2), nn.GRU(30, 4, batch_first=True)],
}


@pytest.mark.parametrize("layers", LAYERS)
def test_layers(k, layers):
    model, (x, _) = nn.Sequential(*LAYERS[layers]()), inputs(2, 5)
    for weight in model.parameters():
        weight.normal_(0, 0.5)
    model(x)  # So that a batch norm has statistics.
    assert_agrees(k.run(exported(model, x), x), model(x))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_linear_cross_entropy_in_chunks(k, reduction):
    options = {"options": nn.LinearCrossEntropyOptions(batch_chunk_size=2), "ignore_index": 1}
    model = nn.LinearCrossEntropyLoss(4, 3, weight=torch.rand(3), reduction=reduction, **options)
    given = torch.randn(5, 4), torch.tensor([0, 1, 2, 2, 0])
    assert_agrees(k.run(exported(model, *given), *given), model(*given))


def test_map_reads_what_is_around_it(k):
    def forward(module, xs, y):
        def body(row, y, weight):
            return (row @ weight + y).relu(), torch_map(lambda each: each.sum(), row) * row.shape[0]

        return torch_map(body, xs, y, module.weight)

    model = Module(forward, weight=torch.randn(3, 5))
    sizes = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, None]
    function = exported(model, torch.randn(4, 2, 3), y := torch.randn(5), dynamic_shapes=sizes)
    for xs in torch.randn(1, 6, 3), torch.randn(9, 1, 3):
        expected = (xs @ model.weight + y).relu(), xs.sum(2) * xs.shape[1]
        assert_agrees(k.run(function, xs, y), expected)


def test_random_numbers_are_not_folded(k):
    function = exported(
        lambda x: (torch.rand(9), torch.randn_like(x), torch.randperm(30)), torch.ones(9)
    )
    first, second = (k.run(function, torch.ones(9)) for _ in range(2))
    assert all((a != b).any() for a, b in zip(first, second, strict=True))
    assert sorted(first[2]) == list(range(30))


def test_what_depends_on_weights_alone_is_computed_once(k):
    model = Module(lambda m, x: x @ torch.linalg.inv(m.weight).exp(), weight=torch.randn(4, 4))
    outputs, profile = k.run(exported(model, x := torch.randn(2, 4)), x, profile=True)
    assert_agrees(outputs, model(x))
    assert list(profile.by_operator()) == ["matmul"]


def test_one_error_lists_all_that_is_unsupported():
    def model(x):
        spectrum = torch.fft.rfft(x).abs()
        return (
            x.lgamma().cummax(0)[0],
            x.nonzero().sum(0),
            spectrum,
            x[x > 0].sum(),
            torch.poisson(x),
        )

    with pytest.raises(kw.InvalidArgument) as caught:
        exported(model, torch.randn(4, 4))
    for name in (
        "lgamma",
        "poisson",
        "cummax",
        "nonzero",
        "fft_r2c",
        "index (with a",
    ):
        assert name in str(caught.value)


def test_these_core_operators_alone_are_missing():
    known, missing = _decompositions(), set()
    for name in torch._C._dispatch_get_all_op_names():
        space, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if (
            space == "aten"
            and "backward" not in packet
            and not packet.startswith(("sym_", "_local"))
        ):
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if torch.Tag.core in op.tags and op not in known and name_of(op) not in TABLE:
                missing |= set() if op._schema.is_mutable else {packet}
    assert missing == {"_fft_c2r", "_fft_r2c", "nonzero"}
