"""The standard health service, for callers without a token.

gRPC's own would let such a caller hold a thread for ever, by starting a call and sending nothing.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from kernelwire_server.transport.rpc.placement import PLACE_HEADER, Placement

SERVICE_NAME = "grpc.health.v1.Health"

# Past these the oldest is dropped, so that a new caller is always answered.
_MOST_WAITING = 256
_MOST_WATCHERS = 10_000
_REQUEST_SECONDS = 5
_REQUEST_BYTES = 1024

_SERVING, _NOT_SERVING, _UNKNOWN = (
    bytes(HealthCheckResponse(status=status).SerializeToString())
    for status in ("SERVING", "NOT_SERVING", "SERVICE_UNKNOWN")
)

_Send = Callable[[bytes | None], None]


class Health:
    def __init__(self, services: Collection[str], placement: Placement) -> None:
        self._placement = placement
        self._services = {"", *services}
        self._reply = _SERVING
        self._lock = threading.Lock()
        self._waiting: dict[grpc.ServicerContext, float] = {}
        self._watchers: dict[grpc.ServicerContext, _Send | None] = {}

    def handler(self) -> grpc.GenericRpcHandler:
        def watch(requests: Iterator[bytes], context: grpc.ServicerContext, send: _Send) -> None:
            self._watch(requests, context, send)

        watch.experimental_non_blocking = True  # type: ignore[attr-defined]
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "Check": grpc.stream_unary_rpc_method_handler(self._check),
            "Watch": grpc.stream_stream_rpc_method_handler(watch),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    def probe(self, reply: Callable[[bool], Message]) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """For another protocol's check. `reply` is told whether the server takes calls."""

        def check(requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
            with self._waiting_for(context):
                next(requests, None)
            return reply(self._reply == _SERVING).SerializeToString()

        return grpc.stream_unary_rpc_method_handler(check)

    def stop_serving(self) -> None:
        with self._lock:
            self._reply = _NOT_SERVING
            watchers = list(filter(None, self._watchers.values()))
        # On another thread, since sending waits for a watcher that may have stopped reading.
        threading.Thread(target=lambda: [s(_NOT_SERVING) for s in watchers], daemon=True).start()

    def drop_waiting(self, seconds: float = _REQUEST_SECONDS) -> None:
        """Cancel the calls whose request has been on its way this long."""
        for context, since in self._waiting.copy().items():
            if time.monotonic() - since > seconds:
                context.cancel()

    def _check(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        with self._waiting_for(context):
            if not self._asks_for_ours(requests, context):
                context.abort(grpc.StatusCode.NOT_FOUND, "this server has no such service")
        headers: dict[str, Any] = dict(context.invocation_metadata())
        if PLACE_HEADER in headers:
            context.send_initial_metadata(self._placement.answer(headers))
        return self._reply

    def _watch(self, requests: Iterator[bytes], context: grpc.ServicerContext, send: _Send) -> None:
        with self._waiting_for(context):
            ours = self._asks_for_ours(requests, context)
            first = self._reply if ours else _UNKNOWN
            send(first)
        with self._lock:
            missed_a_change = ours and first != self._reply
            self._watchers[context] = send if ours else None
            _drop_oldest(self._watchers, _MOST_WATCHERS)

        def forget() -> None:
            with self._lock:
                self._watchers.pop(context, None)

        if not context.add_callback(forget):
            forget()
        elif missed_a_change:
            send(self._reply)

    @contextlib.contextmanager
    def _waiting_for(self, context: grpc.ServicerContext) -> Iterator[None]:
        with self._lock:
            self._waiting[context] = time.monotonic()
            _drop_oldest(self._waiting, _MOST_WAITING)
        try:
            yield
        finally:
            with self._lock:
                self._waiting.pop(context, None)

    def _asks_for_ours(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> bool:
        message = next(requests, b"")
        try:
            short = len(message) <= _REQUEST_BYTES
            return short and HealthCheckRequest.FromString(message).service in self._services
        except DecodeError:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the message is not a health check")


def _drop_oldest(calls: dict[grpc.ServicerContext, Any], most: int) -> None:
    if len(calls) > most:
        oldest = next(iter(calls))
        del calls[oldest]
        oldest.cancel()
