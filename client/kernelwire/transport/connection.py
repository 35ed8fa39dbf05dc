"""One client's way to a server: its channel, streams and shared memory."""

import functools
import os
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import grpc

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import (
    FailedPrecondition,
    InvalidArgument,
    ResourceExhausted,
    Unavailable,
    show_bytes,
)
from kernelwire.inputs.arguments import text
from kernelwire.inputs.arrays import Input
from kernelwire.process import finalizers, forking, threads
from kernelwire.process.patience import Patience, check_timeout
from kernelwire.process.threads import shielded
from kernelwire.tracing.trace import Trace
from kernelwire.transport.arena import Arena
from kernelwire.transport.attachment import Attachment
from kernelwire.transport.channel import TlsOption, checked_address, open_channel
from kernelwire.transport.functions import send_trace
from kernelwire.transport.stream import Stream, Streams
from kernelwire.transport.transfer import exchange, run_in_one_message
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.v1.server_pb2_grpc import ServerStub
from kernelwire.v1.sessions_pb2_grpc import SessionsStub

T = TypeVar("T")


class _Stubs:
    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel
        self.server: Any = ServerStub(channel)  # type: ignore[no-untyped-call]
        self.sessions: Any = SessionsStub(channel)  # type: ignore[no-untyped-call]
        self.run: Any = channel.unary_unary("/kernelwire.v1.Kernels/Run")


