"""What every call goes through: the limit on load, its deadline, the log and the metrics."""

import logging
import math
import time
import traceback
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from google.protobuf.message import DecodeError, Message

from kernelwire.errors import (
    INTERNAL,
    Error,
    InvalidArgument,
    Reason,
    ResourceExhausted,
    Unavailable,
)
from kernelwire.wire import Status
from kernelwire_server._native import Cancel
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.limits import Limits, check_name
from kernelwire_server.service import footprint
from kernelwire_server.service.envelope import Envelope
from kernelwire_server.service.footprint import MessageBudget
from kernelwire_server.sessions.registry import SessionKey

M = TypeVar("M", bound=Message)

Meter: TypeAlias = Callable[[str, str, float, int, int], None]
"""Takes a finished call's method, status and seconds, and the bytes received and sent."""

_log = logging.getLogger(__name__)

# The transport's copy of a message, Python's, protobuf's, and the field read out of it.
_COPIES_OF_A_MESSAGE = 4
# Smaller messages aren't charged, so that a full server still lists and deletes.
_UNCHARGED_BYTES = 16 << 10


class Caller:
    """An authenticated peer, which makes one call at a time."""

    def __init__(self, method: str, owner: str, budget: MessageBudget) -> None:
        self.method = method
        self.owner = owner
        self.cancel = self.untimed = Cancel()
        """The current call's, and the one that stops only when the caller has left."""
        self.closed = False
        self.began = 0.0
        self.received = self.sent = 0
        self.answered = True
        """Cleared if nothing ran, and the call will come again. It then counts only once."""
        self.held: list[object] = []
        """Kept until the current call ends."""
        self._budget = budget

    def session_key(self, session_id: str, incarnation: int = 0) -> SessionKey:
        check_name("session", session_id)
        return SessionKey(self.owner, session_id, incarnation)

    def session_in(self, envelope: Envelope) -> SessionKey | None:
        """The one that a request touches, if any."""
        return (
            self.session_key(envelope.session, envelope.incarnation) if envelope.session else None
        )

    def charge_message(self, nbytes: int, readable_numbers: int = 0) -> None:
        if nbytes > _UNCHARGED_BYTES:
            cost = _COPIES_OF_A_MESSAGE * nbytes + footprint.PER_NUMBER * readable_numbers
            self.held.append(self._budget.reserve(cost))

    def parse(self, kind: type[M], message: bytes) -> M:
        self.received += len(message)
        try:
            if len(message) > _UNCHARGED_BYTES:
                self.charge_message(len(message))
                self.held.append(self._budget.reserve(footprint.expansion(kind, message)))
            return kind.FromString(message)
        except DecodeError:
            raise InvalidArgument(f"the message is not a valid {kind.DESCRIPTOR.name}") from None

    def set_deadline(self, timeout: float | None = None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise InvalidArgument("timeout is NaN; it must be a number of seconds")
        self.cancel = self.untimed if timeout is None else Cancel(timeout, self.untimed)

    def close(self) -> None:
        self.closed = True
        self.untimed.cancel()


class Admission:
    def __init__(self, limits: Limits, cpu: Cpu, meter: Meter | None) -> None:
        self.budget = MessageBudget(cpu)
        self.draining = False
        self.calling: set[Caller] = set()
        self._limit = limits.calls
        self._meter = meter

    def begin(self, caller: Caller, on_its_way: bool) -> None:
        """Admit a call, or raise. `end` must follow either way.

        A shutdown still admits a call that was on its way when the shutdown began.
        """
        caller.began = time.monotonic()
        self.calling.add(caller)
        if self.draining and not on_its_way:
            raise shutting_down()
        if len(self.calling) > self._limit:
            raise overloaded(self._limit, "calls in progress")

    def end(self, caller: Caller, failure: Exception | None) -> Status | None:
        self.calling.discard(caller)
        caller.held.clear()
        if failure or (caller.answered and (self._meter or _log.isEnabledFor(logging.DEBUG))):
            self._record(caller.method, caller, failure)
        caller.received, caller.sent, caller.answered = 0, 0, True
        if failure is None:
            return None
        # The frames hold the call's tensors, in cycles that could wait long for collection.
        traceback.clear_frames(failure.__traceback__)
        return _status_of(failure)

    def refuse(self, method: str, error: Exception) -> Status:
        """For a call that never began."""
        self._record(method, None, error)
        return _status_of(error)

    def _record(self, method: str, caller: Caller | None, failure: Exception | None) -> None:
        status = failure and _status_of(failure)
        code, details = (status.code.name, status.details) if status else ("OK", "")
        seconds = time.monotonic() - caller.began if caller else 0
        if self._meter:
            traffic = (caller.received, caller.sent) if caller else (0, 0)
            self._meter(method, code, seconds, *traffic)
        fault = None if isinstance(failure, Error) else failure
        level = logging.ERROR if fault else logging.INFO if failure else logging.DEBUG
        if _log.isEnabledFor(level):
            fields = {"method": method, "code": code, "seconds": round(seconds, 6)}
            fields |= {"owner": caller and caller.owner, "details": details}
            _log.log(level, "call", extra={"fields": fields}, exc_info=fault)


def _status_of(failure: Exception) -> Status:
    if isinstance(failure, Error):
        return Status.of_error(failure)
    return Status(INTERNAL, "see the server's log")


def shutting_down() -> Unavailable:
    return Unavailable("the server is shutting down", Reason.SHUTTING_DOWN)


def overloaded(limit: int, what: str) -> ResourceExhausted:
    return ResourceExhausted(
        f"the server has its limit of {limit} {what}; try again shortly", Reason.OVERLOADED
    )
