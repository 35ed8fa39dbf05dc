"""The methods of `Sessions` that aren't program steps."""

import time
from contextlib import nullcontext
from typing import TypeVar

from kernelwire.errors import InvalidArgument
from kernelwire.v1 import sessions_pb2 as pb
from kernelwire_server.devices.records import TensorSpec
from kernelwire_server.limits import check_name
from kernelwire_server.service.codec import encode_spec
from kernelwire_server.service.envelope import limited
from kernelwire_server.sessions.pauses import Steps
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.sessions.store.rows import SessionSpec
from kernelwire_server.transport import iterate
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.rpc.rpcs import Rpc, Rpcs

T = TypeVar("T")


def create(backend: Backend, rpc: Rpc, request: pb.CreateRequest) -> pb.SessionInfo:
    if request.id or request.join_only:
        check_name("id", request.id)
        key = rpc.session_key(request.id)
    elif rpc.proxied:
        raise InvalidArgument(
            "id is required behind a proxy; choose one, and add it as the kernelwire-session header"
        )
    else:
        key = SessionKey(rpc.owner, "")
    ttl, durable = options_of(request)
    if request.join_only:
        info = info_of(backend.service.sessions.join(key, ttl, durable))
    else:
        options = (ttl, durable, request.generated, _request_id(request))
        info = info_of(backend.service.sessions.create(key, *options, rpc.cancel))
    info.arena_unknown = bool(request.arena) and request.arena not in backend.arenas
    return info


def delete(backend: Backend, rpc: Rpc, request: pb.DeleteRequest) -> pb.DeleteResponse:
    key = rpc.session_key(request.id or request.session, request.incarnation)
    key = key._replace(owner=rpc.owner_meant(request))
    backend.service.sessions.delete(key, _request_id(request), rpc.cancel)
    return pb.DeleteResponse()


def reset(backend: Backend, rpc: Rpc, request: pb.ResetRequest) -> pb.WriteResponse:
    if not request.functions:
        raise InvalidArgument("functions is empty; name the served functions to start afresh")
    key = rpc.session_key(request.session, request.incarnation)
    backend.service.reset(key, limited("functions", request.functions), rpc.cancel)
    return pb.WriteResponse()


def list_sessions(backend: Backend, rpc: Rpc, request: pb.ListRequest) -> pb.ListResponse:
    rpc.check_listing()
    everyone = request.all_owners and rpc.is_admin and not request.HasField("owner")
    sessions = backend.service.sessions.listed(None if everyone else rpc.owner_meant(request))
    page, token = _page(request, {f"{s.spec.owner}\0{s.spec.id}": s for s in sessions})
    return pb.ListResponse(sessions=map(_inspected, page), next_page_token=token)


def describe(backend: Backend, rpc: Rpc, request: pb.DescribeRequest) -> pb.DescribeResponse:
    sessions, inspects = backend.service.sessions, request.inspect or request.HasField("owner")
    key = rpc.session_key(request.session, request.incarnation)._replace(
        owner=rpc.owner_meant(request)
    )
    # To inspect a session doesn't keep it from expiring.
    with nullcontext(sessions.find(key)) if inspects else sessions.using(key) as session:
        try:
            tensors, results = _described(session, request)
        finally:
            session.check_open()
        info = _inspected(session) if inspects else None
    page, token = _page(request, {spec.name: spec for spec in tensors + results})
    response, kept = pb.DescribeResponse(next_page_token=token, info=info), set(results)
    for spec in page:
        listed = response.results if spec in kept else response.tensors
        listed.append(encode_spec(spec, spec.nbytes))
    return response


def _described(
    session: LiveSession, request: pb.DescribeRequest
) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """What may be on the page, for the reply's `tensors` and for its `results`."""
    if request.HasField("name"):
        return [session.describe(request.name)], []
    if request.HasField("only"):
        return [tensor.spec] if (tensor := session.state.find(request.only)) else [], []
    # One more shows whether another page follows.
    after, count = request.page_token, request.page_size + 1 if request.page_size else None
    return session.listing(after, count), session.results.unheld(after, count)


def serve_loop(backend: Backend, rpcs: Rpcs, rpc: Rpc) -> Steps[None]:
    message = next(rpc.requests, b"")
    with rpcs.call(rpc):
        request = rpc.parse(pb.IterateRequest, message)
        steps = iterate.serve(
            backend, rpc, request, lambda turn: rpc.send(turn.SerializeToString())
        )
        yield from rpcs.gateway.attend(rpc, steps)
    rpc.end()


def hold(backend: Backend, rpcs: Rpcs, rpc: Rpc) -> None:
    message, context = next(rpc.requests, b""), rpc.context
    with rpcs.call(rpc):
        request = rpc.parse(pb.HoldRequest, message)
        check_name("holder", request.holder)
        key = rpc.session_key(request.session, request.incarnation)
        session = backend.service.sessions.find(key)
        rpcs.gateway.check_room_to_park()
    rpc.send(pb.HoldResponse().SerializeToString())
    rpcs.gateway.park(rpc)
    let_go = session.results.hold(request.holder, rpc.end)
    if not context.add_callback(let_go):
        let_go()
    if session.closed:  # Too early to have ended this stream.
        context.cancel()


def options_of(request: pb.CreateRequest) -> tuple[float | None, bool | None]:
    """`ttl` and `durable`."""
    ttl = request.ttl if request.HasField("ttl") else None
    return ttl, request.durable if request.HasField("durable") else None


def _request_id(request: pb.CreateRequest | pb.DeleteRequest) -> str:
    if request.request_id:
        check_name("request_id", request.request_id)
    return request.request_id


def info_of(spec: SessionSpec) -> pb.SessionInfo:
    return pb.SessionInfo(
        id=spec.id, incarnation=spec.incarnation, ttl=spec.ttl, durable=spec.durable
    )


def _inspected(session: LiveSession) -> pb.SessionInfo:
    info = info_of(session.spec)
    info.owner, info.idle_seconds = session.spec.owner, session.idle_seconds(time.monotonic())
    info.tensors, info.tensor_bytes = session.state.tensor_count, session.state.tensor_bytes
    info.results, info.result_bytes = len(session.results), session.results.nbytes
    return info


def _page(request: pb.ListRequest | pb.DescribeRequest, items: dict[str, T]) -> tuple[list[T], str]:
    """A token is the last key of its page, so what comes and goes meanwhile shifts nothing."""
    after = request.page_token
    keys = sorted(key for key in items if key > after)
    page = keys[: request.page_size or None]
    return [items[key] for key in page], page[-1] if len(page) < len(keys) else ""
