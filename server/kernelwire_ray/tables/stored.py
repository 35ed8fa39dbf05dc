"""One table, as the coordinator loads and changes it.

A change first locks every part, so that no call runs, and then opens each under a new version. If
it is interrupted, the newest copy of the layout counts, and the rows go back to where that says.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from kernelwire.api.client import Client
from kernelwire.api.session import Session
from kernelwire.api.tables.steps import Request
from kernelwire.dtypes import Array
from kernelwire.errors import (
    DataLoss,
    DeadlineExceeded,
    NotFound,
    Reason,
    ResourceExhausted,
    show_name,
)
from kernelwire.process.retry_policy import RetryPolicy
from kernelwire.tracing.program import Program
from kernelwire.transport.endpoint import Endpoint
from kernelwire_ray.actors.shards import Shards
from kernelwire_ray.tables.layout import Layout, Part, marks_among
from kernelwire_ray.tables.parts import Parts, UsingReserve, with_room

T = TypeVar("T")


class LostPart(DataLoss):
    """The shards are all there, and one has lost its rows of the table."""


class _PartsWithRoom(Parts):
    def __init__(self, endpoint: Endpoint, layout: Layout, using_reserve: UsingReserve) -> None:
        super().__init__(endpoint, layout)
        self._using_reserve = using_reserve

    def run(self, at: int, request: Request) -> list[Array]:
        call = functools.partial(super().run, at, request)
        return with_room(self._using_reserve, self.links[at].session_id, call)


class StoredTable:
    def __init__(self, name: str, endpoint: Endpoint, shards: Shards) -> None:
        self.name = name
        self.layout: Layout | None = None
        """None unless every part is known to be open with it."""
        self.needs_tending = False
        self.widened: dict[int, float] = {}
        """When each of a ring's parts was last given more than its share, by its number."""
        self.boundaries: list[dict[int, int]] = []
        """Where the parts ended before and after each extend that was longer than a share."""
        self._endpoint, self._client = endpoint, Client(endpoint)
        self._shards = shards
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """All that follows needs this."""
        if not self._lock.acquire(timeout=RetryPolicy(None).lock_timeout()):
            raise DeadlineExceeded(
                f"the deadline passed while table {show_name(self.name)} was being moved"
            )
        try:
            yield
        finally:
            self._lock.release()

    def parts(self, layout: Layout) -> Parts:
        return _PartsWithRoom(self._endpoint, layout, self._shards.using_reserve)

    def get(self) -> Layout:
        if layout := self.layout or self.load():
            return layout
        raise self._missing()

    def verified(self) -> Layout | None:
        """Once every part has answered for it."""
        if layout := self.layout:
            with contextlib.suppress(NotFound):
                self.parts(layout).extents()
                return layout
        return self.load()

    def load(self) -> Layout | None:
        """From the shards. It finishes what was interrupted."""
        sessions, layouts = self._survey()
        self.layout, newest = None, _newest(layouts)
        if newest is None or newest.state == "dropped":
            self._delete(sessions, ())
            return None
        ids = [newest.session_of(*part[:2]) for part in newest.parts]
        for id, part in zip(ids, newest.parts, strict=True):
            if id not in sessions or sessions[id]._link.info.incarnation != part.incarnation:
                raise self._lost(id, newest)
        self._delete(sessions, ids)
        if newest.state == "open" and all(layouts.get(id) == newest for id in ids):
            self.layout, self.needs_tending = newest, not newest.keyed
            return newest
        try:
            return self.move_rows(newest, newest.shards) if newest.keyed else self.change(newest)
        except ResourceExhausted as error:
            message = f"table {show_name(self.name)} is locked until its shards have more room"
            raise error.reworded(f"{message}: {error}") from None

    def move_rows(self, layout: Layout, shards: tuple[int, ...]) -> Layout:
        """Hash a keyed table's slices over so many shards."""

        def work(parts: Parts) -> Layout:
            self._shards.put_rows_in_place(moved := parts.layout.but(shards=shards))
            return moved

        return self.change(layout, work)

    def change(
        self, layout: Layout, work: Callable[[Parts], Layout | None] | None = None
    ) -> Layout:
        """`work` runs while it is locked, and may give another layout."""
        self.layout, self.needs_tending = None, True
        locked = self._mark(layout.but(state="locked"))
        changed = (work and work(self.parts(locked))) or locked
        lengths = tuple(length for length, _ in self.parts(changed).extents())
        opened = self._mark(changed.but(state="open", lengths=lengths))
        for part in set(layout.parts) - set(changed.parts):
            self._client.delete_session(layout.session_of(*part[:2]))
        self.layout = opened
        return opened

    def with_part(self, layout: Layout, shard: int) -> Layout:
        """A new, empty one. It counts from the next `change`."""
        number = shard if layout.keyed else layout.next_number
        id, capacity = layout.session_of(shard, number), layout.share_of(shard)
        self.layout = None  # If this fails, a load deletes what it has left.
        session = self._client.session(id, durable=layout.durable)
        session.table(
            self.name, layout.columns, None if layout.keyed else capacity, keyed=layout.keyed
        )
        part = Part(shard, number, session._link.info.incarnation)
        return layout.but(parts=(*layout.parts, part), next_number=number + 1)

    def drop(self) -> None:
        sessions, layouts = self._survey()
        self.layout, self.boundaries, newest = None, [], _newest(layouts)
        if newest:
            self._mark(newest.but(state="dropped"), list(sessions.values()))
        self._delete(sessions, ())
        if not newest:
            raise self._missing()

    def delete_parts_from(self, shard: int) -> None:
        """Of a table that has lost a part, on this shard and those after it."""
        for part in self._shards.part_ids():
            if part.table == self.name and part.keyed and part.shard >= shard:
                self._client.delete_session(str(part))

    def _survey(self) -> tuple[dict[str, Session], dict[str, Layout]]:
        """Its sessions by their ids, and the layout in each that has one."""
        ids = [str(part) for part in self._shards.part_ids() if part.table == self.name]
        sessions, layouts = {id: self._client.attach(id) for id in ids}, {}
        for id, session in sessions.items():
            if layout := self._with_marks(session, functools.partial(_read_mark, session)):
                layouts[id] = layout
        return sessions, layouts

    def _mark(self, layout: Layout, sessions: list[Session] | None = None) -> Layout:
        """Under the next version."""
        layout = layout.but(version=layout.version + 1)
        for session in sessions or [Session(link, False) for link in self.parts(layout).links]:
            self._with_marks(session, functools.partial(_replace_mark, layout, session))
        return layout

    def _with_marks(self, session: Session, use: Callable[[list[str]], T]) -> T:
        """An earlier change that was given up may replace a mark at any moment, but only once."""

        def call() -> T:
            return use(marks_among(session.names()))

        try:
            return with_room(self._shards.using_reserve, session.id, call)
        except NotFound as error:
            if error.reason is not Reason.TENSOR_NOT_FOUND:
                raise
        return with_room(self._shards.using_reserve, session.id, call)

    def _delete(self, sessions: dict[str, Session], kept: Collection[str]) -> None:
        for id in sessions.keys() - kept:
            sessions[id].delete()

    def _missing(self) -> NotFound:
        return NotFound(
            f"the cluster has no table named {show_name(self.name)}", Reason.TABLE_NOT_FOUND
        )

    def _lost(self, session_id: str, layout: Layout) -> LostPart:
        cause = "was replaced" if layout.durable else "has restarted, and the table isn't durable"
        return LostPart(
            f"table {show_name(self.name)} has lost rows, since "
            f"{self._endpoint.directory.server_of(session_id)} {cause}; drop it with drop_table, "
            "and fill it again"
        )


def _newest(layouts: dict[str, Layout]) -> Layout | None:
    return max(layouts.values(), key=lambda layout: layout.version, default=None)


def _read_mark(session: Session, marks: list[str]) -> Layout | None:
    return Layout.decode(session[marks[0]].numpy()) if marks else None


def _replace_mark(layout: Layout, session: Session, marks: list[str]) -> None:
    """Since it drops the old one, it fails if it comes after a later change."""

    def replace(p: Program) -> None:
        for name in marks:
            p._write("drop", name, {}, 0)
        p.put(layout.encode(), layout.mark)

    session.run(replace)
