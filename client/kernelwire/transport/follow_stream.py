"""A follower's place in a tensor, and the stream or the local socket that brings its rows.

The place moves only when a block is handed over. A wait that is interrupted drops its stream or its
local socket, and the next asks again from that place, so no row is lost.
"""

import contextlib
import functools
import math
import time
from typing import Any, NamedTuple

import grpc

from kernelwire.dtypes import Array
from kernelwire.errors import Cancelled, DeadlineExceeded, Unavailable
from kernelwire.process import finalizers, forking, threads
from kernelwire.process.retry_policy import RetryPolicy, current_interrupt
from kernelwire.transport.attempts import cancelled_on_failure
from kernelwire.transport.endpoint import Endpoint
from kernelwire.transport.same_host.arena import Arena
from kernelwire.transport.transfer import inline_array
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire.v1.sessions_pb2 import FollowRequest, FollowResponse
from kernelwire.wire.local_socket import LocalSocket, SocketClosed

Block = tuple[int, Array]

# A follower whose local socket failed, or was declined, keeps to streams for so long.
_STREAM_SECONDS = 30
_TOO_LATE = "the deadline passed before any rows came"


class _Stream:
    def __init__(self, endpoint: Endpoint, request: FollowRequest, policy: RetryPolicy) -> None:
        self.deadline = policy.deadline or math.inf
        stubs, metadata = endpoint.stubs, endpoint.metadata(request.session)
        with forking.InFlight():
            self._call = stubs.sessions.Follow(
                request, metadata=metadata, timeout=policy.remaining()
            )
            forking.note_stream(stubs.channel, self._call)
        finalizers.when_dropped(self, functools.partial(_cancel, endpoint, self._call))

    def receive(self) -> FollowResponse:
        with cancelled_on_failure(self):
            response: FollowResponse | None = next(self._call, None)
        if response is None:
            raise Unavailable("the server closed the stream")
        return response

    def cancel(self) -> None:
        self._call.cancel()


def _cancel(endpoint: Endpoint, call: Any) -> None:
    if not endpoint.inherited:
        call.cancel()


class Arrival(NamedTuple):
    response: FollowResponse
    stream: _Stream | None = None


class FollowStream:
    def __init__(self, endpoint: Endpoint, request: FollowRequest) -> None:
        self.closed = False
        self._endpoint = endpoint
        self._request = request
        self._early: Arrival | None = None
        self._stream: _Stream | None = None
        """One that stands at the place."""
        self._latest: _Stream | LocalSocket | None = None
        self._ask_at = math.inf
        """When a local socket may next be asked."""

    def open(self) -> None:
        """Fix the place, and find out whether there is such a tensor."""
        self._early = arrival = self._connect(None)
        if not self._request.HasField("start"):
            self._request.start = arrival.response.index
        self._request.history.CopyFrom(arrival.response.history)

    def next_block(self, deadline: float | None) -> Block | None:
        """None once it is closed."""
        while not self.closed:
            # As in a direct call, this takes no lock. Only `receive` heeds an interrupt.
            direct = not (self._early or self._stream or current_interrupt.get())
            arena = self._arena() if direct else None
            if arena and (line := self._endpoint.sockets.take(arena)):
                arrival = self._ask(arena, line, deadline)
            else:
                arrival = self.receive(deadline)
            if block := self.accept(arrival):
                return block
        return None

    @threads.shielded
    def receive(self, deadline: float | None) -> Arrival | None:
        """The next message. None if its way broke: the next will tell what is still wrong."""
        early, stream, self._early, self._stream = self._early, self._stream, None, None
        endpoint = self._endpoint
        endpoint.check_usable()
        if early:
            return early
        if arena := self._arena():
            if line := endpoint.line(arena, endpoint.retry_policy()):
                del stream  # That cancels it.
                return self._ask(arena, line, deadline)
            self._ask_at = time.monotonic() + _STREAM_SECONDS
        if stream and stream.deadline <= (deadline or math.inf):
            with contextlib.suppress(grpc.RpcError, Unavailable):
                return Arrival(stream.receive(), stream)
            return None
        if deadline and time.monotonic() >= deadline:
            raise DeadlineExceeded(_TOO_LATE)
        try:
            return self._connect(deadline)
        except Cancelled:
            if not self.closed:
                raise
        return None

    def accept(self, arrival: Arrival | None) -> Block | None:
        if arrival is None:
            return None
        response, request = arrival.response, self._request
        rows = inline_array(response.rows)
        block, start = (response.index, rows) if len(rows) else None, response.index + len(rows)
        request.history.CopyFrom(response.history)
        request.start, self._stream = start, arrival.stream
        return block

    @threads.shielded
    def close(self) -> None:
        self.closed = True
        latest, self._latest, self._early, self._stream = self._latest, None, None, None
        if latest and not self._endpoint.inherited:
            latest.cancel()

    def _arena(self) -> Arena | None:
        endpoint = self._endpoint
        usable = time.monotonic() >= self._ask_at and not (endpoint.inherited or endpoint.closed)
        return endpoint.attachment.current if usable else None

    def _ask(self, arena: Arena, line: LocalSocket, deadline: float | None) -> Arrival | None:
        self._latest, line.deadline = line, deadline
        response = ExchangeResponse()
        try:
            with contextlib.suppress(SocketClosed), cancelled_on_failure(line):
                if not self.closed:
                    line.write(ExchangeRequest(follow=self._request).SerializeToString())
                    line.wait()
                    response.ParseFromString(line.receive())
        except DeadlineExceeded:
            raise DeadlineExceeded(_TOO_LATE) from None
        self._latest = None
        if response.HasField("followed") or response.declined:
            self._endpoint.sockets.give_back(arena, line)
        if response.HasField("followed"):
            return Arrival(response.followed)
        self._ask_at = time.monotonic() + _STREAM_SECONDS
        return None

    @threads.shielded
    def _connect(self, deadline: float | None) -> Arrival:
        policy = self._endpoint.retry_policy()
        policy.deadline = deadline or policy.deadline
        return self._endpoint.retry(policy, functools.partial(self._first, policy))

    def _first(self, policy: RetryPolicy) -> Arrival:
        if self._endpoint.attachment.arena(policy) and self._ask_at == math.inf:
            self._ask_at = 0
        self._latest = stream = _Stream(self._endpoint, self._request, policy)
        if self.closed:
            raise Cancelled("the follower is closed")
        return Arrival(stream.receive(), stream)
