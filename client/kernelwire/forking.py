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

from kernelwire.errors import FailedPrecondition
from kernelwire.threads import shielded

_WAIT_SECONDS = 0.5

_standing: dict[Any, Callable[[], object]] = {}
_gate = threading.RLock()
_in_flight: set["InFlight"] = set()
_outstayed: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()
"""Threads that the last fork waited for in vain, so that the next needn't."""
_disturbed = _refused = False


class InFlight:
    """Held around each use of a channel."""

    def __enter__(self) -> None:
        self.thread = threading.get_ident()
        with _gate:
            _in_flight.add(self)

    def __exit__(self, *exception: object) -> None:
        _in_flight.discard(self)


def cancel_at_fork(call: Any, cancel: Callable[[], object]) -> None:
    """For a gRPC stream that its owner opens again when it needs it."""
    _standing[call] = cancel
    call.add_done_callback(lambda _: _standing.pop(call, None))


def check_can_connect() -> None:
    if _refused:
        raise FailedPrecondition(
            "this process was forked during a gRPC call, and gRPC can't work after such a fork; "
            "fork between calls, or use multiprocessing's 'spawn' or 'forkserver' method"
        )


def _before() -> None:
    global _disturbed
    _gate.acquire()
    _disturbed, give_up_at = True, time.monotonic() + _WAIT_SECONDS
    while True:
        if _standing and not _in_flight:
            _cancel_standing()
            _outstayed.clear()
        inside = _threads_inside()
        if inside <= set(_outstayed) or time.monotonic() > give_up_at:
            break
        time.sleep(0.001)
    _outstayed.clear()
    _outstayed.update(inside)
    _disturbed = bool(inside)


@shielded
def _cancel_standing() -> None:
    for call, cancel in _standing.copy().items():
        _standing.pop(call, None)
        cancel()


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
    global _gate, _refused
    _gate, _refused = threading.RLock(), _refused or _disturbed
    _in_flight.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _gate.release(), after_in_child=_in_child
    )
