"""One run of a program on a server: directly on a local socket if it can, or the whole way."""

import collections
import os
from collections.abc import Sequence
from typing import Any

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import ResourceExhausted
from kernelwire.process import finalizers, threads
from kernelwire.process.retry_policy import RetryPolicy, current_interrupt
from kernelwire.tracing.profile import StepTime
from kernelwire.tracing.trace import Trace
from kernelwire.transport import prepared
from kernelwire.transport.attempts import Attempts, cancelled_on_failure
from kernelwire.transport.endpoint import Endpoint
from kernelwire.transport.functions import all_sent, by_name, mark_lost
from kernelwire.transport.same_host.arena import Arena
from kernelwire.transport.transfer import Reply, Transfer, checked, receive
from kernelwire.v1.kernels_pb2 import ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.wire.local_socket import LocalSocket, SocketClosed

# So many names, and as many ids, fit in a message that is too small for the server to charge.
BATCH = 256


class Call:
    """`begin` and `end_at_once` are the short cut, and `finish` does whatever they leave.

    Those two take no lock and never wait, so a Ctrl-C may interrupt them and an event loop may run
    them. After any exception, call `abandon`.
    """

    _request_id = ""
    _settling: Sequence[str] = ()
    # What `begin` sent, and how far the reply has come.
    _arena: Arena | None = None
    _begun: tuple[LocalSocket, prepared.Form | Transfer] | None = None
    _response: ExchangeResponse | None = None
    _had_cached = False
    awaits_more = False
    """`end_at_once` found only a part of the reply."""

    def __init__(
        self,
        endpoint: Endpoint,
        trace: Trace,
        session: tuple[str, int] = ("", 0),
        settled: collections.deque[str] | None = None,
        policy: RetryPolicy | None = None,
    ) -> None:
        """A write comes with `settled`: the ids in its session that the server may forget."""
        self.policy = policy or endpoint.retry_policy()
        self._endpoint = endpoint
        self._trace = trace
        self._session = session
        self._settled = settled
        if settled is not None:
            self._request_id, self._settling = os.urandom(12).hex(), batch_of(settled)

    def run(self) -> list[Array]:
        try:
            # Only `finish` heeds an interrupt.
            if current_interrupt.get() is None and (line := self.begin()):
                line.wait()
                while (arrays := self.end_at_once()) is None and self.awaits_more:
                    line.wait()
                if arrays is not None:
                    return arrays
            return self.finish()[1]
        except BaseException:
            self.abandon()
            raise

    def begin(self) -> LocalSocket | None:
        """Send it, if that needs no wait. The reply comes on this local socket."""
        endpoint, trace = self._endpoint, self._trace
        arena = endpoint.attachment.current
        if arena is None or endpoint.closed or finalizers.due() or threads.alone():
            return None
        if trace.profile or not all_sent(trace, endpoint.address):
            return None
        if not (line := endpoint.sockets.take(arena)):
            return None
        self._had_cached = bool(arena.cache)
        way: prepared.Form | Transfer
        message: bytes | None
        if small := prepared.split(trace, *self._session):
            way, timeout = small[0], self.policy.remaining()
            message = prepared.encode(*small, self._request_id, self._settling, timeout)
        else:
            way = Transfer(line, arena, self.policy)
            if not (message := way.header_at_once(by_name(self._request(), trace), trace.inputs)):
                endpoint.sockets.give_back(arena, line)
                return None
        self._arena, self._begun = arena, (line, way)
        line.deadline = self.policy.backstop()
        line.send((message,))
        return line

    def end_at_once(self) -> list[Array] | None:
        """The outputs, if all of a good reply is here."""
        assert self._arena and self._begun
        line, way = self._begun
        try:
            message = line.read()
        except SocketClosed:
            self.awaits_more = False
            return None
        self.awaits_more = message is None
        if message is None:
            return None
        self._response = response = ExchangeResponse.FromString(message)
        arrays = None
        if response.HasField("brief"):
            arrays = prepared.arrays_of(response.brief)
        elif isinstance(way, Transfer) and response.HasField("result"):
            arrays = way.finish_at_once(response.result)
        if arrays is not None:
            self._begun = None
            self._endpoint.sockets.give_back(self._arena, line)
            self._settle()
        return arrays

    @threads.shielded
    def finish(self, progress: bool = False, **fields: Any) -> Reply:
        """`progress` and more `fields` of the request are for a call that has not begun."""
        attempts = Attempts(
            self._endpoint, self._request(**fields), self._trace, self.policy, progress
        )
        reply = attempts.make((self._arena, self._resume) if self._arena else None)
        if profile := self._trace.profile:
            profile.steps = [StepTime(each.step, each.seconds) for each in reply[0].profile]
        # After a retry, the first attempt may still be on its way, so the server must remember.
        if self.policy.attempts == 1:
            self._settle()
        return reply

    def abandon(self) -> None:
        begun, self._begun = self._begun, None
        if begun:
            begun[0].cancel()
        if self._settled is not None:
            self._settled.extend(self._settling)

    def _request(self, **fields: Any) -> RunRequest:
        if self._request_id:
            fields.update(request_id=self._request_id, settled=self._settling)
        if self._trace.profile:
            fields.update(profile=True)
        return RunRequest(session=self._session[0], incarnation=self._session[1], **fields)

    def _resume(self) -> Reply | None:
        """The rest of what `begin` sent. None if nothing has run, and the whole way may do."""
        begun, self._begun = self._begun, None
        if not (self._arena and begun):
            return None
        (line, way), reply = begun, None
        try:
            with cancelled_on_failure(line):
                response = checked(self._response) if self._response else receive(line)
                reply = (
                    prepared.finish(way, response)
                    if isinstance(way, prepared.Form)
                    else way.finish(response)
                )
        except wire.FunctionMissing:
            mark_lost(self._trace, self._endpoint.address)
        except ResourceExhausted:
            if not self._had_cached:
                raise
        else:
            self._endpoint.sockets.give_back(self._arena, line)
        return reply

    def _settle(self) -> None:
        if self._settled is not None:
            self._settled.append(self._request_id)


def batch_of(items: collections.deque[str]) -> list[str]:
    batch: list[str] = []
    try:
        while items and len(batch) < BATCH:
            batch.append(items.popleft())
    except IndexError:  # Another thread took the last.
        pass
    return batch
