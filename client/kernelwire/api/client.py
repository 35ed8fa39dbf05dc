"""The blocking client."""

import contextlib
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from kernelwire import wire
from kernelwire.api import dumps, listing
from kernelwire.api.info import Info
from kernelwire.api.link import Link
from kernelwire.api.listing import SessionInfo, TensorInfo
from kernelwire.api.session import Session, create_request, delete, session_id
from kernelwire.api.writer import drain_writers
from kernelwire.dtypes import Array, as_dtype
from kernelwire.errors import InvalidArgument, NotFound
from kernelwire.inputs.arguments import integers, text, texts
from kernelwire.process.threads import shielded
from kernelwire.tracing.operators import DTypeLike, Indexed, TensorLike
from kernelwire.tracing.runner import Runner
from kernelwire.tracing.trace import Trace
from kernelwire.transport import shortcut, snapshots
from kernelwire.transport.call import Call
from kernelwire.transport.directory import OneServer
from kernelwire.transport.endpoint import Endpoint
from kernelwire.transport.rpc.channel import TlsOption
from kernelwire.transport.served import again_if_changed
from kernelwire.transport.target import Target
from kernelwire.v1.server_pb2 import InfoRequest
from kernelwire.v1.sessions_pb2 import CreateRequest, RestoreRequest

DEFAULT_ADDRESS = "127.0.0.1:50051"


def connect(
    address: str = DEFAULT_ADDRESS,
    *,
    token: str | None = None,
    tls: TlsOption = None,
    timeout: float | None = None,
    shared_memory: bool | str | os.PathLike[str] = True,
) -> "Client":
    """A client for the server at `HOST:PORT` or `unix:PATH`. It connects at its first call.

    `tls` is True, the authority's PEM file, or a `Tls`. `timeout` is in seconds, for each call with
    its retries. `shared_memory` may be the path of the server's `--shm-socket`, where this process
    sees it under another.
    """
    return Client(Endpoint(OneServer(address), token, tls, timeout, shared_memory))


class Client(Runner[Array, Indexed[Array]]):
    """Runs operators on a server: arrays in, NumPy arrays out. Threads may share it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._target = Target(endpoint)

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._endpoint,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self._target.address}>"

    def close(self) -> None:
        """Writers' rows land first. Arrays stay valid, and the server frees unnamed results."""
        try:
            drain_writers(self._endpoint)
        finally:
            self._endpoint.close()

    def run(
        self,
        fn: Callable[..., Any] | str,
        *tensors: TensorLike,
        profile: bool = False,
        **named: TensorLike,
    ) -> Any:
        """Run `fn(p, *tensors)`, or the server's function of that name, in one call.

        Returns what `fn` returned, as arrays or, with `profile`, a pair of that and a `Profile`.
        """
        trace = self._target.served.trace
        return again_if_changed(lambda: self._run_trace(trace(fn, tensors, named, profile)))

    def functions(self) -> list[str]:
        """The names of those in the server's `--functions` folder."""
        return list(self._endpoint.list_functions())

    @shielded
    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = "float32") -> Array:
        """An uninitialised array. With shared memory, the server reads a large one in place."""
        shape, dtype = integers("shape", shape), as_dtype(dtype)
        if any(size < 0 for size in shape):
            raise InvalidArgument(f"shape is {list(shape)}; sizes can't be negative")
        nbytes = math.prod(shape) * dtype.itemsize
        # A small array travels inside the message, so a segment would gain it nothing.
        arena = self._endpoint.arena() if wire.SHARED_BYTES < nbytes < 2**63 else None
        if arena and (lease := arena.allocate(nbytes, self._endpoint.retry_policy().remaining())):
            return np.ndarray(shape, dtype, arena.hand_out(lease))
        return np.empty(shape, dtype)

    def session(
        self, id: str | None = None, ttl: float | None = None, durable: bool | None = None
    ) -> Session:
        """Create a session, or join the one with this id if the options given agree.

        It expires after `ttl` idle seconds. Without an id it gets a generated one and, unless it is
        durable, lasts an idle hour at most and is deleted on leaving its `with` block.
        """
        return self._open(create_request(id, ttl, durable), temporary=id is None and not durable)

    def attach(self, id: str) -> Session:
        """Join a session that exists."""
        return self._open(CreateRequest(id=session_id(id), join_only=True), temporary=False)

    def sessions(self) -> list[str]:
        """The ids of this owner's sessions, on every replica if there is a proxy."""
        return [each.id for each in listing.list_sessions(self._endpoint, None, False)]

    def inspect_all(self, owner: str | None = None) -> list[SessionInfo]:
        """The sessions, with what each holds. An admin sees every owner's, or one's."""
        return listing.list_sessions(self._endpoint, texts(owner=owner).get("owner"), True)

    def inspect(self, id: str, owner: str | None = None) -> tuple[SessionInfo, list[TensorInfo]]:
        """A session, its named tensors and its results without a holder. This is no use of it."""
        return listing.describe(self._endpoint, session_id(id), texts(owner=owner).get("owner"))

    def delete_session(self, id: str, owner: str | None = None) -> None:
        """An admin may delete any owner's."""
        drain_writers(self._endpoint, session_id(id))
        delete(self._endpoint, session=session_id(id), **texts(owner=owner))

    def dump(
        self, id: str, path: str | os.PathLike[str], overwrite: bool = False, progress: bool = False
    ) -> None:
        """Save a session's named tensors, as of one moment, as a safetensors file."""
        dumps.dump(self._endpoint, session_id(id), Path(path).expanduser(), overwrite, progress)

    def restore(
        self,
        id: str,
        source: str | os.PathLike[str] | Mapping[str, Array],
        overwrite: bool = False,
        durable: bool | None = None,
        device: str | None = None,
        progress: bool = False,
    ) -> None:
        """Store all the tensors of a safetensors file or a dict of arrays, or none.

        A missing session is made. Unless they are given, `durable` and `device` are as dumped.
        """
        if durable is not None:
            joining = CreateRequest(id=session_id(id), durable=bool(durable), join_only=True)
            with contextlib.suppress(NotFound):  # One that exists must agree.
                self._open(joining, temporary=False)
        with dumps.contents(source) as (infos, arrays, was_durable):
            for info in infos if device is not None else ():
                if not info.table:  # Tables stay on the CPU.
                    info.device, info.storage = text("device", device), ""
            durable = was_durable if durable is None else bool(durable)
            first = RestoreRequest(
                session=session_id(id), overwrite=bool(overwrite), durable=durable
            )
            snapshots.upload(self._endpoint, first, infos, arrays, progress)

    def info(self) -> Info:
        reply = self._endpoint.call("Server/Info", InfoRequest())
        return Info.of(reply, shared_memory=self._endpoint.arena() is not None)

    def _open(self, request: CreateRequest, temporary: bool) -> Session:
        self._endpoint.check_usable()
        if arena := (peer := self._endpoint.peer(request.id)).attachment.current:
            request.arena = arena.key
        info = self._endpoint.call("Sessions/Create", request, request.id)
        # The address has come to mean another server.
        if arena and info.arena_unknown and peer is self._endpoint.peer(request.id):
            arena.close()
        return Session(Link(self._endpoint, info), temporary)

    def _run_trace(self, trace: Trace) -> Any:
        return trace.restructure(self._call(trace).run())

    def _run_template(self, template: Trace, arrays: Sequence[Array]) -> Any:
        return template.restructure(shortcut.run(self._target, template, arrays))

    def _call(self, trace: Trace) -> Call:
        if trace.residents:
            link: Link = trace.residents[0].link
            return link.call(trace)
        return Call(self._target, trace)
