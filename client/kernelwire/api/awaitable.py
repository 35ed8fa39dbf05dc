"""Writers, followers, generations and tables for `kernelwire.aio`."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar

from kernelwire.api import writer as writing
from kernelwire.api.conversations import generation as generating
from kernelwire.api.tables import table as blocking
from kernelwire.api.tables import writer as table_writing
from kernelwire.api.tables.columns import Row
from kernelwire.dtypes import Array
from kernelwire.errors import Error
from kernelwire.inputs.rows import Cell, Kind
from kernelwire.process.retry_policy import block_deadline
from kernelwire.tracing.operators import TensorLike
from kernelwire.tracing.program import recording
from kernelwire.transport.follow_stream import FollowStream

T = TypeVar("T")
Rest = ParamSpec("Rest")
W = TypeVar("W", bound=writing.Batching)


class Offload(Protocol):
    def __call__(self, function: Callable[..., T], *arguments: Any) -> Coroutine[Any, Any, T]:
        """Run it on a thread that no other call is waiting for."""


class _Writing(Generic[W]):
    def __init__(self, offload: Offload, writer: W) -> None:
        self._offload = offload
        self._writer = writer

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, failure: object, traceback: object) -> None:
        with writing.noted_on(failure):
            await self.close()

    @property
    def landed(self) -> int:
        return self._writer.landed

    async def flush(self) -> None:
        await self._offload(self._writer._drain)
        # Here, since a cancelled task would never hear of an error on the other thread.
        self._writer._raise_if_failed()

    async def close(self) -> None:
        await self._offload(self._writer._shut)
        self._writer._raise_if_failed(again=False)

    async def _add(self, kinds: list[Kind], cells: list[Cell]) -> None:
        while not self._writer._add(kinds, cells, wait=False):
            await self._offload(self._writer._wait_for_room)


class Writer(_Writing[writing.Writer]):
    """`kernelwire.Writer`, with awaitable methods. Use it with `async with`."""

    async def append(self, row: TensorLike) -> None:
        await self._add(*self._writer._copied(row))


class TableWriter(_Writing[table_writing.TableWriter]):
    """`kernelwire.TableWriter`, with awaitable methods. Use it with `async with`."""

    async def append(self, row: Row, priority: float = 1.0) -> None:
        await self._add(*self._writer._copied(row, priority))

    def end_episode(self) -> Awaitable[None]:
        """It takes effect at once, whether or not it is awaited."""
        self._writer.end_episode()
        (done := asyncio.get_running_loop().create_future()).set_result(None)
        return done


class Follower:
    """`kernelwire.Follower`, for `async for`. Cancelling a wait loses no rows."""

    def __init__(self, offload: Offload, stream: FollowStream) -> None:
        self._offload = offload
        self._stream = stream

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[int, Array]:
        stream, deadline = self._stream, block_deadline()
        while not stream.closed:
            if block := stream.accept(await self._offload(stream.receive, deadline)):
                return block
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._stream.close()


class Generation:
    """The tokens of `generate`, for `async for`.

    An async generator would be closed some time after a `break`, and the caller's next lines would
    find tokens that it never saw. So dropping this one blocks for a few small calls, unless it has
    ended, or `aclose` came first.
    """

    def __init__(self, offload: Offload, start: Callable[[], generating.Generation]) -> None:
        self._offload = offload
        self._start = start
        self._generation: generating.Generation | None = None
        self._has_ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> int:
        try:
            if not self._has_ended:
                self._generation = self._generation or await self._offload(self._start)
                if await self._offload(self._generation.wait):
                    return self._generation.take()
        except BaseException:
            await self.aclose()
            raise
        self._has_ended = True
        raise StopAsyncIteration

    async def aclose(self) -> None:
        if self._generation and not self._has_ended:
            with contextlib.suppress(Error):  # The client is closed.
                await self._offload(self._generation.close)
        self._has_ended = True

    def __del__(self) -> None:
        if self._generation and not self._has_ended:
            self._generation.close()


def _awaited(
    method: Callable[Concatenate[blocking.Table, Rest], T],
) -> Callable[Concatenate["Table", Rest], Coroutine[Any, Any, T]]:
    """A traced function can't await, so there it is the blocking call, which records a step."""

    @functools.wraps(method)
    def start(self: "Table", /, *arguments: Rest.args, **keywords: Rest.kwargs) -> Any:
        call = functools.partial(getattr(self._table, method.__name__), *arguments, **keywords)
        return call() if recording() else self._offload(call)

    return start


class Table:
    """`kernelwire.Table`, with awaitable methods. `len` blocks for one small call."""

    def __init__(self, offload: Offload, table: blocking.Table) -> None:
        self._offload = offload
        self._table = table
        self.name, self.columns, self.capacity = table.name, table.columns, table.capacity
        self.keyed, self.queue = table.keyed, table.queue

    def __len__(self) -> int:
        return len(self._table)

    append = _awaited(blocking.Table.append)
    extend = _awaited(blocking.Table.extend)
    upsert = _awaited(blocking.Table.upsert)
    get = _awaited(blocking.Table.get)
    delete = _awaited(blocking.Table.delete)
    search = _awaited(blocking.Table.search)
    sample = _awaited(blocking.Table.sample)
    update_priorities = _awaited(blocking.Table.update_priorities)
    drop = _awaited(blocking.Table.drop)

    def writer(self) -> TableWriter:
        return TableWriter(self._offload, self._table.writer())

    async def pop(self, count: int) -> blocking.Batch:
        """If it is cancelled just as it takes its rows, the next pop of that count gets them."""
        with self._table._popping(count) as pop:
            return await self._offload(self._table._pop, pop)
