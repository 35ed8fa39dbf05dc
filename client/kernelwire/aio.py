"""The SDK with `await`.

A small call on a local socket stays on the event loop. Any other runs the blocking client on a
worker thread, so large copies never hold up the loop. Cancelling a task cancels its call.
"""

import asyncio
import contextlib
import contextvars
import functools
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Sequence
from typing import Any, NoReturn, Self, TypeAlias, TypeVar

import numpy as np

from kernelwire.api import client as blocking
from kernelwire.api import session as blocking_session
from kernelwire.api.awaitable import Follower, Generation, Table, Writer
from kernelwire.api.conversations import conversation as conversing
from kernelwire.api.info import Info
from kernelwire.api.listing import SessionInfo, TensorInfo
from kernelwire.api.tables.columns import Columns
from kernelwire.dtypes import Array
from kernelwire.errors import DeadlineExceeded, InvalidArgument, NotFound, Reason
from kernelwire.process import threads
from kernelwire.process.interrupts import Interrupt, current_interrupt
from kernelwire.tracing.operators import DTypeLike, Indexed, TensorLike
from kernelwire.tracing.runner import Runner, writing_rows
from kernelwire.tracing.syntax import TensorSyntax, refuse_assignment
from kernelwire.tracing.trace import Trace
from kernelwire.transport.call import Call
from kernelwire.transport.rpc.channel import TlsOption
from kernelwire.transport.served import ServedFunctions
from kernelwire.wire.local_socket import LocalSocket

T = TypeVar("T")
Later: TypeAlias = Coroutine[Any, Any, T]

_CALLS_AT_ONCE = 64
_TURNS_BEFORE_WAITING = 10


def connect(
    address: str = blocking.DEFAULT_ADDRESS,
    *,
    token: str | None = None,
    tls: TlsOption = None,
    timeout: float | None = None,
    shared_memory: bool | str | os.PathLike[str] = True,
) -> "Client":
    """As `kernelwire.connect`. Use it with `async with`, or await it."""
    return Client(
        blocking.connect(
            address, token=token, tls=tls, timeout=timeout, shared_memory=shared_memory
        )
    )


