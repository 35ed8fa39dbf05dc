"""Lets a forked child connect afresh.

If any thread is polling a channel at the fork, gRPC may abort in the child. An open stream has such
a thread. So before a fork, new calls wait, the streams that merely stand open are cancelled, and
calls in flight get a moment to end. If a thread is still inside gRPC, the child is refused.
"""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from kernelwire import threads
from kernelwire.errors import FailedPrecondition

_WAIT_SECONDS = 0.5

_standing: dict[Any, tuple[Callable[[], object], Callable[[], Any] | None]] = {}
_to_reopen: list[Callable[[], Any]] = []
connections: "weakref.WeakSet[object]" = weakref.WeakSet()
_inherited: list[object] = []
"""Freeing a channel or a stream in the child would act on the parent's connection."""
_gate = threading.RLock()
_in_flight: set["InFlight"] = set()
_outstayed: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()
"""Threads that the last fork waited for in vain, so that the next needn't."""
_was_in_flight = _disturbed = _refused = False


class InFlight:
    """Held around each use of a channel."""

    def __enter__(self) -> None:
        self.thread = threading.get_ident()
        with _gate:
            _in_flight.add(self)

    def __exit__(self, *exception: object) -> None:
        _in_flight.discard(self)


def cancel_at_fork(
    call: Any, cancel: Callable[[], object], reopen: Callable[[], Any] | None = None
) -> None:
    """For a gRPC stream that merely stands open. `reopen` gives the one that takes its place."""
    _standing[call] = cancel, reopen
    call.add_done_callback(lambda _: _standing.pop(call, None))


def check_can_connect() -> None:
    if _refused:
        raise FailedPrecondition(
            "this process was forked during a gRPC call, and gRPC can't work after such a fork; "
            "fork between calls, or use multiprocessing's 'spawn' or 'forkserver' method"
        )


def _before() -> None:
    global _was_in_flight, _disturbed
    _disturbed, give_up_at = True, time.monotonic() + _WAIT_SECONDS
    while True:
        if not _in_flight:
            if _standing:
                _cancel_standing()
            if _was_in_flight:  # Those threads were ours, and are about to leave.
                _outstayed.clear()
        inside = _threads_inside()
        if inside <= set(_outstayed) or time.monotonic() > give_up_at:
            break
        time.sleep(0.001)
    _outstayed.clear()
    _outstayed.update(inside)
    _was_in_flight, _disturbed = bool(_in_flight), bool(inside)


@threads.shielded
def _cancel_standing() -> None:
    for call, (cancel, reopen) in _standing.copy().items():
        _standing.pop(call, None)
        cancel()
        if reopen:
            _to_reopen.append(reopen)


def _in_parent() -> None:
    """Waits for the server to see the new streams, or the next fork could cancel them first."""
    reopeners, seen = _to_reopen.copy(), threading.Event()
    _to_reopen.clear()

    def reopen_all() -> None:
        try:
            for call in filter(None, [reopen() for reopen in reopeners]):
                call.initial_metadata()
        finally:
            seen.set()

    if reopeners and threads.start(reopen_all, "reopen"):
        seen.wait(_WAIT_SECONDS)


def _threads_inside() -> set[threading.Thread]:
    """Other libraries' channels count too."""
    idents = {use.thread for use in _in_flight.copy()}
    idents |= {ident for ident, frame in sys._current_frames().items() if _in_channel(frame)}
    return {thread for thread in threading.enumerate() if thread.ident in idents}


def _in_channel(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") != "grpc._channel":
        frame = frame.f_back
    return frame is not None


def _in_child() -> None:
    global _refused
    _refused |= _disturbed
    _inherited.extend([*connections, *_standing])
    for parents in (_in_flight, _standing, _to_reopen):
        parents.clear()


if hasattr(os, "register_at_fork"):
    # The gate's own methods are the hooks, so that no Ctrl-C can skip one. They come first on both
    # sides, since `before` hooks run in reverse.
    os.register_at_fork(after_in_parent=_gate.release, after_in_child=_gate.release)
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
    os.register_at_fork(before=_gate.acquire)
