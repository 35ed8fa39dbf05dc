"""What every method goes through: authentication, admission, deadlines, errors and metrics."""

import contextlib
import logging
import math
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from kernelwire import wire
from kernelwire.errors import (
    Cancelled,
    Error,
    InvalidArgument,
    ResourceExhausted,
    Unavailable,
    show_name,
)
from kernelwire_server._native import Cancel
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.limits import Limits, check_name
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.transport import footprint
from kernelwire_server.transport.access import Access
from kernelwire_server.transport.footprint import MessageBudget
from kernelwire_server.transport.metrics import Metrics

M = TypeVar("M", bound=Message)

_log = logging.getLogger(__name__)

_PROXY_HEADERS = (wire.PROXY_HEADER, "forwarded", "x-forwarded-for", "x-forwarded-proto", "via")
# gRPC percent-encodes the details, and past 8 KiB replaces the status with its own.
_DETAILS_BYTES = 2000
# gRPC's copy of a message, Python's, protobuf's, and the field read out of it.
_COPIES_OF_A_MESSAGE = 4
# Smaller messages aren't charged, so that a full server still lists and deletes.
_UNCHARGED_BYTES = 16 << 10
# The SDK closes its idle streams sooner than this.
_IDLE_WHILE_DRAINING_SECONDS = 1.5
_NO_DEADLINE_SECONDS = 1e9
_MOST_PARKED = 10_000


