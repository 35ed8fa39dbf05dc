"""Writers, followers and tables for `kernelwire.aio`."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, Protocol, Self, TypeVar

from kernelwire.api import table as blocking
from kernelwire.api import writer as writing
from kernelwire.api.schema import Row
from kernelwire.api.table import Batch
from kernelwire.dtypes import Array
from kernelwire.inputs.rows import Cell, Kind
from kernelwire.process.retry_policy import block_deadline
from kernelwire.tracing.operators import TensorLike
from kernelwire.transport.follow_stream import FollowStream

T = TypeVar("T")
W = TypeVar("W", bound=writing.Batching)


class Offload(Protocol):
    def __call__(self, function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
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


class TableWriter(_Writing[blocking.TableWriter]):
    """`kernelwire.TableWriter`, with awaitable methods. Use it with `async with`."""

    async def append(self, row: Row, priority: float = 1.0) -> None:
        await self._add(*self._writer._copied(row, priority))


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


class Table:
    """`kernelwire.Table`, with awaitable methods. `len` blocks for one small call."""

    def __init__(self, offload: Offload, table: blocking.Table) -> None:
        self._offload = offload
        self._table = table
        self.name, self.columns, self.capacity = table.name, table.columns, table.capacity

    def __len__(self) -> int:
        return len(self._table)

    async def append(self, row: Row, priority: float = 1.0) -> int:
        return await self._offload(self._table.append, row, priority)

    async def extend(self, rows: Row, priorities: TensorLike | None = None) -> int:
        return await self._offload(self._table.extend, rows, priorities)

    def writer(self) -> TableWriter:
        return TableWriter(self._offload, self._table.writer())

    async def sample(
        self, count: int, prioritized: bool = False, min_rows: int = 1, seed: int | None = None
    ) -> Batch:
        return await self._offload(self._table.sample, count, prioritized, min_rows, seed)

    async def update_priorities(self, keys: TensorLike, priorities: TensorLike) -> None:
        await self._offload(self._table.update_priorities, keys, priorities)

    async def drop(self) -> None:
        await self._offload(self._table.drop)
