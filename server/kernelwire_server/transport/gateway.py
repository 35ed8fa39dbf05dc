"""gRPC's side of every method: credentials, streams that stall or flood, and statuses."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import grpc
from google.protobuf.message import Message

from kernelwire import wire
from kernelwire.errors import Cancelled, Error, InvalidArgument, ResourceExhausted, show_name
from kernelwire_server.limits import Limits
from kernelwire_server.service.admission import Admission, Caller, M, Status, overloaded
from kernelwire_server.service.footprint import MessageBudget
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.transport.access import Access

_PROXY_HEADERS = (wire.PROXY_HEADER, "forwarded", "x-forwarded-for", "x-forwarded-proto", "via")
# gRPC percent-encodes the details, and past 8 KiB replaces the status with its own.
_DETAILS_BYTES = 2000
# The SDK closes its idle streams sooner than this.
_IDLE_WHILE_DRAINING_SECONDS = 1.5
_NO_DEADLINE_SECONDS = 1e9
_MOST_PARKED = 10_000
_LEFT = Cancelled("the caller left")


class Rpc(Caller):
    """One gRPC call or stream."""

    def __init__(
        self, method: str, context: grpc.ServicerContext, access: Access, budget: MessageBudget
    ) -> None:
        headers: dict[str, Any] = dict(context.invocation_metadata())
        super().__init__(method, access.owner(context, headers.get("authorization", "")), budget)
        self.context = context
        self.proxied = not headers.keys().isdisjoint(_PROXY_HEADERS)
        self.waiting_since: float | None = time.monotonic()
        """Set while the peer is the one to act."""
        self.in_call = self._uploading = False
        self.calls_begun = 0
        self._routed_to: str | None = headers.get(wire.SESSION_HEADER)

    @property
    def long_lived(self) -> bool:
        return self.method.endswith(("Exchange", "Reflection"))

    @property
    def reading(self) -> bool:
        """Whether gRPC may be taking in a message for it."""
        return self._uploading if self.in_call else self.long_lived or not self.calls_begun

    def session_key(self, session_id: str, incarnation: int = 0) -> SessionKey:
        """Checks that a proxy could have routed the call to this session's replica."""
        key = super().session_key(session_id, incarnation)
        header = wire.session_header(session_id)
        if self._routed_to != header and (self.proxied or self._routed_to is not None):
            problem = "is missing" if self._routed_to is None else "names another session"
            raise InvalidArgument(
                f"a proxy routes session {show_name(session_id)} by a header that {problem}; "
                f"add '{wire.SESSION_HEADER}: {header}'"
            )
        return key

    def receive(self, requests: Iterator[bytes]) -> bytes | None:
        """The next message of a call in progress."""
        self._uploading = True
        try:
            return next(requests, None)
        finally:
            self._uploading = False

    def set_deadline(self, timeout: float | None = None) -> None:
        remaining = min(self.context.time_remaining(), _NO_DEADLINE_SECONDS)
        super().set_deadline(remaining if timeout is None or timeout > remaining else timeout)


