"""A client's tie to one session: its calls, and the lifetime of their results."""

import contextlib
import functools
import secrets
import threading
from collections.abc import Sequence
from typing import Any

from grpc import StatusCode

from kernelwire.dtypes import Array
from kernelwire.errors import (
    DeadlineExceeded,
    Error,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    Unavailable,
    show_name,
)
from kernelwire.inputs.arguments import optional_integer, text
from kernelwire.process import finalizers, forking, threads
from kernelwire.process.remote_finalizers import RemoteFinalizers
from kernelwire.process.retry_policy import RetryPolicy, timeout
from kernelwire.tracing.program import recording
from kernelwire.tracing.trace import Trace
from kernelwire.transport import shortcut
from kernelwire.transport.call import NO_STEPS, Call
from kernelwire.transport.endpoint import Endpoint
from kernelwire.transport.follow_stream import FollowStream
from kernelwire.transport.target import Target
from kernelwire.v1.sessions_pb2 import (
    DescribeRequest,
    FollowRequest,
    HoldRequest,
    ResetRequest,
    SessionInfo,
)
from kernelwire.v1.tensor_pb2 import TensorInfo

_GLANCE_SECONDS = 0.5
_TEMPORARY = Unavailable, DeadlineExceeded, ResourceExhausted


class Resident:
    """A tensor on the server. Dropping the last reference to a result frees it there."""

    def __init__(self, link: "Link", name: str, info: TensorInfo | None = None) -> None:
        self.link = link
        self.name = name
        self.is_named = info is None
        self._info = info
        if info:
            finalizers.when_dropped(self, functools.partial(link.release, name))

    def describe(self) -> TensorInfo:
        """A named tensor can change, so it is looked up each time."""
        return self._info or self.link.describe(name=self.name)[0]

    def glance(self) -> TensorInfo | None:
        """As `describe`, but with one short attempt. None if that fails."""
        with contextlib.suppress(Exception), timeout(_GLANCE_SECONDS):
            return (
                self._info
                or self.link.describe(RetryPolicy(None, retries=False), name=self.name)[0]
            )
        return None


class Link(Target):
    def __init__(
        self, endpoint: Endpoint, remote_finalizers: RemoteFinalizers, info: SessionInfo
    ) -> None:
        super().__init__(endpoint, info.id, info.incarnation)
        self.info = info
        self.address: dict[str, Any] = {"session": info.id, "incarnation": info.incarnation}
        self._remote_finalizers = remote_finalizers
        self._holder = secrets.token_hex(12)
        self._hold: Any = None
        self._holding = threading.Lock()
        self._results: set[str] = set()

    def beside(self, info: SessionInfo) -> "Link":
        """The same client's tie to another session."""
        return Link(self.endpoint, self._remote_finalizers, info)

    def describe(self, policy: RetryPolicy | None = None, **which: Any) -> list[TensorInfo]:
        request, endpoint = DescribeRequest(**which, **self.address), self.endpoint
        method = endpoint.stubs.sessions.Describe
        return list(endpoint.call(method, request, self.info.id, policy).tensors)

    def reset(self, functions: Sequence[str]) -> None:
        request, endpoint = ResetRequest(functions=functions, **self.address), self.endpoint
        endpoint.call(endpoint.stubs.sessions.Reset, request, self.info.id)

    def follow_stream(self, name: str, start: int | None) -> FollowStream:
        name, start = text("name", name), optional_integer("start", start)
        return FollowStream(
            self.endpoint, FollowRequest(name=name, start=start, raw=True, **self.address)
        )

    def call(
        self,
        trace: Trace,
        arrays: Sequence[Array] = (),
        progress: bool = False,
        fields: dict[str, Any] | None = None,
    ) -> Call:
        for resident in trace.residents:
            self._check_same_session(resident.link)
        if trace.writes and recording():
            raise InvalidArgument(
                "a session was written to inside a traced function, where the write would not be "
                "part of the program; use p.put, p.copy_index or p.extend"
            )
        return Call(self, trace, arrays, progress, fields)

    def run(self, trace: Trace, arrays: Sequence[Array]) -> list[Array]:
        if arrays and not recording():
            return shortcut.run(self, trace, arrays)
        return self.call(trace, arrays).run()

    @threads.shielded
    def keep(self, trace: Trace, progress: bool = False) -> list[Resident]:
        """Run it, and leave its outputs on the server."""
        names = [f"~{secrets.token_hex(12)}" for _ in trace.program.outputs]
        fields = {"keep": names, "holder": self._holder if names else ""}
        call = self.call(trace, (), progress, fields)
        self._results.update(names)
        self._remote_finalizers.start()
        try:
            call.run()
        except BaseException:
            for name in names:
                self.release(name)
            raise
        residents = [Resident(self, info.name, info) for info in call.result.kept]
        if threads.alone():
            self._remote_finalizers.soon(self.flush)
        else:
            self._tend_hold()
        return residents

    def release(self, name: str) -> None:
        self._results.discard(name)
        super().release(name)
        self._remote_finalizers.soon(self.flush)

    def flush(self) -> None:
        """Release what no call has taken along."""
        self._tend_hold()
        try:
            while self.released:
                Call(self, NO_STEPS).run()
        except Error as error:
            # The failed call has asked for another flush, which is no use if the session is gone.
            if not isinstance(error, _TEMPORARY):
                self.released.clear()

    def _tend_hold(self) -> None:
        """Keep a stream open while there are results, so that the server notices if we die."""
        hold = self._hold
        if hold is not None and not hold.done() and self._results:
            return
        with forking.InFlight(), self._holding:
            hold = self._hold
            if hold is not None and not hold.done():
                if not self._results:
                    hold.cancel()
            elif self._results and (hold is None or hold.code() != StatusCode.NOT_FOUND):
                self._open_hold()

    def _open_hold(self) -> None:
        if threads.can_start() and not self.endpoint.closed:
            request = HoldRequest(holder=self._holder, **self.address)
            metadata = self.endpoint.metadata(self.info.id)
            self._hold = hold = self.endpoint.stubs.sessions.Hold(
                request, metadata=metadata, wait_for_ready=True
            )
            hold.add_done_callback(lambda _: self._remote_finalizers.soon(self.flush))
            forking.note_stream(self.endpoint.stubs.channel, hold)

    def _check_same_session(self, other: "Link") -> None:
        if other.info.id != self.info.id:
            raise InvalidArgument(
                f"the call is on session {show_name(self.info.id)} and uses a tensor of session "
                f"{show_name(other.info.id)}; fetch it with numpy() first"
            )
        if other.info.incarnation != self.info.incarnation:
            raise NotFound(
                f"session {show_name(self.info.id)} was made again, and the call uses the old one"
            )
