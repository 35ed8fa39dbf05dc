"""What the SDK and the server agree on beyond the protos: sizes, headers and chunk framing."""

import functools
import hashlib
import string
import urllib.parse
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from kernelwire import dtypes
from kernelwire.dtypes import Array, DType, Shape
from kernelwire.errors import InvalidArgument, NotFound
from kernelwire.v1 import tensor_pb2

T = TypeVar("T")

# Made when asked for, as `dtypes.ALL` is. The SDK itself uses the two functions below.
DTYPE_NUMBERS: dict[DType, Any]
DTYPES: dict[int, DType]

SESSION_HEADER = "kernelwire-session"
PROXY_HEADER = "kernelwire-proxy"
REPLICA_COUNT_HEADER = "kernelwire-replicas"
REPLICA_HEADER = "kernelwire-replica"
REFUSAL_HEADER = "kernelwire-refusal-bin"
ARENA_GONE = "the client's shared memory is gone; open it again"
FUNCTION_GONE = "is not on this server; send it whole in `functions`"
PIN = "/"
"""In a served function's pinned name. No file's name has it."""
UNBATCHABLE = "the function changes its session, so it can't have batch=True"
NO_WEIGHT = "input has a row of zeros; each needs a positive weight"
REPLY_TOO_LARGE = "the limit for one message is"

PROGRAM_STEPS = 10_000
MAP_DEPTH = FUNCTION_DEPTH = 8
NAME_BYTES = 256
PAGE_ITEMS = 1000
MESSAGE_BYTES = 64 << 20
PACKET_BYTES = 4096
# Up to here, protobuf's copies of a tensor cost less than another message or a segment would.
INLINE_BYTES = 256 << 10
INLINE_TOTAL_BYTES = 2 << 20
FORM_BYTES, BRIEF_BYTES = 16 << 10, 64 << 10
# Large enough to hide the cost of a message, and small enough that its copies stay in cache.
CHUNK_BYTES = 1 << 20

TRANSPORT_OPTIONS = [("grpc.max_receive_message_length", MESSAGE_BYTES)]

_CHUNK_TAG = 15 << 3 | 2  # Field 15, length-delimited, in every message with a chunk.


class FunctionMissing(NotFound):
    """The server lacks a function or, if there are `digests`, those constants."""

    def __init__(self, message: str = "", digests: Sequence[bytes] = ()) -> None:
        super().__init__(message)
        self.digests = digests


def __getattr__(name: str) -> Any:
    if name == "DTYPE_NUMBERS":
        return {dtype: dtype_number(dtype) for dtype in dtypes.ALL}
    if name == "DTYPES":
        return {dtype_number(dtype): dtype for dtype in dtypes.ALL}
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@functools.cache
def dtype_number(dtype: DType) -> Any:
    return tensor_pb2.DType.Value(str(dtypes.name_of(dtype)).upper())


@functools.cache
def dtype_numbered(number: int) -> DType:
    return dtypes.named(tensor_pb2.DType.Name(number).lower())


@functools.lru_cache(1024)
def session_header(session_id: str) -> str:
    return urllib.parse.quote(session_id, safe=string.punctuation.replace("%", ""))


def digest(array: Array) -> bytes:
    """Of a contiguous array's bytes."""
    return hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest()


def function_name(
    program: bytes,
    forms: Sequence[tuple[DType, Shape, bool, DType | None]],
    digests: Sequence[bytes],
) -> str:
    """From its program, and each constant's dtype, shape, `weak`, `counts_as` and digest."""
    described = [
        (dtype_number(dtype), *shape, weak if kind is None else -dtype_number(kind))
        for dtype, shape, weak, kind in forms
    ]
    parts = [repr(described).encode(), *digests, program]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def pages(items: Sequence[T]) -> list[Sequence[T]]:
    """At least one."""
    return [items[at : at + PAGE_ITEMS] for at in range(0, len(items) or 1, PAGE_ITEMS)]


def settings_of(info: tensor_pb2.TensorInfo) -> dict[str, Any]:
    """What a dump keeps of a tensor, beside its layout and its elements."""
    kept = "name", "device", "storage", "max_rows", "keep_last", "first_index", "model"
    return {field.name: value for field, value in info.ListFields() if field.name in kept}


def socket_address(name: str) -> str:
    return "\0" + name[1:] if name.startswith("@") else name


def suits(segment_bytes: int, nbytes: int) -> bool:
    return nbytes <= segment_bytes <= 2 * nbytes


def program_too_long() -> InvalidArgument:
    return InvalidArgument(
        f"the program is past the limit of {PROGRAM_STEPS} steps, parameters or outputs; "
        "split it, or loop with map"
    )


def maps_too_deep() -> InvalidArgument:
    return InvalidArgument(f"maps nest past the limit of {MAP_DEPTH}; reshape to merge some loops")


def frame_chunk(data: Array) -> bytes:
    """An Exchange message whose `chunk` is these bytes, in one copy where protobuf takes three."""
    return b"".join((_chunk_header(data.size), data.data))


def unframe_chunk(message: bytes) -> Array | None:
    """The bytes of a message that is just one `chunk`, with no copy. Otherwise None: parse it."""
    for header_size in range(2, min(7, len(message) + 1)):
        header = _chunk_header(len(message) - header_size)
        if len(header) == header_size and message.startswith(header):
            return np.frombuffer(message, np.uint8)[header_size:]
    return None


def _chunk_header(size: int) -> bytes:
    header = [_CHUNK_TAG]
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])
