"""gRPC's side of every method: credentials, headers and statuses."""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeAlias

import grpc
from google.protobuf.message import Message

from kernelwire import wire
from kernelwire.errors import Error, InvalidArgument, PermissionDenied, ResourceExhausted, show_name
from kernelwire.wire import Status
from kernelwire_server.limits import check_name
from kernelwire_server.service.admission import M
from kernelwire_server.service.footprint import MessageBudget
from kernelwire_server.sessions.pauses import Steps
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.transport.connection import Connection
from kernelwire_server.transport.gateway import LEFT, Gateway
from kernelwire_server.transport.rpc.access import Access
from kernelwire_server.transport.rpc.placement import PLACE_HEADER, Place, Placement
from kernelwire_server.workers import Workers

_PROXY_HEADERS = (wire.PROXY_HEADER, "forwarded", "x-forwarded-for", "x-forwarded-proto", "via")
_NO_DEADLINE_SECONDS = 1e9

Send: TypeAlias = Callable[[bytes | None], None]
"""Sends a message on a stream from any thread. None ends the stream."""


class Rpc(Connection):
    """One gRPC call or stream."""

    def __init__(
        self,
        method: str,
        context: grpc.ServicerContext,
        access: Access,
        placement: Placement,
        budget: MessageBudget,
    ) -> None:
        headers: dict[str, Any] = dict(context.invocation_metadata())
        super().__init__(method, access.owner(context, headers.get("authorization", "")), budget)
        self.context = context
        self.requests: Iterator[bytes] = iter(())
        self.write: Send = _cannot_write
        self.is_admin = self.owner in access.admins
        self.proxied = not headers.keys().isdisjoint(_PROXY_HEADERS)
        self._routed_to: str | None = headers.get(wire.SESSION_HEADER)
        self._headers = headers
        self._placement = placement

    def session_key(self, session_id: str, incarnation: int = 0) -> SessionKey:
        """Checks that a proxy has routed the call to this session's replica."""
        key = super().session_key(session_id, incarnation)
        header = wire.session_header(session_id)
        if self._routed_to != header and (self.proxied or self._routed_to is not None):
            problem = "is missing" if self._routed_to is None else "names another session"
            raise InvalidArgument(
                f"a proxy routes session {show_name(session_id)} by a header that {problem}; "
                f"add '{wire.SESSION_HEADER}: {header}'"
            )
        if PLACE_HEADER in self._headers:
            self._placement.check(self._headers, key)
        return key

    def id_beside(self, session_id: str, may_change: bool) -> str:
        """An id for a new session, which a proxy will route to the replica that has this call."""
        check_name("id", session_id)
        if PLACE_HEADER not in self._headers:
            return session_id
        return Place.parse(self._headers[PLACE_HEADER]).id_here(session_id, may_change)

    def check_listing(self) -> None:
        """Checks that a proxy has reached the replica whose sessions it asks for."""
        if PLACE_HEADER in self._headers:
            self._placement.check_listing(self._headers)

    def owner_meant(self, request: Any) -> str:
        """For the few methods whose request may name one."""
        owner: str = request.owner if request.HasField("owner") else self.owner
        if owner != self.owner and not self.is_admin:
            raise PermissionDenied(
                f"the caller is {show_name(self.owner)}, which is no --admin of this server, so it "
                f"can't reach the sessions of {show_name(owner)}"
            )
        return owner

    def set_deadline(self, timeout: float | None = None) -> None:
        remaining = self.context.time_remaining()
        if remaining < _NO_DEADLINE_SECONDS and (timeout is None or timeout > remaining):
            timeout = remaining
        super().set_deadline(None if timeout and timeout > _NO_DEADLINE_SECONDS else timeout)

    def end(self) -> None:
        """Close a stream with its status, from any thread."""
        self.write(None)

    def _read(self) -> bytes | None:
        return next(self.requests, None)

    def _write(self, message: bytes) -> None:
        self.write(message)

    def cut(self, error: Error | None = None) -> None:
        if error is None:
            self.context.cancel()
        else:
            # The public `cancel` takes no status, and `abort` works only on the reading thread.
            call = self.context._rpc_event.call  # type: ignore[attr-defined]
            call.cancel(error.code.value[0], str(error))


