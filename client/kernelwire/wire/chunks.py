"""Frames a tensor's chunks by hand, which saves protobuf's copies."""

import numpy as np

from kernelwire.dtypes import Array

_CHUNK_TAG = 15 << 3 | 2  # Field 15, length-delimited, in every message with a chunk.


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
