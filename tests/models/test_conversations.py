"""`s.conversation`, against transformers' own generation."""

import asyncio
import contextlib
import functools
import gc
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from transformers import TemperatureLogitsWarper, TopPLogitsWarper

import kernelwire as kw
from kernelwire.transport.loop_stream import LoopStream
from support.language_models import VOCABULARY, greedy, language_model, logits_of
from support.metrics import scrape
from support.processes import ServerProcess, eventually

CONTEXT = 700
PROMPT = [5, 6, 7, 8]
LONG = (np.arange(600) * 7 % VOCABULARY).tolist()


@pytest.fixture(scope="module")
def model():
    sizes = {"hidden_size": 128, "intermediate_size": 256, "max_position_embeddings": CONTEXT}
    return language_model("llama", **sizes)


@pytest.fixture(scope="module")
def chat(model):
    return kw.from_transformers(model)


@pytest.fixture(scope="module")
def continuation(model):
    return greedy(model, PROMPT, 300)


@pytest.fixture
def k(server, way):
    with kw.connect(server.address) as client:
        yield client


@pytest.fixture
def talk(s, chat):
    return s.conversation(chat)


@pytest.fixture
def folder(chat, tmp_path):
    chat.save(tmp_path / "functions/chat.safetensors")
    return tmp_path / "functions"


def tokens_of(talk):
    return talk.tokens.numpy().tolist()


def assert_holds(talk, model, tokens):
    """Its caches too."""
    assert tokens_of(talk) == tokens
    np.testing.assert_allclose(talk.logits(), logits_of(model, tokens)[-1], atol=2e-4)


def test_a_chat(s, chat, talk, model):
    assert tokens_of(talk) == []
    reply = list(talk.generate(PROMPT, max_tokens=9))
    assert reply == greedy(model, PROMPT, 9) and {type(each) for each in reply} == {int}
    so_far = [*PROMPT, *reply, 3, 4]
    reply = list(s.conversation(chat).generate([3, 4], 5))
    assert reply == greedy(model, so_far, 5)
    assert_holds(talk, model, so_far + reply)
    assert s[chat.state[-1]].shape == (len(so_far) + 5, 1, 2, 32)
    s.reset(chat)
    assert s.names() == [] and tokens_of(talk) == []
    assert list(talk.generate(PROMPT, 2)) == greedy(model, PROMPT, 2)


def test_any_mix_of_calls(talk, model, rng):
    tokens = [9]
    talk.logits(tokens)
    for _ in range(40):
        ids, count = rng.integers(0, VOCABULARY, rng.integers(4)).tolist(), int(rng.integers(1, 5))
        match rng.integers(5):
            case 0:
                talk.truncate(length := int(rng.integers(1, len(tokens) + 2)))
                del tokens[length:]
            case 1:
                expected = logits_of(model, tokens := tokens + ids)[-1]
                np.testing.assert_allclose(talk.logits(ids), expected, atol=2e-4)
            case 2:
                assert list(talk.generate(ids, max_tokens=0)) == []
                tokens += ids
            case way:
                reply = talk.generate(ids, count if way == 3 else 200)
                expected = greedy(model, tokens + ids, count)
                assert list(itertools.islice(reply, count)) == expected
                reply.close()
                tokens += ids + expected
        assert tokens_of(talk) == tokens


def test_a_stop_token_is_yielded_and_ends_the_loop(talk, continuation):
    end = continuation.index(stop := continuation[6]) + 1
    for given in stop, [-5, stop], {stop, *range(1000, 1040)}, np.array([stop]):
        talk.truncate(0)
        assert list(talk.generate(PROMPT, 50, stop=given)) == continuation[:end]
        assert tokens_of(talk) == PROMPT + continuation[:end]


def test_a_long_prompt_and_then_up_to_the_context(talk, model):
    reply = list(talk.generate(LONG))
    assert reply[:9] == greedy(model, LONG, 9) and len(reply) == CONTEXT - len(LONG)
    assert_holds(talk, model, LONG + reply)


def test_ids_as_users_hold_them(s, talk, continuation):
    array = np.array(PROMPT)
    forms = tuple(PROMPT), range(5, 9), array.astype(np.uint8), torch.tensor([PROMPT])
    for ids in *forms, array.repeat(2)[::2], s.put(array):
        talk.truncate(0)
        assert list(talk.generate(ids, 3)) == continuation[:3]


