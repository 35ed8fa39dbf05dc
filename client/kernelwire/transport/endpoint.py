"""One client's way to a server: its channel, streams, local sockets and shared memory."""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import grpc

from kernelwire import wire
from kernelwire.errors import (
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    Unavailable,
)
from kernelwire.inputs.arguments import text
from kernelwire.process import finalizers, forking, threads
from kernelwire.process.retry_policy import RetryPolicy, check_timeout
from kernelwire.process.threads import shielded
from kernelwire.tracing.function import Recorded
from kernelwire.transport.connection import Connection
from kernelwire.transport.rpc.calls import unary
from kernelwire.transport.rpc.channel import TlsOption, checked_address, open_channel
from kernelwire.transport.rpc.stream import Stream, StreamPool
from kernelwire.transport.rpc.threadless import Threadless
from kernelwire.transport.same_host.arena import Arena
from kernelwire.transport.same_host.attachment import Attachment
from kernelwire.transport.same_host.socket_pool import SocketPool
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.v1.server_pb2_grpc import ServerStub
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from kernelwire.v1.signature_pb2 import ListFunctionsRequest, ListFunctionsResponse
from kernelwire.v1.tables_pb2_grpc import TablesStub

T = TypeVar("T")

_CLOSE_SECONDS = 0.5


class _Stubs:
    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel
        self.server: Any = ServerStub(channel)  # type: ignore[no-untyped-call]
        self.sessions: Any = SessionsStub(channel)  # type: ignore[no-untyped-call]
        self.tables: Any = TablesStub(channel)  # type: ignore[no-untyped-call]
        self.run: Any = channel.unary_unary(
            "/kernelwire.v1.Kernels/Run", RunRequest.SerializeToString, RunResponse.FromString
        )
        self.list_functions: Any = channel.unary_unary(
            "/kernelwire.v1.Kernels/ListFunctions",
            ListFunctionsRequest.SerializeToString,
            ListFunctionsResponse.FromString,
        )


class Endpoint:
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
        self.timeout = check_timeout(timeout)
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
        self._streams = StreamPool()
        self.sockets = SocketPool()
        self.attachment = Attachment(
            functools.partial(unary, self._usual.server.OpenSharedMemory, metadata=self._metadata),
            shared_memory,
        )
        self.served: dict[str, Recorded] = {}
        """The server's functions, as it last listed them."""
        self._has_answered = False
        self._pid = os.getpid()
        forking.endpoints.add(self)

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

    def retry_policy(self, retries: bool = True) -> RetryPolicy:
        return RetryPolicy(self.timeout, retries)

    @shielded
    def call(
        self, method: Any, request: Any, session_id: str = "", policy: RetryPolicy | None = None
    ) -> Any:
        """A unary method of `stubs`."""
        policy = policy or self.retry_policy()
        metadata = self.metadata(session_id)
        self.free_dropped()
        return self.retry(policy, lambda: unary(method, request, metadata, policy.remaining()))

    def every_replica(self, method: Any, request: Any) -> list[tuple[Any, Callable[[Any], Any]]]:
        """Each one's reply, and a way to call it again. A proxy's reply says how many there are."""
        policy = self.retry_policy()

        @shielded
        def call(headers: Any, request: Any) -> Any:
            metadata = (*self._metadata, *headers)
            return self.retry(
                policy,
                lambda: unary(method.with_call, request, metadata, policy.remaining()),
            )

        def asking(*headers: tuple[str, str]) -> Callable[[Any], Any]:
            return lambda request: call(headers, request)[0]

        reply, first = call((), request)
        count = int(dict(first.initial_metadata()).get(wire.REPLICA_COUNT_HEADER, 0))
        replicas = [asking((wire.REPLICA_HEADER, str(n))) for n in range(count)]
        return [(ask(request), ask) for ask in replicas] or [(reply, asking())]

    def list_functions(self, session_id: str = "", incarnation: int = 0) -> dict[str, Recorded]:
        request = ListFunctionsRequest(session=session_id, incarnation=incarnation)
        listed = self.call(self.stubs.list_functions, request, session_id).functions
        return {info.name: Recorded(info) for info in listed}

    @shielded
    def arena(self) -> Arena | None:
        policy = self.retry_policy()
        self.free_dropped()
        return self.retry(policy, lambda: self.attachment.arena(policy), contacts_server=False)

    def close(self) -> None:
        if self.closed or self.inherited:
            return
        self.closed = True
        if threads.alone():
            threads.start(self._hang_up, "close")
        else:
            with contextlib.suppress(DeadlineExceeded):  # It ends once the connection does.
                threads.bounded(self._hang_up, time.monotonic() + _CLOSE_SECONDS)

    def check_usable(self) -> None:
        if self.inherited:
            raise FailedPrecondition(_OWN_PROCESS)
        if self.closed:
            raise FailedPrecondition("the client is closed")
        threads.check_not_green()

    def _hang_up(self) -> None:
        self.attachment.close()
        self.sockets.close()
        with forking.InFlight():
            self._streams.close()
            self._spare.channel.close()
            self._usual.channel.close()

    def retry(
        self, policy: RetryPolicy, attempt: Callable[[], T], contacts_server: bool = True
    ) -> T:
        def checked() -> T:
            self.check_usable()
            if policy.attempts > 1:
                self.attachment.doubt()
            try:
                return attempt()
            except ValueError:
                self.check_usable()  # gRPC's word for a channel that another thread just closed.
                raise

        attempts = functools.partial(policy.retry, checked, self._has_answered)
        try:
            result = threads.bounded(attempts, policy.backstop())
        except Unavailable as error:
            raise error.reworded(f"the server at {self.address} is unavailable: {error}") from None
        self._has_answered |= contacts_server
        return result

    def free_dropped(self) -> None:
        """Before a call, which may need the memory."""
        if (arena := self.attachment.current) and not threads.alone():
            arena.cache.take()
        finalizers.catch_up()

    def connect(self, session_id: str, arena: Arena | None, policy: RetryPolicy) -> Connection:
        """A retry gets a new stream, in case its connection was at fault."""
        is_first = policy.attempts == 1
        if is_first and arena and (socket := self.sockets.connect(arena, policy.remaining())):
            socket.deadline = policy.backstop()
            return socket
        metadata = self.metadata(session_id)
        if not threads.alone():
            if is_first and (idle := self._streams.take(session_id, policy.deadline)):
                return idle
            if threads.can_start():
                give_back = functools.partial(self._streams.give_back, session_id)
                return Stream(self._usual.channel, metadata, policy.deadline, give_back)
        return Threadless(self.stubs.run, self._open_channel, metadata, policy)


_OWN_PROCESS = (
    "clients, sessions and tensors belong to the process that made them, and can't be used in a "
    "forked child or pickled; connect again there, and attach to the session by its id"
)
