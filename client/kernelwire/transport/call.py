"""One run of a program on a server: send, wait, retry, cancel."""

import contextlib
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

from kernelwire.dtypes import Array
from kernelwire.errors import Error, NotFound, Reason, ResourceExhausted
from kernelwire.process import finalizers, threads
from kernelwire.process.interrupts import current_interrupt, on_failure
from kernelwire.process.retry_policy import RetryPolicy
from kernelwire.tracing.profile import StepTime
from kernelwire.tracing.trace import Trace
from kernelwire.transport import functions, prepared, request_ids
from kernelwire.transport.connection import Connection, parse_reply
from kernelwire.transport.peer import Peer
from kernelwire.transport.prepared import Form, SharedForm
from kernelwire.transport.same_host.arena import Arena
from kernelwire.transport.same_host.socket_pool import DIRECT_BYTES, SocketConnection
from kernelwire.transport.target import BATCH, Target, take_batch
from kernelwire.transport.transfer import Transfer
from kernelwire.v1.kernels_pb2 import ExchangeRequest
from kernelwire.v1.program_pb2 import Program, RunResponse
from kernelwire.wire.local_socket import SocketClosed

NO_STEPS = Trace(Program(), [], [], False, None)

Encoding: TypeAlias = Form | SharedForm | Transfer
"""How a request's tensors were sent, and so how its reply is read."""


