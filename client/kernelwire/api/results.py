"""The results that one process keeps in a session, and the stream that tells the server so."""

import contextlib
import secrets
import threading
from collections.abc import Callable
from typing import Any

from grpc import StatusCode

from kernelwire.errors import Error
from kernelwire.process import forking, threads
from kernelwire.transport.endpoint import Endpoint
from kernelwire.v1.sessions_pb2 import HoldRequest

_LOOK_UP_SECONDS = 2


class Results:
    def __init__(self, endpoint: Endpoint, session: tuple[str, int]) -> None:
        self.origin = forking.Origin()
        self.holder = secrets.token_hex(12)
        self.names: set[str] = set()
        self._endpoint = endpoint
        self._session_id, self._incarnation = session
        self._hold: Any = None
        self._held_at = ""
        self._lock = threading.Lock()

    def tend_hold(self, when_ended: Callable[[], None]) -> None:
        """Keep a stream open while there are results, so that the server notices if we die."""
        if self.names and self._is_held():
            return
        if self.names and (hold := self._hold) is not None and hold.done():  # It may have moved.
            with contextlib.suppress(Error):
                self._endpoint.directory.look_up(self._session_id, _LOOK_UP_SECONDS)
        with forking.InFlight(), self._lock:
            if self.names and (self._is_held() or self._is_refused()):
                return
            if self._hold is not None:
                self._hold.cancel()
            self._hold = None
            if self.names and threads.can_start() and not self._endpoint.closed:
                self._open_hold(when_ended)

    def _is_held(self) -> bool:
        hold, address = self._hold, self._endpoint.directory.address_of(self._session_id)
        return hold is not None and not hold.done() and self._held_at == address

    def _is_refused(self) -> bool:
        hold = self._hold
        return hold is not None and hold.done() and hold.code() == StatusCode.NOT_FOUND

    def _open_hold(self, when_ended: Callable[[], None]) -> None:
        endpoint, id = self._endpoint, self._session_id
        request = HoldRequest(holder=self.holder, session=id, incarnation=self._incarnation)
        peer = endpoint.peer(id)
        # As a stream it would never be seen to end, since nobody reads its one reply.
        start = peer.stubs["Sessions/Hold"].future
        self._hold = hold = start(request, metadata=endpoint.metadata(id), wait_for_ready=True)
        self._held_at = peer.address
        hold.add_done_callback(lambda _: endpoint.remote_finalizers.soon(when_ended))
        forking.note_stream(peer.stubs.channel, hold)
