"""Triton's sequences, which are sessions."""

import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

import kernelwire as kw
from support.inference import inputs, number, refused
from support.processes import ServerProcess


@pytest.fixture
def k(server):
    with kw.connect(server.address) as k:
        yield k
        assert k.sessions() == []


@pytest.fixture
def step(client):
    def step(id, value, start=False, end=False, model="total"):
        flags = {"sequence_id": id, "sequence_start": start, "sequence_end": end}
        return client.infer(model, number(value), **flags).as_numpy("output_0").item()

    return step


@pytest.mark.parametrize("id", [7, 2**63 - 1, "a b/ü"])
def test_a_sequence_is_a_session_from_its_start_to_its_end(k, step, id):
    assert [step(id, 1, start=True), step("other", 10, start=True), step(id, 2)] == [1, 10, 3]
    assert k.attach(str(id)).run("total", [4.0]) == 7
    assert step(id, 5, start=True) == 5
    assert [step(id, 1, end=True), step("other", 1, end=True)] == [6, 11]
    with refused("INVALID_ARGUMENT", "has not begun, or has ended"):
        step(id, 1)
    assert step(id, 3, start=True, end=True) == 3


def test_two_models_may_have_one_id(k, step):
    step(1, 5, start=True)
    with refused("INVALID_ARGUMENT", "of model 'count' has not begun"):
        step(1, 0, model="count")
    assert [step(1, 0, True, model="count"), step(1, 0, end=True, model="count")] == [1, 2]
    with refused("INVALID_ARGUMENT", "open for 'total', which shares its state with 'twin'"):
        step(1, 0, start=True, model="twin")
    assert step(1, 5, end=True) == 10


def test_a_session_that_was_there_loses_only_the_model_s_state(k, step):
    with k.session() as s:
        s.put([1, 2], "mine")
        assert [step(s.id, 4), step(s.id, 2, start=True), step(s.id, 1, end=True)] == [4, 2, 3]
        assert s.names() == ["mine"]


def test_a_refused_request_changes_nothing(k, client, step):
    wrong = inputs(inputs_0=np.ones(2, np.float32))
    with refused("INVALID_ARGUMENT", "needs a sequence_id"):
        client.infer("total", number(1))
    with refused("INVALID_ARGUMENT", "must be 1"):
        client.infer("total", wrong, sequence_id=1, sequence_start=True)
    assert k.sessions() == []
    step(1, 5, start=True)
    with refused("INVALID_ARGUMENT", "must be 1"):
        client.infer("total", wrong, sequence_id=1, sequence_end=True)
    with refused("NOT_FOUND", "no model named"):
        step(1, 0, start=True, model="nothing")
    assert step(1, 1, end=True) == 6


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"inputs_0": np.ones(2, np.float32)}, "must be 1"),
        ({"inputs_0": np.ones((1, 1), np.float32)}, "must have 1 dimensions"),
        ({"inputs_0": np.ones(1, np.float64)}, "must be float32"),
        ({"x": np.ones(1, np.float32)}, "takes the inputs"),
    ],
)
def test_a_start_with_wrong_inputs_leaves_the_running_sequence(k, client, step, wrong, message):
    step(1, 5, start=True)
    with refused("INVALID_ARGUMENT", message):
        client.infer("total", inputs(**wrong), sequence_id=1, sequence_start=True)
    assert step(1, 1, end=True) == 6


def test_a_start_with_too_few_bytes_leaves_the_running_sequence(k, client, step):
    step(1, 5, start=True)
    (short,) = inputs(inputs_0=np.ones(0, np.float32))
    with refused("INVALID_ARGUMENT", "bytes"):
        client.infer("total", [short.set_shape([1])], sequence_id=1, sequence_start=True)
    assert step(1, 1, end=True) == 6


def test_a_start_that_fails_as_it_runs_leaves_no_session(tmp_path):
    kw.function(lambda p, x: p.index_select(x, 0, x)).save(tmp_path / "pick.safetensors")
    with (
        ServerProcess("--functions", tmp_path) as server,
        triton.InferenceServerClient(server.address) as client,
        kw.connect(server.address) as k,
    ):
        with pytest.raises(InferenceServerException, match="index_select"):
            client.infer("pick", inputs(x=np.int64([7])), sequence_id=1, sequence_start=True)
        assert k.sessions() == []


def test_sequences_on_a_stream_and_on_threads_keep_apart(k, client, step, rng):
    answers, totals, expected = queue.SimpleQueue(), {}, []
    client.start_stream(lambda result, error: answers.put(error or result))
    for id, value in rng.integers(1, 6, (200, 2)).tolist():
        flags = {"sequence_start": id not in totals, "sequence_end": value == 1}
        client.async_stream_infer("total", number(value), sequence_id=id, **flags)
        expected.append(totals.pop(id, 0) + value)
        totals |= {} if value == 1 else {id: expected[-1]}
    assert [answers.get(timeout=30).as_numpy("output_0").item() for _ in expected] == expected
    assert {id: step(id, 0, end=True) for id in totals} == totals

    def whole(model):  # Each one's end may delete the session that the other is starting in.
        return {
            (step(9, 1, True, model=model), step(9, 1, end=True, model=model)) for _ in range(50)
        }

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(whole, ["total", "count"])) == [{(1, 2)}] * 2
