"""A client's settings and its servers. A copy, by pickle or by fork, connects afresh."""

import contextlib
import functools
import os
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from kernelwire import wire
from kernelwire.errors import DeadlineExceeded, FailedPrecondition, InvalidArgument, Unavailable
from kernelwire.inputs.arguments import text
from kernelwire.process import threads
from kernelwire.process.remote_finalizers import RemoteFinalizers
from kernelwire.process.retry_policy import RetryPolicy, check_timeout
from kernelwire.process.threads import shielded
from kernelwire.tracing.function import Recorded
from kernelwire.transport.directory import Directory
from kernelwire.transport.peer import Peer
from kernelwire.transport.rpc.calls import Metadata, unary
from kernelwire.transport.rpc.channel import TlsOption, without_files
from kernelwire.transport.same_host.arena import Arena
from kernelwire.transport.same_host.attachment import SharedMemoryOption
from kernelwire.v1.signature_pb2 import ListFunctionsRequest

T = TypeVar("T")

_CLOSE_SECONDS = 0.5

_endpoints: "weakref.WeakSet[Endpoint]" = weakref.WeakSet()


class Endpoint:
    def __init__(
        self,
        directory: Directory,
        token: str | None = None,
        tls: TlsOption = None,
        timeout: float | None = None,
        shared_memory: SharedMemoryOption = True,
        has_answered: bool = False,
    ) -> None:
        """A server that has never answered is not waited for."""
        self.directory = directory
        self.closed = False
        self.timeout = check_timeout(timeout)
        self._metadata: Metadata = ()
        if token is not None:
            token = text("token", token).strip()
            if not (token.isascii() and token.isprintable()):
                raise InvalidArgument("token must be printable ASCII")
            self._metadata = (("authorization", f"Bearer {token}"),)
        self._token, self._tls, self._shared_memory = token, tls, shared_memory
        self.served: dict[str, Recorded] = {}
        """The server's functions, as it last listed them."""
        self._has_answered = has_answered
        self._start_afresh()
        _endpoints.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        options = without_files(self._tls), self.timeout, self._shared_memory, self._has_answered
        return Endpoint, (self.directory, self._token, *options)

    def peer(self, session_id: str) -> Peer:
        """The server that has the session, as far as the directory knows."""
        address = self.directory.address_of(session_id)
        if peer := self._peers.get(address):
            return peer
        for gone in self._peers.keys() - self.directory.addresses():
            self._peers.pop(gone, None)
        peer = Peer(address, self._tls, self._metadata, self._shared_memory)
        return self._peers.setdefault(address, peer)

    def metadata(self, session_id: str) -> Metadata:
        if not session_id:
            return self._metadata
        return (*self._metadata, (wire.SESSION_HEADER, wire.session_header(session_id)))

    def retry_policy(self, retries: bool = True) -> RetryPolicy:
        return RetryPolicy(self.timeout, retries)

    @shielded
    def call(
        self, method: str, request: Any, session_id: str = "", policy: RetryPolicy | None = None
    ) -> Any:
        """A unary method, such as "Sessions/Create"."""
        policy, metadata = policy or self.retry_policy(), self.metadata(session_id)

        def attempt(peer: Peer) -> Any:
            peer.free_dropped()
            return unary(peer.stubs[method], request, metadata, policy.remaining())

        return self.retry(policy, session_id, attempt)

    def every_replica(self, method: str, request: Any) -> list[tuple[Any, Callable[[Any], Any]]]:
        """Each one's reply, and a way to call it again. A proxy's reply says how many there are."""
        policy = self.retry_policy()

        @shielded
        def call(headers: Metadata, request: Any) -> Any:
            metadata = (*self._metadata, *headers)

            def attempt(peer: Peer) -> Any:
                return unary(peer.stubs[method].with_call, request, metadata, policy.remaining())

            return self.retry(policy, "", attempt)

        def asking(*headers: tuple[str, str]) -> Callable[[Any], Any]:
            return lambda request: call(headers, request)[0]

        reply, first = call((), request)
        count = int(dict(first.initial_metadata()).get(wire.REPLICA_COUNT_HEADER, 0))
        replicas = [asking((wire.REPLICA_HEADER, str(n))) for n in range(count)]
        return [(ask(request), ask) for ask in replicas] or [(reply, asking())]

    def list_functions(self, session_id: str = "", incarnation: int = 0) -> dict[str, Recorded]:
        request = ListFunctionsRequest(session=session_id, incarnation=incarnation)
        listed = self.call("Kernels/ListFunctions", request, session_id).functions
        return {info.name: Recorded(info) for info in listed}

    @shielded
    def arena(self) -> Arena | None:
        policy = self.retry_policy()

        def attempt(peer: Peer) -> Arena | None:
            peer.free_dropped()
            return peer.attachment.arena(policy)

        return self.retry(policy, "", attempt, contacts_server=False)

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self.remote_finalizers.stop()
        if threads.alone():
            threads.start(self._hang_up, "close")
        else:
            with contextlib.suppress(DeadlineExceeded):  # It ends once the connection does.
                threads.bounded(self._hang_up, time.monotonic() + _CLOSE_SECONDS)

    def check_usable(self) -> None:
        if self.closed:
            raise FailedPrecondition("the client is closed")
        threads.check_not_green()

    def retry(
        self,
        policy: RetryPolicy,
        session_id: str,
        attempt: Callable[[Peer], T],
        contacts_server: bool = True,
    ) -> T:
        def checked() -> T:
            self.check_usable()
            if policy.attempts > 1:
                self.directory.look_up(session_id, policy.remaining())
                self.peer(session_id).attachment.doubt()
            try:
                return attempt(self.peer(session_id))
            except ValueError:
                self.check_usable()  # gRPC's word for a channel that another thread just closed.
                raise

        seconds = self.directory.restart_seconds if self._has_answered else 0
        attempts = functools.partial(policy.retry, checked, seconds)
        try:
            result = threads.bounded(attempts, policy.backstop())
        except Unavailable as error:
            server = self.directory.server_of(session_id)
            raise error.reworded(f"{server} is unavailable: {error}") from None
        self._has_answered |= contacts_server
        return result

    def _start_afresh(self) -> None:
        self._peers: dict[str, Peer] = {}
        self.remote_finalizers = RemoteFinalizers()

    def _hang_up(self) -> None:
        for peer in self._peers.copy().values():
            peer.close()


def _in_child() -> None:
    for endpoint in list(_endpoints):
        endpoint._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
