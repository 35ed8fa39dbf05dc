"""Finds damage in SQLite's write-ahead log.

SQLite takes a bad frame for the end of the log, and silently drops the commits after it. A crash
can tear only the last commit, so a bad frame before that one is damage.
"""

from pathlib import Path

import numpy as np

from kernelwire.dtypes import Array

# The layout is in 32-bit words, as https://sqlite.org/fileformat.html gives it.
_HEADER_WORDS, _FRAME_HEADER_WORDS = 8, 6
_LITTLE_ENDIAN_MAGIC = 0x377F0682
_FRAMES_AT_ONCE = 1024


def loses_commits(path: Path) -> bool:
    size = path.stat().st_size // 4
    if size <= _HEADER_WORDS:
        return False
    words = np.memmap(path, ">u4", "r", shape=size)
    header, body = words[:_HEADER_WORDS], words[_HEADER_WORDS:]
    order = "<u4" if header[0] == _LITTLE_ENDIAN_MAGIC else ">u4"
    header_sum = _checksums(np.zeros((1, 2), np.uint32), header[None, :6].view(order))
    if header[0] >> 1 != _LITTLE_ENDIAN_MAGIC >> 1 or (header_sum != header[6:]).any():
        return True

    width = _FRAME_HEADER_WORDS + int(header[2]) // 4
    frames = body[: body.size // width * width].reshape(-1, width)
    # Frames with other salts are left from before the last checkpoint.
    current = (frames[:, 2:4] == header[4:6]).all(axis=1)
    commits = np.flatnonzero(current & (frames[:, 1] != 0))
    settled = commits[-2] + 1 if commits.size > 1 else 0
    sums = np.concatenate([header[None, 6:], frames[:settled, 4:6]])
    for start in range(0, settled, _FRAMES_AT_ONCE):
        stop = min(start + _FRAMES_AT_ONCE, settled)
        covered = np.delete(frames[start:stop].view(order), slice(2, _FRAME_HEADER_WORDS), axis=1)
        if (_checksums(sums[start:stop], covered) != sums[start + 1 : stop + 1]).any():
            return True
    return not current[:settled].all()


def _checksums(before: Array, rows: Array) -> Array:
    """The log's running pair of sums after each row, given the pair before it."""
    first, second = before.T.astype(np.uint32)
    for even, odd in rows.T.reshape(-1, 2, len(rows)):
        first += even + second
        second += odd + first
    return np.stack([first, second], axis=1)