@pytest.mark.parametrize(
    ("ids", "options", "reason"),
    [
        ([1, VOCABULARY], {}, "outside the model's vocabulary, which is 0 to 210"),
        ([-1], {}, "outside the model's vocabulary"),
        ([*LONG, VOCABULARY], {}, "outside the model's vocabulary"),
        ([1] * (CONTEXT - 4), {}, "past the model's context of 700"),
        ([1.0, 2.0], {}, r"ids is float64 \[2\]; it must be a list of integers"),
        ([[1], [2]], {}, "it must be a list of integers"),
        (7, {}, "it must be a list of integers"),
        ("hello", {}, "ids"),
        ([1], {"max_tokens": CONTEXT - 5}, "max_tokens is 695; together they are past"),
        ([1], {"max_tokens": -1}, "max_tokens is -1"),
        ([1], {"temperature": -1}, "temperature is -1"),
        ([1], {"temperature": float("nan")}, "temperature is nan"),
        ([1], {"top_p": 1.5}, "top_p is 1.5"),
        ([1], {"stop": ["."]}, "stop"),
    ],
)
def test_a_refused_call_changes_nothing(s, talk, model, ids, options, reason):
    before = PROMPT + list(talk.generate(PROMPT, 1))
    writer = s[name := talk.tokens.name.replace("tokens", "writer")].numpy()
    with pytest.raises(kw.InvalidArgument, match=reason):
        list(talk.generate(ids, **options))
    if not options:
        with pytest.raises(kw.InvalidArgument, match=reason):
            talk.logits(ids)
    assert s[name].numpy() == writer
    assert_holds(talk, model, before)


def test_other_refusals(s, chat, talk):
    with pytest.raises(kw.InvalidArgument, match="ids is empty, and so is the conversation"):
        talk.logits([])
    with pytest.raises(kw.InvalidArgument, match="can't be negative"):
        talk.truncate(-1)
    with pytest.raises(kw.InvalidArgument, match=r"kw\.from_transformers made"):
        s.conversation(lambda p, ids: ids)
    for ids in LONG[:300], LONG[300:]:
        with pytest.raises(kw.InvalidArgument, match="the model has taken in every token"):
            s.run(chat, np.array([], np.int64))
        s.run(chat, np.array(ids))
    with pytest.raises(kw.InvalidArgument, match="past the model's context of 700"):
        s.run(chat, np.array(LONG))
    assert tokens_of(talk) == LONG


@pytest.mark.parametrize(("temperature", "top_p"), [(0.7, 1), (1.5, 0.3)])
def test_draws_follow_transformers_distribution(talk, model, temperature, top_p):
    scores = torch.from_numpy(logits_of(model, PROMPT)[-1:])
    for warp in TemperatureLogitsWarper(temperature), TopPLogitsWarper(top_p):
        scores = warp(None, scores)
    shares, draws = scores[0].softmax(0).numpy(), []
    for seed in range(300):
        talk.truncate(0)
        draws += talk.generate(PROMPT, 1, temperature=temperature, top_p=top_p, seed=seed)
    counts, expected = np.bincount(draws, minlength=VOCABULARY), 300 * shares
    assert shares[draws].all() and (np.abs(counts - expected) < 4 * np.sqrt(expected) + 2).all()


def test_a_seed_repeats_and_extremes_take_the_likeliest(talk, continuation):
    def reply(**options):
        talk.truncate(0)
        return list(talk.generate(PROMPT, 20, **{"temperature": 1.5} | options))

    assert reply(seed=1) == reply(seed=1) != reply(seed=2) and reply() != reply()
    assert reply(top_p=0) == reply(top_p=1e-9) == reply(temperature=1e-60) == continuation[:20]
    assert len(set(reply(temperature=1e60, seed=-1))) > 10


def test_leaving_drops_what_the_caller_has_not_seen(talk, model, continuation):
    for seen, _ in enumerate(talk.generate(PROMPT, 300), 1):
        assert len(talk.tokens) >= len(PROMPT) + seen
        if seen == 3:
            break
    assert_holds(talk, model, PROMPT + continuation[:3])

    cycle = [talk.generate(max_tokens=200)]
    cycle += [cycle, next(cycle[0])]
    del cycle
    gc.collect()
    eventually(lambda: tokens_of(talk) == PROMPT + continuation[:4])


