"""`Sessions.Dump` and `Sessions.Restore`: all of a session's named tensors in one stream."""

import contextlib
import hashlib
import itertools
import time
from collections.abc import Iterator, Sequence

import grpc

from kernelwire import wire
from kernelwire.errors import Error, InvalidArgument, NotFound, ResourceExhausted, show_name
from kernelwire.v1 import sessions_pb2 as pb
from kernelwire.v1.tensor_pb2 import TensorInfo
from kernelwire_server._native import Cancel
from kernelwire_server.compiler.graph import Block, Graph, Inline, Step, models_in
from kernelwire_server.devices.view import HostView, contiguous
from kernelwire_server.limits import check_name
from kernelwire_server.operators.registry import Effect
from kernelwire_server.service import codec
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.sessions.snapshot import snapshot
from kernelwire_server.sessions.transaction import Call
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.rpc.rpcs import Rpc, Rpcs
from kernelwire_server.transport.upload import NOT_YET, Upload


def dump(
    rpcs: Rpcs, backend: Backend, requests: Iterator[bytes], context: grpc.ServicerContext
) -> Iterator[bytes]:
    rpc = rpcs.open("Sessions/Dump", context)
    message = next(requests, b"")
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
                rpc.note_reply(reply)
                yield reply
                rpc.waiting_since = None


def restore(
    rpcs: Rpcs, backend: Backend, requests: Iterator[bytes], context: grpc.ServicerContext
) -> Iterator[bytes]:
    rpc = rpcs.open("Sessions/Restore", context)
    message = next(requests, b"")
    with rpcs.call(rpc):
        rpc.set_deadline()
        # In a frame of its own, which `call` can clear to free the buffers after a failure.
        yield from _restore(backend, rpc, rpc.parse(pb.RestoreRequest, message), requests)
    yield pb.WriteResponse().SerializeToString()


def _restore(
    backend: Backend, rpc: Rpc, first: pb.RestoreRequest, requests: Iterator[bytes]
) -> Iterator[bytes]:
    service = backend.service
    infos = _read_headers(rpc, first, requests, service.limits.names_per_session)
    graph, views = _program(rpc.owner, infos, first.overwrite)
    sizes = {name: view.nbytes for name, view in views.items()}
    with _session(backend, rpc, first) as session:
        call = Call(graph, [Inline(view, owned=True) for view in views.values()], rpc.cancel)
        claim = service.rehearse(session, call, sum(sizes.values()))
        buffers = {name: service.devices.cpu.allocate(*view[1:3]) for name, view in views.items()}
        yield from Upload(backend, rpc, backend.arenas.loan(b""), requests).fill(sizes, buffers)
        call.inputs = [Inline(view.on(buffers[name]), owned=True) for name, view in views.items()]
        del claim
        service.run(session, call)


def _read_headers(
    rpc: Rpc, first: pb.RestoreRequest, requests: Iterator[bytes], most: int
) -> list[TensorInfo]:
    if first.count > most:
        raise ResourceExhausted(f"count is {first.count}, past the limit of {most} names")
    infos = page = first.tensors[:]
    while page and len(infos) < first.count:
        rpc.waiting_since = time.monotonic()
        infos += (page := rpc.parse(pb.RestoreRequest, rpc.receive(requests) or b"").tensors[:])
    rpc.waiting_since = None
    if len(infos) != first.count:
        raise InvalidArgument(f"count is {first.count}, and {len(infos)} tensors were listed")
    return infos


def _program(
    owner: str, infos: Sequence[TensorInfo], overwrite: bool
) -> tuple[Graph, dict[str, HostView]]:
    """A step for each tensor, however many, and its layout under the name that errors give it."""
    views: dict[str, HostView] = {}
    state: dict[str, str] = {}
    steps, digest = [], hashlib.sha256(bytes([overwrite]))
    for info in infos:
        check_name("a tensor's name", info.name)
        argument = f"tensor {len(views)}, {show_name(info.name)}"
        views[argument] = contiguous(NOT_YET, *codec.decode_layout(argument, info)[:2])
        options = wire.settings_of(info)
        if model := options.pop("model", ""):
            for name in models_in(model):
                check_name(f"the model of {argument}", name)
            state[info.name] = model
        steps.append(Step("restore", {"value": argument}, options | {"overwrite": overwrite}))
        digest.update(repr(options).encode())
    names = list({info.name: None for info in infos})
    if len(names) < len(infos):
        raise InvalidArgument("two of the tensors have one name")
    key, block = (owner, b"\0restore\0" + digest.digest()), Block(list(views), steps, ())
    graph = Graph(key, names, [], [], block, Effect.WRITES, (), len(steps), 0, 0, state=state)
    return graph, views


@contextlib.contextmanager
def _session(backend: Backend, rpc: Rpc, request: pb.RestoreRequest) -> Iterator[LiveSession]:
    """One that is made for a restore goes again if that fails, unless another call used it."""
    sessions, key, made = backend.service.sessions, rpc.session_key(request.session), None
    try:
        sessions.find(key)
    except NotFound:
        made = sessions.create(key, None, request.durable or None, False, "", rpc.cancel)
    with sessions.using(key) as session:
        last_used = session.last_used
        try:
            yield session
        except BaseException:
            if made and session.last_used == last_used and len(session.calls) == 1:
                with contextlib.suppress(Error):
                    sessions.delete(
                        key._replace(incarnation=made.incarnation), "", Cancel(), if_empty=True
                    )
            raise
