"""The examples pass their own checks, and those checks can fail."""

import click
import numpy as np
import pytest
from PIL import Image

import kernelwire as kw

pytestmark = pytest.mark.slow

ON_GPU = "Checked: every operator ran in shaders"
SEEDS = np.arange(4000)


@pytest.fixture(scope="module")
def exports():
    return {}


@pytest.fixture
def run(run, load, exports, monkeypatch):
    """Each example's model is exported once for all the tests."""

    def run_with_one_export(example, *arguments, **options):
        export = load(example).export

        def once(model):
            if example not in exports:
                exports[example] = export(model)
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


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_generate(run, device):
    output = run("generate", "--tokens", 8, "--device", device)
    assert "Checked: all 8 tokens' logits equal transformers' own" in output
    assert "Checked: each token is one that transformers allows at top-p 0.9" in output
    assert (ON_GPU in output) == (device == "vulkan")


def test_generate_from_an_empty_prompt(run, server):
    assert "Checked: all 2 tokens" in run(
        "generate", "", "--tokens", 2, "--address", server.address
    )


def test_generate_refuses_more_than_the_context(run):
    assert "limit of 1024" in run("generate", "--tokens", 1024, status=2)


def test_generate_fails_if_the_model_forgets(run, monkeypatch):
    def forgetting(session, function, *inputs, run=kw.Session.run):
        session.reset(function)
        return run(session, function, *inputs)

    monkeypatch.setattr(kw.Session, "run", forgetting)
    assert "not true that all" in run("generate", "--tokens", 3, status=1)


def test_generate_fails_if_sampling_takes_an_unlikely_token(load, run, monkeypatch):
    monkeypatch.setattr(load("generate"), "sample", lambda p, logits, *_: logits.argmin())
    assert "not true that each token" in run("generate", "--tokens", 1, status=1)


def test_sampling_draws_from_the_nucleus_in_proportion(load, k):
    sample, logits = load("generate").sample, np.log([0.1, 0.6, 0.05, 0.25], dtype=np.float32)

    def shares(top_p):
        draws = k.run(lambda p, seeds: p.map(lambda n: sample(p, logits, top_p, n), seeds), SEEDS)
        return np.bincount(draws[:, 0], minlength=4) / len(SEEDS)

    assert shares(0.0).tolist() == [0, 1, 0, 0]
    assert shares(0.7) == pytest.approx([0, 0.6 / 0.85, 0, 0.25 / 0.85], rel=0.1)
    assert shares(1.0) == pytest.approx(np.exp(logits), abs=0.03)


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