class Rpcs:
    def __init__(
        self, gateway: Gateway, access: Access, placement: Placement, workers: Workers
    ) -> None:
        self._workers = workers
        self.placement = placement
        self.gateway = gateway
        self._access = access
        self._admission = gateway.admission

    def unary(
        self, method: str, request_type: type[M], handle: Callable[[Rpc, M], Message | bytes]
    ) -> "grpc.RpcMethodHandler[bytes, bytes]":
        def serve(requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
            rpc = self.open(method, context)
            message = next(requests, None)
            with self.call(rpc):
                reply = _encoded(rpc, handle(rpc, _request(rpc, request_type, message)))
            return self._held(rpc, reply)

        # On the wire this is a unary method. Taking the request as a stream lets the gateway
        # refuse a caller before gRPC reads the message.
        return grpc.stream_unary_rpc_method_handler(serve)

    def pausing_unary(
        self, method: str, request_type: type[M], handle: Callable[[Rpc, M], Steps[Message]]
    ) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """As `unary`, for a call that may pause. Only a stream can outlast its thread."""

        def serve(rpcs: Rpcs, rpc: Rpc) -> Steps[None]:
            message = next(rpc.requests, None)
            with self.call(rpc):
                steps = handle(rpc, _request(rpc, request_type, message))
                reply = _encoded(rpc, (yield from self.gateway.attend(rpc, steps)))
            rpc.write(self._held(rpc, reply))
            rpc.end()

        return self.stream(method, serve)

    def stream(
        self, method: str, handle: Callable[["Rpcs", Rpc], Steps[None] | None]
    ) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """It stays open until `Rpc.end`, even after `handle`, as gRPC's own health Watch does."""

        def serve(requests: Iterator[bytes], context: grpc.ServicerContext, write: Send) -> None:
            rpc = self.open(method, context)
            rpc.requests, rpc.write = requests, write
            if steps := handle(self, rpc):
                self._go_on(rpc, steps)

        serve.experimental_non_blocking = True  # type: ignore[attr-defined]
        return grpc.stream_stream_rpc_method_handler(serve)

    def open(self, method: str, context: grpc.ServicerContext) -> Rpc:
        """Admit a stream or abort it."""
        try:
            rpc = Rpc(method, context, self._access, self.placement, self._admission.budget)
            self.gateway.open(rpc, self.gateway.limits.streams)
        except Error as error:
            _abort(context, self._admission.refuse(method, error))
        if not context.add_callback(lambda: self.gateway.close(rpc)):
            self.gateway.close(rpc)
        return rpc

    @contextlib.contextmanager
    def call(self, rpc: Rpc) -> Iterator[None]:
        """One call on the stream. An error in it aborts the stream with the error's status."""
        failure: Exception | None = LEFT
        try:
            self.gateway.begin(rpc)
            yield
            failure = None
        except grpc.RpcError as error:  # Reading from a stream that its caller cancelled.
            traceback.clear_frames(error.__traceback__)  # gRPC keeps the error, in a cycle.
        except Exception as error:
            failure = error
        finally:
            status, failure = self.gateway.end(rpc, failure), None
        if status:
            _abort(rpc.context, status)

    def _go_on(self, rpc: Rpc, steps: Steps[None]) -> None:
        if pause := next(steps, None):
            pause.then(lambda: self._workers.submit(self._resume, rpc, steps))

    def _resume(self, rpc: Rpc, steps: Steps[None]) -> None:
        try:
            self._go_on(rpc, steps)
        except Exception:
            # An abort has set the status, which gRPC sends only from its own threads.
            rpc.end()

    def _held(self, rpc: Rpc, reply: bytes) -> bytes:
        """Charged until the caller has read it, since gRPC holds it so long."""
        if len(reply) > wire.CHUNK_BYTES:
            with contextlib.suppress(ResourceExhausted):
                rpc.held.append(self._admission.budget.reserve(len(reply)))
            if not rpc.context.add_callback(rpc.held.clear):
                rpc.held.clear()
        return reply


def _request(rpc: Rpc, kind: type[M], message: bytes | None) -> M:
    if message is None:
        raise InvalidArgument("the call has no request message")
    rpc.set_deadline()
    return rpc.parse(kind, message)


def _encoded(rpc: Rpc, response: Message | bytes) -> bytes:
    reply = response if isinstance(response, bytes) else response.SerializeToString()
    rpc.sent += len(reply)
    return reply


def _cannot_write(message: bytes | None) -> None:
    raise TypeError("a unary method returns its reply")


def set_status(context: grpc.ServicerContext, status: Status) -> None:
    context.set_code(status.code)
    context.set_details(status.details)
    context.set_trailing_metadata(status.trailers())


def _abort(context: grpc.ServicerContext, status: Status) -> NoReturn:
    if any(name in _PROXY_HEADERS for name, _ in context.invocation_metadata()):
        # If the caller's side is still open, HAProxy resets the stream, and the reset takes the
        # place of the status. Headers get through, unless the reply has already begun.
        with contextlib.suppress(ValueError, grpc.RpcError):
            context.send_initial_metadata(status.refusal_headers())
    set_status(context, status)
    context.abort(status.code, status.details)
