"""A follower's place in a named tensor, and the committed rows that come next."""

from collections.abc import Iterator
from typing import NamedTuple

from kernelwire import wire
from kernelwire.dtypes import Array, DType, Shape
from kernelwire.errors import (
    InvalidArgument,
    NotFound,
    show_name,
)
from kernelwire_server._native import Cancel, Pinned, Tensor
from kernelwire_server.operators.planned_state import missing_tensor
from kernelwire_server.sessions.followers import Wake
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.sessions.snapshot import chunks_of

_BLOCK_BYTES = 256 << 10


class Block(NamedTuple):
    first_index: int
    dtype: DType
    shape: Shape
    data: bytes
    chunks: Iterator[Array] | None = None
    """In place of `data`, for a row that is too large for a message."""


class Cursor:
    def __init__(
        self,
        session: LiveSession,
        name: str,
        start: int | None,
        seen: tuple[int, int] | None,
        greets: bool,
    ) -> None:
        """With `greets`, the first read gives a block even if there is no news."""
        if start is not None and start < 0:
            raise InvalidArgument(f"start is {start}; it can't be negative")
        self.session = session
        self.name = name
        self.seen = seen
        """The tensor's identity and count of truncations, as of the last read."""
        self._greets = greets
        self._index = start

    def read(self, cancel: Cancel, wake: Wake) -> Block | None:
        """The next block. With no news it gives None, and `wake` waits.

        A durable write is published once it is on disk, so only such rows are seen.
        """
        session = self.session
        session.followers.add(self.name, wake)
        try:
            tensor = self._checked(session.state.find(self.name))
            index, count = self._next_rows(tensor)
            if not (count or self._greets) and self.seen == (tensor.identity, tensor.truncations):
                return None
            data, chunks = b"", None
            if count:
                pinned = session.pin(self.name, cancel)
                tensor = self._checked(pinned.tensor if pinned else None)  # It may be newer.
                assert pinned
                spec, (index, count) = tensor.spec, self._next_rows(tensor)
                first, size = (index - spec.first_index) * spec.row_size, count * spec.row_size
                if spec.row_bytes > wire.MESSAGE_BYTES - wire.PACKET_BYTES:
                    chunks = self._chunks(pinned, first, size, cancel)
                else:
                    rows = session.devices.read(pinned.view, spec.device, first, size, cancel)
                    data = rows.tobytes()
        except BaseException:
            session.followers.remove(self.name, wake)
            raise
        session.followers.remove(self.name, wake)
        self._index, self._greets = index + count, False
        self.seen, spec = (tensor.identity, tensor.truncations), tensor.spec
        return Block(index, spec.dtype, (count, *spec.shape[1:]), data, chunks)

    def greet_at_once(self) -> Block | None:
        """A resuming follower's own place, by which it tells a busy session from a dead server.

        If it has missed a truncation and no write is in the way, `read` greets it instead.
        """
        tensor = self.session.state.find(self.name)
        if not (tensor and self.seen) or self._index is None:
            return None
        if self.seen != (tensor.identity, tensor.truncations) and not self.session.state.has_writer:
            return None
        self._greets, spec = False, tensor.spec
        return Block(self._index, spec.dtype, (0, *spec.shape[1:]), b"")

    def _chunks(self, pinned: Pinned, first: int, count: int, cancel: Cancel) -> Iterator[Array]:
        """As a generator of its own, it holds the pin for as long as it is needed."""
        device = pinned.tensor.spec.device
        yield from chunks_of(self.session, pinned.view, device, first, count, cancel)

    def _next_rows(self, tensor: Tensor) -> tuple[int, int]:
        """The first one's index, and their number."""
        spec = tensor.spec
        index = spec.end if self._index is None else self._index
        if self.seen:
            index = tensor.rewound(index, self.seen[1])
        index = max(index, spec.first_index)
        most = _BLOCK_BYTES // (spec.row_bytes or 1) or 1
        return index, min(max(spec.end - index, 0), most)

    def _checked(self, tensor: Tensor | None) -> Tensor:
        session, name = self.session, self.name
        session.check_open()
        if tensor is None:
            raise missing_tensor(session.spec.id, self.name)
        if self.seen and self.seen[0] != tensor.identity:
            raise NotFound(
                f"the tensor named {show_name(name)} was replaced; follow the new one afresh"
            )
        if not tensor.spec.shape:
            raise InvalidArgument(
                f"name {show_name(name)} is of rank 0, so it has no rows to follow"
            )
        return tensor
