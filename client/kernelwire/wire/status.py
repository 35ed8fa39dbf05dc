"""How an error travels: as gRPC's status and its details, or as a local socket's `Failure`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import grpc
from google.protobuf.message import DecodeError

from kernelwire.errors import Error, NotFound, Reason, from_status
from kernelwire.v1 import errors_pb2
from kernelwire.v1.kernels_pb2 import Failure
from kernelwire.wire.headers import REFUSAL_DETAILS_HEADER, REFUSAL_HEADER, STATUS_DETAILS_HEADER

_DOMAIN = "kernelwire"
_ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
# gRPC replaces a status past 8 KiB with its own. It sends the message twice, once percent-encoded.
_MESSAGE_BYTES = 1500


class FunctionMissing(NotFound):
    """The server lacks a function or, if there are `digests`, those constants."""

    reason = Reason.FUNCTION_MISSING

    def __init__(self, message: str = "", digests: Sequence[bytes] = ()) -> None:
        super().__init__(message)
        self.digests = digests


class Status(NamedTuple):
    """An error as the caller sees it. Unlike an exception, it holds none of the call's frames."""

    code: grpc.StatusCode
    details: str
    reason: Reason = Reason.GENERAL
    step: str = ""

    @classmethod
    def of_error(cls, error: Error) -> Self:
        details = str(error).encode()[:_MESSAGE_BYTES].decode(errors="ignore")
        return cls(error.code, details, error.reason, error.step[: len(details)])

    @classmethod
    def of_failure(cls, failure: Failure) -> Self:
        code = grpc.StatusCode[failure.code]
        return cls(code, failure.details, _reason(failure.reason), failure.step)

    @classmethod
    def of_rpc(cls, rpc: Any) -> Self:
        """Of a gRPC call that failed."""
        headers = dict(rpc.initial_metadata() or ())
        if refusal := headers.get(REFUSAL_HEADER):  # A proxy may have lost the status itself.
            name, _, details = refusal.decode().partition(" ")
            code, encoded = grpc.StatusCode[name], headers.get(REFUSAL_DETAILS_HEADER)
        else:
            code, details = rpc.code(), rpc.details() or ""
            encoded = dict(rpc.trailing_metadata() or ()).get(STATUS_DETAILS_HEADER)
        info = _error_info(encoded or b"")
        return cls(code, details, _reason(info.reason), info.metadata.get("step", ""))

    def error(self) -> Error:
        error = from_status(self.code, self.details)
        error.reason, error.step = self.reason, self.step
        return error

    def failure(self) -> Failure:
        return Failure(
            code=self.code.name, details=self.details, reason=self.reason, step=self.step
        )

    def trailers(self) -> tuple[tuple[str, bytes], ...]:
        return ((STATUS_DETAILS_HEADER, self._encoded()),)

    def refusal_headers(self) -> tuple[tuple[str, bytes], ...]:
        """The status once more, for a proxy that may lose the trailers."""
        refusal = f"{self.code.name} {self.details}".encode()
        return (REFUSAL_HEADER, refusal), (REFUSAL_DETAILS_HEADER, self._encoded())

    def _encoded(self) -> bytes:
        metadata = {"step": self.step} if self.step else {}
        info = errors_pb2.ErrorInfo(reason=self.reason, domain=_DOMAIN, metadata=metadata)
        status = errors_pb2.RpcStatus(code=self.code.value[0], message=self.details)
        status.details.add(type_url=_ERROR_INFO, value=info.SerializeToString())
        return status.SerializeToString()


def _error_info(encoded: bytes) -> errors_pb2.ErrorInfo:
    """An empty one, unless the status is a Kernelwire server's. A proxy may send its own."""
    try:
        for detail in errors_pb2.RpcStatus.FromString(encoded).details:
            if detail.type_url == _ERROR_INFO:
                info = errors_pb2.ErrorInfo.FromString(detail.value)
                if info.domain == _DOMAIN:
                    return info
    except DecodeError:
        pass
    return errors_pb2.ErrorInfo()


def _reason(name: str) -> Reason:
    """A newer server may know more reasons."""
    return Reason.__members__.get(name, Reason.GENERAL)
