"""One exception tree, with a class for each gRPC status that the service returns."""

from collections.abc import Sequence

from grpc import StatusCode


class Error(Exception):
    """The base of every Kernelwire error. `code` is its gRPC status."""

    code: StatusCode = StatusCode.UNKNOWN


class InvalidArgument(Error, ValueError):
    """The request is wrong, and would be wrong again."""

    code = StatusCode.INVALID_ARGUMENT


class NotFound(Error):
    """No such session or tensor."""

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
