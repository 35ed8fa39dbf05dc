"""Frames a tensor's chunks by hand, which saves protobuf's copies."""

import functools

import numpy as np

from kernelwire.dtypes import Array

_CHUNK_FIELD = 15  # In every message with a chunk.


def frame_chunk(data: Array) -> bytes:
    """An Exchange message whose `chunk` is these bytes, in one copy where protobuf takes three."""
    return b"".join((field_header(_CHUNK_FIELD, data.size), data.data))


def unframe_chunk(message: bytes) -> Array | None:
    """The bytes of a message that is just one `chunk`, with no copy. Otherwise None: parse it."""
    for header_size in range(2, min(7, len(message) + 1)):
        header = field_header(_CHUNK_FIELD, len(message) - header_size)
        if len(header) == header_size and message.startswith(header):
            return np.frombuffer(message, np.uint8)[header_size:]
    return None


@functools.lru_cache(1024)
def field_header(number: int, size: int) -> bytes:
    """What comes before so many bytes of a length-delimited field, whose number is below 16."""
    header = [number << 3 | 2]
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])
