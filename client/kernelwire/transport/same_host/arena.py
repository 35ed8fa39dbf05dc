"""The client's side of shared memory. `server.proto` describes the socket's packets."""

import contextlib
import functools
import os
import select
import socket
import threading
import time
import weakref

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.inputs.arrays import address_of
from kernelwire.process.finalizers import when_dropped
from kernelwire.transport.same_host.mapping import Mapping
from kernelwire.transport.same_host.segment_cache import Lease, Segment, SegmentCache
from kernelwire.v1.server_pb2 import OpenSharedMemoryResponse, SegmentRequest, SegmentResponse
from kernelwire.v1.tensor_pb2 import SharedRange
from kernelwire.wire.segments import arena_gone

_ANSWER_SECONDS = 10

_Answer = Lease | socket.socket | None


class Arena:
    """Hands out segments as arrays. One goes back to the server when its last view is dropped."""

    @classmethod
    def attach(
        cls, socket_name: str, offer: OpenSharedMemoryResponse, timeout: float | None
    ) -> "Arena":
        """OSError if the server is on another host, out of this container's reach, or late."""
        arena = cls(offer)
        try:
            arena._socket.connect(wire.socket_address(socket_name))
            arena._converse(SegmentRequest(arena=offer.arena), _deadline(timeout))
        except OSError:
            arena.close()
            raise
        return arena

    def __init__(self, offer: OpenSharedMemoryResponse) -> None:
        self.key = offer.arena
        self.closed = False
        self.cache = SegmentCache()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(_ANSWER_SECONDS)
        self._asking = threading.Lock()
        self._unanswered = False
        self._mappings: dict[int, Mapping] = {}
        self._held: dict[int, Segment] = {}
        when_dropped(self, self._socket.close)
        _arenas.add(self)

    def allocate(self, nbytes: int, timeout: float | None) -> Lease | None:
        """At least so many uninitialised bytes, or None past the quota or the timeout."""
        lease = self._ask(SegmentRequest(allocate=nbytes), timeout)
        return lease if isinstance(lease, Lease) else None

    def take(self, where: SharedRange) -> Lease:
        """A result's segment."""
        lease = self._ask(SegmentRequest(take=where.segment), None)
        if not isinstance(lease, Lease):
            raise arena_gone()
        return lease

    def hand_out(self, lease: Lease) -> Array:
        """Its bytes, for the user. It is spare once they and their views are dropped."""
        memory = np.frombuffer(lease.memory.data, np.uint8)
        lease.segment.handed_out = weakref.ref(memory)
        self.cache.add(lease)
        # A fork on another thread may have passed this segment over already.
        return memory.copy() if _forking.locked() else memory

    def open_socket(self, timeout: float | None) -> socket.socket | None:
        end = self._ask(SegmentRequest(line=True), timeout)
        return None if isinstance(end, Lease) else end

    def locate(self, array: Array) -> tuple[Segment, int] | None:
        """The array's segment and offset, if the server can read it in place."""
        if array.base is not None and array.flags.c_contiguous and array.dtype.isnative:
            address = address_of(array)
            for segment in self._held.copy().values():
                if address in (mapping := segment.mapping).addresses and mapping.shared:
                    return segment, address - mapping.addresses.start
        return None

    def close(self) -> None:
        """Arrays that were handed out keep their own mappings."""
        self.closed = True
        self._socket.close()
        self._mappings.clear()

    def close_if_dropped(self) -> None:
        """Notice that the server has hung up."""
        if self._poll(select.POLLHUP, 0):
            self.close()

    def _ask(self, request: SegmentRequest, timeout: float | None) -> _Answer:
        deadline = _deadline(timeout)
        if not self._asking.acquire(timeout=max(deadline - time.monotonic(), 0)):
            return None
        try:
            return self._converse(request, deadline)
        except TimeoutError:
            if timeout is None or timeout >= _ANSWER_SECONDS:  # Otherwise the call was just short.
                self.close()
        except (OSError, KeyError):  # Gone, or this process is out of descriptors.
            self.close()
        finally:
            self._asking.release()
        return None

    def _converse(self, request: SegmentRequest, deadline: float) -> _Answer:
        """An answer that came too late for its question is read first, and given back."""
        if self._unanswered and isinstance(late := self._await_answer(deadline), socket.socket):
            late.close()
        self._socket.send(request.SerializeToString(), socket.MSG_NOSIGNAL)
        self._unanswered = True
        return self._await_answer(deadline)

    def _await_answer(self, deadline: float) -> _Answer:
        if not self._poll(select.POLLIN, max(deadline - time.monotonic(), 0)):
            raise TimeoutError
        self._unanswered = False
        return self._read_answer()

    def _poll(self, events: int, seconds: float) -> bool:
        poll = select.poll()
        try:
            poll.register(self._socket, events)
        except ValueError:  # It is closed.
            return True
        return bool(poll.poll(seconds * 1000))

    def _read_answer(self) -> _Answer:
        packet, descriptors, _, _ = socket.recv_fds(self._socket, wire.PACKET_BYTES, 1)
        if not packet:
            raise ConnectionResetError
        answer = SegmentResponse.FromString(packet)
        if descriptors and not answer.segment:
            os.set_inheritable(descriptors[0], False)
            return socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, fileno=descriptors[0])
        for descriptor in descriptors:
            try:
                self._mappings[answer.segment] = Mapping(descriptor, answer.size)
            finally:
                os.close(descriptor)
        for number in answer.discarded:
            self._mappings.pop(number, None)
        if not answer.segment:
            return None
        segment = Segment(answer.segment, self._mappings[answer.segment])
        # NumPy makes this array the base of all its views, so it outlives them.
        memory = np.frombuffer(segment.mapping.memory, np.uint8)
        self._held[answer.segment] = segment
        when_dropped(memory, functools.partial(self._give_back, answer.segment))
        return Lease(segment, memory)

    def _give_back(self, number: int) -> None:
        request = SegmentRequest(release=number)
        if self._held.pop(number).users:
            self._mappings.pop(number, None)
            request = SegmentRequest(retire=number)
        with contextlib.suppress(OSError):
            self._socket.send(request.SerializeToString(), socket.MSG_NOSIGNAL)


def _deadline(timeout: float | None) -> float:
    return time.monotonic() + min(_ANSWER_SECONDS if timeout is None else timeout, _ANSWER_SECONDS)


_arenas: "weakref.WeakSet[Arena]" = weakref.WeakSet()
_forking = threading.Lock()


def _before_fork() -> None:
    """The user's arrays turn copy-on-write, so nobody may ever write to their segments again.

    The other segments stay shared, since calls in progress may be filling them.
    """
    for arena in list(_arenas):
        for segment in arena._held.copy().values():
            memory = segment.handed_out()  # While this is held, no call takes it as a spare.
            if memory is not None and segment.mapping.shared:
                segment.users.add("a forked child")
                segment.mapping.make_private()


def _in_child() -> None:
    for arena in list(_arenas):
        arena.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
    # The last `before` runs first.
    os.register_at_fork(
        before=_forking.acquire, after_in_parent=_forking.release, after_in_child=_forking.release
    )
