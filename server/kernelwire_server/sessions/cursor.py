"""A follower's place in a named tensor, and the committed rows that come next."""

from typing import NamedTuple

from kernelwire import wire
from kernelwire.dtypes import DType, Shape
from kernelwire.errors import (
    InvalidArgument,
    NotFound,
    Reason,
    ResourceExhausted,
    show_bytes,
    show_name,
)
from kernelwire_server._native import Cancel
from kernelwire_server.operators.drafts import missing_tensor
from kernelwire_server.sessions.followers import Wake
from kernelwire_server.sessions.records import Named
from kernelwire_server.sessions.session import LiveSession


class Block(NamedTuple):
    first_index: int
    dtype: DType
    shape: Shape
    data: bytes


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

        A durable write holds the session's lock until it is on disk, so only such rows are seen.
        """
        session = self.session
        with session.lock.reading(cancel):
            named = self._find()
            spec, history = named.spec, named.history
            index = spec.end if self._index is None else self._index
            if self.seen:
                index = history.rewound(index, self.seen[1])
            index, seen = max(index, spec.first_index), (history.identity, history.truncations)
            most = wire.INLINE_BYTES // (spec.row_bytes or 1) or 1
            count = min(max(spec.end - index, 0), most)
            if not (count or self._greets) and seen == self.seen:
                session.followers.add(self.name, wake)
                return None
            data = self._bytes(index - spec.first_index, count, cancel) if count else b""
        self._index, self.seen, self._greets = index + count, seen, False
        return Block(index, spec.dtype, (count, *spec.shape[1:]), data)

    def greet_at_once(self) -> Block | None:
        """A resuming follower's own place, by which it tells a busy session from a dead server.

        If it has missed a truncation and no write is in the way, `read` greets it instead.
        """
        named = self.session.tensors.get(self.name)
        if not (named and self.seen) or self._index is None:
            return None
        history, (_, dtype, shape, *_) = named.history, named.spec
        if self.seen != (history.identity, history.truncations) and not self.session.lock.is_busy:
            return None
        self._greets = False
        return Block(self._index, dtype, (0, *shape[1:]), b"")

    def _find(self) -> Named:
        session, name = self.session, self.name
        session.check_open()
        if (named := session.tensors.get(self.name)) is None:
            raise missing_tensor(session.spec.id, self.name)
        if self.seen and self.seen[0] != named.history.identity:
            raise NotFound(
                f"the tensor named {show_name(name)} was replaced; follow the new one afresh"
            )
        if not named.spec.shape:
            raise InvalidArgument(
                f"name {show_name(name)} is of rank 0, so it has no rows to follow"
            )
        if named.spec.row_bytes > wire.MESSAGE_BYTES - wire.PACKET_BYTES:
            raise ResourceExhausted(
                f"a row of {show_name(name)} takes {show_bytes(named.spec.row_bytes)}, and "
                f"the limit for one message is {show_bytes(wire.MESSAGE_BYTES)}; use smaller rows",
                Reason.REPLY_TOO_LARGE,
            )
        return named

    def _bytes(self, first: int, count: int, cancel: Cancel) -> bytes:
        with self.session.loaded(self.name, cancel) as named:
            size = named.spec.row_size
            return self.session.read(named, first * size, count * size, cancel).tobytes()
