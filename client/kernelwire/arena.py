"""The client's side of shared memory. `server.proto` describes the socket's packets."""

import contextlib
import mmap
import os
import socket
import threading
import weakref

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import Unavailable
from kernelwire.v1.server_pb2 import SegmentRequest, SegmentResponse
from kernelwire.v1.tensor_pb2 import SharedRange

_ANSWER_SECONDS = 10


class Arena:
    """Hands out segments as arrays. One goes back to the server when its last view is dropped."""

    @classmethod
    def attach(cls, socket_name: str, key: bytes, timeout: float | None) -> "Arena | None":
        """None if the server is on another host, or out of this container's reach."""
        try:
            arena = cls(key)
            arena._socket.settimeout(_ANSWER_SECONDS)
            arena._socket.connect(wire.socket_address(socket_name))
        except (OSError, AttributeError):  # Windows has no such sockets.
            return None
        arena._ask(SegmentRequest(arena=key), timeout)
        return None if arena.closed else arena

    def __init__(self, key: bytes) -> None:
        self.key = key
        self.closed = False
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._asking = threading.Lock()
        self._mappings: dict[int, mmap.mmap] = {}
        self._held: dict[int, range] = {}
        """The addresses of each segment that an array uses."""
        self._forked: set[int] = set()
        weakref.finalize(self, self._socket.close)
        _arenas.add(self)

    def allocate(self, nbytes: int, timeout: float | None) -> Array | None:
        """Uninitialised bytes, or None past the quota."""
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
            address = _address(array)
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

    def _ask(self, request: SegmentRequest, timeout: float | None) -> Array | None:
        with self._asking:
            try:
                self._socket.settimeout(min(timeout or _ANSWER_SECONDS, _ANSWER_SECONDS))
                self._socket.send(request.SerializeToString(), socket.MSG_NOSIGNAL)
                return self._read_answer()
            except (OSError, KeyError):  # Gone, or this process is out of descriptors.
                self.close()
                return None
            except BaseException:
                self.close()  # The answer would be taken for the next question's.
                raise

    def _read_answer(self) -> Array | None:
        packet, descriptors, _, _ = socket.recv_fds(self._socket, wire.PACKET_BYTES, 1)
        if not packet:
            raise ConnectionResetError
        answer = SegmentResponse.FromString(packet)
        for descriptor in descriptors:
            try:
                self._mappings[answer.segment] = mmap.mmap(descriptor, answer.size)
            finally:
                os.close(descriptor)
        for number in answer.discarded:
            self._mappings.pop(number, None)
        if not answer.segment:
            return None
        # NumPy makes this array the base of all its views, so it outlives them.
        memory = np.frombuffer(self._mappings[answer.segment], np.uint8)
        self._held[answer.segment] = range(_address(memory), _address(memory) + memory.size)
        weakref.finalize(memory, self._give_back, answer.segment).atexit = False
        return memory

    def _give_back(self, number: int) -> None:
        """Runs wherever the last reference is dropped, so it takes no lock."""
        del self._held[number]
        request = SegmentRequest(release=number)
        if number in self._forked:
            self._forked.discard(number)
            self._mappings.pop(number, None)
            request = SegmentRequest(retire=number)
        with contextlib.suppress(OSError):
            self._socket.send(request.SerializeToString(), socket.MSG_NOSIGNAL)


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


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