def test_another_call_ends_an_open_generation(talk, model, continuation):
    reply = talk.generate(PROMPT, 300)
    next(reply)
    talk.logits([9])
    with pytest.raises(kw.FailedPrecondition, match="another call"):
        next(reply)
    assert_holds(talk, model, [*PROMPT, continuation[0], 9])


def test_what_another_client_adds_is_never_dropped(s, chat, talk, model, continuation):
    reply = talk.generate(PROMPT, 5)
    next(reply)
    eventually(lambda: len(talk.tokens) == 9)
    s.conversation(chat).logits([9])
    reply.close()
    assert_holds(talk, model, [*PROMPT, *continuation[:5], 9])


def test_two_generations_at_once_never_mix(s, chat, talk, model):
    first = talk.generate(PROMPT, 600)
    next(first)
    s.conversation(chat).truncate(2)
    with contextlib.suppress(kw.InvalidArgument):  # Unless it had finished.
        list(first)
    assert_holds(talk, model, PROMPT[:2])


def test_a_fork_goes_on_from_a_shared_prompt(s, chat, talk, model):
    talk.logits(LONG[:50])
    for ids in [3], [4, 5]:
        with s.fork() as branch:
            reply = branch.conversation(chat).generate(ids, 6)
            assert list(reply) == greedy(model, LONG[:50] + ids, 6)
    assert tokens_of(talk) == LONG[:50]


def test_a_batch_gives_each_its_own_tokens_and_compiles_nothing(model, folder):
    prompts = [LONG[n : n + length] for n, length in enumerate([2, 3, 9, 30, 50, 300, 5, 7])]
    expected = [greedy(model, each, 60) for each in prompts]
    flags = "--functions", folder, "--metrics-listen", "127.0.0.1:0"
    with ServerProcess(*flags) as server, kw.connect(server.address) as k:
        metrics = functools.partial(scrape, server.read_line().removeprefix("metrics on "))

        def reply(prompt):
            with k.session() as s:
                return list(s.conversation("chat").generate(prompt, 60))

        assert list(map(reply, prompts)) == expected
        before = metrics()
        assert before["kernelwire_batched_calls_total",] == 0
        with ThreadPoolExecutor(8) as pool:
            while metrics()["kernelwire_batched_calls_total",] < 200:
                assert list(pool.map(reply, prompts)) == expected
        compilations = ("kernelwire_compilations_total",)
        assert metrics()[compilations] == before[compilations]


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_stream_that_breaks_loses_and_doubles_nothing(talk, monkeypatch, rng, temperature):
    options = {"max_tokens": 150, "temperature": temperature, "seed": 3}
    expected, next_turn = list(talk.generate(PROMPT, **options)), LoopStream.next_turn
    breaks = itertools.chain([True, True], iter(lambda: rng.random() < 0.3, None))

    def unreliable(stream):
        if next(breaks):
            time.sleep(rng.choice([0, 0.002]))
            if rng.random() < 0.5:  # Otherwise the server never finds out.
                stream.cancel()
            raise kw.Unavailable("broken")
        return next_turn(stream)

    monkeypatch.setattr(LoopStream, "next_turn", unreliable)
    for stop in None, expected[40]:
        talk.truncate(0)
        end = expected.index(stop) + 1 if stop else None
        assert list(talk.generate(PROMPT, stop=stop, **options)) == expected[:end]
        assert tokens_of(talk) == PROMPT + expected[:end]


def test_after_a_break_it_yields_no_token_of_another_caller_s(s, chat, talk, monkeypatch):
    def broken(stream):
        raise kw.Unavailable("broken")

    reply = talk.generate(PROMPT, 600)
    next(reply)
    s.conversation(chat).logits([200, 201])
    monkeypatch.setattr(LoopStream, "next_turn", broken)
    with pytest.raises(kw.InvalidArgument, match="another call has changed the conversation"):
        next(reply)
    assert tokens_of(talk)[-2:] == [200, 201]


