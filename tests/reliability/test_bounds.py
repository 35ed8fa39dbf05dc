"""Limits, overload, and work that is stopped."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1.kernels_pb2 import ExchangeRequest
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.operators_pb2 import BinaryRequest, ToRequest
from kernelwire.v1.program_pb2 import Program, RunRequest, Step
from kernelwire.v1.sessions_pb2 import CreateRequest, PutRequest
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from kernelwire.v1.tensor_pb2 import INT64, Tensor
from kernelwire_server import serve
from kernelwire_server import server as assembly
from kernelwire_server.limits import Limits
from reliability_suite import timings
from reliability_suite.process import MIB, cpu_seconds, faults_in, usage
from support.processes import ServerProcess, eventually
from support.stubs import raw, refused

pytestmark = pytest.mark.slow

RUN, EXCHANGE = "/kernelwire.v1.Kernels/Run", "/kernelwire.v1.Kernels/Exchange"
ONE = raw(np.ones(1, np.int8))


@pytest.fixture
def channel(small_server):
    with grpc.insecure_channel(small_server.address) as channel:
        yield channel


@contextlib.contextmanager
def silent_calls(channel, method, count, *first):
    """Calls that send these messages and then nothing, until the block ends."""
    done = threading.Event()

    def requests():
        yield from first
        done.wait()

    calls = [channel.stream_stream(method)(requests()) for _ in range(count)]
    try:
        yield calls
    finally:
        for call in calls:
            call.cancel()
        done.set()


def delimited(number, contents):
    size, header = len(contents), [number << 3 | 2]
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size]) + contents


def test_info_reports_the_documented_limits(counted):
    assert counted.info().limits == {
        "message_bytes": 64 * MIB,
        "memory_bytes": 256 * MIB,
        "shared_memory_bytes": 64 * MIB,
        "program_steps": 10_000,
        "map_depth": 8,
        "sessions": 10_000,
        "names_per_session": 100_000,
        "name_bytes": 256,
        "calls": 256,
        "streams": 2048,
        "idle_session_seconds": 3600,
        "request_id_seconds": 600,
        "stall_seconds": 2,
        "owner_memory_bytes": 0,
    }
    assert [counted.session().ttl, counted.session("named").ttl] == [3600, None]


def test_tiny_requests_for_terabytes_allocate_nothing(counted, small_server, channel):
    counted.info()
    before = usage(small_server.pid).peak
    x = np.ones(20_000, np.int8)
    with counted.session() as s:
        s.copy_index("rows", x)
        for call in [
            lambda: counted.where(x[:, None, None] > 0, x[:, None], x),
            lambda: counted.bmm(np.ones((1, 2**20, 0)), np.ones((1, 0, 2**20))),
            lambda: counted.map(lambda a: a + x[:, None] + x, x[:8, None]),
            lambda: s.copy_index("rows", x, 2**40),
            lambda: s.copy_index("fresh", x, 2**63 - 1),
        ]:
            with pytest.raises(kw.ResourceExhausted, match=r"needs .* raise --memory-limit"):
                call()
        assert (s.names(), len(s["rows"])) == (["rows"], 1)
    promise = Tensor(dtype=INT64, shape=[2**37], chunked=True)
    run = RunRequest(program={"parameters": ["x"]}, inputs=[promise])
    with refused("RESOURCE_EXHAUSTED", "needs 1 TiB"):
        list(KernelsStub(channel).Exchange(iter([ExchangeRequest(run=run)])))
    with refused("RESOURCE_EXHAUSTED", "the limit for one message is 64 MiB"):
        KernelsStub(channel).Add(BinaryRequest(input=raw(x[:5000, None]), other=raw(x)))
    assert usage(small_server.pid).peak < before + 32 * MIB


def test_a_full_server_still_lists_drops_and_recovers(counted):
    with counted.session() as s:
        for size in (32 * MIB, MIB, 1):
            with pytest.raises(kw.ResourceExhausted):
                for number in range(2000):
                    s.accumulator(f"{size}-{number}", size, "int8")
                    s.copy_index(f"{size}-{number}", np.zeros(size, np.int8))
        info = counted.info()
        assert 255 * MIB < info.memory_in_use + info.memory_pooled <= 256 * MIB
        assert s.id in counted.sessions()
        del s[f"{32 * MIB}-0"]
        s.put(np.zeros(MIB), "again")


def test_a_message_past_the_limit_is_refused_even_if_compressed(channel):
    for compression in (None, grpc.Compression.Gzip):
        with refused("RESOURCE_EXHAUSTED", "larger than max"):
            channel.unary_unary(RUN)(bytes(64 * MIB + 1), compression=compression)


def test_program_limits(channel):
    def nested(depth):
        body = Program(parameters=["x0"], outputs=["x0"])
        for level in range(1, depth + 1):
            step = Step(
                results=[f"y{level}"], map={"body": body, "xs": [{"variable": f"x{level}"}]}
            )
            body = Program(parameters=[f"x{level}"], steps=[step], outputs=step.results)
        return RunRequest(program=body, inputs=[raw(np.ones([1] * depth))])

    def long(steps):
        return RunRequest(program={"steps": [Step(transpose={"input": ONE})] * steps})

    stub = KernelsStub(channel)
    assert len(stub.Run(nested(8)).outputs) == 1
    with refused("INVALID_ARGUMENT", "limit of 8"):
        stub.Run(nested(9))
    stub.Run(long(10_000))
    with refused("INVALID_ARGUMENT", "limit of 10000 steps"):
        stub.Run(RunRequest.FromString(long(1000).SerializeToString() * 300))
    with refused("INVALID_ARGUMENT", "limit of 10000 steps"):
        stub.Run(long(10_001))


def test_limits_on_sessions_and_names(monkeypatch):
    monkeypatch.setattr(
        assembly, "_limits", lambda _: Limits(MIB, MIB, sessions=3, names_per_session=2)
    )
    with serve() as server, kw.connect(server.address) as k:
        s, spare, _ = k.session("é" * 128), k.session(), k.session()
        with pytest.raises(kw.ResourceExhausted, match="limit of 3 sessions"):
            k.session()
        k.session(s.id)
        spare.delete()
        k.session()

        s.put(1, "é" * 128)
        result = s.put(2)
        for add in (lambda: s.put(3, "x"), lambda: s.copy_index("x", 3), lambda: result + 1):
            with pytest.raises(kw.ResourceExhausted, match="limit of 2 names"):
                add()
        s.put(4, "é" * 128)
        with grpc.insecure_channel(server.address) as channel:
            with refused("INVALID_ARGUMENT", "257 bytes, and the limit is 256"):
                SessionsStub(channel).Create(CreateRequest(id="x" * 257))
            with refused("INVALID_ARGUMENT", "257 bytes, and the limit is 256"):
                SessionsStub(channel).Put(PutRequest(session=s.id, name="x" * 257, value=ONE))


def test_messages_that_swell_when_parsed_are_refused_unparsed():
    size = 24 * MIB
    swelling = [
        b"\x12\x00" * (size // 2),
        delimited(2, b"\x12\x00" * 64) * (size // 131),
        delimited(1, delimited(2, b"\x0a\x00" * (size // 2))),
        delimited(2, delimited(2, b"\x01" * size)),
        delimited(2, delimited(5, b"\x01" * size)),
    ]
    with (
        ServerProcess("--memory-limit", "256MiB") as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        before = usage(server.pid).peak
        for message in swelling:
            with refused("RESOURCE_EXHAUSTED", "limit"):
                channel.unary_unary(RUN)(message)
        assert usage(server.pid).peak < before + 256 * MIB

        readable = Tensor(dtype=INT64, shape=[300_000], ints=range(-300_000, 0))
        reply = KernelsStub(channel).To(ToRequest(input=readable, dtype=INT64))
        assert reply.output == readable


def test_many_large_messages_at_once_are_shed():
    message = delimited(2, delimited(15, bytes(32 * MIB)))
    with (
        ServerProcess("--memory-limit", "64MiB") as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        before = usage(server.pid).resident
        calls = [channel.unary_unary(RUN).future(message) for _ in range(40)]
        assert {call.code().name for call in calls} == {"RESOURCE_EXHAUSTED"}
        assert usage(server.pid).peak < before + (64 + 512) * MIB
        with kw.connect(server.address) as k:
            assert k.add(1, 2) == 3


def test_overload_is_refused_while_health_answers(health):
    promise = Tensor(dtype=INT64, shape=[8], chunked=True)
    stuck = ExchangeRequest(run={"program": {"parameters": ["x"]}, "inputs": [promise]})
    with (
        ServerProcess("--stall-timeout", 600) as server,
        grpc.insecure_channel(server.address) as channel,
        kw.connect(server.address) as k,
    ):
        with silent_calls(channel, EXCHANGE, 260, stuck.SerializeToString()) as calls:
            eventually(lambda: sum(call.done() for call in calls) == 4, 60)
            assert {call.code().name for call in calls if call.done()} == {"RESOURCE_EXHAUSTED"}
            with pytest.raises(kw.ResourceExhausted, match="limit of 256 calls"):
                k.add(1, 2)
            assert health(server.address) == "SERVING"

        def serves():
            with contextlib.suppress(kw.ResourceExhausted):
                return k.add(1, 2) == 3

        eventually(serves)
        assert not faults_in(server.log())


def test_the_limit_on_open_streams(monkeypatch, health):
    monkeypatch.setattr(assembly, "_limits", lambda _: Limits(MIB, MIB, streams=20))
    with (
        serve() as server,
        grpc.insecure_channel(server.address) as channel,
        silent_calls(channel, EXCHANGE, 60) as calls,
    ):
        eventually(lambda: sum(call.done() for call in calls) == 40)
        assert all("limit of 20 open streams" in call.details() for call in calls if call.done())
        assert health(server.address) == "SERVING"


@pytest.mark.parametrize(
    "method",
    [RUN, EXCHANGE, "/kernelwire.v1.Sessions/Hold", "/grpc.health.v1.Health/Watch"],
)
def test_a_call_that_sends_nothing_is_cut_off(channel, method):
    with silent_calls(channel, method, 1) as [call]:
        eventually(call.done)
        assert call.code().name == "CANCELLED"


def test_silent_health_calls_starve_no_one(small_server, channel, health):
    with silent_calls(channel, "/grpc.health.v1.Health/Check", 300) as calls:
        eventually(lambda: sum(call.done() for call in calls) >= 300 - 256)
        assert health(small_server.address) == "SERVING"


def test_500_idle_clients_starve_no_one(health):
    with ServerProcess() as server, contextlib.ExitStack() as stack:
        results = []
        for number in range(500):
            client = stack.enter_context(kw.connect(server.address))
            results.append(client.session().put(number))
        channel = stack.enter_context(grpc.insecure_channel(server.address))
        stack.enter_context(silent_calls(channel, EXCHANGE, 500))
        with kw.connect(server.address) as k:
            assert k.add(1, 2) == 3
        assert health(server.address) == "SERVING"
        assert [results[0].numpy(), results[-1].numpy()] == [0, 499]


@pytest.mark.parametrize("stop", [timings.time_out, timings.cancel_after])
@pytest.mark.parametrize("work", ["bmm", "map"])
def test_stopped_work_stops(server, k, work, stop):
    def rests():
        before = cpu_seconds(server.pid)
        time.sleep(0.2)
        return cpu_seconds(server.pid) - before < 0.02

    before = cpu_seconds(server.pid)
    stop(0.5, timings.long_calls(k)[work])
    eventually(rests)
    # Left alone, either call takes many seconds of processor time for each thread.
    assert cpu_seconds(server.pid) - before < 2 * k.info().threads


def test_health_answers_while_every_core_is_busy(server, k, health):
    def work():
        timings.time_out(2, timings.long_calls(k)["map"])

    with ThreadPoolExecutor(16) as pool:
        jobs = [pool.submit(work) for _ in range(16)]
        answers = []
        while not any(job.done() for job in jobs):
            answers.append(health(server.address))
        for job in jobs:
            job.result()
    assert len(answers) > 1 and set(answers) == {"SERVING"}
