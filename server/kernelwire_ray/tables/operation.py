"""One call on a sharded table: its time, and what it does when a part refuses it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kernelwire.api.tables.steps import Request
from kernelwire.dtypes import Array
from kernelwire.errors import (
    DeadlineExceeded,
    Error,
    InvalidArgument,
    Reason,
    ResourceExhausted,
    show_name,
)
from kernelwire.process.retry_policy import RetryPolicy
from kernelwire.process.threads import shielded
from kernelwire.transport.endpoint import Endpoint
from kernelwire_ray.coordinator_client import CoordinatorClient
from kernelwire_ray.directory import ShardDirectory
from kernelwire_ray.tables.layout import Layout
from kernelwire_ray.tables.parts import Parts, extent_request
from kernelwire_ray.tables.routing import Router

_STALE = Reason.TENSOR_NOT_FOUND, Reason.SESSION_NOT_FOUND, Reason.TABLE_NOT_FOUND


class CatalogClient(NamedTuple):
    endpoint: Endpoint
    coordinator: CoordinatorClient
    directory: ShardDirectory

    @shielded
    def ask(self, method: str, policy: RetryPolicy, *arguments: Any) -> Any:
        """A method of the coordinator's `Catalog`."""
        self.endpoint.check_usable()
        if (seconds := policy.remaining()) == 0:
            raise DeadlineExceeded("the deadline passed while the table was changing")
        answer, shard_map = self.coordinator.ask(
            "on_tables", method, seconds, *arguments, timeout=seconds
        )
        self.directory.update(shard_map)
        return answer


class View(Parts):
    """A table's parts, as a client knows them."""

    def __init__(self, endpoint: Endpoint, layout: Layout, columns: tuple[str, ...]) -> None:
        super().__init__(endpoint, layout, columns)
        self.router = Router(layout)


class Operation:
    def __init__(self, catalog: CatalogClient, views: list[View]) -> None:
        """`views` has one item, which the table's calls share."""
        self.policy = catalog.endpoint.retry_policy()
        self.view = views[0]
        self.skipped: dict[int, Error] = {}
        """The errors that the last attempt was told to put up with."""
        self._catalog, self._views = catalog, views
        self.has_made_room = False
        self._all_room_at: tuple[Layout, int] | None = None
        """A keyed table's part that has all of the free rows, under that layout."""

    def on_each(self, request: Request) -> dict[int, list[Array]] | None:
        """None unless every part has answered for the same layout."""
        replies = self.attempt(requests := self.view.to_each(request))
        return replies if len(replies) == len(requests) else None

    def length(self) -> int:
        while (replies := self.on_each(extent_request(self.view.steps))) is None:
            pass
        length = sum(int(reply[0]) for reply in replies.values())
        return min(length, self.view.layout.capacity or length)  # A ring may be due a trim.

    def attempt(
        self,
        requests: Mapping[int, Request],
        rows: Mapping[int, int] | None = None,
        tolerated: tuple[Reason, ...] = (),
    ) -> dict[int, list[Array]]:
        """The replies of the parts that took their requests, which add so many `rows` at most.

        The others changed nothing, and `view` is then a newer one to try.
        """
        view, replies, refusals, self.skipped = self.view, {}, {}, {}
        for at, outcome in view.attempt(requests, self.policy.deadline).items():
            if not isinstance(outcome, Error):
                replies[at] = outcome
            elif outcome.reason in tolerated:
                self.skipped[at] = outcome
            elif outcome.reason in (*_STALE, Reason.TABLE_FULL):
                refusals[at] = outcome
            else:
                raise self.named(outcome, at) from None
        if refusals:
            favoured = self._all_room_at[1] if self._all_room_at else -1
            at = favoured if favoured in refusals else min(refusals)
            self._recover(at, refusals[at], rows[at] if rows else 0)
        return replies

    def named(self, error: Error, at: int | None = None) -> Error:
        """An error speaks of the table, since its steps are not the caller's."""
        label = f"table {show_name(self.view.layout.name)}"
        if at is not None and isinstance(error, DeadlineExceeded | ResourceExhausted):
            label += f", on {self._catalog.directory.server_of(self.view.links[at].session_id)}"
        if at is not None and error.reason is Reason.KEY_NOT_FOUND and self.view.router.bases[at]:
            label += f", counting from key {self.view.router.bases[at]}"
        return error.reworded(f"{label}: {error.problem}")

    def _recover(self, at: int, error: Error, rows: int) -> None:
        old = self.view.layout
        if error.reason is not Reason.TABLE_FULL:
            if (new := self._catalog.ask("refresh", self.policy, old)) == old:
                raise self.named(error)
        elif self._all_room_at == (old, at):
            raise self.named(
                InvalidArgument(
                    f"the rows are past its capacity of {old.capacity}, though some shards may "
                    "have taken theirs; delete some first",
                    Reason.TABLE_FULL,
                )
            )
        else:
            try:
                new, is_for_us = self._catalog.ask("make_room", self.policy, old, at, rows)
            except ResourceExhausted as failure:
                problem = f"its part can't grow for {rows} more rows: {failure.problem}"
                raise self.named(failure.reworded(problem), at) from None
            has_all = is_for_us and new.keyed and new.capacity - sum(new.lengths) < rows
            self.has_made_room, self._all_room_at = True, (new, at) if has_all else None
        if new.columns != old.columns or (new.keyed, new.capacity) != (old.keyed, old.capacity):
            raise self.named(
                InvalidArgument("it has been declared anew; join it again", Reason.NAME_TAKEN)
            )
        self.view = self._views[0] = View(self._catalog.endpoint, new, self.view.steps.columns)
