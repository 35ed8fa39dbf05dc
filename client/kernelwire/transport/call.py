"""One run of a program on a server, through all its attempts."""

import collections
import contextlib
import functools
import os
import traceback
from collections.abc import Iterator

import grpc

from kernelwire import wire
from kernelwire.errors import ResourceExhausted, Unavailable, show_bytes
from kernelwire.inputs.arrays import Input
from kernelwire.process import finalizers, threads
from kernelwire.process.patience import Patience, current_interrupt
from kernelwire.tracing.trace import Trace
from kernelwire.transport.arena import Arena
from kernelwire.transport.connection import Connection
from kernelwire.transport.functions import all_sent, by_name, mark_lost, send_trace
from kernelwire.transport.line import Line
from kernelwire.transport.stream import Stream
from kernelwire.transport.transfer import Reply, Transfer, exchange, run_in_one_message
from kernelwire.v1.program_pb2 import RunRequest

# So many names, and as many ids, fit in a message that is too small for the server to charge.
BATCH = 256


class Call:
    """`finish` can do it all. `begin` and `end_at_once` are a short cut for a call on a line.

    Those two take no lock and never wait, so a Ctrl-C may interrupt them and an event loop may run
    them. Whatever they can't do is left to `finish`.
    """

    def __init__(
        self,
        connection: Connection,
        request: RunRequest,
        trace: Trace,
        settled: collections.deque[str] | None = None,
        patience: Patience | None = None,
        progress: bool = False,
    ) -> None:
        """With `settled`, the ids that the server may forget, it gets an id of its own."""
        self.patience = patience or connection.patience()
        self._connection = connection
        self._request = request
        self._trace = trace
        self._settled = settled
        self._progress = progress
        self._shares = True
        self._begun: tuple[Arena, Line, Transfer] | None = None
        if settled is not None:
            request.request_id = os.urandom(12).hex()
            request.settled.extend(batch_of(settled))

    def run(self) -> Reply:
        try:
            # Only `finish` heeds an interrupt.
            if current_interrupt.get() is None and (line := self.begin()):
                line.wait()
                if reply := self.end_at_once():
                    return reply
            return self.finish()
        except BaseException:
            self.abandon()
            raise

    def begin(self) -> Line | None:
        """Send it, if that needs no wait. Then wait until the line is readable, or for less."""
        connection = self._connection
        arena = connection.attachment.current
        if arena is None or connection.closed or finalizers.due() or threads.alone():
            return None
        if not all_sent(self._trace, connection.address):
            return None
        if (line := connection.lines.take(arena)) is None:
            return None
        line.deadline = self.patience.backstop()
        transfer = Transfer(line, arena, self.patience)
        header = transfer.header_at_once(by_name(self._request, self._trace), self._trace.inputs)
        if header is None:
            connection.lines.give_back(arena, line)
            return None
        self._begun = arena, line, transfer
        line.send((header,))
        return line

    def end_at_once(self) -> Reply | None:
        assert self._begun
        arena, line, transfer = self._begun
        if reply := transfer.finish_at_once(line):
            self._begun = None
            self._connection.lines.give_back(arena, line)
            if self._settled is not None:
                self._settled.append(self._request.request_id)
        return reply

    @threads.shielded
    def finish(self) -> Reply:
        reply = self._persist()
        # After a retry, the first attempt may still be on its way, so the server must remember.
        if self._settled is not None and self.patience.attempts == 1:
            self._settled.append(self._request.request_id)
        return reply

    def abandon(self) -> None:
        """After any exception."""
        begun, self._begun = self._begun, None
        if begun:
            begun[1].cancel()
        if self._settled is not None:
            self._settled.extend(self._request.settled)

    def _persist(self) -> Reply:
        connection, patience, trace = self._connection, self.patience, self._trace
        try:
            return connection.persist(patience, self._attempt)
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
        arena = self._begun and self._begun[0]
        try:
            if reply := self._resume():
                return reply
            arena = self._connection.attachment.arena(self.patience) if self._shares else None
            return self._start_afresh(arena)
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # They hold segments.
            gone = isinstance(error, Unavailable | grpc.RpcError) and wire.ARENA_GONE in str(error)
            if arena and gone:
                arena.close()
                self._shares = self.patience.attempts == 1  # A new one may fail as the last did.
            raise

    def _resume(self) -> Reply | None:
        """What `begin` sent. None if nothing has run, and the whole way may do better."""
        begun, self._begun = self._begun, None
        if begun is None:
            return None
        arena, line, transfer = begun
        try:
            with _cancelled_on_failure(line):
                reply = transfer.finish()
        except wire.FunctionMissing:
            mark_lost(self._trace, self._connection.address)
        except ResourceExhausted:
            if not transfer.had_spares:
                raise
        else:
            self._connection.lines.give_back(arena, line)
            return reply
        return None

    def _start_afresh(self, arena: Arena | None) -> Reply:
        connection, patience, session_id = self._connection, self.patience, self._request.session
        connection.free_dropped()
        stream = connection.line(arena, patience) or connection.stream(session_id, patience)
        if stream is None:
            return self._attempt_alone()
        with _cancelled_on_failure(stream):
            send = functools.partial(exchange, stream, arena, patience, self._progress)
            result, arrays = send_trace(send, self._request, self._trace, connection.address)
        interrupt = current_interrupt.get()
        if isinstance(stream, Line):
            assert arena
            connection.lines.give_back(arena, stream)
        elif result.proxied or (interrupt and interrupt.fired):
            stream.close()
        else:
            connection.streams.give_back(session_id, stream)
        return result, arrays

    def _attempt_alone(self) -> Reply:
        """In one message if that will do, and else on a channel and threads of its own."""
        connection, patience, request = self._connection, self.patience, self._request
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
            streamed = functools.partial(exchange, stream, None, patience, False)
            return send_trace(streamed, request, self._trace, connection.address)


@contextlib.contextmanager
def _cancelled_on_failure(stream: Stream | Line) -> Iterator[None]:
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


def batch_of(items: collections.deque[str]) -> list[str]:
    batch: list[str] = []
    try:
        while items and len(batch) < BATCH:
            batch.append(items.popleft())
    except IndexError:  # Another thread took the last.
        pass
    return batch
