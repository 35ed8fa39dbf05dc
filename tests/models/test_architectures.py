"""Small models of real architectures, with random weights, against PyTorch."""

import itertools

import numpy as np
import pytest
import torch
import transformers as hf
from torch.export import Dim
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import kernelwire as kw
from kernelwire_server import local
from support.models import assert_agrees, exported
from support.vulkan import require_device

pytestmark = pytest.mark.slow

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"intermediate_size": 48, "initializer_range": 0.2}
WORDS, CACHE = 100, 48
AUTO = Dim.AUTO


def tokens(*shape):
    return torch.randint(3, WORDS, shape)


def padded(batch, length):
    lengths = torch.linspace(length, 1, batch).long()
    return tokens(batch, length), (torch.arange(length) < lengths[:, None]).long()


def bert(dtype=torch.float32, **options):
    model = hf.BertModel(hf.BertConfig(vocab_size=WORDS, **SMALL)).to(dtype)
    sizes = {0: Dim("batch"), 1: Dim("tokens", max=512)}
    return model, exported(model, *padded(2, 5), dynamic_shapes=[sizes, sizes], **options)


@pytest.mark.parametrize(
    ("dtype", "strict", "tolerance"),
    [(torch.float32, True, 1e-4), (torch.float16, False, 0.02), (torch.bfloat16, False, 0.15)],
)
def test_bert(k, dtype, strict, tolerance):
    model, function = bert(dtype, strict=strict)
    for shape in (1, 1), (1, 7), (3, 1), (4, 130):
        inputs = padded(*shape)
        assert_agrees(outputs := k.run(function, *inputs), model(*inputs), tolerance)
    assert list(outputs) == ["last_hidden_state", "pooler_output"]


def test_bert_compiles_four_times_for_every_shape():
    """Once for each of its two sizes being 1 or more."""
    (model, function), compiler = bert(), local._local._service.compiler
    before = compiler.compilations
    for shape in itertools.product((4, 1, 2, 8, 32), (4, 1, 2, 8, 32, 33, 100)):
        inputs = padded(*shape)
        assert_agrees(local.run(function, *inputs), model(*inputs))
    assert compiler.compilations - before <= 4


def test_bert_on_vulkan_uploads_its_weights_once(k, s):
    require_device(k, "vulkan")
    (model, function), before = bert(), k.info().devices[1]
    in_use = []
    for shape in (3, 9), (1, 4):
        inputs = padded(*shape)
        placed = [s.put(each, device="vulkan") for each in inputs]
        assert_agrees(s.run(function, *placed), model(*inputs))
        in_use.append(k.info().devices[1].memory_in_use - before.memory_in_use)
    after = k.info().devices[1]
    assert after.cpu_fallbacks == before.cpu_fallbacks
    assert after.shader_runs["gemm/float32"] - before.shader_runs.get("gemm/float32", 0) >= 26
    tables = sum(each.nbytes for each in model.encoder.parameters())
    assert tables < in_use[0] and in_use[1] - in_use[0] < tables / 4


def llama():
    config = hf.LlamaConfig(
        vocab_size=WORDS, num_key_value_heads=2, tie_word_embeddings=True, **SMALL
    )
    return hf.LlamaForCausalLM(config)


def gpt2():
    options = {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}
    return hf.GPT2LMHeadModel(
        hf.GPT2Config(vocab_size=WORDS, bos_token_id=1, eos_token_id=2, **options)
    )


