"""Sessions, and the tensors that stay in them."""

import contextlib
import functools
import numbers
import secrets
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from kernelwire import wire
from kernelwire.api.conversations.conversation import Conversation
from kernelwire.api.follower import Follower
from kernelwire.api.forks import fork
from kernelwire.api.link import Link, Resident
from kernelwire.api.tables.columns import Columns
from kernelwire.api.tables.table import Table
from kernelwire.api.writer import Writer, drain_writers
from kernelwire.dtypes import Array, DType, Shape
from kernelwire.errors import Error, InvalidArgument, NotFound
from kernelwire.inputs import dlpack
from kernelwire.inputs.arguments import text, texts
from kernelwire.process.forking import Origin
from kernelwire.process.threads import shielded
from kernelwire.tracing.function import function
from kernelwire.tracing.operators import DTypeLike, Indexed, TensorLike
from kernelwire.tracing.program import Program
from kernelwire.tracing.runner import Runner, writing_rows
from kernelwire.tracing.syntax import TensorSyntax, refuse_assignment
from kernelwire.tracing.trace import Handle, Trace
from kernelwire.transport.endpoint import Endpoint
from kernelwire.transport.served import again_if_changed
from kernelwire.v1.sessions_pb2 import CreateRequest, DeleteRequest
from kernelwire.v1.tensor_pb2 import DType as DTypeNumber


