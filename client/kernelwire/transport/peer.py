"""One process's way to one server: its channel, streams, local sockets and shared memory."""

import functools

from kernelwire.process import finalizers, forking, threads
from kernelwire.process.retry_policy import RetryPolicy
from kernelwire.transport.connection import Connection
from kernelwire.transport.rpc.calls import Metadata, Stubs, unary
from kernelwire.transport.rpc.channel import TlsOption, open_channel
from kernelwire.transport.rpc.stream import Stream, StreamPool
from kernelwire.transport.rpc.threadless import Threadless
from kernelwire.transport.same_host.arena import Arena
from kernelwire.transport.same_host.attachment import Attachment, SharedMemoryOption
from kernelwire.transport.same_host.socket_pool import SocketPool


class Peer:
    """Making one sends nothing."""

    def __init__(
        self, address: str, tls: TlsOption, metadata: Metadata, shared_memory: SharedMemoryOption
    ) -> None:
        self.address = address
        self._open_channel = functools.partial(open_channel, address, tls)
        self._usual = Stubs(self._open_channel())
        self._spare = spare = Stubs(self._open_channel())
        """For finalizers, so that no other thread holds its locks. It connects only if used."""
        # In a cycle with a finalizer that needs it, gRPC's own finalizer could close it first.
        finalizers.when_dropped(self, lambda: spare)
        self._streams = StreamPool()
        self.sockets = SocketPool()
        ask = functools.partial(unary, self._usual["Server/OpenSharedMemory"], metadata=metadata)
        self.attachment = Attachment(ask, shared_memory)
        forking.peers.add(self)

    @property
    def stubs(self) -> Stubs:
        return self._spare if threads.alone() else self._usual

    def free_dropped(self) -> None:
        """Before a call, which may need the memory."""
        if (arena := self.attachment.current) and not threads.alone():
            arena.cache.take()
        finalizers.catch_up()

    def connect(
        self, session_id: str, metadata: Metadata, arena: Arena | None, policy: RetryPolicy
    ) -> Connection:
        """A retry gets a new stream, in case its connection was at fault."""
        is_first = policy.attempts == 1
        if is_first and arena and (socket := self.sockets.connect(arena, policy.remaining())):
            socket.deadline = policy.backstop()
            return socket
        if not threads.alone():
            if is_first and (idle := self._streams.take(session_id, policy.deadline)):
                return idle
            if threads.can_start():
                give_back = functools.partial(self._streams.give_back, session_id)
                return Stream(self._usual.channel, metadata, policy.deadline, give_back)
        return Threadless(self.stubs["Kernels/Run"], self._open_channel, metadata, policy)

    def close(self) -> None:
        self.attachment.close()
        self.sockets.close()
        with forking.InFlight():
            self._streams.close()
            self._spare.channel.close()
            self._usual.channel.close()
