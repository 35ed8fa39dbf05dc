"""One exception tree, with a class for each gRPC status that the service returns."""

import copy
import enum
from collections.abc import Sequence
from typing import Self

from grpc import StatusCode


class Reason(enum.StrEnum):
    """Why a call failed, for code to read. `errors.proto` describes each."""

    GENERAL = "GENERAL"
    SESSION_NOT_FOUND = "SESSION_NOT_FOUND"
    TENSOR_NOT_FOUND = "TENSOR_NOT_FOUND"
    FUNCTION_MISSING = "FUNCTION_MISSING"
    NAME_TAKEN = "NAME_TAKEN"
    REQUEST_ID_REUSED = "REQUEST_ID_REUSED"
    MEMORY_LIMIT = "MEMORY_LIMIT"
    OWNER_LIMIT = "OWNER_LIMIT"
    OVERLOADED = "OVERLOADED"
    REPLY_TOO_LARGE = "REPLY_TOO_LARGE"
    REPLY_LOST = "REPLY_LOST"
    NO_STATE_DIR = "NO_STATE_DIR"
    SHARED_MEMORY_GONE = "SHARED_MEMORY_GONE"
    SHUTTING_DOWN = "SHUTTING_DOWN"
    TABLE_NOT_FOUND = "TABLE_NOT_FOUND"
    KEY_NOT_FOUND = "KEY_NOT_FOUND"
    NO_ROOM_TO_WAIT = "NO_ROOM_TO_WAIT"
    FUNCTION_CHANGED = "FUNCTION_CHANGED"
    SESSION_MOVED = "SESSION_MOVED"
    TABLE_FULL = "TABLE_FULL"
    NOTHING_TO_DRAW = "NOTHING_TO_DRAW"
    NO_PRIORITY = "NO_PRIORITY"


class Error(Exception):
    """The base of every Kernelwire error. `code` is its gRPC status."""

    code: StatusCode = StatusCode.UNKNOWN
    reason = Reason.GENERAL
    step = ""
    """The step that failed, as the start of the message names it: "step 2 (cumsum)"."""

    def __init__(self, message: str = "", reason: Reason | None = None) -> None:
        super().__init__(message)
        if reason:
            self.reason = reason

    @property
    def problem(self) -> str:
        """The message without its step."""
        return str(self).removeprefix(f"{self.step}: ")

    def reworded(self, message: str, step: str = "") -> Self:
        """A copy with the same class and reason."""
        error = copy.copy(self)
        error.args, error.step = (f"{step}: {message}" if step else message,), step
        return error

    def in_step(self, label: str) -> Self:
        """A copy that names the step that it came from, before any inner step."""
        return self.reworded(self.problem, ": ".join(filter(None, (label, self.step))))


class InvalidArgument(Error, ValueError):
    """The request is wrong, and would be wrong again."""

    code = StatusCode.INVALID_ARGUMENT


class NotFound(Error):
    """No such session, tensor, table or key."""

    code = StatusCode.NOT_FOUND


class ResourceExhausted(Error):
    """The call would pass a limit on memory, disk, sessions or load."""

    code = StatusCode.RESOURCE_EXHAUSTED


class FailedPrecondition(Error):
    """The server or the client is not set up for this call."""

    code = StatusCode.FAILED_PRECONDITION


class Unauthenticated(Error):
    """The token is missing or unknown."""

    code = StatusCode.UNAUTHENTICATED


class PermissionDenied(Error):
    """Only an admin may do this to another owner's sessions."""

    code = StatusCode.PERMISSION_DENIED


class Unimplemented(Error):
    """The server lacks this method."""

    code = StatusCode.UNIMPLEMENTED


class Unavailable(Error):
    """The server can't be reached. A write happened wholly or not at all."""

    code = StatusCode.UNAVAILABLE


class DeadlineExceeded(Error):
    """The call ran out of time. A write happened wholly or not at all."""

    code = StatusCode.DEADLINE_EXCEEDED


class Cancelled(Error):
    """The call was cancelled. A write happened wholly or not at all."""

    code = StatusCode.CANCELLED


class DataLoss(Error):
    """The tensor's device was lost, or its stored copy is damaged."""

    code = StatusCode.DATA_LOSS


INTERNAL = StatusCode.INTERNAL
"""The status of a fault in the server itself, which arrives as a plain `Error`."""

_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def from_status(code: StatusCode, message: str) -> Error:
    error = _BY_CODE.get(code, Error)(message)
    error.code = code
    return error


def session_taken(session_id: str) -> InvalidArgument:
    return InvalidArgument(
        f"session {show_name(session_id)} exists already; fork to a new id, or delete that first",
        Reason.NAME_TAKEN,
    )


def show_shape(shape: Sequence[int]) -> str:
    """A shape as messages print it."""
    return str(list(shape))


def show_name(name: str) -> str:
    """A user's text as messages print it: quoted, escaped and short enough for a status."""
    return repr(name if len(name) <= 64 else name[:61] + "...")


def show_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} EiB"
