"""`Sessions.Dump`, `Restore` and `Fork`, which move all of a session's named tensors at once."""

import contextlib
import itertools
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import (
    Error,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    session_taken,
    show_name,
)
from kernelwire.v1 import sessions_pb2 as pb
from kernelwire.v1.tensor_pb2 import TensorInfo
from kernelwire_server._native import Cancel
from kernelwire_server.compiler.graph import Block, Graph, Inline, Step, built_graph, models_in
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.devices.records import TensorSpec
from kernelwire_server.devices.view import HostView, contiguous
from kernelwire_server.limits import check_name
from kernelwire_server.operators.registry import Effect
from kernelwire_server.service import codec
from kernelwire_server.service.service import call_of
from kernelwire_server.service.tables import restoring
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.sessions.snapshot import filled, snapshot
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.rpc.rpcs import Rpc, Rpcs
from kernelwire_server.transport.rpc.session_methods import info_of, options_of
from kernelwire_server.transport.upload import Awaited, ChunkedUpload


def dump(backend: Backend, rpcs: Rpcs, rpc: Rpc) -> None:
    message = next(rpc.requests, b"")
    with rpcs.call(rpc):
        rpc.set_deadline()
        request = rpc.parse(pb.DumpRequest, message)
        key = rpc.session_key(request.session, request.incarnation)
        with (
            backend.service.sessions.using(key) as session,
            snapshot(session, rpc.cancel) as (specs, chunks),
        ):
            infos, durable = list(map(codec.encode_spec, specs)), session.spec.durable
            pages = (
                pb.DumpResponse(count=len(infos), durable=durable, tensors=page)
                for page in wire.pages(infos)
            )
            headers = map(pb.DumpResponse.SerializeToString, pages)
            for reply in itertools.chain(headers, map(wire.frame_chunk, chunks)):
                rpc.send(reply)
    rpc.end()


def restore(backend: Backend, rpcs: Rpcs, rpc: Rpc) -> None:
    message = next(rpc.requests, b"")
    with rpcs.call(rpc):
        rpc.set_deadline()
        # In a frame of its own, which `call` can clear to free the buffers after a failure.
        _restore(backend, rpc, rpc.parse(pb.RestoreRequest, message))
    rpc.send(pb.WriteResponse().SerializeToString())
    rpc.end()


def _restore(backend: Backend, rpc: Rpc, first: pb.RestoreRequest) -> None:
    infos = _read_headers(rpc, first, backend.service.limits.names_per_session)
    graph, inputs = _program(rpc.owner, infos, first.overwrite)
    upload = ChunkedUpload(backend, rpc, backend.arenas.loan(b""), inputs)
    upload.leaves_sizes_known = True  # No step of a restore takes a size.
    wanted = pb.CreateRequest(durable=True) if first.durable else pb.CreateRequest()
    with _target(backend, rpc, rpc.session_key(first.session), wanted) as (key, _):
        backend.service.run(key, call_of(graph, inputs, rpc.cancel, True, upload=upload))


def fork(backend: Backend, rpc: Rpc, request: pb.ForkRequest) -> pb.SessionInfo:
    """A dump that goes straight into a restore."""
    service, wanted = backend.service, request.copy
    source_key = rpc.session_key(request.session, request.incarnation)
    wanted.generated |= not wanted.id
    new_id = rpc.id_beside(wanted.id or uuid.uuid4().hex, may_change=wanted.generated)
    if new_id == source_key.id:
        raise session_taken(new_id)
    with service.sessions.using(source_key) as source:
        if not wanted.HasField("durable"):
            wanted.durable = source.spec.durable
        with _target(backend, rpc, SessionKey(rpc.owner, new_id), wanted) as (key, target):
            if not _is_done(target, wanted.request_id, rpc.cancel):
                target.check_options(*options_of(wanted))
                with snapshot(source, rpc.cancel) as (specs, chunks):
                    graph, inputs = _program(rpc.owner, list(map(codec.encode_spec, specs)), False)
                    call = call_of(graph, inputs, rpc.cancel, True, request_id=wanted.request_id)
                    call.upload = _Copy(service.devices.cpu, specs, chunks)
                    service.run(key, call)
                target.served = source.served.copy()
            return info_of(target.spec)


