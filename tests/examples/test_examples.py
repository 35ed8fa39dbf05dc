"""The examples pass their own checks, and those checks can fail."""

import click
import numpy as np
import pytest
from PIL import Image

import kernelwire as kw

pytestmark = pytest.mark.slow

ON_GPU = "Checked: every operator ran in shaders"


@pytest.fixture(scope="module")
def exports():
    return {}


@pytest.fixture
def run(run, load, exports, monkeypatch):
    """Each example's model is exported once for all the tests."""

    def run_with_one_export(example, *arguments, **options):
        export = load(example).export

        def once(*arguments):
            if example not in exports:
                exports[example] = export(*arguments)
            return exports[example]

        monkeypatch.setattr(load(example), "export", once)
        return run(example, *arguments, **options)

    return run_with_one_export


@pytest.mark.parametrize(("device", "limit"), [("cpu", 40), ("vulkan", 20)])
def test_search(load, run, device, limit):
    question = load("search").read_passages()[limit - 5]  # Padded in its batch, but not as a query.
    output = run("search", question, "--limit", limit, "--device", device)
    assert output.count("Checked: the top 10 equal PyTorch's") == 2
    assert (ON_GPU in output) == (device == "vulkan")
    before, after = output.split("With the best three deleted")
    best = before.split(f"({limit} passages)\n")[1].splitlines()[0]
    assert best.startswith(f"  1.000  {question[:40]}") and best not in after


def test_search_fails_if_deleted_rows_show(run, server, monkeypatch):
    monkeypatch.setattr(kw.Table, "delete", lambda *_: None)
    output = run("search", "--limit", 20, "--address", server.address, status=1)
    assert output.count("Checked") == 1 and "not true that the top 10" in output


@pytest.mark.parametrize(("device", "tokens"), [("cpu", 20), ("vulkan", 1)])
def test_chat(run, device, tokens):
    messages = ["What is the capital of France?", "And of Italy?"][: 1 + (device == "cpu")]
    output = run("chat", *messages, "--tokens", tokens, "--device", device)
    assert "Checked: the conversation's next token" in output
    assert ON_GPU in output if device == "vulkan" else "Paris" in output and "Rome" in output


def test_chat_asks_for_messages(run):
    assert run("chat", "--tokens", 2, typed="\r\nName a colour.\r\n").count("> ") == 3


def test_chat_fails_if_the_model_forgets(run, monkeypatch):
    def forgetting(talk, logits=kw.Conversation.logits):
        talk.truncate(3)
        return logits(talk)

    monkeypatch.setattr(kw.Conversation, "logits", forgetting)
    assert "not true that" in run("chat", "Hello", "--tokens", 3, status=1)


def test_a_cpu_fallback_from_vulkan_fails(load):
    with (
        pytest.raises(click.ClickException, match="not true that every operator ran in shaders"),
        load("search").connect(None, "vulkan") as (k, _),
        k.session() as s,
    ):
        s.cumsum(s.put(np.ones(4, np.float32), device="vulkan"), 0, "float64").numpy()


def assert_curves_are_drawn(path):
    with Image.open(path) as plot:
        red, _, blue = np.asarray(plot.convert("RGB"), int).T
    assert (blue - red > 100).sum() > 1000


def test_rolling_mean(run_script):
    output = run_script("rolling_mean").stdout
    assert "of 1000, equal a sieve's" in output and "readings equal NumPy's" in output
    assert_curves_are_drawn("out/rolling_mean.png")


def test_rolling_mean_sees_a_wrong_reading(load, s):
    example = load("rolling_mean")
    counts = example.sieved_counts()
    assert counts[0] == 168
    s.extend("counts", [[span, counts[span]] for span in (99, 3, 10)])
    reading = s.run(example.read)
    assert example.agrees(reading, counts)
    assert not example.agrees(reading._replace(mean=counts[3]), counts)


def test_cartpole_learns(run_script):
    assert "Checked: the mean return more than tripled" in run_script("cartpole").stdout
    assert_curves_are_drawn("out/cartpole.png")