class Call:
    """A driver calls `begin`, waits for the socket and calls `end`. `finish` does what they leave.

    `begin` and `end` take no lock and never wait, so a Ctrl-C may interrupt them and an event loop
    may run them. A call that needs only those is direct. After any exception, call `abandon`.
    """

    result: RunResponse
    """Set by `finish`, if the call has more `fields`."""

    _ids: Sequence[bytes] = ()
    """A write's request id, and then the settled ones that it takes along."""
    _begun: tuple[SocketConnection, Form | SharedForm] | None = None
    """What `begin` sent, until `end` or `finish` is done with it."""
    _reply: bytes | None = None
    """The message that `end` could not deal with."""
    _constants: set[bytes] | None = None
    """The digests of those that go whole. None while the functions go by name."""
    _inline_bytes: tuple[int, int] | None = None
    _shares = True
    _has_segments = False
    _settles = True

    def __init__(
        self,
        target: Target,
        trace: Trace,
        arrays: Sequence[Array] = (),
        progress: bool = False,
        fields: dict[str, Any] | None = None,
        ids: Sequence[bytes] = (),
    ) -> None:
        """`arrays` are the inputs, if the trace is a template. `fields` go in the request."""
        self.policy = RetryPolicy(target.endpoint.timeout)
        self._target = target
        self._trace = trace
        self._arrays = arrays
        self._progress = progress
        self._fields = fields or {}
        if trace.profile:
            self._fields["profile"] = True
        if trace.writes:
            self._ids = ids or [request_ids.new(), *take_batch(target.settled)]

    def under(self, request_id: bytes) -> Self:
        """With an id of the caller's own, which the caller settles once it has the outputs."""
        self._ids, self._settles = [request_id, *self._ids[1:]], False
        return self

    def run(
        self, begun: tuple[SocketConnection, Form] | None = None, reply: bytes | None = None
    ) -> list[Array]:
        """The blocking driver. It can take over a call that was sent, and its reply so far."""
        try:
            arrays, self._begun, self._reply = None, begun, reply
            # Only `finish` heeds an interrupt.
            if not begun and current_interrupt.get() is None and (socket := self.begin()):
                arrays = self.end(socket.receive_soon)
            return self.finish() if arrays is None else arrays
        except BaseException:
            self.abandon()
            raise

    def begin(self) -> SocketConnection | None:
        """Send it, if that needs no wait. The reply comes on this socket."""
        trace, target = self._trace, self._target
        if self._fields or self._progress or target.released or target.endpoint.closed:
            return None
        if trace.functions and not functions.all_sent(trace, target.address):
            return None
        if finalizers.due() or threads.alone() or not (socket := target.sockets.take()):
            return None
        self._has_segments = bool(socket.arena.cache.leases)
        if not (encoded := self._prepared(socket.arena)) or len(encoded[1]) > DIRECT_BYTES:
            socket.release()
            return None
        (encoding, request), self._inline_bytes = encoded, socket.inline_bytes
        socket.deadline = self.policy.deadline and self.policy.backstop()
        self._begun = socket, encoding
        try:
            socket.write(request)
        except SocketClosed:  # It was closed while it was idle, so nothing has run.
            self._begun = None
            return None
        return socket

    def end(self, read: Callable[[], bytes | None]) -> list[Array] | None:
        """The outputs, if the message that `read` gets from the socket is all that they need."""
        assert self._begun
        socket, encoding = self._begun
        try:
            reply = read()
        except SocketClosed:
            return None
        if reply is None or (arrays := encoding.outputs_at_hand(reply)) is None:
            self._reply = reply
            return None
        self._begun = None
        socket.release()
        if self._ids and self._settles:
            self._target.settled.append(self._ids[0])
        return arrays

    @threads.shielded
    def finish(self) -> list[Array]:
        """Go on from wherever the call stands, and try again while the server is unavailable."""
        if self._begun:
            return self._retrying()
        self._bound()  # A wrong input needs no server to be refused.
        finalizers.catch_up()
        while len(self._target.released) > BATCH:  # The call may need their memory.
            earlier = Call(self._target, NO_STEPS)
            earlier.policy = self.policy
            earlier._releasing()
        return self._releasing()

    def abandon(self) -> None:
        begun, self._begun = self._begun, None
        if begun:
            begun[0].cancel()
        self._target.settled.extend(self._ids[1:])

    def _releasing(self) -> list[Array]:
        """Take some dropped results along, for the server to free."""
        if released := take_batch(self._target.released):
            self._fields["release"] = released
        try:
            return self._retrying()
        except BaseException:
            for name in released:
                self._target.release(name)
            raise

    def _retrying(self) -> list[Array]:
        try:
            arrays = self._target.endpoint.retry(
                self.policy, self._target.session_id, self._attempt
            )
        except NotFound as error:
            if error.reason is Reason.FUNCTION_CHANGED:
                self._target.served.forget()
                if self.policy.attempts > 1:  # An earlier one may have run, so none may follow.
                    error.reason = Reason.GENERAL
            raise
        # After a retry, the first attempt may still be on its way, so the server must remember.
        if self.policy.attempts == 1 and self._settles:
            self._target.settled.extend(self._ids[:1])
        return arrays

    def _attempt(self, peer: Peer) -> list[Array]:
        begun, self._begun = self._begun, None
        connection, arena = (begun[0], begun[0].arena) if begun else self._connect(peer)
        self._has_segments |= bool(begun and begun[0].arena.cache.leases)
        try:
            with on_failure(connection.cancel):
                arrays = self._receive(connection, begun[1]) if begun else None
                while arrays is None:
                    arrays = self._receive(connection, self._send(connection, arena))
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # They hold segments.
            if arena and isinstance(error, Error) and error.reason is Reason.SHARED_MEMORY_GONE:
                arena.close()
                self._shares = self.policy.attempts == 1  # A new one may fail as the last did.
            is_full = (
                isinstance(error, ResourceExhausted) and error.reason is not Reason.NO_ROOM_TO_WAIT
            )
            if not (arena and self._has_segments and is_full):
                raise
        else:
            connection.release()
            return arrays
        self._shares = False  # Segments count against the limit, so it may fit if it is streamed.
        return self._attempt(peer)

    def _connect(self, peer: Peer) -> tuple[Connection, Arena | None]:
        target, id = self._target, self._target.session_id
        target.address, target.sockets = peer.address, peer.sockets
        arena = peer.attachment.arena(self.policy) if self._shares else None
        peer.free_dropped()
        return peer.connect(id, target.endpoint.metadata(id), arena, self.policy), arena

    def _send(self, connection: Connection, arena: Arena | None) -> Encoding:
        trace, address = self._trace, self._target.address
        if self._constants is None and not functions.all_sent(trace, address):
            self._constants = functions.constants_to_send(trace, None, ())
        # Only a full result tells whether a proxy is in the way.
        needs_full = self._fields or self._progress or connection.proxied
        encoded = None if needs_full or self._constants is not None else self._prepared(None)
        encoding, request = encoded or self._in_full(connection, arena)
        connection.send((request,))
        return encoding

    def _receive(self, connection: Connection, encoding: Encoding) -> list[Array] | None:
        """None if nothing has run, and the call must go again in another form."""
        trace, reply, self._reply = self._trace, self._reply, None
        with contextlib.closing(encoding):
            encoding.upload()
            response = parse_reply(reply or connection.receive())
            if response.HasField("missing"):
                missing = response.missing.digests[:]
                self._constants = functions.constants_to_send(trace, self._constants, missing)
                return None
            if response.HasField("result"):
                self.result, connection.proxied = response.result, response.result.proxied
            if trace.profile:
                trace.profile.steps = [StepTime(s.step, s.seconds) for s in self.result.profile]
            for function in trace.functions:
                function.sent_to.add(self._target.address)
            return encoding.outputs(response)

    def _prepared(self, arena: Arena | None) -> tuple[Form | SharedForm, bytes] | None:
        inputs, policy = self._arrays or self._trace.inputs, self.policy
        timeout = policy.deadline and policy.remaining()
        return prepared.encode(self._trace, inputs, self._target.session, timeout, self._ids, arena)

    def _bound(self) -> Trace:
        """A form that exists vouches for its arrays. Any other way, they must be checked."""
        if self._arrays:
            self._trace, self._arrays = self._trace.bound(self._arrays), ()
        return self._trace

    def _in_full(self, connection: Connection, arena: Arena | None) -> tuple[Transfer, bytes]:
        trace, target, policy = self._bound(), self._target, self.policy
        message = ExchangeRequest(run=self._fields)
        run = message.run
        run.session, run.incarnation = target.session
        if trace.function:
            run.function = trace.function
        else:
            run.program.CopyFrom(trace.program)
        if self._ids:
            run.request_id = self._ids[0].decode()
            run.settled.extend(map(bytes.decode, self._ids[1:]))
        constants = [] if self._constants is None else functions.carry(run, trace, self._constants)
        # The server knows a retry by its inline inputs, so every attempt has the same ones.
        self._inline_bytes = self._inline_bytes or connection.inline_bytes
        transfer = Transfer(connection, arena, policy, self._progress)
        transfer.place(run, trace.inputs, constants, self._inline_bytes)
        self._has_segments |= transfer.has_large_inputs
        if (remaining := policy.remaining()) is not None:
            run.timeout = remaining
        return transfer, message.SerializeToString()
