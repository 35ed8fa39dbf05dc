"""A client's tie to one session: its calls, and the lifetime of their results."""

import contextlib
import functools
import secrets
from collections.abc import Sequence
from typing import Any

from kernelwire.api.results import Results
from kernelwire.dtypes import Array
from kernelwire.errors import (
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    Unavailable,
    show_name,
)
from kernelwire.inputs.arguments import optional_integer, text
from kernelwire.process import finalizers, threads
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
            finalizers.when_dropped(self, functools.partial(link.release_result, name))

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_named:
            raise FailedPrecondition(
                "a result without a name goes with its handle, so it can't be pickled; "
                "store it with s.put(result, name), and pass s[name]"
            )
        return Resident, (self.link, self.name)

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
    def __init__(self, endpoint: Endpoint, info: SessionInfo) -> None:
        super().__init__(endpoint, info.id, info.incarnation)
        self.info = info
        self.fields: dict[str, Any] = {"session": info.id, "incarnation": info.incarnation}
        """Those by which a request names the session."""
        self._results = Results(endpoint, self.session)

    def __reduce__(self) -> tuple[Any, ...]:
        return Link, (self.endpoint, self.info)

    def describe(self, policy: RetryPolicy | None = None, **which: Any) -> list[TensorInfo]:
        request = DescribeRequest(**which, **self.fields)
        return list(self.endpoint.call("Sessions/Describe", request, self.info.id, policy).tensors)

    def reset(self, functions: Sequence[str]) -> None:
        request = ResetRequest(functions=functions, **self.fields)
        self.endpoint.call("Sessions/Reset", request, self.info.id)

    def follow_stream(self, name: str, start: int | None) -> FollowStream:
        name, start = text("name", name), optional_integer("start", start)
        return FollowStream(
            self.endpoint, FollowRequest(name=name, start=start, raw=True, **self.fields)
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
        if not self._results.origin.is_here:
            self._results = Results(self.endpoint, self.session)
        fields = {"keep": names, "holder": self._results.holder if names else ""}
        call = self.call(trace, (), progress, fields)
        self._results.names.update(names)
        self.endpoint.remote_finalizers.start()
        try:
            call.run()
        except BaseException:
            for name in names:
                self.release(name)
            raise
        residents = [Resident(self, info.name, info) for info in call.result.kept]
        if threads.alone():
            self.endpoint.remote_finalizers.soon(self.flush)
        else:
            self._results.tend_hold(self.flush)
        return residents

    def release_result(self, name: str) -> None:
        """Only the process that made a result frees it."""
        if self._results.origin.is_here and name in self._results.names:
            self.release(name)

    def release(self, name: str) -> None:
        self._results.names.discard(name)
        super().release(name)
        self.endpoint.remote_finalizers.soon(self.flush)

    def flush(self) -> None:
        """Release what no call has taken along."""
        if self._results.origin.is_here:
            self._results.tend_hold(self.flush)
        try:
            while self.released:
                Call(self, NO_STEPS).run()
        except Error as error:
            # The failed call has asked for another flush, which is no use if the session is gone.
            if not isinstance(error, _TEMPORARY):
                self.released.clear()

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
