"""Sends generated and mutated requests to a server of its own, and watches how they end."""

import contextlib
import itertools
import math
import os
import random
import socket
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc
import numpy as np
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

import kernelwire as kw
from kernelwire import wire
from kernelwire.v1 import kernels_pb2, server_pb2, sessions_pb2, tables_pb2
from kernelwire.v1.kernels_pb2 import Brief, ExchangeRequest, ExchangeResponse, Failure
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.v1.server_pb2 import OpenSharedMemoryResponse, SegmentRequest, SegmentResponse
from kernelwire.v1.table_steps_pb2 import TableExtendRequest, TableUpsertRequest
from kernelwire.v1.tensor_pb2 import SharedRange, Tensor
from reliability_suite.messages import COLUMNS, RINGS, SESSIONS, TABLES, Messages
from reliability_suite.process import faults_in
from support.processes import ServerProcess, eventually
from support.same_host import RawSocket, framed

THREADS = 4
HANG_SECONDS = 60
_SEGMENT_BYTES = 4096
_REQUESTS_PER_SESSION = 200
# A call on a table may wait for rows or for room. The end of its session must then end it.
_WAITING_SECONDS = 0.2

_METHODS = {
    f"/{service.full_name}/{method.name}": GetMessageClass(method.input_type)
    for module in (kernels_pb2, sessions_pb2, tables_pb2, server_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
    if method.name != "Exchange"
}
_ON_TABLES = [method for method in _METHODS if "Tables/" in method and "Drop" not in method]
_RUN, _EXCHANGE = "/kernelwire.v1.Kernels/Run", "/kernelwire.v1.Kernels/Exchange"
_ARENA_GONE = "SHARED_MEMORY_GONE"  # A mutation may spoil the arena's key.
_ANSWERS = {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"}
_ANSWERS.add("PERMISSION_DENIED")


@dataclass
class Report:
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By the way in, and how the request ended."""
    failures: list[str] = field(default_factory=list)


class Fuzzer:
    def __init__(self, channel: grpc.Channel, seed: str) -> None:
        self.report = Report()
        self._channel = channel
        self._random = random.Random(seed)
        self._messages = Messages(self._random)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._arena, self._segment = b"", 0
        self.began = math.inf
        """When its current request did."""

    def run(self, requests: int) -> Report:
        ways = [self._unary, self._exchange, self._on_a_local_socket, self._packet]
        for count in range(requests):
            if count % _REQUESTS_PER_SESSION == 0:
                renew_sessions(self._channel)
            if not self._arena:
                self._open_arena()
            self.began = time.monotonic()
            self._random.choices(ways, [6, 3, 3, 1])[0]()
            self.began = math.inf
        self._socket.close()
        return self.report

    def _unary(self) -> None:
        method = self._random.choice([*_METHODS, *[_RUN] * (len(_METHODS) // 3), *_ON_TABLES * 5])
        self._call(
            "tables" if method in _ON_TABLES else "unary",
            method,
            [self._mutated(self._messages.request(_METHODS[method]))],
        )

    def _exchange(self) -> None:
        self._call("exchange", _EXCHANGE, self._stream())

    def _on_a_local_socket(self) -> None:
        """The bytes come in pieces of any size, and some with their framing spoiled."""
        data = b"".join(map(framed, self._stream()))
        if self._random.random() < 0.2:
            data = self._messages.corrupt(data[:6]) + data[6:]
        self._socket.send(SegmentRequest(line=True).SerializeToString())
        _, (descriptor,), _, _ = socket.recv_fds(self._socket, wire.PACKET_BYTES, 1)
        with RawSocket(descriptor) as local:
            with contextlib.suppress(ConnectionError):
                cuts = sorted(self._random.choices(range(len(data) + 1), k=3))
                for start, end in itertools.pairwise([0, *cuts, len(data)]):
                    local.sendall(data[start:end])
                local.shutdown(socket.SHUT_WR)
            failure = [Failure(code="OK"), *(r.failure for r in iter(local.reply, None))][-1]
        code = failure.code or "OK"
        # The end of the bytes may leave a call waiting for its chunks.
        expected = code in ("CANCELLED", "DEADLINE_EXCEEDED") or failure.reason == _ARENA_GONE
        self._note("local", code, failure.details, expected, [data])

    def _prepared(self) -> bytes:
        run = self._messages.request(RunRequest)
        form = RunRequest(program=run.program, function=run.function, session=run.session)
        brief = Brief(request_id=run.request_id)
        for tensor in run.inputs:
            if not tensor.HasField("ref"):
                data = tensor.data
                tensor = Tensor(dtype=tensor.dtype, shape=tensor.shape, weak=tensor.weak)
                if self._random.random() < 0.2:
                    tensor.shared.SetInParent()
                    brief.shared.add(segment=self._segment, size=len(data))
                    brief.arena, brief.spare_segments[:] = self._arena, [self._segment]
                else:
                    brief.data.append(data)
            form.inputs.append(tensor)
        brief.form = self._mutated(form)
        return self._mutated(ExchangeRequest(brief=brief))

    def _stream(self) -> list[bytes]:
        if self._random.random() < 0.05:
            follow = self._messages.request(sessions_pb2.FollowRequest)
            return [self._mutated(ExchangeRequest(follow=follow))] * self._random.choice([1, 2])
        if self._random.random() < 0.3:
            return [self._prepared()] * self._random.choice([1, 2])
        run, parts = self._messages.request(RunRequest), []
        for tensor in [*(each for f in run.functions for each in f.constants), *run.inputs]:
            if data := tensor.data:
                tensor.ClearField("data")
                if self._random.random() < 0.2:
                    tensor.shared.CopyFrom(SharedRange(segment=self._segment, size=len(data)))
                else:
                    tensor.chunked = True
                    parts += self._chunks(data)
        run.arena = self._arena
        stream = [self._mutated(ExchangeRequest(run=run)), *parts]
        if self._random.random() < 0.3:
            at = self._random.randrange(len(stream))
            part = stream[at]
            stream[at : at + 1] = self._random.choice(
                [[], [part, part], [part, b""], [part, b"\x7a\x00"], [self._messages.corrupt(part)]]
            )
        return stream * self._random.choice([1, 1, 1, 2])

    def _chunks(self, data: bytes) -> Iterator[bytes]:
        while data:
            size = self._random.choice([len(data), 127, 128, self._random.randint(1, len(data))])
            piece, data = data[:size], data[size:]
            framed = wire.frame_chunk(np.frombuffer(piece, np.uint8))
            where = SharedRange(segment=self._segment, size=len(piece))
            odd_framings = [
                self._mutated(ExchangeRequest(shared_chunk=where)),
                b"\x7a" + bytes([len(piece) & 0x7F | 0x80, len(piece) >> 7 | 0x80, 0]) + piece,
                framed + b"\x70\x01",  # An unknown field follows.
                b"\x7a\x01?" + framed,  # The last chunk field counts.
                self._messages.corrupt(framed[:3]) + framed[3:],
            ]
            yield self._random.choice([framed] * 15 + odd_framings)

    def _packet(self) -> None:
        """The server answers a packet, ignores it or hangs up, and stays in step if it goes on."""
        action = self._random.choice(["allocate", "allocate", "take", "release", "retire"])
        number = max(self._segment + self._random.randint(-2, 9), 0)
        size = self._random.randrange(1 << self._random.randint(1, 28))
        packet = self._mutated(SegmentRequest(**{action: size if action == "allocate" else number}))
        try:
            self._socket.send(packet)
            self._socket.send(SegmentRequest(take=0).SerializeToString())
            self._read_packet()
            action = SegmentRequest.FromString(packet[: wire.PACKET_BYTES]).WhichOneof("action")
            if action in ("allocate", "take", "line"):
                self._read_packet()
            outcome = "OK"
        except ConnectionError:
            outcome, self._arena = "hung up", b""
        except TimeoutError:
            outcome, self._arena = "hang", b""
            self.report.failures.append(f"no answer to the packet {packet.hex()}")
        self.report.outcomes["segment socket", outcome] += 1

    def _mutated(self, message: Message) -> bytes:
        for _ in range(self._random.choice([0, 0, 0, 1, 1, 1, 2, 4])):
            self._messages.edit(message)
        data = message.SerializeToString()
        return self._messages.corrupt(data) if self._random.random() < 0.15 else data

    def _call(self, way: str, method: str, stream: list[bytes]) -> None:
        call = self._channel.stream_stream(method)(iter(stream), timeout=HANG_SECONDS)
        code, details, reason = "OK", "", ""
        try:
            for reply in call:
                if method == _EXCHANGE:
                    self._messages.functions += ExchangeResponse.FromString(reply).result.functions
                elif method == _RUN:
                    self._messages.functions += RunResponse.FromString(reply).functions
                elif method.endswith(("Hold", "Follow", "Iterate")):
                    call.cancel()
                    break
        except grpc.RpcError as error:
            status = wire.Status.of_rpc(error)
            code, details, reason = status.code.name, status.details, status.reason
        # A mutation may set the request's own timeout.
        timed_out = code == "DEADLINE_EXCEEDED" and call.time_remaining() > 1
        self._note(way, code, details, timed_out or reason == _ARENA_GONE, stream, method)

    def _note(
        self, way: str, code: str, details: str, expected: bool, sent: list[bytes], method: str = ""
    ) -> None:
        self.report.outcomes[way, code] += 1
        if code not in _ANSWERS and not expected:
            shown = " ".join(message[:1000].hex() for message in sent)
            self.report.failures.append(f"{method or way}: {code} ({details}) for {shown}")

    def _open_arena(self) -> None:
        reply = self._channel.unary_unary("/kernelwire.v1.Server/OpenSharedMemory")(b"")
        offer = OpenSharedMemoryResponse.FromString(reply)
        self._socket.close()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(HANG_SECONDS)
        self._socket.connect(wire.socket_address(offer.socket))
        for request in (SegmentRequest(arena=offer.arena), SegmentRequest(allocate=_SEGMENT_BYTES)):
            self._socket.send(request.SerializeToString())
            self._arena, self._segment = offer.arena, self._read_packet().segment

    def _read_packet(self) -> SegmentResponse:
        packet, descriptors, _, _ = socket.recv_fds(self._socket, wire.PACKET_BYTES, 1)
        for descriptor in descriptors:
            os.close(descriptor)
        if not packet:
            raise ConnectionResetError
        return SegmentResponse.FromString(packet)


def renew_sessions(channel: grpc.Channel) -> None:
    """Start over, under the other threads' calls."""
    columns = [
        {"name": name, "dtype": d, "row_shape": shape} for name, (d, shape) in COLUMNS.items()
    ]
    for session in SESSIONS:
        requests: list[tuple[str, Message]] = [
            ("Sessions/Delete", sessions_pb2.DeleteRequest(id=session)),
            (
                "Sessions/Create",
                sessions_pb2.CreateRequest(id=session, durable=session == "durable"),
            ),
        ]
        for name, dtype in zip(RINGS, ("FLOAT32", "INT64"), strict=True):
            ring = {"session": session, "name": name}
            declare = sessions_pb2.AccumulatorRequest(dtype=dtype, keep_last=3, **ring)
            rows = Tensor(dtype=dtype, shape=[3], ints=[0, 1, 2])
            fill = sessions_pb2.ExtendRequest(value=rows, **ring)
            requests += [("Sessions/Accumulator", declare), ("Sessions/Extend", fill)]
        for name, kind in TABLES.items():
            table = {"session": session, "table": name}
            declare = tables_pb2.TableCreateRequest(columns=columns, capacity=70, **table, **kind)
            keys = Tensor(dtype="INT64", shape=[35], ints=range(35))
            rows = [Tensor(dtype="FLOAT32", shape=[35, 2], ints=range(70)), keys]
            if "keyed" in kind:
                fill = "Tables/Upsert", TableUpsertRequest(keys=keys, rows=rows, **table)
            else:
                fill = "Tables/Extend", TableExtendRequest(rows=rows, **table)
            requests += [("Tables/Create", declare), fill]
        for name, request in requests:
            with contextlib.suppress(grpc.RpcError):
                method = channel.unary_unary(f"/kernelwire.v1.{name}")
                method(request.SerializeToString(), timeout=_WAITING_SECONDS * 5)


def _end_waits(channel: grpc.Channel, fuzzers: list[Fuzzer], done: threading.Event) -> None:
    while not done.wait(_WAITING_SECONDS):
        if any(time.monotonic() - fuzzer.began > _WAITING_SECONDS for fuzzer in fuzzers):
            renew_sessions(channel)


def _evict_functions(k: kw.Client) -> None:
    """They are a cache, so only a need for their memory frees it."""
    info = k.info()
    with k.session() as s, contextlib.suppress(kw.ResourceExhausted):
        room = int(info.limits["memory_bytes"]) - info.memory_in_use
        # This leaves enough for the call, and for no function. A greater need would evict none.
        s.copy_index("all", np.uint8(0), room - 1536)


def run(requests: int, seed: int) -> Report:
    report = Report()
    with (
        tempfile.TemporaryDirectory() as folder,
        ServerProcess("--memory-limit", "256MiB", "--state-dir", folder) as server,
        grpc.insecure_channel(server.address, wire.TRANSPORT_OPTIONS) as channel,
        ThreadPoolExecutor(THREADS + 1) as pool,
    ):
        fuzzers = [Fuzzer(channel, f"{seed}-{number}") for number in range(THREADS)]
        ending = pool.submit(_end_waits, channel, fuzzers, done := threading.Event())
        try:
            for part in pool.map(lambda fuzzer: fuzzer.run(requests // THREADS), fuzzers):
                report.outcomes += part.outcomes
                report.failures += part.failures
        finally:
            done.set()
        ending.result()
        with kw.connect(server.address) as k:
            if k.cumsum([1, 2, 3], 0).tolist() != [1, 3, 6]:
                report.failures.append("a wrong result afterwards")
            for session_id in k.sessions():
                with contextlib.suppress(kw.NotFound):
                    k.attach(session_id).delete()
            eventually(lambda: k.info().memory_in_use == 0 or _evict_functions(k))
        if code := server.stop():
            report.failures.append(f"the server exited with {code}")
        report.failures += faults_in(server.log())
    return report
