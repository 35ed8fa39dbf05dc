"""Lets a forked child connect afresh.

If a thread is polling a channel at the fork, gRPC may abort in the child, and every channel with an
open stream has such a thread. So before a fork ours are parked, new calls wait, and unary calls get
a moment to end. If a thread is polling even so, the child is refused.
"""

import contextlib
import os
import sys
import threading
import time
import weakref
from types import FrameType
from typing import Any

import grpc

from kernelwire.errors import FailedPrecondition
from kernelwire.process import threads

_WAIT_SECONDS = 0.5
_POLLING_FUNCTIONS = ("channel_spin", "_blocking")  # In `grpc._channel`.

peers: "weakref.WeakSet[object]" = weakref.WeakSet()
_inherited: list[object] = []
"""Freeing a channel or a stream in the child would act on the parent's connection."""
_streams: dict[Any, grpc.Channel] = {}
_gate = threading.RLock()
_in_flight: set["InFlight"] = set()
_parked: set[int] = set()
_outstayed: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()
"""Threads that the last fork waited for in vain, so that the next needn't."""
_disturbed = _refused = False


class InFlight:
    """Lease around a unary call, and the opening of a stream or the closing of a channel."""

    def __enter__(self) -> None:
        self.thread = threading.get_ident()
        if not threads.alone():
            with _gate:
                _in_flight.add(self)

    def __exit__(self, *exception: object) -> None:
        _in_flight.discard(self)


class Origin:
    """The process that made something."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    @property
    def is_here(self) -> bool:
        return os.getpid() == self._pid

    def check(self, thing: str) -> None:
        if not self.is_here:
            raise FailedPrecondition(
                f"a {thing} belongs to the process that made it; make another in the forked child"
            )


def note_stream(channel: grpc.Channel, call: Any) -> None:
    _streams[call] = channel
    call.add_done_callback(lambda _: _streams.pop(call, None))


def check_can_connect() -> None:
    if _refused:
        raise FailedPrecondition(
            "this process was forked during a gRPC call, and gRPC can't work after such a fork; "
            "fork between calls, or use multiprocessing's 'spawn' or 'forkserver' method"
        )


def _before() -> None:
    global _disturbed
    _disturbed, give_up_at = True, time.monotonic() + _WAIT_SECONDS
    asked: set[grpc.Channel] = set()
    while True:
        busy = {use.thread for use in _in_flight.copy()}
        for channel in set(_streams.copy().values()) - asked:
            asked.add(channel)
            _park_poller(channel)
        busy |= {ident for ident, frame in sys._current_frames().items() if _polls(frame)} - _parked
        inside = {thread for thread in threading.enumerate() if thread.ident in busy}
        if inside <= set(_outstayed) or time.monotonic() > give_up_at:
            break
        time.sleep(0.001)
    _outstayed.clear()
    _outstayed.update(inside)
    _disturbed = bool(inside)


@threads.shielded
def _park_poller(channel: grpc.Channel) -> None:
    """The poller runs the callbacks of calls, so it gets a call whose deadline has passed."""
    caller, missed = threading.get_ident(), True

    def park(_: object) -> None:
        nonlocal missed
        if (ident := threading.get_ident()) == caller:  # The call had already ended.
            missed = True
            return
        _parked.add(ident)
        with _gate:
            _parked.discard(ident)

    with contextlib.suppress(ValueError):  # The channel has just been closed.
        while missed:
            missed = False
            check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
            check.future(b"", timeout=-1).add_done_callback(park)


def _polls(frame: FrameType | None) -> bool:
    """For any library's channel."""
    while frame:
        if frame.f_code.co_name in _POLLING_FUNCTIONS:
            return frame.f_globals.get("__name__") == "grpc._channel"
        frame = frame.f_back
    return False


def _in_child() -> None:
    global _refused
    _refused |= _disturbed
    _inherited.extend([*peers, *_streams])
    for parents in (_in_flight, _streams, _parked):
        parents.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_child=_in_child)
    # The gate's own methods are hooks, so no Ctrl-C can skip one. The last `before` runs first.
    os.register_at_fork(
        before=_gate.acquire, after_in_parent=_gate.release, after_in_child=_gate.release
    )
