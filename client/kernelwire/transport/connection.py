"""What a call needs of a way to the server, be it a gRPC stream or a local socket."""

from collections.abc import Iterable
from typing import Protocol

from kernelwire import wire
from kernelwire.v1.kernels_pb2 import ExchangeResponse


class Connection(Protocol):
    """Carries `Exchange`'s messages for one call at a time, and raises only `kw.Error`s."""

    proxied: bool
    """Whether a proxy may be in the way. A call sets it from a result."""
    inline_bytes: tuple[int, int]
    """How much of one tensor, and of all, may travel in a call's first message."""

    def send(self, messages: Iterable[bytes]) -> None:
        """If the server has hung up, `receive` tells why."""

    def receive(self) -> bytes: ...

    def release(self) -> None:
        """The whole reply has been read, so another call may have it."""

    def cancel(self) -> None:
        """From any thread. It stops the call on the server, and ends the connection."""


def parse_reply(message: bytes) -> ExchangeResponse:
    response = ExchangeResponse.FromString(message)
    if response.HasField("failure"):
        raise wire.Status.of_failure(response.failure).error()
    return response