@pytest.mark.parametrize(
    ("make", "strict", "device"),
    [(llama, False, "cpu"), (llama, True, "vulkan"), (gpt2, False, "cpu")],
)
def test_greedy_decoding_in_two_sessions_gives_transformers_tokens(k, make, strict, device):
    require_device(k, device)
    model, prompts = make().eval(), [tokens(1, 11), tokens(1, 1)]
    options = {"max_new_tokens": 12, "do_sample": False, "eos_token_id": None}
    expected = [model.generate(prompt, **options)[0].tolist() for prompt in prompts]
    model.generation_config.update(use_cache=True, cache_implementation="static")
    count = Dim("tokens", max=CACHE - 1)
    function = exported(
        TorchExportableModuleWithStaticCache(model, 1, CACHE),
        kwargs={"input_ids": tokens(1, 3), "cache_position": torch.arange(3)},
        dynamic_shapes=[{1: count}, {0: count}],
        strict=strict,
    )

    def extend(s, text, start):
        ids = s.put(np.array([text[start:]]), device=device)
        text.append(int(s.run(function, ids, np.arange(start, len(text)))[0, -1].argmax()))

    with k.session() as first, k.session() as second:
        texts = [prompt[0].tolist() for prompt in prompts]
        for step in range(12):
            for s, text in zip((first, second), texts, strict=True):
                extend(s, text, len(text) - 1 if step else 0)
        assert texts == expected
        assert {first[name].device for name in function.state if "cache" in name} == {device}
        with pytest.raises(kw.InvalidArgument, match=f"index {CACHE} names no row"):
            first.run(function, first.put(tokens(1, 1), device=device), [CACHE])


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2])
    model = hf.ResNetForImageClassification(config)
    model(torch.randn(4, 3, 32, 32))  # So that its batch norms have statistics.
    images = [torch.randn(shape) for shape in ((2, 3, 64, 64), (1, 3, 45, 71))]
    return model, [{"pixel_values": each} for each in images], [{0: AUTO, 2: AUTO, 3: AUTO}]


def dinov2():
    model = hf.Dinov2Model(hf.Dinov2Config(image_size=32, patch_size=8, **SMALL))
    images = [torch.randn(shape) for shape in ((2, 3, 48, 40), (1, 3, 24, 64))]
    return model, [{"pixel_values": each} for each in images], [{0: AUTO, 2: AUTO, 3: AUTO}]


def mobilenet():
    model = hf.MobileNetV2Model(hf.MobileNetV2Config(depth_multiplier=0.25, image_size=32))
    model(torch.randn(8, 3, 32, 32))
    return model, [{"pixel_values": torch.randn(1, 3, 32, 32)}], None


def swin():
    """Its export has pages of guards on its padded sizes."""
    config = hf.SwinConfig(embed_dim=8, depths=[2], num_heads=[2], window_size=4)
    images = [torch.randn(shape) for shape in ((2, 3, 32, 48), (3, 3, 64, 32))]
    sizes = [{0: AUTO, 2: AUTO, 3: AUTO}]
    return hf.SwinModel(config), [{"pixel_values": each} for each in images], sizes


def wav2vec2():
    convolutions = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    convolutions |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    model = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**convolutions, **SMALL))
    return model, [{"input_values": torch.randn(1, size)} for size in (400, 777)], [{1: AUTO}]


def whisper():
    sizes = {"d_model": 32, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "num_mel_bins": 8}
    sizes |= {"encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 20}
    sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    model = hf.WhisperForConditionalGeneration(
        hf.WhisperConfig(vocab_size=WORDS, pad_token_id=0, **sizes)
    )
    given = {"input_features": torch.randn(1, 8, 40)}
    return (
        model,
        [given | {"decoder_input_ids": tokens(1, n), "use_cache": False} for n in (4, 1)],
        [None, {1: AUTO}, None],
    )


def t5():
    model = hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=WORDS, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=2)
    )
    calls = [
        {"input_ids": tokens(2, n), "decoder_input_ids": tokens(2, m), "use_cache": False}
        for n, m in ((5, 3), (40, 1))
    ]
    return model, calls, [{1: AUTO}, {1: AUTO}, None]


@pytest.mark.parametrize("make", [resnet, dinov2, mobilenet, swin, wav2vec2, whisper, t5])
def test_other_models(k, make):
    model, calls, dynamic_shapes = make()
    function = exported(model, kwargs=calls[0], dynamic_shapes=dynamic_shapes)
    for call in calls:
        assert_agrees(k.run(function, **call), model(**call), 1e-3)
