"""`kw.from_transformers`, on many architectures."""

import numpy as np
import pytest
import torch
import transformers

import kernelwire as kw
from support.language_models import VOCABULARY, greedy, language_model, logits_of
from support.processes import ServerProcess
from support.vulkan import require_device

pytestmark = pytest.mark.slow

WINDOW = {"sliding_window": 6}
KINDS = {
    "gpt2": {},
    "qwen2": {"use_sliding_window": True, "max_window_layers": 1, **WINDOW},
    "qwen3": {"head_dim": 32},
    "mistral": WINDOW,
    "gemma2": {"head_dim": 16, **WINDOW},
    "phi": {},
    "gptj": {"rotary_dim": 8},
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 32},
    "bloom": {},
    "gpt_bigcode": {},
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "first_k_dense_replace": 2,
        "q_lora_rank": 16,
        "kv_lora_rank": 16,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 8,
        "v_head_dim": 12,
    },
}


def assert_follows(talk, model, ids, pieces, tolerance=1e-4):
    expected, ends = logits_of(model, ids), np.cumsum(pieces)
    for end, count in zip(ends, pieces, strict=True):
        logits = talk.logits(ids[end - count : end])
        assert logits.dtype == np.float32
        np.testing.assert_allclose(logits, expected[end - 1], rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_an_architecture(s, rng, kind):
    model, ids = language_model(kind, **KINDS[kind]), rng.integers(3, VOCABULARY, 96)
    talk = s.conversation(kw.from_transformers(model))
    assert_follows(talk, model, ids, [1, 1, 5, 1, 2, 30, 55, 1])
    talk.truncate(9)  # Far behind a sliding window.
    assert list(talk.generate(ids[9:12], 20)) == greedy(model, ids[:12], 20)


@pytest.mark.parametrize("weights", [None, "int8"])
def test_on_vulkan(k, s, rng, weights):
    require_device(k, "vulkan")
    model, ids = language_model("mistral", **WINDOW), rng.integers(3, VOCABULARY, 12)
    chat = kw.from_transformers(model, weights)
    talk = s.conversation(chat, device="vulkan")
    assert_follows(talk, model, ids, [3, 1, 8], 0.5 if weights else 1e-3)
    tokens = list(talk.generate(max_tokens=4))
    assert weights or tokens == greedy(model, ids, 4)
    assert len(list(talk.generate(max_tokens=2, temperature=1, top_p=0.9))) == 2
    with s.fork() as branch:
        assert {branch[name].device for name in chat.state[2:]} == {"vulkan"}
        np.testing.assert_array_equal(branch.conversation(chat).logits([5]), talk.logits([5]))
    with pytest.raises(kw.InvalidArgument, match="the conversation is on vulkan"):
        s.conversation(chat, device="cpu")
    with k.session() as other:
        tokens = other.conversation(chat).generate(other.put(ids, device="vulkan"), 1)
        assert len(list(tokens)) == 1 and other[chat.state[-1]].device == "vulkan"


@pytest.mark.parametrize(("weights", "bits", "error"), [("int8", 8.5, 0.05), ("int4", 4.5, 0.5)])
def test_quantized(s, rng, tmp_path, weights, bits, error):
    sizes = {"hidden_size": 128, "intermediate_size": 1024, "initializer_range": 0.05}
    model, ids = language_model("llama", tie_word_embeddings=True, **sizes), range(3, 20)
    kw.from_transformers(model, weights).save(path := tmp_path / "chat.safetensors")
    head = model.lm_head.weight.numel()
    expected_bytes = ((model.num_parameters() - head) * bits + head * 8.5) / 8
    assert 1 < path.stat().st_size / expected_bytes < 1.15
    ours, theirs = s.conversation(kw.load(path)).logits(ids), logits_of(model, ids)[-1]
    assert 0 < np.linalg.norm(ours - theirs) < error * np.linalg.norm(theirs)


def test_bfloat16_keeps_its_dtype(s, rng):
    model = language_model("llama").bfloat16()
    chat = kw.from_transformers(model)
    assert_follows(s.conversation(chat), model, rng.integers(3, VOCABULARY, 9), [7, 1, 1], 0.3)
    assert s[chat.state[-1]].dtype.name == "bfloat16"


def test_the_model_is_left_as_it_was_even_in_training(s):
    model = language_model("gpt2").train()
    chat = kw.from_transformers(model)
    assert all(each.training for each in model.modules())
    assert list(s.conversation(chat).generate([4, 5], 8)) == greedy(model.eval(), [4, 5], 8)


def test_only_the_last_token_s_logits_are_computed():
    # Those of all 256 would take 400 MB, on a server of 256 MiB.
    config = {"vocab_size": 400_000, "hidden_size": 8, "max_position_embeddings": 256}
    chat = kw.from_transformers(language_model("gpt2", **config))
    with ServerProcess("--memory-limit", "256MiB") as server, kw.connect(server.address) as k:
        assert k.session().conversation(chat).logits(range(256)).shape == (400_000,)


DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: "gpt2", "model is of type str"),
        (lambda: torch.nn.Linear(2, 2), "model is of type Linear"),
        (lambda: language_model("llama").model, "LlamaModel is no causal language model"),
        (lambda: language_model("mamba"), "not a key and a value for each token"),
        (lambda: language_model("openai-gpt"), "doesn't keep its keys and values"),
        (lambda: language_model("llama", is_causal=False), "is not causal"),
        (lambda: language_model("bert"), "is not causal"),
        (lambda: language_model("mixtral", num_local_experts=2), "doesn't have: .*grouped_mm"),
        (lambda: language_model("llama", rope_parameters=DYNAMIC_ROPE), "depends on its input"),
        (
            lambda: transformers.T5ForConditionalGeneration(
                transformers.T5Config(vocab_size=9, d_model=8, d_ff=8, num_layers=1)
            ),
            "is no causal language model",
        ),
    ],
)
def test_what_it_cannot_take_is_refused_with_the_reason(make, reason):
    with pytest.raises(kw.InvalidArgument, match=reason):
        kw.from_transformers(make())