class Client(Runner[Later[Array], Later[Indexed[Array]]]):
    """`kernelwire.Client`, with awaitable methods. Tasks may share it."""

    def __init__(self, client: blocking.Client) -> None:
        self._client = client
        self._threads = threads.Helpers()
        self._turns: tuple[asyncio.AbstractEventLoop, asyncio.Semaphore] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._client,)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)

    async def run(
        self,
        fn: Callable[..., Any] | str,
        *tensors: TensorLike,
        profile: bool = False,
        **named: TensorLike,
    ) -> Any:
        served = self._client._target.served
        return await self._run_served(served, self._run_trace, fn, tensors, named, profile)

    async def functions(self) -> list[str]:
        return await self._offload(self._client.functions)

    async def empty(self, shape: int | Sequence[int], dtype: DTypeLike = "float32") -> Array:
        return await self._offload(self._client.empty, shape, dtype)

    def session(
        self, id: str | None = None, ttl: float | None = None, durable: bool | None = None
    ) -> "Opening":
        return Opening(self, lambda: self._client.session(id, ttl, durable))

    def attach(self, id: str) -> "Opening":
        return Opening(self, lambda: self._client.attach(id))

    async def sessions(self) -> list[str]:
        return await self._offload(self._client.sessions)

    async def inspect_all(self, owner: str | None = None) -> list[SessionInfo]:
        return await self._offload(self._client.inspect_all, owner)

    async def inspect(
        self, id: str, owner: str | None = None
    ) -> tuple[SessionInfo, list[TensorInfo]]:
        return await self._offload(self._client.inspect, id, owner)

    async def delete_session(self, id: str, owner: str | None = None) -> None:
        await self._offload(self._client.delete_session, id, owner)

    async def dump(self, *arguments: Any, **options: Any) -> None:
        await self._offload(lambda: self._client.dump(*arguments, **options))

    async def restore(self, *arguments: Any, **options: Any) -> None:
        await self._offload(lambda: self._client.restore(*arguments, **options))

    async def info(self) -> Info:
        return await self._offload(self._client.info)

    async def _run_served(
        self,
        served: ServedFunctions,
        run_trace: Callable[[Trace], Awaitable[Any]],
        fn: Callable[..., Any] | str,
        *arguments: Any,
    ) -> Any:
        """As `again_if_changed`. `arguments` are the rest of those of `served.trace`."""
        try:
            return await run_trace(await self._trace(served, fn, *arguments))
        except NotFound as error:
            if error.reason is not Reason.FUNCTION_CHANGED:
                raise
        return await run_trace(await self._trace(served, fn, *arguments))

    async def _trace(
        self, served: ServedFunctions, fn: Callable[..., Any] | str, *arguments: Any
    ) -> Trace:
        """On a thread, if a name must be looked up."""
        if not isinstance(fn, str):
            return served.trace(fn, *arguments)
        if known := served.known(fn):
            with contextlib.suppress(InvalidArgument):
                return served.trace(known, *arguments)
        return await self._offload(served.trace, fn, *arguments)

    async def _run_trace(self, trace: Trace) -> Any:
        return trace.restructure(await self._make(self._client._call(trace)))

    async def _run_template(self, template: Trace, arrays: Sequence[Array]) -> Any:
        return template.restructure(await self._make(Call(self._client._target, template, arrays)))

    async def _make(self, call: Call) -> list[Array]:
        """The awaiting driver, as `Call.run` is the blocking one."""
        try:
            turn = await self._turn()
            try:
                arrays = None
                if socket := call.begin():
                    await _readable(socket)
                    arrays = call.end(socket.read)
                return await self._wait(call.finish) if arrays is None else arrays
            finally:
                turn.release()
        except BaseException:
            call.abandon()
            raise

    async def _offload(self, function: Callable[..., T], *arguments: Any) -> T:
        interrupt = Interrupt()  # The wait for a turn counts against the call's timeout.
        turn = await self._turn()
        try:
            return await self._on_a_thread(interrupt, function, *arguments)
        finally:
            turn.release()

    async def _wait(self, function: Callable[..., T], *arguments: Any) -> T:
        """For what may wait on other calls, and so must not take their turns."""
        return await self._on_a_thread(Interrupt(), function, *arguments)

    async def _turn(self) -> asyncio.Semaphore:
        """Acquired. A semaphore serves only one loop, and a client may outlive that."""
        turns, loop = self._turns, asyncio.get_running_loop()
        if turns is None or turns[0] is not loop:
            self._turns = turns = loop, asyncio.Semaphore(_CALLS_AT_ONCE)
        if not (turn := turns[1]).locked():
            await turn.acquire()
            return turn
        try:
            async with asyncio.timeout(self._client._endpoint.retry_policy().remaining()):
                await turn.acquire()
        except TimeoutError:
            raise DeadlineExceeded(
                f"the deadline passed behind the client's {_CALLS_AT_ONCE} calls in progress"
            ) from None
        return turn

    async def _on_a_thread(
        self, interrupt: Interrupt, function: Callable[..., T], *arguments: Any
    ) -> T:
        self._client._endpoint.check_usable()
        context = contextvars.copy_context()
        context.run(current_interrupt.set, interrupt)
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._threads, context.run, function, *arguments)
        except asyncio.CancelledError:
            threads.cancel(interrupt)
            raise


