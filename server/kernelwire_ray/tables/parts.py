"""Calls on the parts of a table, each of which fails unless the part has this layout."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from kernelwire.api.link import Link
from kernelwire.api.tables.steps import Request, Steps
from kernelwire.dtypes import Array
from kernelwire.errors import Error, ResourceExhausted
from kernelwire.tracing.program import Program
from kernelwire.tracing.runner import as_template
from kernelwire.tracing.traced import Traced
from kernelwire.transport.endpoint import Endpoint
from kernelwire.transport.together import Outcome, run_together
from kernelwire.v1.sessions_pb2 import SessionInfo
from kernelwire_ray.tables.layout import Layout

T = TypeVar("T")
UsingReserve: TypeAlias = Callable[[str], contextlib.AbstractContextManager[None]]
"""Frees the reserve of a session's shard for a while."""


class Parts:
    """Each is known by its place in the layout."""

    def __init__(self, endpoint: Endpoint, layout: Layout, columns: tuple[str, ...] = ()) -> None:
        """`columns` is the order in which calls take and give them."""
        self.layout = layout
        self.steps = Steps(layout.name, columns or tuple(layout.columns), layout.keyed, layout.mark)
        self.links = [
            Link(
                endpoint, SessionInfo(id=layout.session_of(shard, number), incarnation=incarnation)
            )
            for shard, number, incarnation in layout.parts
        ]

    def run(self, at: int, request: Request) -> list[Array]:
        return self.links[at].run(*request)

    def attempt(
        self, requests: Mapping[int, Request], deadline: float | None
    ) -> dict[int, Outcome]:
        """All at once."""
        if len(requests) == 1 and deadline is None:
            ((at, request),) = requests.items()
            try:
                return {at: self.run(at, request)}
            except Error as error:
                return {at: error}
        calls = [self.links[at].call(*request) for at, request in requests.items()]
        for call in calls:
            call.policy.deadline = deadline
        return dict(zip(requests, run_together(calls), strict=True))

    def to_each(self, request: Request) -> dict[int, Request]:
        return dict.fromkeys(range(len(self.links)), request)

    def extents(self) -> list[tuple[int, int]]:
        """Each one's length, and the index after its last row."""
        request = extent_request(self.steps)
        pairs = (self.run(at, request) for at in range(len(self.links)))
        return [(int(length), int(first + length)) for length, first in pairs]


def with_room(using_reserve: UsingReserve, session_id: str, call: Callable[[], T]) -> T:
    """For a call that leaves its shard no fuller than it was, and must work on a full one."""
    with contextlib.suppress(ResourceExhausted):
        return call()
    with using_reserve(session_id):
        return call()


def spine_of(steps: Steps) -> str:
    """The name of a tensor that has an element for each row."""
    return f"{steps.table}/{'.key' if steps.keyed else '.priority'}"


@functools.lru_cache(64)
def extent_request(steps: Steps) -> Request:
    def record(p: Program) -> tuple[Traced, Traced]:
        p[steps.guard]
        return p[spine_of(steps)].shape[0], p.first_index(spine_of(steps))

    return as_template(Program.trace(record, ()), ()), ()
