"""One client's way to a server: its channel, streams and shared memory."""

import functools
import os
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from kernelwire import wire
from kernelwire.arena import Arena
from kernelwire.arguments import text
from kernelwire.arrays import Input
from kernelwire.channel import TlsOption, open_channel
from kernelwire.dtypes import Array
from kernelwire.errors import FailedPrecondition, InvalidArgument, ResourceExhausted, Unavailable
from kernelwire.patience import Patience, check_timeout
from kernelwire.stream import Stream, Streams
from kernelwire.transfer import Transfer
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.v1.server_pb2 import OpenSharedMemoryRequest
from kernelwire.v1.server_pb2_grpc import ServerStub
from kernelwire.v1.sessions_pb2_grpc import SessionsStub

T = TypeVar("T")


class Connection:
    def __init__(
        self,
        address: str,
        token: str | None,
        tls: TlsOption,
        timeout: float | None,
        shared_memory: bool | str | os.PathLike[str],
    ) -> None:
        self.address = text("address", address).strip()
        if self.address.lower().startswith(("http://", "https://", "grpc://")):
            raise InvalidArgument("address is a URL; give HOST:PORT, and tls=True for https")
        self.closed = False
        self._timeout = check_timeout(timeout)
        self._metadata: tuple[tuple[str, str], ...] = ()
        if token is not None:
            token = text("token", token).strip()
            if not (token.isascii() and token.isprintable()):
                raise InvalidArgument("token must be printable ASCII")
            self._metadata = (("authorization", f"Bearer {token}"),)
        self._channel = open_channel(self.address, tls)
        self.server: Any = ServerStub(self._channel)  # type: ignore[no-untyped-call]
        self.sessions: Any = SessionsStub(self._channel)  # type: ignore[no-untyped-call]
        self._exchange: Any = self._channel.stream_stream("/kernelwire.v1.Kernels/Exchange")
        self._streams = Streams()
        self._shared_memory = shared_memory
        self._arena: Arena | None = None
        self._arena_asked = not shared_memory
        self._attaching = threading.Lock()
        self._has_answered = False
        self._pid = os.getpid()
        _connections.add(self)

    def __reduce__(self) -> NoReturn:
        raise FailedPrecondition(_OWN_PROCESS)

    @property
    def inherited(self) -> bool:
        return os.getpid() != self._pid

    def metadata(self, session_id: str) -> tuple[tuple[str, str], ...]:
        if not session_id:
            return self._metadata
        return (*self._metadata, (wire.SESSION_HEADER, wire.session_header(session_id)))

    def patience(self) -> Patience:
        return Patience(self._timeout)

    def call(
        self, method: Any, request: Any, session_id: str = "", patience: Patience | None = None
    ) -> Any:
        """A unary method of `server` or `sessions`."""
        patience = patience or self.patience()
        metadata = self.metadata(session_id)
        return self._persist(
            patience, lambda: method(request, metadata=metadata, timeout=patience.remaining())
        )

    def call_every_replica(self, method: Any, request: Any) -> list[Any]:
        """A proxy's reply says how many replicas hold sessions. A lone server's doesn't."""
        patience = self.patience()

        def ask(*headers: tuple[str, str]) -> Any:
            metadata = (*self._metadata, *headers)
            return self._persist(
                patience,
                lambda: method.with_call(request, metadata=metadata, timeout=patience.remaining()),
            )

        reply, call = ask()
        count = int(dict(call.initial_metadata()).get(wire.REPLICA_COUNT_HEADER, 0))
        return [ask((wire.REPLICA_HEADER, str(n)))[0] for n in range(count)] or [reply]

    def run(
        self,
        request: RunRequest,
        inputs: Sequence[Input | str],
        patience: Patience,
        progress: bool = False,
    ) -> tuple[RunResponse, list[Array]]:
        attempt = functools.partial(self._attempt, request, inputs, patience, progress)
        try:
            return self._persist(patience, attempt)
        except ResourceExhausted:
            large = (v.array.nbytes > wire.INLINE_BYTES for v in inputs if isinstance(v, Input))
            if not (self._arena and patience.attempts == 1 and any(large)):
                raise
        # The inputs' copies in shared memory counted against the limit. Streamed, they may fit.
        return self._persist(patience, attempt)

    def arena(self) -> Arena | None:
        patience = self.patience()
        return self._persist(patience, lambda: self._attached(patience), contacts_server=False)

    def close(self) -> None:
        if self.closed or self.inherited:
            return
        self.closed = True
        self._streams.close()
        self._channel.close()
        if self._arena:
            self._arena.close()

    def _persist(
        self, patience: Patience, attempt: Callable[[], T], contacts_server: bool = True
    ) -> T:
        def checked() -> T:
            self.check_usable()
            try:
                return attempt()
            except ValueError:
                self.check_usable()  # gRPC's word for a channel that another thread just closed.
                raise

        try:
            result = patience.persist(checked, expect_server=self._has_answered)
        except Unavailable as error:
            raise Unavailable(f"the server at {self.address} is unavailable: {error}") from None
        self._has_answered |= contacts_server
        return result

    def check_usable(self) -> None:
        if self.inherited:
            raise FailedPrecondition(_OWN_PROCESS)
        if self.closed:
            raise FailedPrecondition("the client is closed")

    def _attempt(
        self, request: RunRequest, inputs: Sequence[Input | str], patience: Patience, progress: bool
    ) -> tuple[RunResponse, list[Array]]:
        # A retry does without shared memory, in case that is what failed.
        arena = self._attached(patience) if patience.attempts == 1 else None
        transfer = Transfer(arena, patience, progress)
        header = transfer.header(request, inputs)
        session_id, interrupt = request.session, patience.interrupt
        stream = (
            self._streams.take(session_id, patience.deadline) if patience.attempts == 1 else None
        )
        stream = stream or Stream(self._exchange, self.metadata(session_id), patience.deadline)
        try:
            if interrupt:
                interrupt.aim_at(stream.cancel)
            result, arrays = transfer.exchange(stream, header)
        except BaseException as error:
            stream.cancel()
            traceback.clear_frames(error.__traceback__)  # They hold segments.
            if arena and wire.ARENA_GONE in str(error):
                arena.close()
            raise
        finally:
            if interrupt:
                interrupt.aim_at(None)
        if result.proxied or (interrupt and interrupt.fired.is_set()):
            stream.close()
        else:
            self._streams.give_back(session_id, stream)
        return result, arrays

    def _attached(self, patience: Patience) -> Arena | None:
        """Asks the server at the first call, and again after an arena is lost."""
        if not self._arena_asked or (self._arena and self._arena.closed):
            with self._attaching:
                if not self._arena_asked or (self._arena and self._arena.closed):
                    self._arena, self._arena_asked = self._attach(patience), True
        return self._arena

    def _attach(self, patience: Patience) -> Arena | None:
        offer = self.server.OpenSharedMemory(
            OpenSharedMemoryRequest(), metadata=self._metadata, timeout=patience.remaining()
        )
        if not offer.arena:
            return None
        socket = (
            offer.socket if isinstance(self._shared_memory, int) else os.fspath(self._shared_memory)
        )
        return Arena.attach(socket, offer.arena, patience.remaining())


_OWN_PROCESS = (
    "clients, sessions and tensors belong to the process that made them, and can't be used in a "
    "forked child or pickled; connect again there, and attach to the session by its id"
)

_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()
_inherited: list[Connection] = []

if hasattr(os, "register_at_fork"):
    # Freeing a channel in the child would act on the parent's connection.
    os.register_at_fork(after_in_child=lambda: _inherited.extend(_connections))
