"""The whole way of a call: on a local socket or through gRPC, and again if the server was away."""

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator
from typing import Protocol

import grpc

from kernelwire import wire
from kernelwire.errors import NotFound, Reason, ResourceExhausted, Unavailable, show_bytes
from kernelwire.inputs.arrays import Input
from kernelwire.process import threads
from kernelwire.process.retry_policy import RetryPolicy, current_interrupt, translated
from kernelwire.tracing.trace import Trace
from kernelwire.transport import prepared
from kernelwire.transport.endpoint import Endpoint
from kernelwire.transport.functions import all_sent, mark_lost, send_trace
from kernelwire.transport.rpc.stream import Stream
from kernelwire.transport.same_host.arena import Arena
from kernelwire.transport.transfer import Reply, exchange, receive, run_in_one_message
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.wire.local_socket import LocalSocket

Begun = tuple[Arena, Callable[[], Reply | None]]
"""An attempt that is under way, and what finishes it. That gives None if nothing has run."""


class Attempts:
    def __init__(
        self,
        endpoint: Endpoint,
        request: RunRequest,
        trace: Trace,
        policy: RetryPolicy,
        progress: bool,
    ) -> None:
        self._endpoint = endpoint
        self._request = request
        self._trace = trace
        self._policy = policy
        self._progress = progress
        self._shares = True
        self._begun: Begun | None = None

    def make(self, begun: Begun | None) -> Reply:
        self._begun = begun
        endpoint, policy, trace = self._endpoint, self._policy, self._trace
        try:
            return endpoint.retry(policy, self._attempt)
        except NotFound:
            endpoint.served.clear()  # The server may have started again with other files.
            raise
        except ResourceExhausted:
            tensors = [*trace.inputs, *(c for each in trace.functions for c in each.constants)]
            large = (v.array.nbytes > wire.INLINE_BYTES for v in tensors if isinstance(v, Input))
            if not (self._shares and endpoint.attachment.current and any(large)):
                raise
        # The inputs' copies in shared memory counted against the limit. Streamed, they may fit.
        self._shares, attempts = False, policy.attempts
        try:
            return endpoint.retry(policy, self._attempt)
        finally:
            policy.attempts += attempts - 1  # The refused one is over, and the others may not be.

    def _attempt(self) -> Reply:
        (arena, resume), self._begun = self._begun or (None, None), None
        try:
            if resume and (reply := resume()):
                return reply
            arena = self._endpoint.attachment.arena(self._policy) if self._shares else None
            return self._start_afresh(arena)
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # They hold segments.
            failure = translated(error) if isinstance(error, grpc.RpcError) else error
            if (
                arena
                and isinstance(failure, Unavailable)
                and failure.reason is Reason.SHARED_MEMORY_GONE
            ):
                arena.close()
                self._shares = self._policy.attempts == 1  # A new one may fail as the last did.
            raise

    def _start_afresh(self, arena: Arena | None) -> Reply:
        endpoint, policy, session_id = self._endpoint, self._policy, self._request.session
        endpoint.free_dropped()
        stream = endpoint.line(arena, policy) or endpoint.stream(session_id, policy)
        if stream is None:
            return self._attempt_alone()
        with cancelled_on_failure(stream):
            result, arrays = self._briefly(stream) or self._in_full(stream, arena)
        interrupt = current_interrupt.get()
        if isinstance(stream, LocalSocket):
            assert arena
            endpoint.sockets.give_back(arena, stream)
        elif result.proxied or (interrupt and interrupt.fired):
            stream.close()
        else:
            stream.proxied = False
            endpoint.streams.give_back(session_id, stream)
        return result, arrays

    def _briefly(self, stream: Stream | LocalSocket) -> Reply | None:
        request, trace, address = self._request, self._trace, self._endpoint.address
        if stream.proxied or request.keep or request.release or self._progress:
            return None
        small = all_sent(trace, address) and prepared.split(
            trace, request.session, request.incarnation
        )
        if not small:
            return None
        timeout = self._policy.remaining()
        stream.send((prepared.encode(*small, request.request_id, request.settled, timeout),))
        try:
            return prepared.finish(small[0], receive(stream))
        except wire.FunctionMissing:
            mark_lost(trace, address)
            return None

    def _in_full(self, stream: Stream | LocalSocket, arena: Arena | None) -> Reply:
        send = functools.partial(exchange, stream, arena, self._policy, self._progress)
        return send_trace(send, self._request, self._trace, self._endpoint.address)

    def _attempt_alone(self) -> Reply:
        """In one message if that will do, and else on a channel and threads of its own."""
        endpoint, policy, request = self._endpoint, self._policy, self._request
        metadata = endpoint.metadata(request.session)
        run = endpoint.stubs.run
        send = functools.partial(run, metadata=metadata, timeout=policy.remaining())
        in_one_message = functools.partial(run_in_one_message, send)
        if reply := send_trace(in_one_message, request, self._trace, endpoint.address):
            return reply
        if not threads.can_start():
            raise ResourceExhausted(
                f"once Python is exiting, a call can carry {show_bytes(wire.MESSAGE_BYTES)} each "
                "way; make this one earlier"
            )
        with endpoint.open_channel() as channel:
            stream = Stream(channel, metadata, policy.deadline)
            return self._in_full(stream, None)


class Cancellable(Protocol):
    def cancel(self) -> None: ...


@contextlib.contextmanager
def cancelled_on_failure(stream: Cancellable) -> Iterator[None]:
    """An interrupt cancels it too."""
    interrupt = current_interrupt.get()
    try:
        if interrupt:
            interrupt.aim_at(stream.cancel)
        yield
    except BaseException:
        stream.cancel()
        raise
    finally:
        if interrupt:
            interrupt.aim_at(None)
