"""`Sessions.Follow`: a stream that holds a thread only while it is sending."""

import time
from collections.abc import Iterator

import grpc
import numpy as np
from google.protobuf.message import Message

from kernelwire import wire
from kernelwire.errors import NotFound, Unavailable
from kernelwire.v1.sessions_pb2 import FollowRequest, FollowResponse
from kernelwire_server.devices.view import contiguous
from kernelwire_server.limits import check_name
from kernelwire_server.service import codec
from kernelwire_server.service.admission import Admission, Caller, Status
from kernelwire_server.service.service import Service
from kernelwire_server.sessions.cursor import Block, Cursor
from kernelwire_server.sessions.followers import Wake
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.rpcs import Rpc, Rpcs, Send

METHOD = "Sessions/Follow"


class Feed:
    """One follower's messages. `wake` is called when there may be another."""

    def __init__(
        self,
        service: Service,
        admission: Admission,
        caller: Caller,
        request: FollowRequest,
        wake: Wake,
        greets: bool,
    ) -> None:
        check_name("name", request.name)
        session = service.sessions.find(caller.session_key(request.session, request.incarnation))
        start = request.start if request.HasField("start") else None
        history = request.history
        seen = (history.tensor, history.truncations) if request.HasField("history") else None
        self.cursor = Cursor(session, request.name, start, seen, greets)
        self._admission = admission
        self._caller = caller
        self._raw = request.raw
        self._wake = wake

    def next_message(self, outer: Message, response: FollowResponse) -> bytes | None:
        """`outer`, once `response` in it has been filled. None if there is nothing new.

        It isn't charged while it is sent, or slow followers could take the memory from writers.
        """
        caller, cursor = self._caller, self.cursor
        try:
            block = cursor.read(caller.cancel, self._wake)
        except NotFound:
            if self._admission.draining:  # It closes the sessions, and durable ones will be back.
                raise Unavailable("the server is shutting down") from None
            raise
        if caller.closed:  # Too early to have removed the wake.
            self.close()
        return block and self.encode(block, outer, response)

    def encode(self, block: Block, outer: Message, response: FollowResponse) -> bytes:
        caller = self._caller
        response.index, dtype, shape, data = block
        response.history.tensor, response.history.truncations = self.cursor.seen or (0, 0)
        if self._raw:
            tensor = response.rows
            tensor.dtype, tensor.shape[:], tensor.data = wire.dtype_number(dtype), shape, data
            return outer.SerializeToString()
        rows = contiguous(np.frombuffer(data, np.uint8), dtype, shape)
        try:
            caller.charge_message(codec.encoded_size(rows, raw=False), rows.size)
            codec.encode(rows, response.rows, raw=False)
            return outer.SerializeToString()
        finally:
            caller.held.clear()

    def close(self) -> None:
        self.cursor.session.followers.remove(self.cursor.name, self._wake)


def follow(
    rpcs: Rpcs,
    backend: Backend,
    requests: Iterator[bytes],
    context: grpc.ServicerContext,
    send: Send,
) -> None:
    rpc, admission = rpcs.open(METHOD, context), rpcs.gateway.admission
    message = next(requests, b"")
    with rpcs.call(rpc):
        request = rpc.parse(FollowRequest, message)
        rpcs.gateway.check_room_to_park()
        stream = _Stream(rpc, admission, backend, request, send)
    if block := stream.feed.cursor.greet_at_once():
        rpc.note_reply(greeting := stream.feed.encode(block, reply := FollowResponse(), reply))
        send(greeting)
    rpcs.gateway.park(rpc)
    if context.add_callback(stream.feed.close):
        stream.wake()


class _Stream:
    sending: tuple[float, int] | None = None

    def __init__(
        self, rpc: Rpc, admission: Admission, backend: Backend, request: FollowRequest, send: Send
    ) -> None:
        self._rpc = rpc
        self._admission = admission
        self._relay = backend.relay
        self._send = send
        peer = rpc.context.peer()  # All Unix sockets have one name.
        self.connection: object = peer if peer.startswith("ipv") else object()
        self.feed = Feed(backend.service, admission, rpc, request, self.wake, greets=True)
        self.session: object = self.feed.cursor.session

    def wake(self) -> None:
        self._relay.put(self)

    def read(self) -> bytes | Status | None:
        try:
            response = FollowResponse()
            return None if self._rpc.closed else self.feed.next_message(response, response)
        except Exception as error:
            return self._admission.refuse(METHOD, error)

    def send(self, message: bytes | Status | None) -> None:
        """gRPC's `send` waits until the follower has room, so it has one block at a time."""
        rpc = self._rpc
        if isinstance(message, Status):
            rpc.context.set_code(message.code)
            rpc.context.set_details(message.details)
            self._send(None)
        elif message:
            rpc.note_reply(message)
            self.sending = time.monotonic(), len(message)
            self._send(message)
            self.sending = rpc.waiting_since = None
            self.wake()

    def cut(self) -> None:
        self._rpc.cut()
