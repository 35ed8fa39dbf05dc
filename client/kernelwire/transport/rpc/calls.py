"""Makes gRPC calls so that a fork can wait for them, and turns their errors into ours."""

import copyreg
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import grpc
from google.protobuf.message_factory import GetMessageClass

from kernelwire import wire
from kernelwire.errors import Error, Unavailable
from kernelwire.process import forking
from kernelwire.v1 import kernels_pb2, server_pb2, sessions_pb2, tables_pb2

Metadata: TypeAlias = tuple[tuple[str, str], ...]

_METHODS = {
    f"{service.name}/{method.name}": method
    for module in (kernels_pb2, server_pb2, sessions_pb2, tables_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
_TRANSPORT_CODES = (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN)

# gRPC deep-copies the headers of a unary call that failed. The default way to copy one imports a
# module, which fails once Python is exiting, and that ImportError would hide the call's error.
if _header_type := getattr(sys.modules.get("grpc._cython.cygrpc"), "_Metadatum", None):
    copyreg.pickle(_header_type, lambda header: (type(header), tuple(header)))


class Stubs(dict[str, Any]):
    """A channel's methods of one request and one reply, by names such as "Sessions/Create"."""

    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel

    def __missing__(self, name: str) -> Any:
        method = _METHODS[name]
        request, response = map(GetMessageClass, (method.input_type, method.output_type))
        path = f"/kernelwire.v1.{name}"
        stub = self.channel.unary_unary(path, request.SerializeToString, response.FromString)
        return self.setdefault(name, stub)


def unary(method: Callable[..., Any], request: Any, metadata: Any, timeout: float | None) -> Any:
    try:
        with forking.InFlight():
            return method(request, metadata=metadata, timeout=timeout)
    except grpc.RpcError as failure:
        raise _translated(failure) from None


class StreamingCall:
    """A call of a method such as "Sessions/Dump", with encoded messages both ways."""

    def __init__(
        self,
        channel: grpc.Channel,
        method: str,
        requests: Iterator[bytes],
        metadata: Any,
        timeout: float | None,
    ) -> None:
        start: Any = channel.stream_stream(f"/kernelwire.v1.{method}")
        with forking.InFlight():
            self.rpc = start(requests, metadata=metadata, timeout=timeout)
            forking.note_stream(channel, self.rpc)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._next, None)

    def receive(self) -> bytes:
        if (message := self._next()) is None:
            raise Unavailable("the server closed the stream")
        return message

    def cancel(self) -> None:
        self.rpc.cancel()

    def _next(self) -> bytes | None:
        try:
            return next(self.rpc, None)
        except grpc.RpcError as failure:
            # gRPC keeps the error, whose frames would keep the call's arrays.
            raise _translated(failure.with_traceback(None)) from None


def _translated(failure: grpc.RpcError) -> Error:
    status = wire.Status.of_rpc(failure)
    # A server that stops, or a proxy that restarts, cuts its streams in these ways too. These
    # errors are gRPC's own, and only their text tells them from a fault in the server.
    reset = "RST_STREAM" in status.details or "Stream removed" in status.details
    if (reset and status.code in _TRANSPORT_CODES) or status.code == grpc.StatusCode.CANCELLED:
        status = status._replace(code=grpc.StatusCode.UNAVAILABLE)
    return status.error()
