"""Zeroes the bytes of the database file that hold nothing any more.

SQLite's own `secure_delete` sends the zeros through its log, so a deletion takes as much time and
free space as the write did. And it misses the copies that a row leaves behind when it moves between
pages. The layout is as https://sqlite.org/fileformat.html gives it.
"""

import itertools
import os
import struct
from collections.abc import Iterator, Sequence

_FIRST_TRUNK_OFFSET = 32
_INTERIOR_KINDS = (2, 5)

# For SQLite's usual pages of 4 KiB: what an overflow page holds, and the least and the most of a
# long row that stay in a table's tree, or in that of a table without a rowid.
_OVERFLOW_BYTES, _LEAST_LOCAL_BYTES = 4092, 489
MOST_LOCAL_BYTES, MOST_LOCAL_BYTES_WITHOUT_ROWID = 4061, 1002
# A row's header and its few integers.
_MOST_OTHER_BYTES = 40


def padding(nbytes: int, most_local_bytes: int) -> int:
    """What a row with so many bytes of text and blobs lacks to fill its last overflow page.

    SQLite leaves the rest of that page as it was, where no erasure would find it.
    """
    lacking = (_LEAST_LOCAL_BYTES - nbytes) % _OVERFLOW_BYTES
    most_slack = _OVERFLOW_BYTES - (most_local_bytes - _LEAST_LOCAL_BYTES) + _MOST_OTHER_BYTES
    return lacking if nbytes > _LEAST_LOCAL_BYTES and lacking < most_slack else 0


class Eraser:
    def __init__(self, descriptor: int, page_bytes: int) -> None:
        self._descriptor = descriptor
        self._page_bytes = page_bytes

    def steps(self, roots: Sequence[int]) -> Iterator[None]:
        """Nothing else may change the file meanwhile. The pages that change most come first."""
        trunks = []
        [number] = struct.unpack(">I", os.pread(self._descriptor, 4, _FIRST_TRUNK_OFFSET))
        while number:
            trunks.append(number)
            following, count = struct.unpack_from(">II", page := self._read(number))
            self._zero(number, page, 8 + 4 * count, len(page))
            number = following
            yield
        pending = list(roots)
        while pending:
            pending += self._erase_in_tree(pending.pop())
            yield
        for number in trunks:
            self._erase_free_pages(self._read(number))
            yield
        os.fsync(self._descriptor)

    def _erase_in_tree(self, number: int) -> list[int]:
        """Gives the page's children."""
        page = self._read(number)
        kind, block, count, contents = struct.unpack_from(">BHHH", page)
        header = 12 if kind in _INTERIOR_KINDS else 8
        self._zero(number, page, header + 2 * count, contents or len(page))
        while block:
            following, size = struct.unpack_from(">HH", page, block)
            self._zero(number, page, block + 4, block + size)
            block = following
        if kind not in _INTERIOR_KINDS:
            return []
        pointers = *struct.unpack_from(f">{count}H", page, header), 8
        return [struct.unpack_from(">I", page, at)[0] for at in pointers]

    def _erase_free_pages(self, trunk: bytes) -> None:
        [count] = struct.unpack_from(">I", trunk, 4)
        numbers = sorted(struct.unpack_from(f">{count}I", trunk, 8))
        for _, run in itertools.groupby(enumerate(numbers), lambda item: item[1] - item[0]):
            (_, first), *rest = run
            pages = self._read(first, 1 + len(rest))
            self._zero(first, pages, 0, len(pages))

    def _read(self, number: int, count: int = 1) -> bytes:
        return os.pread(self._descriptor, count * self._page_bytes, (number - 1) * self._page_bytes)

    def _zero(self, number: int, page: bytes, start: int, stop: int) -> None:
        if page[start:stop] != (zeros := bytes(stop - start)):
            os.pwrite(self._descriptor, zeros, (number - 1) * self._page_bytes + start)