class Connection:
    def __init__(
        self,
        address: str,
        token: str | None,
        tls: TlsOption,
        timeout: float | None,
        shared_memory: bool | str | os.PathLike[str],
    ) -> None:
        self.address = checked_address(address)
        self.closed = False
        self._timeout = check_timeout(timeout)
        self._metadata: tuple[tuple[str, str], ...] = ()
        if token is not None:
            token = text("token", token).strip()
            if not (token.isascii() and token.isprintable()):
                raise InvalidArgument("token must be printable ASCII")
            self._metadata = (("authorization", f"Bearer {token}"),)
        self._open_channel = functools.partial(open_channel, self.address, tls)
        self._usual = _Stubs(self._open_channel())
        self._spare = spare = _Stubs(self._open_channel())
        """For finalizers, so that no other thread holds its locks. It connects only if used."""
        # In a cycle with a finalizer that needs it, gRPC's own finalizer could close it first.
        finalizers.when_dropped(self, lambda: spare)
        self._streams = Streams()
        self._attachment = Attachment(
            functools.partial(_unary, self._usual.server.OpenSharedMemory, metadata=self._metadata),
            shared_memory,
        )
        self._has_answered = False
        self._pid = os.getpid()
        forking.connections.add(self)

    def __reduce__(self) -> NoReturn:
        raise FailedPrecondition(_OWN_PROCESS)

    @property
    def inherited(self) -> bool:
        return os.getpid() != self._pid

    @property
    def stubs(self) -> _Stubs:
        return self._spare if threads.alone() else self._usual

    def metadata(self, session_id: str) -> tuple[tuple[str, str], ...]:
        if not session_id:
            return self._metadata
        return (*self._metadata, (wire.SESSION_HEADER, wire.session_header(session_id)))

    def patience(self) -> Patience:
        return Patience(self._timeout)

    @shielded
    def call(
        self, method: Any, request: Any, session_id: str = "", patience: Patience | None = None
    ) -> Any:
        """A unary method of `stubs`."""
        patience = patience or self.patience()
        metadata = self.metadata(session_id)
        return self._persist(
            patience, lambda: _unary(method, request, metadata, patience.remaining())
        )

    @shielded
    def call_every_replica(self, method: Any, request: Any) -> list[Any]:
        """A proxy's reply says how many replicas hold sessions. A lone server's doesn't."""
        patience = self.patience()

        def ask(*headers: tuple[str, str]) -> Any:
            metadata = (*self._metadata, *headers)
            return self._persist(
                patience,
                lambda: _unary(method.with_call, request, metadata, patience.remaining()),
            )

        reply, call = ask()
        count = int(dict(call.initial_metadata()).get(wire.REPLICA_COUNT_HEADER, 0))
        return [ask((wire.REPLICA_HEADER, str(n)))[0] for n in range(count)] or [reply]

    @shielded
    def run(
        self,
        request: RunRequest,
        trace: Trace,
        patience: Patience | None = None,
        progress: bool = False,
    ) -> tuple[RunResponse, list[Array]]:
        patience = patience or self.patience()
        shares = True

        def attempt() -> tuple[RunResponse, list[Array]]:
            nonlocal shares
            arena = self._attachment.arena(patience) if shares else None
            try:
                return self._attempt(request, trace, arena, patience, progress)
            except (Unavailable, grpc.RpcError) as error:
                if arena and wire.ARENA_GONE in str(error):
                    arena.close()
                    shares = patience.attempts == 1  # A new arena may fail as the last one did.
                raise

        try:
            return self._persist(patience, attempt)
        except ResourceExhausted:
            tensors = [*trace.inputs, *(c for each in trace.functions for c in each.constants)]
            large = (v.array.nbytes > wire.INLINE_BYTES for v in tensors if isinstance(v, Input))
            if not (shares and self._attachment.attached and any(large)):
                raise
        # The inputs' copies in shared memory counted against the limit. Streamed, they may fit.
        shares, attempts = False, patience.attempts
        try:
            return self._persist(patience, attempt)
        finally:
            patience.attempts += attempts - 1  # The refused one is over, and the others may not be.

    @shielded
    def arena(self) -> Arena | None:
        patience = self.patience()
        return self._persist(
            patience, lambda: self._attachment.arena(patience), contacts_server=False
        )

    @shielded
    def close(self) -> None:
        if self.closed or self.inherited:
            return
        self.closed = True
        if threads.alone():
            threads.start(self._hang_up, "close")
        else:
            self._hang_up()

    def check_usable(self) -> None:
        if self.inherited:
            raise FailedPrecondition(_OWN_PROCESS)
        if self.closed:
            raise FailedPrecondition("the client is closed")
        threads.check_not_green()

    def _hang_up(self) -> None:
        with forking.InFlight():
            self._streams.close()
            self._usual.channel.close()
            self._spare.channel.close()
        self._attachment.close()

    def _persist(
        self, patience: Patience, attempt: Callable[[], T], contacts_server: bool = True
    ) -> T:
        def checked() -> T:
            self.check_usable()
            finalizers.catch_up()
            if patience.attempts > 1:
                self._attachment.doubt()
            try:
                return attempt()
            except ValueError:
                self.check_usable()  # gRPC's word for a channel that another thread just closed.
                raise

        try:
            result = patience.persist(checked, expect_server=self._has_answered)
        except Unavailable as error:
            raise Unavailable(f"the server at {self.address} is unavailable: {error}") from None
        self._has_answered |= contacts_server
        return result

    def _attempt(
        self,
        request: RunRequest,
        trace: Trace,
        arena: Arena | None,
        patience: Patience,
        progress: bool,
    ) -> tuple[RunResponse, list[Array]]:
        session_id, interrupt = request.session, patience.interrupt
        stream = self._stream(session_id, patience)
        if stream is None:
            return self._attempt_alone(request, trace, patience)
        try:
            if interrupt:
                interrupt.aim_at(stream.cancel)
            send = functools.partial(exchange, stream, arena, patience, progress)
            result, arrays = send_trace(send, request, trace, self.address)
        except BaseException as error:
            stream.cancel()
            traceback.clear_frames(error.__traceback__)  # They hold segments.
            raise
        finally:
            if interrupt:
                interrupt.aim_at(None)
        if result.proxied or (interrupt and interrupt.fired):
            stream.close()
        else:
            self._streams.give_back(session_id, stream)
        return result, arrays

    def _attempt_alone(
        self, request: RunRequest, trace: Trace, patience: Patience
    ) -> tuple[RunResponse, list[Array]]:
        """In one message if that will do, and else on a channel and threads of its own."""
        metadata = self.metadata(request.session)
        send = functools.partial(self.stubs.run, metadata=metadata, timeout=patience.remaining())
        in_one_message = functools.partial(run_in_one_message, send)
        if reply := send_trace(in_one_message, request, trace, self.address):
            return reply
        if not threads.can_start():
            raise ResourceExhausted(
                f"once Python is exiting, a call can carry {show_bytes(wire.MESSAGE_BYTES)} each "
                "way; make this one earlier"
            )
        with self._open_channel() as channel:
            stream = Stream(channel, metadata, patience.deadline)
            streamed = functools.partial(exchange, stream, None, patience, False)
            return send_trace(streamed, request, trace, self.address)

    def _stream(self, session_id: str, patience: Patience) -> Stream | None:
        """None where the threads that a stream needs can't be had."""
        if threads.alone():
            return None
        if patience.attempts == 1 and (idle := self._streams.take(session_id, patience.deadline)):
            return idle
        if not threads.can_start():
            return None
        return Stream(self._usual.channel, self.metadata(session_id), patience.deadline)


def _unary(method: Any, request: Any, metadata: Any, timeout: float | None) -> Any:
    with forking.InFlight():
        return method(request, metadata=metadata, timeout=timeout)


_OWN_PROCESS = (
    "clients, sessions and tensors belong to the process that made them, and can't be used in a "
    "forked child or pickled; connect again there, and attach to the session by its id"
)