async def _readable(socket: LocalSocket) -> None:
    """Or until the socket's deadline."""
    # Most replies come sooner than the loop could register a socket and remove it again.
    for _ in range(_TURNS_BEFORE_WAITING):
        await asyncio.sleep(0)
        if not socket.quiet:
            return
    loop = asyncio.get_running_loop()
    ready = loop.create_future()

    def wake() -> None:
        if not ready.done():
            ready.set_result(None)

    timer = socket.deadline and loop.call_later(socket.deadline - time.monotonic(), wake)
    loop.add_reader(socket.descriptor, wake)
    try:
        await ready
    finally:
        loop.remove_reader(socket.descriptor)
        if timer:
            timer.cancel()


class Opening:
    """A session on its way. Use it with `async with`, or await it."""

    def __init__(
        self, client: Client, open_session: Callable[[], blocking_session.Session]
    ) -> None:
        self._client = client
        self._open = open_session

    def __await__(self) -> Generator[Any, None, "Session"]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> "Session":
        self._session = Session(self._client, await self._client._offload(self._open))
        return self._session

    async def __aexit__(self, *exception: object) -> None:
        await self._session.__aexit__(*exception)


class RemoteTensor(
    blocking_session.Described,
    TensorSyntax[Later["RemoteTensor"], Later[Indexed["RemoteTensor"]]],
):
    """`kernelwire.RemoteTensor`, with awaitable operators: `await (a @ b)`.

    On a named tensor, `shape` and its other properties block for one small call.
    """

    def __init__(self, session: "Session", tensor: blocking_session.RemoteTensor) -> None:
        self._session = session
        self._tensor = tensor
        self._resident, self._stored_as = tensor._resident, tensor._stored_as

    @property
    def _operators(self) -> "Session":
        return self._session

    async def numpy(self, progress: bool = False) -> Array:
        if progress:
            return await self._session._offload(self._tensor.numpy, progress)
        array: Array = await self._session.run(lambda p: self)
        return array

    async def item(self) -> Any:
        return (await self.numpy()).item()

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InvalidArgument("this tensor's values aren't here; use `await tensor.numpy()`")

    __dlpack__ = __dlpack_device__ = __array__


