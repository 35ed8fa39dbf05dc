"""The whole way of a call: on a line or through gRPC, and again if the server was away."""

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator
from typing import Protocol

import grpc

from kernelwire import wire
from kernelwire.errors import NotFound, ResourceExhausted, Unavailable, show_bytes
from kernelwire.inputs.arrays import Input
from kernelwire.process import threads
from kernelwire.process.patience import Patience, current_interrupt
from kernelwire.tracing.trace import Trace
from kernelwire.transport import brief
from kernelwire.transport.arena import Arena
from kernelwire.transport.connection import Connection
from kernelwire.transport.functions import all_sent, mark_lost, send_trace
from kernelwire.transport.line import Line
from kernelwire.transport.stream import Stream
from kernelwire.transport.transfer import Reply, exchange, receive, run_in_one_message
from kernelwire.v1.program_pb2 import RunRequest

Begun = tuple[Arena, Callable[[], Reply | None]]
"""An attempt that is under way, and what finishes it. That gives None if nothing has run."""


class Attempts:
    def __init__(
        self,
        connection: Connection,
        request: RunRequest,
        trace: Trace,
        patience: Patience,
        progress: bool,
    ) -> None:
        self._connection = connection
        self._request = request
        self._trace = trace
        self._patience = patience
        self._progress = progress
        self._shares = True
        self._begun: Begun | None = None

    def make(self, begun: Begun | None) -> Reply:
        self._begun = begun
        connection, patience, trace = self._connection, self._patience, self._trace
        try:
            return connection.persist(patience, self._attempt)
        except NotFound:
            connection.served.clear()  # The server may have started again with other files.
            raise
        except ResourceExhausted:
            tensors = [*trace.inputs, *(c for each in trace.functions for c in each.constants)]
            large = (v.array.nbytes > wire.INLINE_BYTES for v in tensors if isinstance(v, Input))
            if not (self._shares and connection.attachment.current and any(large)):
                raise
        # The inputs' copies in shared memory counted against the limit. Streamed, they may fit.
        self._shares, attempts = False, patience.attempts
        try:
            return connection.persist(patience, self._attempt)
        finally:
            patience.attempts += attempts - 1  # The refused one is over, and the others may not be.

    def _attempt(self) -> Reply:
        (arena, resume), self._begun = self._begun or (None, None), None
        try:
            if resume and (reply := resume()):
                return reply
            arena = self._connection.attachment.arena(self._patience) if self._shares else None
            return self._start_afresh(arena)
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # They hold segments.
            gone = isinstance(error, Unavailable | grpc.RpcError) and wire.ARENA_GONE in str(error)
            if arena and gone:
                arena.close()
                self._shares = self._patience.attempts == 1  # A new one may fail as the last did.
            raise

    def _start_afresh(self, arena: Arena | None) -> Reply:
        connection, patience, session_id = self._connection, self._patience, self._request.session
        connection.free_dropped()
        stream = connection.line(arena, patience) or connection.stream(session_id, patience)
        if stream is None:
            return self._attempt_alone()
        with cancelled_on_failure(stream):
            result, arrays = self._briefly(stream) or self._in_full(stream, arena)
        interrupt = current_interrupt.get()
        if isinstance(stream, Line):
            assert arena
            connection.lines.give_back(arena, stream)
        elif result.proxied or (interrupt and interrupt.fired):
            stream.close()
        else:
            stream.takes_briefs |= result.takes_briefs
            connection.streams.give_back(session_id, stream)
        return result, arrays

    def _briefly(self, stream: Stream | Line) -> Reply | None:
        request, trace, address = self._request, self._trace, self._connection.address
        if not stream.takes_briefs or request.keep or request.release or self._progress:
            return None
        small = all_sent(trace, address) and brief.split(
            trace, request.session, request.incarnation
        )
        if not small:
            return None
        timeout = self._patience.remaining()
        stream.send((brief.encode(*small, request.request_id, request.settled, timeout),))
        try:
            return brief.finish(small[0], receive(stream))
        except wire.FunctionMissing:
            mark_lost(trace, address)
            return None

    def _in_full(self, stream: Stream | Line, arena: Arena | None) -> Reply:
        send = functools.partial(exchange, stream, arena, self._patience, self._progress)
        return send_trace(send, self._request, self._trace, self._connection.address)

    def _attempt_alone(self) -> Reply:
        """In one message if that will do, and else on a channel and threads of its own."""
        connection, patience, request = self._connection, self._patience, self._request
        metadata = connection.metadata(request.session)
        run = connection.stubs.run
        send = functools.partial(run, metadata=metadata, timeout=patience.remaining())
        in_one_message = functools.partial(run_in_one_message, send)
        if reply := send_trace(in_one_message, request, self._trace, connection.address):
            return reply
        if not threads.can_start():
            raise ResourceExhausted(
                f"once Python is exiting, a call can carry {show_bytes(wire.MESSAGE_BYTES)} each "
                "way; make this one earlier"
            )
        with connection.open_channel() as channel:
            stream = Stream(channel, metadata, patience.deadline)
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