class Described(Handle):
    """A resident tensor's properties. For a named tensor, each asks the server."""

    _resident: Resident

    @property
    def name(self) -> str:
        return self._resident.name

    @property
    def shape(self) -> Shape:
        return tuple(self._resident.describe().shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return wire.dtype_numbered(self._resident.describe().dtype)

    @property
    def device(self) -> str:
        return self._resident.describe().device

    @property
    def storage(self) -> str:
        return self._resident.describe().storage

    @property
    def first_index(self) -> int:
        """The index of its oldest row, which is 0 until a ring has forgotten some."""
        return self._resident.describe().first_index

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError("a tensor of rank 0 has no length")
        return shape[0]

    def __repr__(self) -> str:
        info = self._resident.glance()
        form = (
            f", {DTypeNumber.Name(info.dtype).lower()} {info.shape[:]} on {info.device}"
            if info
            else ""
        )
        return f"<RemoteTensor {self.name!r} in session {self._resident.link.info.id!r}{form}>"


class RemoteTensor(Described, TensorSyntax["RemoteTensor", Indexed["RemoteTensor"]]):
    """A named tensor, looked up at each use, or a result, which never changes.

    Its methods, Python's operators and indexing run on the server, and leave their results there.
    """

    def __init__(self, session: "Session", resident: Resident) -> None:
        self._session = session
        self._resident = resident
        self._stored_as = resident.name if resident.is_named else None

    @property
    def _operators(self) -> "Session":
        return self._session

    def numpy(self, progress: bool = False) -> Array:
        """Fetch the elements."""
        array: Array = self._session._run(lambda p: self, progress=progress)
        return array

    def item(self) -> Any:
        """Fetch the one element, as a Python number."""
        return self.numpy().item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.export(self.numpy(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU


class Session(Runner[RemoteTensor, Indexed[RemoteTensor]]):
    """Tensors that stay on the server. Its operators leave their results there too."""

    def __init__(self, link: Link, temporary: bool) -> None:
        self._link = link
        self._creator = Origin() if temporary else None
        """The process that deletes it on leaving its block."""
        self.id = link.info.id
        self.durable = link.info.durable
        self.ttl = link.info.ttl if link.info.HasField("ttl") else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self._link, False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if self._deletes_on_exit:
            # An error that is already on its way says more than a failed clean-up would.
            with contextlib.suppress(Error if failure else NotFound):
                self.delete()

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    def __getitem__(self, name: str) -> RemoteTensor:
        return RemoteTensor(self, Resident(self._link, text("name", name)))

    __setitem__ = refuse_assignment  # `s[name] = s[name] + 1` would look atomic, and be two calls.

    def __delitem__(self, name: str) -> None:
        self.drop(name)

    def __contains__(self, name: str) -> bool:
        if not isinstance(name, str):
            return False
        # A name that no message can carry is no tensor's.
        sendable = name[: wire.NAME_BYTES].encode(errors="replace").decode()
        return sendable == name and bool(self._link.describe(only=name))

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def names(self) -> list[str]:
        return [info.name for info in self._link.describe()]

    def put(
        self,
        value: TensorLike,
        name: str | None = None,
        device: str | None = None,
        storage: str | None = None,
        progress: bool = False,
    ) -> RemoteTensor:
        """Store a tensor, or copy a resident one, on "cpu" or "vulkan".

        With a name, it replaces what was there and stays until it is dropped. Without one, it is
        freed with its handle. On Vulkan, `storage` may be "texture".
        """
        if name is not None:
            self._run(lambda p: p.put(value, name, device, storage), progress=progress)
            return self[name]
        options = texts(device=device, storage=storage)
        kept: RemoteTensor = self._run(
            lambda p: p._one("put", {"value": value}, **options), keep=True, progress=progress
        )
        return kept

    def accumulator(
        self,
        name: str,
        row_shape: int | Sequence[int],
        dtype: DTypeLike,
        max_rows: int | None = None,
        device: str = "cpu",
        keep_last: int | None = None,
    ) -> RemoteTensor:
        """Declare an accumulator ahead of its first write. Declaring it again alike is harmless.

        With `keep_last` it is a ring, which forgets all but its last so many rows.
        """
        self._run(lambda p: p.accumulator(name, row_shape, dtype, max_rows, device, keep_last))
        return self[name]

    def copy_index(self, name: str, value: TensorLike, index: int | None = None) -> int:
        """Write one row, at `index` or else at the end, and return its index.

        The first write fixes the rows' shape and dtype. Skipped rows read as zeros.
        """
        trace, arrays = writing_rows("copy_index", name, value, index)
        return int(self._link.run(trace, arrays)[0])

    def extend(self, name: str, value: TensorLike) -> int:
        """Append a block of rows, and return the index of the first."""
        trace, arrays = writing_rows("extend", name, value)
        return int(self._link.run(trace, arrays)[0])

    def truncate(self, name: str, index: int) -> None:
        """Drop the rows from `index` on. A ring's `first_index` stays as it is."""
        self._run(lambda p: p.truncate(name, index))

    def update(self, name: str, indices: TensorLike, rows: TensorLike) -> None:
        """Replace rows that exist. If an index repeats, its last row counts."""
        self._run(lambda p: p.update(name, indices, rows))

    def writer(self, name: str) -> Writer:
        """Appends rows in batches, in the background. Use it in a `with` block."""
        return Writer(self._link, functools.partial(self.extend, text("name", name)))

    def follow(self, name: str, start: int | None = None) -> Follower:
        """Blocks of committed rows, each after its index, from `start` or else from the end."""
        stream = self._link.follow_stream(name, start)
        stream.open()
        return Follower(stream)

    def table(
        self,
        name: str,
        columns: Columns | None = None,
        capacity: int | None = None,
        *,
        keyed: bool | None = None,
        queue: bool | None = None,
    ) -> Table:
        """Declare a table or, with only a name, join one. `columns` has each one's shape and dtype.

        Past `capacity` rows it forgets the oldest, unless it is a `queue`, whose writers then wait.
        A `keyed` table has the caller's own keys, and needs no capacity.
        """
        return Table(self._link, name, columns, capacity, keyed, queue)

    def conversation(
        self, model: Callable[..., Any] | str, device: str | None = None
    ) -> Conversation:
        """Its conversation with a model of `kw.from_transformers`, or with a served one by name.

        It goes on where it was. A new one lives on `device`, which is "cpu" by default.
        """
        return Conversation(self, model, device)

    def fork(
        self, id: str | None = None, ttl: float | None = None, durable: bool | None = None
    ) -> "Session":
        """A new session with a copy of its named tensors, as of one moment.

        The arguments are as in `Client.session`. The copy of a durable session is durable too,
        unless `durable` is false.
        """
        request = create_request(id, ttl, durable)
        drain_writers(self._link.endpoint, self.id)
        return Session(fork(self._link, request), temporary=id is None and not durable)

    def drop(self, name: str) -> None:
        """Remove a named tensor, as `del session[name]` does."""
        self._run(lambda p: p._write("drop", name, {}, 0))

    def run(
        self,
        fn: Callable[..., Any] | str,
        *tensors: TensorLike,
        keep: bool = False,
        profile: bool = False,
        **named: TensorLike,
    ) -> Any:
        """As `Client.run`, wholly or not at all. With `keep`, the outputs are RemoteTensors."""
        trace = self._link.served.trace
        return again_if_changed(lambda: self._run_trace(trace(fn, tensors, named, profile), keep))

    def reset(self, model: Callable[..., Any] | str) -> None:
        """Drop a model's buffers, so that its next call starts from their initial values.

        The session then goes on to a served model's present version.
        """
        if isinstance(model, str):
            return self._link.reset([model])
        whole = function(model)._whole(self._link.served.find)
        if names := whole._served_names():
            self._link.reset(names)
        held = sorted(set(whole.info.state).intersection(self.names()))
        self._run(lambda p: [p._write("drop", name, {}, 0) for name in held])

    def delete(self) -> None:
        """Delete the session and its tensors, for every client."""
        drain_writers(self._link.endpoint, self.id)
        delete(self._link.endpoint, **self._link.fields)

    @property
    def _deletes_on_exit(self) -> bool:
        return bool(self._creator and self._creator.is_here) and not self._link.endpoint.closed

    def _run(self, fn: Callable[[Program], Any], keep: bool = False, progress: bool = False) -> Any:
        return self._run_trace(Program.trace(fn, ()), keep, progress)

    def _run_trace(self, trace: Trace, keep: bool = True, progress: bool = False) -> Any:
        if keep:
            residents = self._link.keep(trace, progress)
            return trace.restructure(RemoteTensor(self, each) for each in residents)
        return trace.restructure(self._link.call(trace, progress=progress).run())


def create_request(id: str | None, ttl: float | None, durable: bool | None) -> CreateRequest:
    if ttl is not None and not isinstance(ttl, numbers.Real):
        raise InvalidArgument(
            f"ttl is of type {type(ttl).__name__}; it must be a number of seconds"
        )
    new_id = uuid.uuid4().hex if id is None else session_id(id)
    request = CreateRequest(id=new_id, ttl=ttl, generated=id is None)
    if durable is not None:
        request.durable = bool(durable)
    return request


def session_id(id: str) -> str:
    # A much longer id would break the header before the server could refuse it.
    if not 0 < len(text("id", id).encode()) <= wire.NAME_BYTES:
        raise InvalidArgument(
            f"id has {len(id.encode())} bytes; it must have from 1 to {wire.NAME_BYTES}"
        )
    return id


@shielded
def delete(endpoint: Endpoint, session: str, **which: Any) -> None:
    request = DeleteRequest(session=session, request_id=secrets.token_hex(12), **which)
    policy = endpoint.retry_policy()
    try:
        endpoint.call("Sessions/Delete", request, session, policy)
    except NotFound:
        if policy.attempts == 1:  # Otherwise an earlier attempt did it, before a restart.
            raise
