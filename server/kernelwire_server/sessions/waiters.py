"""The calls of one session that wait for rows or for room."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from kernelwire_server._native import SessionState
from kernelwire_server.compiler.graph import Inline
from kernelwire_server.sessions.call import Blockage, Call, version_of
from kernelwire_server.sessions.followers import Followers
from kernelwire_server.sessions.pauses import Pause, Steps


@dataclass(eq=False)
class _Waiter:
    request_id: str
    nbytes: int
    pause: Pause | None = None


class Waiters:
    """Calls with the same need stand in a line, so that a change wakes only the first of them."""

    def __init__(self, state: SessionState, followers: Followers) -> None:
        self._state, self._followers = state, followers
        self._lock = threading.Lock()
        self._lines: dict[Hashable, list[_Waiter]] = {}

    def wait(self, call: Call, attempt: Callable[[], None]) -> Steps[None]:
        """Repeat the attempt whenever it may succeed, until the call is blocked no more."""
        inputs = (each for each in (*call.inputs, *call.graph.literals) if isinstance(each, Inline))
        waiter = _Waiter(call.request_id, sum(each.view.nbytes for each in inputs))
        while call.blocked_on:
            with self._in_line(need := call.blocked_on.need, waiter) as line:
                while call.blocked_on and call.blocked_on.need == need:
                    call.compiled = call.ran = None
                    yield from self._pause(line, waiter, call.blocked_on)
                    call.blocked_on = None
                    attempt()

    @contextlib.contextmanager
    def _in_line(self, need: Hashable, waiter: _Waiter) -> Iterator[list[_Waiter]]:
        with self._lock:
            (line := self._lines.setdefault(need, [])).append(waiter)
        try:
            yield line
        finally:
            with self._lock:
                woken = line[1:2] if line[0] is waiter else []
                line.remove(waiter)
                if not line:
                    del self._lines[need]
                if waiter.request_id:  # A retry of this call needs only its reply.
                    woken += [each for each in line if each.request_id == waiter.request_id]
            for each in woken:
                if each.pause:
                    each.pause.end()

    def _pause(self, line: list[_Waiter], waiter: _Waiter, blockage: Blockage) -> Steps[None]:
        pause = Pause(is_long=True, nbytes=waiter.nbytes)
        with self._lock:
            waiter.pause, is_first = pause, line[0] is waiter
        if is_first:
            self._followers.add(blockage.name, pause.end)
        try:
            if version_of(self._state.find(blockage.name)) == blockage.seen:
                yield pause
        finally:
            self._followers.remove(blockage.name, pause.end)