class Rpc:
    """One gRPC call or stream."""

    def __init__(
        self, method: str, context: grpc.ServicerContext, access: Access, budget: MessageBudget
    ) -> None:
        headers: dict[str, Any] = dict(context.invocation_metadata())
        self.method = method
        self.context = context
        self.owner = access.owner(context, headers.get("authorization", ""))
        self.proxied = not headers.keys().isdisjoint(_PROXY_HEADERS)
        self.cancel = Cancel()
        self.waiting_since: float | None = time.monotonic()
        """Set while the peer is the one to act."""
        self.in_call = self.closed = self._uploading = False
        self.calls_begun = 0
        self.received = self.sent = 0
        self.held: list[object] = []
        """Kept until the current call ends."""
        self._routed_to: str | None = headers.get(wire.SESSION_HEADER)
        self._budget = budget

    @property
    def long_lived(self) -> bool:
        return self.method.endswith(("Exchange", "Reflection"))

    @property
    def reading(self) -> bool:
        """Whether gRPC may be taking in a message for it."""
        return self._uploading if self.in_call else self.long_lived or not self.calls_begun

    def session_key(self, session_id: str, incarnation: int = 0) -> SessionKey:
        """Checks that a proxy could have routed the call to this session's replica."""
        check_name("session", session_id)
        header = wire.session_header(session_id)
        if self._routed_to != header and (self.proxied or self._routed_to is not None):
            problem = "is missing" if self._routed_to is None else "names another session"
            raise InvalidArgument(
                f"a proxy routes session {show_name(session_id)} by a header that {problem}; "
                f"add '{wire.SESSION_HEADER}: {header}'"
            )
        return SessionKey(self.owner, session_id, incarnation)

    def charge_message(self, nbytes: int, readable_numbers: int = 0) -> None:
        if nbytes > _UNCHARGED_BYTES:
            cost = _COPIES_OF_A_MESSAGE * nbytes + footprint.PER_NUMBER * readable_numbers
            self.held.append(self._budget.reserve(cost))

    def receive(self, requests: Iterator[bytes]) -> bytes | None:
        """The next message of a call in progress."""
        self._uploading = True
        try:
            return next(requests, None)
        finally:
            self._uploading = False

    def parse(self, kind: type[M], message: bytes) -> M:
        self.received += len(message)
        try:
            if len(message) > _UNCHARGED_BYTES:
                self.charge_message(len(message))
                self.held.append(self._budget.reserve(footprint.expansion(kind, message)))
            return kind.FromString(message)
        except DecodeError:
            raise InvalidArgument(f"the message is not a valid {kind.DESCRIPTOR.name}") from None

    def set_deadline(self, timeout: float | None = None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise InvalidArgument("timeout is NaN; it must be a number of seconds")
        remaining = min(self.context.time_remaining(), _NO_DEADLINE_SECONDS)
        self.cancel = Cancel(timeout if timeout is not None and timeout < remaining else remaining)
        if self.closed:
            self.cancel.cancel()


class Gateway:
    def __init__(self, access: Access, limits: Limits, cpu: Cpu, metrics: Metrics | None) -> None:
        self.draining = False
        self._access = access
        self._limits = limits
        self._budget = MessageBudget(cpu)
        self._metrics = metrics
        self._lock = threading.Lock()
        self._open: dict[Rpc, bool] = {}
        """Oldest first, each with whether it was opened before the shutdown began."""
        self._parked: set[Rpc] = set()
        self._calls = 0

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
                    rpc.held.append(self._budget.reserve(len(reply)))
                if not context.add_callback(rpc.held.clear):
                    rpc.held.clear()
            return reply

        # On the wire this is a unary method. Taking the request as a stream lets the gateway
        # refuse a caller before gRPC reads the message.
        return grpc.stream_unary_rpc_method_handler(serve)

    def open(self, method: str, context: grpc.ServicerContext) -> Rpc:
        """Admit a stream or abort it. It is cut off if it stalls."""
        try:
            rpc = Rpc(method, context, self._access, self._budget)
            if len(self._open) >= self._limits.streams:
                raise _overloaded(self._limits.streams, "open streams")
        except Error as error:
            self._abort(context, *self._report(method, None, error, 0))
        self._open[rpc] = not self.draining
        if not context.add_callback(lambda: self._closed(rpc)):
            self._closed(rpc)
        return rpc

    def check_room_to_park(self) -> None:
        if len(self._parked) >= _MOST_PARKED:
            raise _overloaded(_MOST_PARKED, "Hold streams")

    def park(self, rpc: Rpc) -> None:
        """Let a stream that needs no thread stay open in silence, and not delay a shutdown."""
        self._parked.add(rpc)
        if self._open.pop(rpc, None) is None:
            self._parked.discard(rpc)

    @contextlib.contextmanager
    def call(self, rpc: Rpc) -> Iterator[None]:
        """One call on the stream. An error in it aborts the stream with the error's status."""
        started = time.monotonic()
        rpc.in_call, rpc.waiting_since = True, None
        rpc.calls_begun += 1
        with self._lock:
            self._calls += 1
            admitted = self._calls <= self._limits.calls
        outcome: Exception | None = Cancelled("the caller left")
        try:
            # A call whose first message was still arriving counts as in flight.
            if self.draining and not (rpc.calls_begun == 1 and self._open.get(rpc)):
                raise Unavailable("the server is shutting down")
            if not admitted:
                raise _overloaded(self._limits.calls, "calls in progress")
            yield
            outcome = None
        except grpc.RpcError:
            pass  # Reading from a stream that its caller cancelled.
        except Exception as error:
            outcome = error
        finally:
            with self._lock:
                self._calls -= 1
            rpc.held.clear()
            rpc.in_call, rpc.waiting_since = False, time.monotonic()
            code, details = self._report(rpc.method, rpc, outcome, rpc.waiting_since - started)
            if outcome:
                # The frames hold the call's tensors, in cycles that could wait long for collection.
                traceback.clear_frames(outcome.__traceback__)
                outcome = None
        if code is not grpc.StatusCode.OK:
            self._abort(rpc.context, code, details)

    def sweep(self) -> None:
        now = time.monotonic()
        for rpc in self._open.copy():
            patience = self._limits.stall_seconds
            if self.draining and not rpc.in_call and rpc.long_lived:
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
                self._report(rpc.method, None, error, 0)
                # The public `cancel` takes no status, and `abort` works only on the reading thread.
                call = rpc.context._rpc_event.call  # type: ignore[attr-defined]
                call.cancel(error.code.value[0], str(error))

    def drain(self, grace: float) -> None:
        """Refuse new calls and wait for the rest. Those still running after `grace` are stopped."""
        self.draining = True
        deadline = time.monotonic() + grace
        while self._calls or self._open:
            if time.monotonic() > deadline:
                for rpc in self._open.copy():
                    rpc.context.cancel()
                    self._closed(rpc)
            time.sleep(0.01)

    def _closed(self, rpc: Rpc) -> None:
        self._open.pop(rpc, None)
        self._parked.discard(rpc)
        rpc.closed = True
        rpc.cancel.cancel()

    def _report(
        self, method: str, rpc: Rpc | None, error: Exception | None, seconds: float
    ) -> tuple[grpc.StatusCode, str]:
        if error is None:
            code, details, level = grpc.StatusCode.OK, "", logging.DEBUG
        elif isinstance(error, Error):
            code, details, level = error.code, str(error), logging.INFO
        else:
            code, details, level = grpc.StatusCode.INTERNAL, "see the server's log", logging.ERROR
        if self._metrics:
            traffic = (rpc.received, rpc.sent) if rpc else (0, 0)
            self._metrics.record(method, code.name, seconds, *traffic)
        if rpc:
            rpc.received = rpc.sent = 0
        if _log.isEnabledFor(level):
            fields = {"method": method, "code": code.name, "seconds": round(seconds, 6)}
            fields |= {"owner": rpc and rpc.owner, "details": details}
            fault = error if level == logging.ERROR else None
            _log.log(level, "call", extra={"fields": fields}, exc_info=fault)
        return code, details

    @staticmethod
    def _abort(context: grpc.ServicerContext, code: grpc.StatusCode, details: str) -> NoReturn:
        details = details.encode()[:_DETAILS_BYTES].decode(errors="ignore")
        if any(name in _PROXY_HEADERS for name, _ in context.invocation_metadata()):
            # If the caller's side is still open, HAProxy resets the stream, and the reset takes the
            # place of the status. Headers get through, unless the reply has already begun.
            with contextlib.suppress(ValueError, grpc.RpcError):
                refusal = f"{code.name} {details}".encode()
                context.send_initial_metadata(((wire.REFUSAL_HEADER, refusal),))
        context.abort(code, details)


def _overloaded(limit: int, what: str) -> ResourceExhausted:
    return ResourceExhausted(f"the server has its limit of {limit} {what}; try again shortly")
