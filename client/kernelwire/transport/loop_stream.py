"""`Sessions.Iterate`, on a local socket if there is one."""

from collections.abc import Sequence

from kernelwire.dtypes import Array
from kernelwire.errors import NotFound, Reason
from kernelwire.inputs.arrays import Input, describe
from kernelwire.process.interrupts import on_failure
from kernelwire.tracing.trace import Trace
from kernelwire.transport.call import NO_STEPS, Call
from kernelwire.transport.connection import parse_reply
from kernelwire.transport.endpoint import Endpoint
from kernelwire.transport.rpc.calls import StreamingCall
from kernelwire.transport.same_host.socket_pool import SocketConnection
from kernelwire.transport.target import Target
from kernelwire.transport.transfer import inline_array
from kernelwire.v1.kernels_pb2 import ExchangeRequest
from kernelwire.v1.sessions_pb2 import IterateRequest, IterateResponse


class _ThroughGrpc(StreamingCall):
    def __init__(self, endpoint: Endpoint, request: IterateRequest) -> None:
        channel = endpoint.peer(request.session).stubs.channel
        metadata = endpoint.metadata(request.session)
        requests = iter([request.SerializeToString()])
        super().__init__(channel, "Sessions/Iterate", requests, metadata, None)

    def next_turn(self) -> IterateResponse | None:
        message = self._next()
        return None if message is None else IterateResponse.FromString(message)


class _OnSocket:
    """A turn's message takes both sides a fraction of the time that it takes through gRPC."""

    def __init__(self, socket: SocketConnection, request: IterateRequest) -> None:
        self._socket: SocketConnection | None = socket
        socket.deadline = None
        socket.send([ExchangeRequest(iterate=request).SerializeToString()])

    def next_turn(self) -> IterateResponse | None:
        assert self._socket
        if (response := parse_reply(self._socket.receive())).HasField("turn"):
            return response.turn
        socket, self._socket = self._socket, None
        socket.release()
        return None

    def cancel(self) -> None:
        if socket := self._socket:
            socket.cancel()


class LoopStream:
    def __init__(self, target: Target, function: Trace, carried: int) -> None:
        self._target = target
        self._function = function
        self._carried = carried
        self._call: _ThroughGrpc | _OnSocket | None = None

    def start(self, inputs: Sequence[Array], max_turns: int) -> list[Array] | None:
        """Gives what `next_turn` would."""
        session, incarnation = self._target.session
        request = IterateRequest(
            function=self._function.function,
            carried=self._carried,
            max_turns=max_turns,
            session=session,
            incarnation=incarnation,
            raw=True,
        )
        for array in inputs:
            describe(Input(array), request.inputs.add(data=array.tobytes()))
        try:
            self._call = self._open(request)
            return self.next_turn()
        except NotFound as error:
            if error.reason is not Reason.FUNCTION_MISSING:
                raise
        for each in self._function.functions:
            each.sent_to.discard(self._target.address)
        Call(self._target, NO_STEPS._replace(functions=self._function.functions)).run()
        self._call = self._open(request)
        return self.next_turn()

    def next_turn(self) -> list[Array] | None:
        """What it sent, or None after the last."""
        assert self._call
        with on_failure(self._call.cancel):
            turn = self._call.next_turn()
        return None if turn is None else list(map(inline_array, turn.outputs[:]))

    def cancel(self) -> None:
        if self._call:
            self._call.cancel()

    def _open(self, request: IterateRequest) -> _ThroughGrpc | _OnSocket:
        endpoint = self._target.endpoint
        peer = endpoint.peer(request.session)
        if (arena := peer.attachment.current) and (
            socket := peer.sockets.connect(arena, endpoint.retry_policy().remaining())
        ):
            return _OnSocket(socket, request)
        return _ThroughGrpc(endpoint, request)
