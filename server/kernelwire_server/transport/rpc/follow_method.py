"""`Sessions.Follow`: a stream that holds a thread only while it is sending."""

import time

from kernelwire.v1.sessions_pb2 import FollowRequest, FollowResponse
from kernelwire.wire import Status
from kernelwire_server.service.admission import Admission
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.follow_stream import FollowStream
from kernelwire_server.transport.rpc.rpcs import Rpc, Rpcs, set_status


def follow(backend: Backend, rpcs: Rpcs, rpc: Rpc) -> None:
    message, admission = next(rpc.requests, b""), rpcs.gateway.admission
    with rpcs.call(rpc):
        request = rpc.parse(FollowRequest, message)
        rpcs.gateway.check_room_to_park()
        follower = _Follower(rpc, admission, backend, request)
    if block := follower.stream.cursor.greet_at_once():
        rpc.send(follower.stream.encode(block, reply := FollowResponse(), reply))
    rpcs.gateway.park(rpc)
    if rpc.context.add_callback(follower.stream.close):
        follower.wake()


class _Follower:
    sending: tuple[float, int] | None = None

    def __init__(
        self, rpc: Rpc, admission: Admission, backend: Backend, request: FollowRequest
    ) -> None:
        self._rpc = rpc
        self._admission = admission
        self._follower_sender = backend.follower_sender
        peer = rpc.context.peer()  # All Unix sockets have one name.
        self.connection: object = peer if peer.startswith("ipv") else object()
        self.stream = FollowStream(backend.service, admission, rpc, request, self.wake, greets=True)
        self.session: object = self.stream.cursor.session

    def wake(self) -> None:
        self._follower_sender.put(self)

    def read(self) -> bytes | Status | None:
        try:
            response = FollowResponse()
            return None if self._rpc.closed else self.stream.next_message(response, response)
        except Exception as error:
            return self._admission.refuse(self._rpc.method, error)

    def send(self, message: bytes | Status | None) -> None:
        """gRPC's `send` waits until the follower has room, so it has one block at a time."""
        rpc = self._rpc
        if isinstance(message, Status):
            set_status(rpc.context, message)
            rpc.end()
        elif message:
            self.sending = time.monotonic(), len(message)
            rpc.send(message)
            self.sending = None
            self.wake()

    def cut(self) -> None:
        self._rpc.cut()
