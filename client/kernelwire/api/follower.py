"""Reads an accumulator's rows as they are committed."""

from typing import Self

from kernelwire.dtypes import Array
from kernelwire.process.retry_policy import block_deadline
from kernelwire.transport.follow_stream import FollowStream


class Follower:
    """An iterator of `(index, rows)`, for one thread at a time. It never ends until it is closed.

    It waits for rows as long as it takes, or as long as a `kw.timeout` block allows. It can be
    used again after any error.
    """

    def __init__(self, stream: FollowStream) -> None:
        self._stream = stream

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[int, Array]:
        if block := self._stream.next_block(block_deadline()):
            return block
        raise StopIteration

    def close(self) -> None:
        """From any thread. It ends the iteration."""
        self._stream.close()
