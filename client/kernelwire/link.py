"""A client's tie to one session: request ids, and the lifetime of its results."""

import collections
import contextlib
import secrets
import threading
import weakref
from typing import Any

from grpc import StatusCode

from kernelwire.connection import Connection
from kernelwire.dtypes import Array
from kernelwire.errors import (
    DeadlineExceeded,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    Unavailable,
    show_name,
)
from kernelwire.janitor import Janitor
from kernelwire.tracing import Trace
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.sessions_pb2 import DescribeRequest, HoldRequest, SessionInfo
from kernelwire.v1.tensor_pb2 import TensorInfo


class Resident:
    """A tensor on the server. Dropping the last reference to a result frees it there."""

    def __init__(self, link: "Link", name: str, info: TensorInfo | None = None) -> None:
        self.link = link
        self.name = name
        self._info = info
        if info:
            weakref.finalize(self, link.release, name).atexit = False

    def describe(self) -> TensorInfo:
        """A named tensor can change, so it is looked up each time."""
        return self._info or self.link.describe(self.name)[0]


class Link:
    def __init__(self, connection: Connection, janitor: Janitor, info: SessionInfo) -> None:
        self.connection = connection
        self.info = info
        self.address: dict[str, Any] = {"session": info.id, "incarnation": info.incarnation}
        self._janitor = janitor
        self._holder = secrets.token_hex(12)
        self._hold: Any = None
        self._holding = threading.Lock()
        self._results: set[str] = set()
        self._released: collections.deque[str] = collections.deque()
        self._settled: collections.deque[str] = collections.deque()

    def describe(self, name: str | None = None) -> list[TensorInfo]:
        request = DescribeRequest(name=name, **self.address)
        return list(
            self.connection.call(self.connection.sessions.Describe, request, self.info.id).tensors
        )

    def run(
        self, trace: Trace, keep: bool = False, progress: bool = False
    ) -> list[Array] | list[Resident]:
        for resident in trace.residents:
            self._check_same_session(resident.link)
        request = RunRequest(program=trace.program, **self.address)
        if trace.writes:
            request.request_id = secrets.token_hex(12)
            request.settled.extend(_drain(self._settled))
        if keep and trace.program.outputs:
            request.holder = self._holder
            request.keep.extend(f"~{secrets.token_hex(12)}" for _ in trace.program.outputs)
            self._results.update(request.keep)
            self._janitor.start()
        released = _drain(self._released)
        request.release.extend(released)

        patience = self.connection.patience()
        try:
            result, arrays = self.connection.run(request, trace.inputs, patience, progress)
        except BaseException:
            for name in [*released, *request.keep]:
                self.release(name)
            raise
        # After a retry, the first attempt may still be on its way, so the server must remember.
        if trace.writes and patience.attempts == 1:
            self._settled.append(request.request_id)
        if not keep:
            return arrays
        self._tend_hold()
        return [Resident(self, info.name, info) for info in result.kept]

    def release(self, name: str) -> None:
        """Runs wherever the last reference is dropped, so it takes no lock."""
        self._results.discard(name)
        self._released.append(name)
        self._janitor.soon(self.flush)

    def flush(self) -> None:
        """Release what no call has taken along."""
        if released := _drain(self._released):
            request = RunRequest(release=released, **self.address)
            try:
                self.connection.run(request, (), self.connection.patience())
            except (Unavailable, DeadlineExceeded, ResourceExhausted):
                self._released.extend(released)
                raise
        self._tend_hold()

    def _tend_hold(self) -> None:
        """Keep a stream open while there are results, so that the server notices if we die."""
        with self._holding:
            hold = self._hold
            if hold is not None and not hold.done():
                if not self._results:
                    hold.cancel()
            elif self._results and (hold is None or hold.code() != StatusCode.NOT_FOUND):
                request = HoldRequest(holder=self._holder, **self.address)
                metadata = self.connection.metadata(self.info.id)
                self._hold = self.connection.sessions.Hold(
                    request, metadata=metadata, wait_for_ready=True
                )
                self._hold.add_done_callback(lambda _: self._janitor.soon(self.flush))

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


def _drain(items: collections.deque[str]) -> list[str]:
    drained = []
    while items:
        with contextlib.suppress(IndexError):  # Another thread is draining too.
            drained.append(items.popleft())
    return drained