@pytest.mark.slow
def test_a_reader_that_was_cut_off_can_go_on_or_leave(chat, model, continuation):
    with ServerProcess("--stall-timeout", 1) as server, kw.connect(server.address) as k:
        talks = [k.session().conversation(chat) for _ in range(2)]
        going_on, leaving = (each.generate(PROMPT) for each in talks)
        assert next(going_on) == next(leaving)
        time.sleep(3)
        leaving.close()
        assert_holds(talks[1], model, PROMPT + continuation[:1])
        assert list(going_on)[:299] == continuation[1:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "size"), [("--owner-memory-limit", "2MiB"), ("--memory-limit", "24MiB")]
)
def test_a_full_server_refuses_cleanly_and_can_truncate(folder, flag, size):
    with (
        ServerProcess("--functions", folder, flag, size) as server,
        kw.connect(server.address) as k,
    ):
        with pytest.raises(kw.ResourceExhausted):
            for _ in range(100):
                talk, tokens = k.session().conversation("chat"), []
                for token in talk.generate(LONG[:500], 190):
                    tokens.append(token)
        assert tokens_of(talk) == (LONG[:500] + tokens if tokens else [])
        talk.truncate(0)
        assert tokens_of(talk) == []


@pytest.mark.slow
def test_a_new_version_of_a_served_model(folder):
    flags = "--state-dir", folder.parent / "state", "--listen", f"unix:{folder.parent}/s"
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(ServerProcess(*flags, "--functions", folder))
        k = stack.enter_context(kw.connect(server.address, timeout=60))
        used, unused = (k.session(id, durable=True) for id in ("used", "unused"))
        talks = [s.conversation("chat") for s in (used, unused)]
        talks[0].logits(PROMPT)
        server.kill()
        new = language_model("llama", 1, max_position_embeddings=CONTEXT)
        kw.from_transformers(new).save(folder / "chat.safetensors")
        stack.enter_context(ServerProcess(*flags, "--functions", folder))
        with pytest.raises(kw.FailedPrecondition, match="an earlier version"):
            talks[0].logits([1])
        used.reset("chat")
        assert used.names() == []
        for talk in *talks, k.session().conversation("chat"):
            reply = list(talk.generate(PROMPT, 5))
            assert reply == greedy(new, PROMPT, 5) and tokens_of(talk) == PROMPT + reply


@pytest.mark.slow
@pytest.mark.parametrize("is_served", [True, False])
def test_a_durable_conversation_goes_on_after_kills(chat, folder, continuation, is_served):
    flags = "--state-dir", folder.parent / "state", "--listen", f"unix:{folder.parent}/s"
    flags += ("--functions", folder) * is_served
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(ServerProcess(*flags))
        k = stack.enter_context(kw.connect(server.address, timeout=60))
        talk, reply = k.session("c", durable=True).conversation("chat" if is_served else chat), []
        for token in talk.generate(PROMPT, 250):
            reply.append(token)
            if len(reply) in (1, 60, 61, 150, 250):
                server.kill()
                server = stack.enter_context(ServerProcess(*flags))
        with kw.connect(server.address) as later:
            talk = later.attach("c").conversation("chat" if is_served else chat)
            reply += talk.generate(max_tokens=50)
            assert reply == continuation and tokens_of(talk) == PROMPT + continuation


@pytest.mark.slow
def test_a_deadline_ends_the_wait_for_a_frozen_server(chat, model):
    with ServerProcess() as server, kw.connect(server.address) as k:
        talk = k.session().conversation(chat)
        reply = talk.generate(PROMPT, 690)
        next(reply)
        server.freeze()
        with pytest.raises(kw.DeadlineExceeded), kw.timeout(0.3):
            list(reply)
        server.thaw()


def test_awaited(server, chat, model, continuation):
    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            talk = s.conversation(chat)
            assert [each async for each in talk.generate(PROMPT, 5)] == continuation[:5]
            await talk.truncate(4)
            assert (await talk.logits()).argmax() == continuation[0]
            async for _ in talk.generate(max_tokens=300):
                await asyncio.sleep(0.05)
                break
            assert len(talk.tokens) == 5
            assert (await talk.logits()).argmax() == continuation[1]

            seen = continuation[:1]

            async def consume():
                async for token in talk.generate(max_tokens=600):
                    seen.append(token)

            task = asyncio.create_task(consume())
            while len(seen) < 5:
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            assert (await talk.tokens.numpy()).tolist() == PROMPT + seen
            with pytest.raises(kw.NotFound):
                await s.conversation("nothing")

    asyncio.run(main())
