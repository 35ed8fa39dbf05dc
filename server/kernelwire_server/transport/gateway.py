"""The rules for every stream, of gRPC or on a local socket: how many, how slow, and their end."""

import contextlib
import time
from collections.abc import Iterator
from typing import TypeVar, cast

from kernelwire.errors import (
    Cancelled,
    DeadlineExceeded,
    Reason,
    ResourceExhausted,
    show_bytes,
)
from kernelwire.wire import Status
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.limits import Limits
from kernelwire_server.service.admission import Admission, overloaded, shutting_down
from kernelwire_server.sessions.pauses import Pause, Steps
from kernelwire_server.transport.alarms import Alarms
from kernelwire_server.transport.connection import Connection
from kernelwire_server.workers import Workers

T = TypeVar("T")

LEFT = Cancelled("the caller left")

# Long enough for a client to take its last results out of shared memory.
_IDLE_WHILE_DRAINING_SECONDS = 1.5
_MOST_PARKED = 10_000
# The part of the memory limit for the inputs of waiting calls, which could otherwise leave none for
# the pop that they wait for. Small ones always may wait.
_WAITING_PART, _SMALL_BYTES = 16, 16 << 10


class Gateway:
    def __init__(self, limits: Limits, admission: Admission, workers: Workers) -> None:
        self.limits = limits
        self.admission = admission
        self._open: dict[Connection, bool] = {}
        """Oldest first, each with whether it was opened before the shutdown began."""
        self._parked: set[Connection] = set()
        self._waiting_bytes: dict[Pause, int] = {}
        self._alarms = Alarms(workers)

    def open(self, connection: Connection, most: int) -> None:
        """Admit a stream, unless so many are open. It is cut off if it stalls."""
        if len(self._open) >= most:
            raise overloaded(most, "open streams")
        self._open[connection] = not self.admission.draining

    def close(self, connection: Connection) -> None:
        connection.close()
        self._open.pop(connection, None)
        self._parked.discard(connection)

    def check_room_to_park(self) -> None:
        if len(self._parked) >= _MOST_PARKED:
            raise overloaded(_MOST_PARKED, "waiting calls, and Hold and Follow streams")

    def park(self, connection: Connection) -> None:
        """Let a stream that needs no thread stay open in silence, and not delay a shutdown."""
        connection.waiting_since = None
        self._parked.add(connection)
        if self._open.pop(connection, None) is None:
            self._parked.discard(connection)

    def begin(self, connection: Connection) -> None:
        """Admit one call on the stream, or raise. `end` must follow either way."""
        connection.in_call, connection.waiting_since = True, None
        connection.calls_begun += 1
        on_its_way = connection.calls_begun == 1 and self._open.get(connection, False)
        self.admission.begin(connection, on_its_way)

    def attend(self, connection: Connection, steps: Steps[T]) -> Steps[T]:
        """The steps of its call. During a long pause it is parked, and is no call in progress."""
        with contextlib.closing(steps):
            while True:
                try:
                    pause = next(steps)
                except StopIteration as end:
                    return cast(T, end.value)
                if pause.is_long:
                    with self._holding(pause):
                        yield from self._wait(connection, pause)
                else:
                    yield pause

    def end(self, connection: Connection, failure: Exception | None) -> Status | None:
        status = self.admission.end(connection, failure)
        connection.in_call, connection.waiting_since = False, time.monotonic()
        return status

    def sweep(self) -> None:
        now = time.monotonic()
        for connection in [*self._open.copy(), *self._parked.copy()]:
            connection.shortcuts.sweep(now)
            allowed = self.limits.stall_seconds
            if connection.idle_seconds and not connection.in_call:
                allowed = connection.idle_seconds
            if self.admission.draining and not connection.in_call and connection.long_lived:
                allowed = _IDLE_WHILE_DRAINING_SECONDS
            since = connection.waiting_since
            if since is not None and now - since > allowed:
                connection.cut()

    def shed(self) -> None:
        """Refuse the calls whose messages may be in buffers that nothing is charged for."""
        reading = [connection for connection in self._open.copy() if connection.reading]
        error = ResourceExhausted(
            "messages on their way in have filled the server's memory; "
            "try again shortly, or send large tensors in chunks, as the SDK does",
            Reason.OVERLOADED,
        )
        for connection in reading:
            self._open.pop(connection, None)
            if connection.calls_begun and not connection.in_call:
                connection.cut()  # Likely just idle, and its client will open another.
            else:
                self.admission.refuse(connection.method, error)
                connection.cut(error)

    def drain(self, grace: float) -> None:
        """Refuse new calls and wait for the rest. Those still running after `grace` are stopped."""
        self.admission.draining = True
        for connection in self._parked.copy():
            if pause := connection.pause:
                pause.end()
        deadline = time.monotonic() + grace
        while self.admission.calling or self._open:
            if time.monotonic() > deadline:
                for connection in self._open.copy():
                    connection.cut()
                    self.close(connection)
            time.sleep(0.01)

    @contextlib.contextmanager
    def _holding(self, pause: Pause) -> Iterator[None]:
        try:
            if pause.nbytes > _SMALL_BYTES:
                self._waiting_bytes[pause] = pause.nbytes
                room = self.limits.memory_bytes // _WAITING_PART
                if sum(self._waiting_bytes.copy().values()) > room:
                    raise ResourceExhausted(
                        f"the call must wait, and the inputs of waiting calls would pass their "
                        f"limit of {show_bytes(room)}; try again shortly",
                        Reason.NO_ROOM_TO_WAIT,
                    )
            yield
        finally:
            self._waiting_bytes.pop(pause, None)

    def _wait(self, connection: Connection, pause: Pause) -> Steps[None]:
        self.check_room_to_park()
        connection.pause, seconds = pause, connection.cancel.remaining
        self.park(connection)
        self.admission.calling.discard(connection)
        if seconds is not None:
            self._alarms.set(pause, seconds)
        if not (connection.closed or self.admission.draining):
            yield pause
        self._alarms.clear(pause)
        self.admission.calling.add(connection)
        connection.pause, self._open[connection] = None, False
        self._parked.discard(connection)
        if connection.closed:
            self.close(connection)
        if connection.cancel.remaining == 0:
            raise DeadlineExceeded("the deadline passed while the call waited for rows or for room")
        raise_if_stopped(connection.cancel)
        if self.admission.draining:
            raise shutting_down()