class _Copy:
    """The upload of a fork."""

    leaves_sizes_known = True

    def __init__(self, cpu: Cpu, specs: Sequence[TensorSpec], chunks: Iterator[Array]) -> None:
        self._cpu, self._specs, self._chunks = cpu, specs, chunks
        self.nbytes = sum(spec.nbytes for spec in specs)

    def receive(self) -> list[Any]:
        return [filled(self._cpu, spec, self._chunks) for spec in self._specs]


def _is_done(target: LiveSession, request_id: str, cancel: Cancel) -> bool:
    """Whether an earlier attempt has filled it. Otherwise it must be empty."""
    with target.transaction(True, cancel) as transaction:
        if request_id and transaction.earlier(request_id, False):
            return True
        if target.state.tensor_count or target.results:
            raise session_taken(target.spec.id)
    return False


def _read_headers(rpc: Rpc, first: pb.RestoreRequest, most: int) -> list[TensorInfo]:
    if first.count > most:
        raise ResourceExhausted(f"count is {first.count}, past the limit of {most} names")
    infos = page = first.tensors[:]
    while page and len(infos) < first.count:
        rpc.waiting_since = time.monotonic()
        infos += (page := rpc.parse(pb.RestoreRequest, rpc.receive() or b"").tensors[:])
    rpc.waiting_since = None
    if len(infos) != first.count:
        raise InvalidArgument(f"count is {first.count}, and {len(infos)} tensors were listed")
    return infos


def _program(
    owner: str, infos: Sequence[TensorInfo], overwrite: bool
) -> tuple[Graph, list[Inline]]:
    """A step for each tensor, however many, and its input."""
    views: dict[str, HostView] = {}
    state: dict[str, str] = {}
    steps = []
    for info in infos:
        check_name("a tensor's name", info.name)
        argument = f"tensor {len(views)}, {show_name(info.name)}"
        views[argument] = contiguous(
            Awaited(argument.encode()), *codec.decode_layout(argument, info)[:2]
        )
        options = wire.settings_of(info)
        if model := options.pop("model", ""):
            for name in models_in(model):
                check_name(f"the model of {argument}", name)
            state[info.name] = model
        steps.append(Step("restore", {"value": argument}, options | {"overwrite": overwrite}))
    names = list({info.name: None for info in infos})
    if len(names) < len(infos):
        raise InvalidArgument("two of the tensors have one name")
    table_steps, members = restoring(infos)
    names, block = [*dict.fromkeys(names + members)], Block(list(views), steps + table_steps, ())
    graph = built_graph(owner, names, block, Effect.WRITES, state)
    return graph, [Inline(view, owned=True) for view in views.values()]


@contextlib.contextmanager
def _target(
    backend: Backend, rpc: Rpc, key: SessionKey, wanted: pb.CreateRequest
) -> Iterator[tuple[SessionKey, LiveSession]]:
    """The session to fill. One made for this goes again on a failure, unless it was used."""
    sessions, made = backend.service.sessions, None
    try:
        sessions.find(key)
    except NotFound:
        made = sessions.create(key, *options_of(wanted), wanted.generated, "", rpc.cancel)
    with sessions.using(key) as session:
        try:
            yield key._replace(incarnation=session.spec.incarnation), session
        except BaseException:
            if made and session.calls_begun <= 2:  # This block's, and the one that fills it.
                with contextlib.suppress(Error):
                    sessions.delete(
                        key._replace(incarnation=made.incarnation), "", Cancel(), if_empty=True
                    )
            raise
