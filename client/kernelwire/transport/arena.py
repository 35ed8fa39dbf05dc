"""The client's side of shared memory. `server.proto` describes the socket's packets."""

import contextlib
import functools
import mmap
import os
import select
import socket
import threading
import time
import weakref

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import Unavailable
from kernelwire.inputs.arrays import address_of
from kernelwire.process.finalizers import when_dropped
from kernelwire.transport.mapping import map_segment
from kernelwire.v1.server_pb2 import SegmentRequest, SegmentResponse
from kernelwire.v1.tensor_pb2 import SharedRange

_ANSWER_SECONDS = 10


class Arena:
    """Hands out segments as arrays. One goes back to the server when its last view is dropped."""

    @classmethod
    def attach(cls, socket_name: str, key: bytes, timeout: float | None) -> "Arena":
        """OSError if the server is on another host, out of this container's reach, or late."""
        arena = cls(key)
        try:
            arena._socket.connect(wire.socket_address(socket_name))
            arena._converse(SegmentRequest(arena=key), _deadline(timeout))
        except OSError:
            arena.close()
            raise
        return arena

    def __init__(self, key: bytes) -> None:
        self.key = key
        self.closed = False
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(_ANSWER_SECONDS)
        self._asking = threading.Lock()
        self._unanswered = 0
        self._mappings: dict[int, mmap.mmap] = {}
        self._held: dict[int, range] = {}
        """The addresses of each segment that an array uses."""
        self._forked: set[int] = set()
        when_dropped(self, self._socket.close)
        _arenas.add(self)

    def allocate(self, nbytes: int, timeout: float | None) -> Array | None:
        """Uninitialised bytes, or None past the quota or the timeout."""
        memory = self._ask(SegmentRequest(allocate=nbytes), timeout)
        return None if memory is None else memory[:nbytes]

    def take(self, where: SharedRange) -> Array:
        """A result's bytes."""
        memory = self._ask(SegmentRequest(take=where.segment), None)
        if memory is None:
            raise Unavailable(wire.ARENA_GONE)
        return memory[where.offset : where.offset + where.size]

    def locate(self, array: Array) -> SharedRange | None:
        """Where the array is, if the server can read it in place."""
        if array.flags.c_contiguous and array.dtype.isnative:
            address = address_of(array)
            for number, addresses in self._held.copy().items():
                if address in addresses:
                    offset = address - addresses.start
                    return SharedRange(segment=number, offset=offset, size=array.nbytes)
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

    def _ask(self, request: SegmentRequest, timeout: float | None) -> Array | None:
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

    def _converse(self, request: SegmentRequest, deadline: float) -> Array | None:
        """Answers that came too late for their questions are read first, and given back."""
        self._socket.send(request.SerializeToString(), socket.MSG_NOSIGNAL)
        self._unanswered += 1
        while self._unanswered:
            if not self._poll(select.POLLIN, max(deadline - time.monotonic(), 0)):
                raise TimeoutError
            memory = self._read_answer()
            self._unanswered -= 1
        return memory

    def _poll(self, events: int, seconds: float) -> bool:
        poll = select.poll()
        try:
            poll.register(self._socket, events)
        except ValueError:  # It is closed.
            return True
        return bool(poll.poll(seconds * 1000))

    def _read_answer(self) -> Array | None:
        packet, descriptors, _, _ = socket.recv_fds(self._socket, wire.PACKET_BYTES, 1)
        if not packet:
            raise ConnectionResetError
        answer = SegmentResponse.FromString(packet)
        for descriptor in descriptors:
            try:
                self._mappings[answer.segment] = map_segment(descriptor, answer.size)
            finally:
                os.close(descriptor)
        for number in answer.discarded:
            self._mappings.pop(number, None)
        if not answer.segment:
            return None
        # NumPy makes this array the base of all its views, so it outlives them.
        memory = np.frombuffer(self._mappings[answer.segment], np.uint8)
        self._held[answer.segment] = range(start := address_of(memory), start + memory.size)
        when_dropped(memory, functools.partial(self._give_back, answer.segment))
        return memory

    def _give_back(self, number: int) -> None:
        del self._held[number]
        request = SegmentRequest(release=number)
        if number in self._forked:
            self._forked.discard(number)
            self._mappings.pop(number, None)
            request = SegmentRequest(retire=number)
        with contextlib.suppress(OSError):
            self._socket.send(request.SerializeToString(), socket.MSG_NOSIGNAL)


def _deadline(timeout: float | None) -> float:
    return time.monotonic() + min(_ANSWER_SECONDS if timeout is None else timeout, _ANSWER_SECONDS)


_arenas: "weakref.WeakSet[Arena]" = weakref.WeakSet()


def _before_fork() -> None:
    """The child will see the arrays that exist now, so their segments can never be reused."""
    for arena in list(_arenas):
        arena._forked.update(arena._held.copy())


def _in_child() -> None:
    for arena in list(_arenas):
        arena.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
