"""The socket that hands out segments and local sockets. `server.proto` describes its packets."""

import contextlib
import functools
import logging
import os
import secrets
import selectors
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from google.protobuf.message import DecodeError

from kernelwire import wire
from kernelwire.errors import FailedPrecondition
from kernelwire.inputs.arguments import switch_or_path
from kernelwire.v1.server_pb2 import SegmentRequest, SegmentResponse
from kernelwire_server.transport.addresses import check_unix_path_free
from kernelwire_server.transport.same_host.arenas import Arena, Arenas, Segment

_log = logging.getLogger(__name__)

_TICKET_SECONDS = 10
# Keeps a failure that lasts, such as a lack of descriptors, from spinning.
_PAUSE_SECONDS = 0.01
_MOST_STRANGERS = 1024


class SegmentSocket:
    @classmethod
    def open(cls, option: Path | str | bool | None, arenas: Arenas) -> "SegmentSocket | None":
        """None if shared memory is off."""
        path = option is None or switch_or_path(option)
        if sys.platform != "linux" or not path:
            return None
        name = path if isinstance(path, str) else f"@kernelwire-{secrets.token_hex(8)}"
        try:
            return cls(name if name.startswith("@") else os.path.abspath(name), arenas)
        except OSError as error:
            raise FailedPrecondition(
                f"can't listen on {name}: {error.strerror or error}; choose another --shm-socket"
            ) from None

    def __init__(self, name: str, arenas: Arenas) -> None:
        self.name = name
        self.open_socket: Callable[[Arena], socket.socket | None] = lambda arena: None
        self._arenas = arenas
        self._path = None if name.startswith("@") else Path(name)
        if self._path and self._path.is_socket():
            check_unix_path_free(name, socket.SOCK_SEQPACKET)
            self._path.unlink()
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(wire.socket_address(name))
        if self._path:
            self._path.chmod(0o666)  # The ticket decides who gets in, whatever their user id.
        self._listener.listen(_MOST_STRANGERS)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._tickets: dict[bytes, tuple[str, float]] = {}
        """The owner that each was issued to, and when."""
        self._strangers: dict[socket.socket, float] = {}
        self._clients: dict[socket.socket, Arena] = {}
        self._closing = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def issue_ticket(self, owner: str) -> bytes:
        key = secrets.token_bytes(16)
        self._tickets[key] = owner, time.monotonic()
        return key

    def close(self) -> None:
        self._closing = True
        self._listener.shutdown(socket.SHUT_RDWR)  # Wakes the thread.
        self._thread.join()
        for peer in [*self._strangers, *self._clients]:
            self._drop(peer)
        self._selector.close()
        self._listener.close()
        if self._path:
            self._path.unlink(missing_ok=True)

    def _serve(self) -> None:
        while True:
            ready = self._selector.select(_TICKET_SECONDS)
            if self._closing:
                return
            try:
                for key, _ in ready:
                    self._attend(key.data)
                self._expire(time.monotonic() - _TICKET_SECONDS)
            except Exception:  # Every client's shared memory depends on this thread.
                _log.exception("the segment socket failed")
                time.sleep(_PAUSE_SECONDS)

    def _attend(self, peer: socket.socket | None) -> None:
        try:
            if peer:
                with self._arenas.lock:
                    self._answer(peer)
            else:
                self._accept()
        except Exception as error:
            self._drop(peer) if peer else time.sleep(_PAUSE_SECONDS)
            if not isinstance(error, OSError | DecodeError):
                raise

    def _accept(self) -> None:
        peer, _ = self._listener.accept()
        peer.setblocking(False)
        self._strangers[peer] = time.monotonic()
        self._selector.register(peer, selectors.EVENT_READ, peer)

    def _expire(self, before: float) -> None:
        for key, (_, issued_at) in self._tickets.copy().items():
            if issued_at < before:
                del self._tickets[key]
        for peer, connected_at in list(self._strangers.items()):
            if connected_at < before or len(self._strangers) > _MOST_STRANGERS:
                self._drop(peer)

    def _answer(self, peer: socket.socket) -> None:
        try:
            request = SegmentRequest.FromString(peer.recv(wire.PACKET_BYTES))
        except BlockingIOError:  # A call that needed memory has read it.
            return
        action, arena = request.WhichOneof("action"), self._clients.get(peer)
        if arena is None and (ticket := self._tickets.pop(request.arena, None)):
            del self._strangers[peer]
            read_releases = functools.partial(self._read_releases, peer)
            self._clients[peer] = self._arenas.open(request.arena, ticket[0], read_releases)
            peer.send(SegmentResponse(size=0).SerializeToString())
        elif arena is None or action in (None, "arena"):
            self._drop(peer)
        elif action == "allocate":
            _hand_over(peer, arena, self._arenas.acquire(arena, request.allocate))
        elif action == "take":
            segment = arena.segments.get(request.take)
            _hand_over(peer, arena, segment if segment and segment.offered_at else None)
        elif action == "line":
            with self.open_socket(arena) or contextlib.nullcontext() as end:
                answer = SegmentResponse(size=0).SerializeToString()
                socket.send_fds(peer, [answer], [end.fileno()] if end else [])
        else:
            self._release(arena, request)

    def _read_releases(self, peer: socket.socket, arena: Arena) -> None:
        """From any thread that has the arenas' lock. Other packets wait for the socket's own."""
        with contextlib.suppress(OSError, DecodeError):
            while True:
                request = SegmentRequest.FromString(peer.recv(wire.PACKET_BYTES, socket.MSG_PEEK))
                if request.WhichOneof("action") not in ("release", "retire"):
                    return
                peer.recv(wire.PACKET_BYTES)
                self._release(arena, request)

    def _release(self, arena: Arena, request: SegmentRequest) -> None:
        if (segment := arena.segments.get(request.release or request.retire)) and segment.held:
            if request.retire:
                self._arenas.remove(arena, segment)
            segment.held, segment.used_at = False, time.monotonic()

    def _drop(self, peer: socket.socket) -> None:
        self._strangers.pop(peer, None)
        if arena := self._clients.pop(peer, None):
            self._arenas.close(arena)
        with contextlib.suppress(KeyError):
            self._selector.unregister(peer)
        peer.close()


def _hand_over(peer: socket.socket, arena: Arena, segment: Segment | None) -> None:
    response = SegmentResponse(size=0, discarded=arena.discarded)
    arena.discarded.clear()
    descriptors = []
    if segment:
        segment.held, segment.offered_at = True, None
        response.segment, response.size = segment.number, segment.size
        descriptors = [] if segment.file.closed else [segment.file.fileno()]
    socket.send_fds(peer, [response.SerializeToString()], descriptors)
    if segment:
        segment.file.close()
