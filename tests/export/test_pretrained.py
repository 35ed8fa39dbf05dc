"""Hugging Face models become functions that give what transformers does."""

import http.server
import os
import threading
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import kernelwire as kw
from support.language_models import greedy, language_model
from support.repositories import (
    POSITIONS,
    TEXTS,
    Payload,
    list_modules,
    text_model,
    tokenizer,
    write,
)

MEAN = "Pooling", {"pooling_mode": "mean"}
POOLINGS = {
    "cls": lambda rows: rows[0],
    "max": lambda rows: rows.max(0),
    "mean": lambda rows: rows.mean(0),
    "mean_sqrt_len_tokens": lambda rows: rows.sum(0) / len(rows) ** 0.5,
    "weightedmean": lambda rows: np.average(rows, 0, np.arange(len(rows)) + 1),
    "lasttoken": lambda rows: rows[-1],
}


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-4)


def pooled(model, batch, modes):
    """Each text's own tokens are pooled apart from the others'."""
    tokens = model(**batch).last_hidden_state
    texts = [
        rows[mask == 1].numpy() for rows, mask in zip(tokens, batch.attention_mask, strict=True)
    ]
    return np.array([np.concatenate([POOLINGS[mode](rows) for mode in modes]) for rows in texts])


def test_every_pooling_with_padding_on_either_side(export, serve):
    model, modes = text_model("BertModel"), list(POOLINGS)[::-1]
    list_modules(
        ("Pooling", {"pooling_mode": modes}), package="sentence_transformers.base.modules."
    )
    write(
        "model/config.json",
        _attn_implementation_internal="own/kernel",
        attn_implementation="own/kernel",
    )
    printed = export("model/")
    assert f"takes  token_type_ids  int64    [batch, tokens <= {POSITIONS}]" in printed
    assert "gives  embeddings      float32  [batch, 192]" in printed and "refused" not in printed
    k = serve()
    for texts, side in (TEXTS, "right"), (TEXTS, "left"), (["z" * (POSITIONS - 2)], "right"):
        batch = tokenizer(padding_side=side)(texts, padding=True, return_tensors="pt")
        ours = k.run("f", **{name: each.numpy() for name, each in batch.items()})
        assert list(ours) == ["embeddings"]
        assert_close(ours["embeddings"], pooled(model, batch, modes))
    with pytest.raises(kw.InvalidArgument, match="attention_mask"):
        k.run("f", batch.input_ids, batch.attention_mask[:, 1:], batch.token_type_ids)


@pytest.mark.slow
def test_an_older_config_with_layers_after_the_pooling(export, serve):
    model = text_model("RobertaModel", dtype=torch.bfloat16)
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": False}
    first, second, norm = torch.nn.Linear(64, 8), torch.nn.Linear(8, 8, False), torch.randn(2, 8)
    plain = {"bias": False, "activation_function": "torch.nn.modules.linear.Identity"}
    list_modules(
        ("Pooling", flags | {"pooling_mode_cls_token": True}),
        ("Dense", {"in_features": 64, "out_features": 8}),
        ("Dropout", {"dropout": 0.5}),
        ("Dense", {"in_features": 8, "out_features": 8, "use_residual": True} | plain),
        ("LayerNorm", {"dimension": 8}),
        ("Normalize", None),
    )
    safetensors.torch.save_file(first.state_dict(prefix="linear."), "model/2/model.safetensors")
    torch.save(second.state_dict(prefix="linear."), "model/4/pytorch_model.bin")
    torch.save({"norm.weight": norm[0], "norm.bias": norm[1]}, "model/5/pytorch_model.bin")
    write("model/config_sentence_transformers.json", truncate_dim=6, prompts={"query": "q: "})
    printed = export("model")
    assert f"tokens <= {POSITIONS - 1}]" in printed and "puts 'q: ' before" in printed

    batch = tokenizer()(TEXTS, padding=True, return_tensors="pt")
    x = first(torch.tensor(pooled(model, batch, ["cls", "mean"]))).tanh()
    x = torch.layer_norm(x + second(x), [8], *norm)
    assert_close(serve().run("f", **batch)["embeddings"], (x / x.norm(2, 1, True))[:, :6])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "config"),
    [("T5EncoderModel", {"d_ff": 64}), ("Qwen3Model", {"num_key_value_heads": 1})],
)
def test_embedders_from_other_kinds_of_model(export, serve, architecture, config):
    model = text_model(architecture, **config)
    list_modules(("Pooling", {"pooling_mode_lasttoken": True}))
    plain = tokenizer(padding_side="left", model_input_names=["input_ids", "attention_mask"])
    plain.save_pretrained("model")
    assert "refused" not in export("model")
    batch = plain(TEXTS, padding=True, return_tensors="pt")
    assert_close(serve().run("f", **batch)["embeddings"], pooled(model, batch, ["lasttoken"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "config", "outputs"),
    [
        ("BertForSequenceClassification", {"num_labels": 1, "dtype": torch.float16}, ["logits"]),
        ("DistilBertForTokenClassification", {"hidden_dim": 64}, ["logits"]),
        ("ElectraForQuestionAnswering", {}, ["start_logits", "end_logits"]),
        ("BertModel", {}, ["last_hidden_state"]),
    ],
)
def test_heads_on_pairs_of_texts(export, serve, architecture, config, outputs):
    model = text_model(architecture, **config)
    export("model")
    batch = tokenizer()(TEXTS, TEXTS[::-1], padding=True, return_tensors="pt")
    ours, theirs = serve().run("f", **batch), model(**batch)
    assert list(ours) == outputs
    for name in outputs:
        assert_close(ours[name], theirs[name])


@pytest.mark.slow
@pytest.mark.parametrize("has_processor", [True, False])
def test_an_image_classifier(export, serve, has_processor):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    (model := transformers.ResNetForImageClassification(config).eval()).save_pretrained("model")
    if has_processor:
        transformers.ViTImageProcessorPil(size={"height": 48, "width": 40}).save_pretrained("model")
    assert ("[batch, 3, 48, 40]" if has_processor else "[batch, 3, height, width]") in export(
        "model"
    )
    k = serve()
    for images in torch.randn(6, 3, 48, 40).split(5):
        assert_close(k.run("f", pixel_values=images)["logits"], model(images).logits)


@pytest.mark.slow
def test_a_language_model_is_ready_for_a_conversation(export, serve):
    (model := language_model("llama", num_hidden_layers=1)).save_pretrained("model")
    assert "float32  [211]" in export("model")
    with serve().session() as s:
        assert list(s.conversation("f").generate([5, 6, 7], 8)) == greedy(model, [5, 6, 7], 8)


@pytest.mark.slow
def test_minilm_by_name(export, serve):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    assert "max_length=256" in export(f"{name}/", "--weights", "INT8")
    assert Path("functions/f.safetensors").stat().st_size < 26e6
    texts = ["This is an example sentence", "Each sentence is converted"]
    batch = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, return_tensors="pt"
    )
    ours = serve().run("f", **batch)["embeddings"]
    theirs = pooled(transformers.AutoModel.from_pretrained(name), batch, ["mean"])
    np.testing.assert_allclose(ours, theirs / np.linalg.norm(theirs, axis=1)[:, None], atol=0.01)