class Gateway:
    def __init__(self, access: Access, limits: Limits, admission: Admission) -> None:
        self._access = access
        self._limits = limits
        self._admission = admission
        self._open: dict[Rpc, bool] = {}
        """Oldest first, each with whether it was opened before the shutdown began."""
        self._parked: set[Rpc] = set()

    def unary(
        self, method: str, request_type: type[M], handle: Callable[[Rpc, M], Message]
    ) -> "grpc.RpcMethodHandler[bytes, bytes]":
        def serve(requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
            rpc = self.open(method, context)
            message = next(requests, None)
            with self.call(rpc):
                if message is None:
                    raise InvalidArgument("the call has no request message")
                rpc.set_deadline()
                reply = handle(rpc, rpc.parse(request_type, message)).SerializeToString()
                rpc.sent += len(reply)
            if len(reply) > wire.CHUNK_BYTES:  # gRPC holds it until the caller has read it.
                with contextlib.suppress(ResourceExhausted):
                    rpc.held.append(self._admission.budget.reserve(len(reply)))
                if not context.add_callback(rpc.held.clear):
                    rpc.held.clear()
            return reply

        # On the wire this is a unary method. Taking the request as a stream lets the gateway
        # refuse a caller before gRPC reads the message.
        return grpc.stream_unary_rpc_method_handler(serve)

    def open(self, method: str, context: grpc.ServicerContext) -> Rpc:
        """Admit a stream or abort it. It is cut off if it stalls."""
        try:
            rpc = Rpc(method, context, self._access, self._admission.budget)
            if len(self._open) >= self._limits.streams:
                raise overloaded(self._limits.streams, "open streams")
        except Error as error:
            self._abort(context, self._admission.refuse(method, error))
        self._open[rpc] = not self._admission.draining
        if not context.add_callback(lambda: self._closed(rpc)):
            self._closed(rpc)
        return rpc

    def check_room_to_park(self) -> None:
        if len(self._parked) >= _MOST_PARKED:
            raise overloaded(_MOST_PARKED, "Hold streams")

    def park(self, rpc: Rpc) -> None:
        """Let a stream that needs no thread stay open in silence, and not delay a shutdown."""
        self._parked.add(rpc)
        if self._open.pop(rpc, None) is None:
            self._parked.discard(rpc)

    @contextlib.contextmanager
    def call(self, rpc: Rpc) -> Iterator[None]:
        """One call on the stream. An error in it aborts the stream with the error's status."""
        rpc.in_call, rpc.waiting_since = True, None
        rpc.calls_begun += 1
        failure: Exception | None = _LEFT
        try:
            self._admission.begin(rpc, rpc.calls_begun == 1 and self._open.get(rpc, False))
            yield
            failure = None
        except grpc.RpcError:
            pass  # Reading from a stream that its caller cancelled.
        except Exception as error:
            failure = error
        finally:
            status, failure = self._admission.end(rpc, failure), None
            rpc.in_call, rpc.waiting_since = False, time.monotonic()
        if status:
            self._abort(rpc.context, status)

    def sweep(self) -> None:
        now = time.monotonic()
        for rpc in self._open.copy():
            patience = self._limits.stall_seconds
            if self._admission.draining and not rpc.in_call and rpc.long_lived:
                patience = _IDLE_WHILE_DRAINING_SECONDS
            since = rpc.waiting_since
            if since is not None and now - since > patience:
                rpc.context.cancel()

    def shed(self) -> None:
        """Refuse the calls whose messages gRPC may be buffering."""
        reading = [rpc for rpc in self._open.copy() if rpc.reading]
        error = ResourceExhausted(
            "messages on their way in have filled the server's memory; "
            "try again shortly, or send large tensors in chunks, as the SDK does"
        )
        for rpc in reading:
            self._open.pop(rpc, None)
            if rpc.calls_begun and not rpc.in_call:
                rpc.context.cancel()  # Likely just idle, and its client will open another.
            else:
                self._admission.refuse(rpc.method, error)
                # The public `cancel` takes no status, and `abort` works only on the reading thread.
                call = rpc.context._rpc_event.call  # type: ignore[attr-defined]
                call.cancel(error.code.value[0], str(error))

    def drain(self, grace: float) -> None:
        """Refuse new calls and wait for the rest. Those still running after `grace` are stopped."""
        self._admission.draining = True
        deadline = time.monotonic() + grace
        while self._admission.calls or self._open:
            if time.monotonic() > deadline:
                for rpc in self._open.copy():
                    rpc.context.cancel()
                    self._closed(rpc)
            time.sleep(0.01)

    def _closed(self, rpc: Rpc) -> None:
        self._open.pop(rpc, None)
        self._parked.discard(rpc)
        rpc.close()

    @staticmethod
    def _abort(context: grpc.ServicerContext, status: Status) -> NoReturn:
        details = status.details.encode()[:_DETAILS_BYTES].decode(errors="ignore")
        if any(name in _PROXY_HEADERS for name, _ in context.invocation_metadata()):
            # If the caller's side is still open, HAProxy resets the stream, and the reset takes the
            # place of the status. Headers get through, unless the reply has already begun.
            with contextlib.suppress(ValueError, grpc.RpcError):
                refusal = f"{status.code.name} {details}".encode()
                context.send_initial_metadata(((wire.REFUSAL_HEADER, refusal),))
        context.abort(status.code, details)