class Session(Runner[Later[RemoteTensor], Later[Indexed[RemoteTensor]]]):
    """`kernelwire.Session`, with awaitable methods."""

    def __init__(self, client: Client, session: blocking_session.Session) -> None:
        self._offload, self._wait, self._make = client._offload, client._wait, client._make
        self._client, self._run_served = client, client._run_served
        self._session = session
        self.id, self.durable, self.ttl = session.id, session.durable, session.ttl

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._session._deletes_on_exit:
            await self._offload(self._session.__exit__, *exception)

    def __getitem__(self, name: str) -> RemoteTensor:
        return RemoteTensor(self, self._session[name])

    __setitem__ = refuse_assignment

    def __delitem__(self, name: str) -> None:
        """Blocks for one small call, since `del` can't be awaited. Prefer `drop`."""
        self._session.drop(name)

    def __iter__(self) -> NoReturn:
        raise InvalidArgument("`in` and `for` can't wait for the server; use `await s.names()`")

    async def names(self) -> list[str]:
        return await self._offload(self._session.names)

    async def put(
        self,
        value: TensorLike,
        name: str | None = None,
        device: str | None = None,
        storage: str | None = None,
        progress: bool = False,
    ) -> RemoteTensor:
        arguments = (value, name, device, storage, progress)
        return RemoteTensor(self, await self._offload(self._session.put, *arguments))

    async def accumulator(
        self,
        name: str,
        row_shape: int | Sequence[int],
        dtype: DTypeLike,
        max_rows: int | None = None,
        device: str = "cpu",
        keep_last: int | None = None,
    ) -> RemoteTensor:
        arguments = (name, row_shape, dtype, max_rows, device, keep_last)
        return RemoteTensor(self, await self._offload(self._session.accumulator, *arguments))

    async def copy_index(self, name: str, value: TensorLike, index: int | None = None) -> int:
        return await self._write_rows("copy_index", name, value, index)

    async def extend(self, name: str, value: TensorLike) -> int:
        return await self._write_rows("extend", name, value)

    async def truncate(self, name: str, index: int) -> None:
        await self._offload(self._session.truncate, name, index)

    async def update(self, name: str, indices: TensorLike, rows: TensorLike) -> None:
        await self._offload(self._session.update, name, indices, rows)

    def writer(self, name: str) -> Writer:
        return Writer(self._wait, self._session.writer(name))

    def follow(self, name: str, start: int | None = None) -> Follower:
        """Without `start`, it blocks for one small call, to find the end as it is now."""
        stream = self._session._link.follow_stream(name, start)
        if start is None:
            stream.open()
        return Follower(self._wait, stream)

    async def table(
        self,
        name: str,
        columns: Columns | None = None,
        capacity: int | None = None,
        *,
        keyed: bool | None = None,
        queue: bool | None = None,
    ) -> Table:
        declare = functools.partial(self._session.table, keyed=keyed, queue=queue)
        return Table(self._wait, await self._offload(declare, name, columns, capacity))

    def conversation(
        self, model: Callable[..., Any] | str, device: str | None = None
    ) -> "Conversation":
        """It may be awaited, which finds a wrong model or device at once."""
        return Conversation(self, functools.partial(self._session.conversation, model, device))

    def fork(
        self, id: str | None = None, ttl: float | None = None, durable: bool | None = None
    ) -> Opening:
        return Opening(self._client, lambda: self._session.fork(id, ttl, durable))

    async def drop(self, name: str) -> None:
        await self._offload(self._session.drop, name)

    async def run(
        self,
        fn: Callable[..., Any] | str,
        *tensors: TensorLike,
        keep: bool = False,
        profile: bool = False,
        **named: TensorLike,
    ) -> Any:
        served = self._session._link.served
        run_trace = functools.partial(self._run_trace, keep=keep)
        return await self._run_served(served, run_trace, fn, tensors, named, profile)

    async def reset(self, model: Callable[..., Any] | str) -> None:
        await self._offload(self._session.reset, model)

    async def delete(self) -> None:
        await self._offload(self._session.delete)

    async def _write_rows(
        self, operator: str, name: str, value: TensorLike, index: int | None = None
    ) -> int:
        prepare = functools.partial(writing_rows, operator, name, value, index)
        # Anything else may take long to convert.
        at_hand = isinstance(value, np.ndarray | np.generic | int | float)
        trace, arrays = prepare() if at_hand else await self._offload(prepare)
        return int((await self._make(self._session._link.call(trace, arrays)))[0])

    async def _run_trace(self, trace: Trace, keep: bool = True) -> Any:
        if not keep:
            return trace.restructure(await self._make(self._session._link.call(trace)))
        residents = await self._offload(self._session._link.keep, trace)
        tensors = (blocking_session.RemoteTensor(self._session, each) for each in residents)
        return trace.restructure(RemoteTensor(self, each) for each in tensors)


class Conversation:
    """`kernelwire.Conversation`, with awaitable methods. `tokens` blocks for a small call."""

    def __init__(self, session: Session, open_it: Callable[[], conversing.Conversation]) -> None:
        self._session, self._wait = session, session._wait
        self._opened = functools.cache(open_it)

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._wait(self._opened).__await__()
        return self

    @property
    def tokens(self) -> RemoteTensor:
        return RemoteTensor(self._session, self._opened().tokens)

    def generate(
        self,
        ids: TensorLike = (),
        max_tokens: int | None = None,
        stop: int | Iterable[int] | None = None,
        temperature: float = 0,
        top_p: float = 1,
        seed: int | None = None,
    ) -> "Generation":
        options = max_tokens, stop, temperature, top_p, seed
        return Generation(self._wait, lambda: self._opened()._start(ids, *options))

    async def logits(self, ids: TensorLike = ()) -> Array:
        return await self._wait(lambda: self._opened().logits(ids))

    async def truncate(self, length: int) -> None:
        await self._wait(lambda: self._opened().truncate(length))