@pytest.mark.parametrize(
    ("modules", "cause"),
    [
        ([MEAN, ("WordWeights", None)], "the module WordWeights"),
        ([MEAN, ("custom.Normalize", None)], "the module custom.Normalize"),
        ([("Normalize", None), MEAN], "the order of modules"),
        ([("Pooling", None)], "lacks the config.json of its Pooling"),
        ([("Pooling", {"pooling_mode": "median"})], "the pooling mode median"),
        ([("Pooling", {"pooling_mode_median_tokens": True})], "pooling_mode_median_tokens"),
        ([("Pooling", {"include_prompt": False})], "include_prompt"),
        ([MEAN, ("Dense", {"activation_function": "os.abort"})], "the activation os.abort"),
        ([MEAN, ("Dense", {"in_features": 32, "out_features": 8})], "model/2/"),
        ([MEAN, ("Normalize", {"module_input_name": "token_embeddings"})], "on token_embeddings"),
    ],
)
def test_no_module_is_skipped(export, modules, cause):
    text_model("BertModel")
    list_modules(*modules)
    assert cause in export("model", status=1)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"architectures": ["BertForSequenceClassification"]}, "random: classifier.bias"),
        ({"intermediate_size": 48}, "random: encoder.layer.0.intermediate"),
        ({"architectures": ["BertForMultipleChoice"]}, "is a BertForMultipleChoice"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantized already"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "needs code from its repository"),
        ({"auto_map": {"AutoConfig": "own.Config"}, "model_type": "own"}, "needs code from its"),
    ],
)
def test_a_config_that_does_not_fit(export, config, cause):
    text_model("BertModel")
    write("model/config.json", **config)
    Path("model/own.py").write_text("import os; os.mkdir('ran')")
    assert cause in export("model", status=1) and not os.path.exists("ran")


def test_weights_are_not_unpickled_as_objects(export):
    text_model("BertModel")
    os.remove("model/model.safetensors")
    torch.save({"weight": Payload()}, "model/pytorch_model.bin")
    assert "could run code" in export("model", status=1) and not os.path.exists("ran")


@pytest.mark.parametrize(("status", "cause"), [(404, "no such model"), (None, "can't be reached")])
def test_a_name_that_the_hub_does_not_give(export, monkeypatch, status, cause):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if status:
                self.send_error(status)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        try:
            assert cause in export("nobody/nothing", status=1)
        finally:
            hub.shutdown()


def test_half_a_cached_embedder_is_not_taken_for_a_bare_encoder(export, monkeypatch):
    text_model("BertModel", f"models--some--model/snapshots/{(commit := 'a' * 40)}")
    os.mkdir("models--some--model/refs")
    Path("models--some--model/refs/main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", os.getcwd())
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert "can't be reached" in export("some/model", status=1)
