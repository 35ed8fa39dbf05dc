"""A `Connection` for a finalizer or an exiting process, which can't count on other threads."""

from collections.abc import Callable, Iterable
from typing import Any

import grpc

from kernelwire import wire
from kernelwire.errors import Error, Reason, ResourceExhausted, show_bytes
from kernelwire.process import threads
from kernelwire.process.retry_policy import RetryPolicy
from kernelwire.transport.rpc.calls import unary
from kernelwire.transport.rpc.stream import Stream
from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse


class Threadless:
    """It calls `Kernels.Run`. If one message won't do, it tries a stream on its own channel."""

    proxied = True
    inline_bytes = (wire.MESSAGE_BYTES - wire.PACKET_BYTES,) * 2

    def __init__(
        self, run: Any, open_channel: Callable[[], grpc.Channel], metadata: Any, policy: RetryPolicy
    ) -> None:
        self._run = run
        self._open_channel = open_channel
        self._metadata = metadata
        self._policy = policy
        self._unsent: list[Iterable[bytes]] = []
        self._opened: tuple[grpc.Channel, Stream] | None = None

    def send(self, messages: Iterable[bytes]) -> None:
        self._unsent.append(messages)

    def receive(self) -> bytes:
        if not self._opened and len(self._unsent) == 1 and (reply := self._in_one_message()):
            return reply
        _, stream = self._opened = self._opened or self._open()
        while self._unsent:
            stream.send(self._unsent.pop(0))
        return stream.receive()

    def release(self) -> None:
        if self._opened:
            self._opened[0].close()

    cancel = release

    def _in_one_message(self) -> bytes | None:
        """None if the reply would be too large, and so nothing has run."""
        (message,) = self._unsent.pop()
        request = ExchangeRequest.FromString(message).run
        request.raw = True
        try:
            result = unary(self._run, request, self._metadata, self._policy.remaining())
        except Error as error:
            if error.reason is Reason.FUNCTION_MISSING:
                return ExchangeResponse(missing={}).SerializeToString()
            if error.reason is not Reason.REPLY_TOO_LARGE:
                raise
            self.send((message,))
            return None
        return ExchangeResponse(result=result).SerializeToString()

    def _open(self) -> tuple[grpc.Channel, Stream]:
        if not threads.can_start():
            raise ResourceExhausted(
                f"once Python is exiting, a call can carry {show_bytes(wire.MESSAGE_BYTES)} each "
                "way; make this one earlier"
            )
        channel = self._open_channel()
        return channel, Stream(channel, self._metadata, self._policy.deadline)
