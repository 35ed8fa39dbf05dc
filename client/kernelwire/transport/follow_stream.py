"""A follower's place in a tensor, and the connection that brings its rows.

The place moves only when a block is handed over. A wait that is interrupted drops its connection,
and the next asks again from that place, so no row is lost.
"""

import contextlib
import functools
import math
import time
from typing import Any, NamedTuple

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import Cancelled, DeadlineExceeded, Error
from kernelwire.process import finalizers, forking, threads
from kernelwire.process.interrupts import current_interrupt, on_failure
from kernelwire.process.retry_policy import RetryPolicy
from kernelwire.transport.endpoint import Endpoint
from kernelwire.transport.peer import Peer
from kernelwire.transport.rpc.calls import Metadata, StreamingCall
from kernelwire.transport.same_host.socket_pool import SocketConnection
from kernelwire.transport.transfer import inline_array
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire.v1.sessions_pb2 import FollowRequest, FollowResponse
from kernelwire.wire.local_socket import SocketClosed

Block = tuple[int, Array]

# A follower whose local socket failed, or was declined, keeps to gRPC for so long.
_GRPC_SECONDS = 30
_TOO_LATE = "the deadline passed before any rows came"


class _Follow(StreamingCall):
    """`Sessions.Follow`, which is cancelled once it is dropped."""

    def __init__(
        self, peer: Peer, metadata: Metadata, request: FollowRequest, policy: RetryPolicy
    ) -> None:
        self.deadline = policy.deadline or math.inf
        channel, requests = peer.stubs.channel, iter([request.SerializeToString()])
        super().__init__(channel, "Sessions/Follow", requests, metadata, policy.remaining())
        finalizers.when_dropped(self, functools.partial(_cancel, forking.Origin(), self.rpc))

    def next_arrival(self) -> "Arrival":
        with on_failure(self.cancel):
            response = FollowResponse.FromString(self.receive())
            if not response.rows.chunked:
                return Arrival(response, self)
            rows = np.empty(response.rows.shape[:], wire.dtype_numbered(response.rows.dtype))
            unfilled = rows.reshape(-1).view(np.uint8)
            while unfilled.size:
                chunk = FollowResponse.FromString(self.receive()).chunk
                unfilled[: len(chunk)] = np.frombuffer(chunk, np.uint8)
                unfilled = unfilled[len(chunk) :]
        self.cancel()  # Or the server would hold the next such row until the caller wants it.
        return Arrival(response, None, rows)


def _cancel(origin: forking.Origin, rpc: Any) -> None:
    if origin.is_here:
        rpc.cancel()


class Arrival(NamedTuple):
    response: FollowResponse
    call: _Follow | None = None
    rows: Array | None = None
    """If they came in chunks."""


class FollowStream:
    def __init__(self, endpoint: Endpoint, request: FollowRequest) -> None:
        self.closed = False
        self._endpoint = endpoint
        self._origin = forking.Origin()
        self._peer = endpoint.peer(request.session)
        self._request = request
        self._early: Arrival | None = None
        self._call: _Follow | None = None
        """One that stands at the place."""
        self._latest: _Follow | SocketConnection | None = None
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
            direct = not (self._early or self._call or current_interrupt.get())
            may_ask = direct and not self._endpoint.closed and time.monotonic() >= self._ask_at
            socket = self._peer.sockets.take() if may_ask else None
            if socket and socket.quiet:
                arrival = self._ask(socket, deadline)
            else:
                arrival = self.receive(deadline)
            if block := self.accept(arrival):
                return block
        return None

    @threads.shielded
    def receive(self, deadline: float | None) -> Arrival | None:
        """The next message. None if its way broke: the next will tell what is still wrong."""
        early, call, self._early, self._call = self._early, self._call, None, None
        endpoint, peer = self._endpoint, self._peer
        self._origin.check("follower")
        endpoint.check_usable()
        if early:
            return early
        if time.monotonic() >= self._ask_at and (arena := peer.attachment.current):
            if socket := peer.sockets.connect(arena, endpoint.retry_policy().remaining()):
                del call  # That cancels it.
                return self._ask(socket, deadline)
            self._ask_at = time.monotonic() + _GRPC_SECONDS
        if call and call.deadline <= (deadline or math.inf):
            with contextlib.suppress(Error):
                return call.next_arrival()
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
        rows = inline_array(response.rows) if arrival.rows is None else arrival.rows
        block, start = (response.index, rows) if len(rows) else None, response.index + len(rows)
        request.history.CopyFrom(response.history)
        request.start, self._call = start, arrival.call
        return block

    @threads.shielded
    def close(self) -> None:
        self.closed = True
        latest, self._latest, self._early, self._call = self._latest, None, None, None
        if latest and self._origin.is_here:
            latest.cancel()

    def _ask(self, socket: SocketConnection, deadline: float | None) -> Arrival | None:
        self._latest, socket.deadline = socket, deadline
        response = ExchangeResponse()
        try:
            with contextlib.suppress(SocketClosed), on_failure(socket.cancel):
                if not self.closed:
                    socket.write(ExchangeRequest(follow=self._request).SerializeToString())
                    response.ParseFromString(socket.receive_soon())
        except DeadlineExceeded:
            raise DeadlineExceeded(_TOO_LATE) from None
        self._latest = None
        if response.HasField("followed") or response.declined:
            socket.release()
        if response.HasField("followed"):
            return Arrival(response.followed)
        self._ask_at = time.monotonic() + _GRPC_SECONDS
        return None

    @threads.shielded
    def _connect(self, deadline: float | None) -> Arrival:
        policy = self._endpoint.retry_policy()
        policy.deadline = deadline or policy.deadline
        return self._endpoint.retry(
            policy, self._request.session, functools.partial(self._first, policy)
        )

    def _first(self, policy: RetryPolicy, peer: Peer) -> Arrival:
        self._peer, metadata = peer, self._endpoint.metadata(self._request.session)
        if peer.attachment.arena(policy) and self._ask_at == math.inf:
            self._ask_at = 0
        self._latest = call = _Follow(peer, metadata, self._request, policy)
        if self.closed:
            raise Cancelled("the follower is closed")
        return call.next_arrival()
