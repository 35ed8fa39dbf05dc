"""The limits that both sides enforce, and the sizes at which a tensor travels another way."""

from collections.abc import Sequence
from typing import TypeVar

from kernelwire.errors import InvalidArgument

T = TypeVar("T")

PROGRAM_STEPS = 10_000
MAP_DEPTH = FUNCTION_DEPTH = 8
LOOP_TURNS = 1 << 20
NAME_BYTES = 256
PAGE_ITEMS = 1000
MESSAGE_BYTES = 64 << 20
PACKET_BYTES = 4096
# Up to here, protobuf's copies of a tensor cost less than another message or a segment would.
INLINE_BYTES = 256 << 10
INLINE_TOTAL_BYTES = 2 << 20
# With shared memory a segment is the cheaper from here on.
SHARED_BYTES = 64 << 10
# A local socket's buffer takes this much with no wait for the client.
LOCAL_REPLY_BYTES = 128 << 10
FORM_BYTES, PREPARED_BYTES = 16 << 10, 64 << 10
# Large enough to hide the cost of a message, and small enough that its copies stay in cache.
CHUNK_BYTES = 1 << 20

TRANSPORT_OPTIONS = [("grpc.max_receive_message_length", MESSAGE_BYTES)]


def pages(items: Sequence[T]) -> list[Sequence[T]]:
    """At least one."""
    return [items[at : at + PAGE_ITEMS] for at in range(0, len(items) or 1, PAGE_ITEMS)]


def program_too_long() -> InvalidArgument:
    return InvalidArgument(
        f"the program is past the limit of {PROGRAM_STEPS} steps, parameters or outputs; "
        "split it, or loop with map"
    )


def maps_too_deep() -> InvalidArgument:
    return InvalidArgument(
        f"maps, scans and conds nest past the limit of {MAP_DEPTH}; merge some of them"
    )
